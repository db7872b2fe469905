#include "control/resolve.h"
#include "control/call.h"
#include "control/job.h"
#include "module/directory.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct resolve {
    struct list node;
    struct control *control;
    struct control_event *event;
    struct lookup *lookup;
    struct call call;
    struct connection *connection;
    struct timer expiry;
    uint64_t retries_end;
    unsigned tries, hang_ups;
    char where[HOST_MAX + 16];
};

/* Of a host's name, or of an agent's. It may outlive its resolve. */
struct lookup {
    struct job job;
    struct resolve *resolve;
    struct host_port host;
    struct targets targets;
    const struct control *control;
    uint64_t deadline;
    char name[XFER_MAX_NAME + 1];
    unsigned char address[XFER_ADDRESS_SIZE];
};

static void forget(struct resolve *resolve)
{
    if (resolve->lookup)
        resolve->lookup->job.abandoned = true;
    call_stop(&resolve->call);
    connection_close(resolve->connection);
    timer_clear(&resolve->control->reactor.timers, &resolve->expiry);
    list_remove(&resolve->node);
    control_event_free(resolve->event);
    free(resolve);
}

static void finish(struct resolve *resolve, int status)
{
    news_post(resolve->control, resolve->event, CONTROL_RESOLVED, status);
    resolve->event = NULL;
    forget(resolve);
}

static void finish_with(struct resolve *resolve, const unsigned char *address, uint64_t listener)
{
    struct control_event *event = resolve->event;
    int status = control_identify(address, XFER_ADDRESS_SIZE, &event->incarnation);
    if (status)
        error_set("%s has an address that cannot be used: %s", resolve->where, xfer_error());
    memcpy(event->address, address, sizeof event->address);
    event->listener = listener;
    finish(resolve, status);
}

static void expire(struct timer *timer)
{
    struct resolve *resolve = CONTAINER(timer, struct resolve, expiry);
    finish(resolve,
           fail(-ETIMEDOUT, "cannot connect to %s: %s", resolve->where,
                resolve->lookup ? "its name was not looked up in time" : "it did not answer in time"));
}

/* A server and its clients are often started together, so a refusal may only mean "not yet". */
static void retry_or_fail(struct resolve *resolve, int status)
{
    uint64_t when = call_retry_time(resolve->tries++);
    bool may_pass =
        status == -ECONNREFUSED || (status == -ECONNRESET && resolve->hang_ups++ < CALL_HANG_UPS_MAX);
    if (may_pass && when + 5 * MILLISECOND < resolve->retries_end) {
        call_start(&resolve->call, when);
        return;
    }
    if (!strstr(xfer_error(), resolve->where))
        error_set("%s: %s", resolve->where, xfer_error());
    finish(resolve, status == -EBADMSG ? -EPROTO : status);
}

static void read_address(struct connection *connection)
{
    struct resolve *resolve = connection->owner;
    struct step step;
    int status = connection_read(connection, &step);
    if (status == -EAGAIN)
        return;
    if (!status && step.type == STEP_ADDRESS) {
        finish_with(resolve, step.address.bytes, step.address.listener);
        return;
    }
    if (status == -EACCES)
        error_set("the listener has another key (XFER_KEY)");
    else if (!status && step.type == STEP_ABORT)
        status = fail(step.reason.status, "the listener says: %s", step.reason.text);
    else if (!status)
        status = fail(-EPROTO, "it sent a handshake message out of turn");
    error_set("cannot connect to %s: %s", connection->remote, xfer_error());
    connection_close(connection);
    resolve->connection = NULL;
    retry_or_fail(resolve, status);
}

static void ask_for_address(struct call *call, struct connection *connection, int status)
{
    struct resolve *resolve = CONTAINER(call, struct resolve, call);
    if (status) {
        retry_or_fail(resolve, status);
        return;
    }
    resolve->connection = connection;
    connection->owner = resolve;
    connection->ready = read_address;
    connection_send(connection,
                    &(struct step){.type = STEP_INTRODUCE, .host = resolve->control->address.host}, NULL);
}

static int look_up_host(struct job *job)
{
    struct lookup *lookup = CONTAINER(job, struct lookup, job);
    return host_port_look_up(&lookup->host, false, &lookup->targets);
}

static int look_up_agent(struct job *job)
{
    struct lookup *lookup = CONTAINER(job, struct lookup, job);
    const struct control *control = lookup->control;
    return control->directory_module->lookup(control->directory, lookup->name, lookup->address,
                                             lookup->deadline, &job->abandoned);
}

static void end_lookup(struct job *job)
{
    struct lookup *lookup = CONTAINER(job, struct lookup, job);
    if (!job->abandoned) {
        struct resolve *resolve = lookup->resolve;
        resolve->lookup = NULL;
        if (job->status) {
            finish(resolve, fail(job->status, "%s", job->text));
        } else if (job->run == look_up_agent) {
            finish_with(resolve, lookup->address, 0);
        } else {
            resolve->call.targets = lookup->targets;
            call_start(&resolve->call, 0);
        }
    }
    free(lookup);
}

/* With no host, it is the directory that is asked. */
static int start_lookup(struct resolve *resolve, const struct host_port *host, uint64_t deadline)
{
    struct lookup *lookup = calloc(1, sizeof *lookup);
    if (!lookup)
        return fail_memory();
    lookup->job.run = host ? look_up_host : look_up_agent;
    lookup->job.ended = end_lookup;
    lookup->job.may_outlive = host;
    lookup->resolve = resolve;
    lookup->control = resolve->control;
    lookup->deadline = deadline;
    if (host)
        lookup->host = *host;
    else
        memcpy(lookup->name, resolve->where, XFER_MAX_NAME);
    int status = job_start(&resolve->control->reactor, &lookup->job, "xfer-lookup");
    if (status)
        free(lookup);
    else
        resolve->lookup = lookup;
    return status;
}

static int start_introduction(struct resolve *resolve, const struct host_port *host, uint64_t deadline)
{
    struct control *control = resolve->control;
    snprintf(resolve->where, sizeof resolve->where, strchr(host->host, ':') ? "[%s]:%u" : "%s:%u", host->host,
             host->port);
    /* Even with no deadline, a mistyped port must fail some time. */
    resolve->retries_end = deadline == NEVER ? clock_deadline(control->settings->peer_timeout_ms) : deadline;
    if (deadline != NEVER)
        timer_set(&control->reactor.timers, &resolve->expiry, deadline, expire);
    if (host_port_look_up(host, true, &resolve->call.targets) != 0)
        return start_lookup(resolve, host, deadline);
    call_start(&resolve->call, 0);
    return 0;
}

static int start(struct control *control, const char *where, const struct host_port *host, uint64_t ticket,
                 uint64_t deadline)
{
    struct resolve *resolve = calloc(1, sizeof *resolve);
    if (!resolve)
        return fail_memory();
    resolve->control = resolve->call.control = control;
    resolve->call.ended = ask_for_address;
    list_append(&control->resolves, &resolve->node);
    snprintf(resolve->where, sizeof resolve->where, "%s", where);
    resolve->event = news_new();
    int status = resolve->event ? control_check_running(control) : fail_memory();
    if (!status) {
        resolve->event->ticket = ticket;
        status = host ? start_introduction(resolve, host, deadline) : start_lookup(resolve, NULL, deadline);
    }
    if (status)
        forget(resolve);
    return status;
}

int control_resolve(struct control *control, const char *where, uint64_t ticket, uint64_t deadline)
{
    struct host_port host;
    int unparsed = host_port_parse(where, &host);
    if (!unparsed && !host.port)
        unparsed = fail(-EINVAL, "\"%.300s\" has port 0, which only a listener can ask for", where);
    if (unparsed && (!where || !*where))
        return unparsed;
    if (unparsed && !control->directory)
        return strchr(where, ':')
                   ? unparsed
                   : fail(unparsed, "%s, and there is no directory (XFER_DIRECTORY) to look it up in",
                          xfer_error());
    if (unparsed && strlen(where) > XFER_MAX_NAME)
        return fail(-E2BIG, "the name has %zu bytes, and the limit is %d", strlen(where), XFER_MAX_NAME);
    reactor_lock(&control->reactor);
    int status = start(control, where, unparsed ? NULL : &host, ticket, deadline);
    reactor_unlock(&control->reactor);
    return status;
}

void control_forget(struct control *control, uint64_t ticket)
{
    reactor_lock(&control->reactor);
    LIST_EACH (resolve, &control->resolves, struct resolve, node)
        if (resolve->event->ticket == ticket)
            forget(resolve);
    LIST_EACH (event, &control->event, struct control_event, node) {
        if (event->type == CONTROL_RESOLVED && event->ticket == ticket) {
            list_remove(&event->node);
            control_event_free(event);
        }
    }
    reactor_unlock(&control->reactor);
}

void resolve_stop_all(struct control *control)
{
    LIST_EACH (resolve, &control->resolves, struct resolve, node)
        forget(resolve);
}

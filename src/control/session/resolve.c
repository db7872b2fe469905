/* Gets an agent's address from the listener at a host:port, or from the directory. */
#include "control/handshake/connector.h"
#include "control/io/job.h"
#include "control/session/events.h"
#include "module/directory.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct resolve {
    struct list node;
    struct control *control;
    struct control_event *event;
    struct lookup *lookup;
    struct connector connector;
    struct timer expiry;
    uint64_t retries_end;
    unsigned tries, resets;
    bool refused; /* the last try was */
    char where[HOST_MAX + 16];
};

/* Looks up a host in DNS, or an agent in the directory, on its own thread. It may outlive its resolve. */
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

static void destroy(struct resolve *resolve)
{
    if (resolve->lookup)
        resolve->lookup->job.abandoned = true;
    connector_stop(&resolve->connector);
    timer_clear(&resolve->control->reactor.timers, &resolve->expiry);
    list_remove(&resolve->node);
    control_event_free(resolve->event);
    free(resolve);
}

static void finish(struct resolve *resolve, int status)
{
    control_event_post(resolve->control, &resolve->event, CONTROL_RESOLVED, status);
    destroy(resolve);
}

static void finish_with(struct resolve *resolve, const unsigned char *address)
{
    struct control_event *event = resolve->event;
    int status = control_identify(address, XFER_ADDRESS_SIZE, &event->incarnation);
    if (status)
        error_set("%s has an address that cannot be used: %s", resolve->where, xfer_error());
    memcpy(event->address, address, sizeof event->address);
    finish(resolve, status);
}

static void finish_via_listener(struct resolve *resolve, const struct ctl_address *response)
{
    struct socket_address reached = socket_peer_address(resolve->connector.connection->watch.fd);
    resolve->event->via =
        (struct remote_listener){response->listener, ip_of(&reached.any), ntohs(reached.v4.sin_port)};
    finish_with(resolve, response->bytes);
}

static void expire(struct timer *timer)
{
    struct resolve *resolve = CONTAINER(timer, struct resolve, expiry);
    /* On a busy host, the deadline can pass before a retry has been refused too. */
    if (resolve->refused && !connector_has_connected(&resolve->connector)) {
        finish(resolve,
               fail(-ECONNREFUSED, "cannot connect to %s: %s", resolve->where, strerror(ECONNREFUSED)));
        return;
    }
    finish(resolve,
           fail(-ETIMEDOUT, "cannot connect to %s: %s", resolve->where,
                resolve->lookup ? "its name was not looked up in time" : "it did not answer in time"));
}

/* A server and its clients are often started together, so a refusal may only mean "not yet". */
static void retry_or_fail(struct resolve *resolve, int status)
{
    uint64_t when = connector_retry_time(resolve->tries++);
    bool transient =
        status == -ECONNREFUSED || (status == -ECONNRESET && resolve->resets++ < CONNECTOR_RESETS_MAX);
    resolve->refused = status == -ECONNREFUSED;
    if (transient && when + 5 * MILLISECOND < resolve->retries_end) {
        connector_start(&resolve->connector, when);
        return;
    }
    if (!strstr(xfer_error(), resolve->where))
        error_set("%s: %s", resolve->where, xfer_error());
    finish(resolve, status == -EBADMSG ? -EPROTO : status);
}

static void receive_address(struct connector *connector, const struct control_message *response, int status)
{
    struct resolve *resolve = CONTAINER(connector, struct resolve, connector);
    if (!response)
        retry_or_fail(resolve, status);
    else if (response->type == CTL_ADDRESS)
        finish_via_listener(resolve, &response->address);
    else if (response->type == CTL_ABORT)
        retry_or_fail(resolve, fail(response->reason.status, "cannot connect to %s: the listener says: %s",
                                    connector->connection->remote, response->reason.text));
    else
        retry_or_fail(resolve,
                      fail(-EPROTO, "cannot connect to %s: " OUT_OF_TURN, connector->connection->remote));
}

static void request_address(struct connector *connector)
{
    const struct control_message request = {CTL_RESOLVE, .host = connector->local->address.host};
    connection_send(connector->connection, &request, NULL);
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
            finish_with(resolve, lookup->address);
        } else {
            resolve->connector.targets = lookup->targets;
            connector_start(&resolve->connector, 0);
        }
    }
    free(lookup);
}

/* If `host` is NULL, it looks up resolve->where in the directory. */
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

static int start_request(struct resolve *resolve, const struct host_port *host, uint64_t deadline)
{
    struct control *control = resolve->control;
    snprintf(resolve->where, sizeof resolve->where, strchr(host->host, ':') ? "[%s]:%u" : "%s:%u", host->host,
             host->port);
    /* Even with no deadline, a mistyped port must fail eventually. */
    resolve->retries_end = deadline == NEVER ? clock_deadline(control->settings->peer_timeout_ms) : deadline;
    if (deadline != NEVER)
        timer_set(&control->reactor.timers, &resolve->expiry, deadline, expire);
    if (host_port_look_up(host, true, &resolve->connector.targets) != 0)
        return start_lookup(resolve, host, deadline);
    connector_start(&resolve->connector, 0);
    return 0;
}

static int start(struct control *control, const char *where, const struct host_port *host, uint64_t ticket,
                 uint64_t deadline)
{
    struct resolve *resolve = calloc(1, sizeof *resolve);
    if (!resolve)
        return fail_memory();
    resolve->control = control;
    resolve->connector.local = &control->local;
    resolve->connector.send_request = request_address;
    resolve->connector.ended = receive_address;
    list_append(&control->resolves, &resolve->node);
    snprintf(resolve->where, sizeof resolve->where, "%s", where);
    resolve->event = calloc(1, sizeof(struct control_event));
    int status = resolve->event ? reactor_check_running(&control->reactor) : fail_memory();
    if (!status) {
        resolve->event->ticket = ticket;
        status = host ? start_request(resolve, host, deadline) : start_lookup(resolve, NULL, deadline);
    }
    if (status)
        destroy(resolve);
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
            destroy(resolve);
    LIST_EACH (event, &control->events, struct control_event, node)
        if (event->type == CONTROL_RESOLVED && event->ticket == ticket)
            control_event_free(control_event_remove(control, event));
    reactor_unlock(&control->reactor);
}

void resolve_stop_all(struct control *control)
{
    LIST_EACH (resolve, &control->resolves, struct resolve, node)
        destroy(resolve);
}

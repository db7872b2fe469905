#include "control/call.h"
#include "base/text.h"
#include <sys/param.h>

#define STAGGER (200 * MILLISECOND)
#define RETRY_FIRST (2 * MILLISECOND)
#define RETRY_DOUBLINGS 6U

uint64_t call_retry_time(unsigned tries)
{
    return clock_now() + (RETRY_FIRST << MIN(tries, RETRY_DOUBLINGS));
}

void call_stop(struct call *call)
{
    timer_clear(&call->control->reactor.timers, &call->timer);
    for (size_t i = 0; i < call->tried; i++) {
        connection_close(call->attempts[i]);
        call->attempts[i] = NULL;
    }
    call->tried = 0;
}

/* Where addresses fail in different ways, the one that got furthest speaks for the call. */
static int weight_of(int status)
{
    static const int order[] = {-EBADMSG, -ECONNREFUSED, -ECONNRESET, -EACCES, -EPROTO};
    for (int i = 0; i < (int)(sizeof order / sizeof *order); i++)
        if (order[i] == status)
            return i + 1;
    return 0;
}

static void note_failure(struct call *call, int status)
{
    /* A unix socket whose backlog is full. */
    if (status == -EAGAIN)
        status = -ECONNRESET;
    if (!call->status || weight_of(status) > weight_of(call->status))
        call->status = status;
    text_append(call->reasons, sizeof call->reasons, "; ", "%s", xfer_error());
}

static int check_answer(const struct greeting *ours, const struct greeting *theirs)
{
    if (ours->purpose == PURPOSE_INTRODUCE && theirs->purpose != ours->purpose)
        return fail(-EBADMSG, "it is an agent's own port, not one from xfer_listen");
    if (theirs->purpose != ours->purpose || theirs->incarnation != ours->incarnation)
        return fail(-EBADMSG, "another agent listens there now");
    if (theirs->version != ours->version)
        return fail(-EPROTO, "it speaks version %u of xfer's protocol, and this agent version %u",
                    theirs->version, ours->version);
    if (theirs->keyed != ours->keyed)
        return fail(-EACCES, ours->keyed ? "this agent has a key (XFER_KEY), and the listener has none"
                                         : "the listener needs a key (XFER_KEY), and this agent has none");
    return 0;
}

static void try_next(struct timer *timer);

static void read_answer(struct connection *connection)
{
    struct call *call = connection->owner;
    size_t index = 0;
    while (call->attempts[index] != connection)
        index++;
    struct greeting theirs, *ours = &call->greetings[index];
    int status = connection_read_greeting(connection, &theirs);
    if (status == -EAGAIN)
        return;
    if (!status)
        status = check_answer(ours, &theirs);
    call->attempts[index] = NULL;
    if (status) {
        note_failure(call, fail(status, "cannot connect to %s: %s", connection->remote, xfer_error()));
        connection_close(connection);
        try_next(&call->timer);
        return;
    }
    const struct settings *settings = call->control->settings;
    if (call->callee)
        connection_secure(connection, call->callee->secret, sizeof call->callee->secret, ours, &theirs, true);
    else
        connection_secure(connection, settings->key, sizeof settings->key, ours, &theirs, true);
    call_stop(call);
    call->ended(call, connection, 0);
}

static int attempt(struct call *call, size_t index)
{
    struct control *control = call->control;
    const struct socket_address *target = &call->targets.at[index];
    int fd = socket_connect(target, control->settings->peer_timeout_ms);
    int status =
        fd < 0 ? fd
               : connection_open(&control->reactor, fd, target, read_answer, call, &call->attempts[index]);
    if (status)
        return status;
    call->greetings[index] =
        call->callee ? greeting_make(PURPOSE_DIAL, false, call->callee->incarnation)
                     : greeting_make(PURPOSE_INTRODUCE, control->settings->key_mode == KEY_SET, 0);
    connection_greet(call->attempts[index], &call->greetings[index]);
    return 0;
}

static void try_next(struct timer *timer)
{
    struct call *call = CONTAINER(timer, struct call, timer);
    while (call->tried < call->targets.count) {
        int status = attempt(call, call->tried++);
        if (!status) {
            if (call->tried < call->targets.count)
                timer_set(&call->control->reactor.timers, timer, clock_now() + STAGGER, try_next);
            return;
        }
        note_failure(call, status);
    }
    for (size_t i = 0; i < call->tried; i++)
        if (call->attempts[i])
            return;
    call_stop(call);
    call->ended(call, NULL, fail(call->status, "%s", call->reasons));
}

void call_start(struct call *call, uint64_t when)
{
    call_stop(call);
    call->status = 0;
    call->reasons[0] = '\0';
    timer_set(&call->control->reactor.timers, &call->timer, when, try_next);
}

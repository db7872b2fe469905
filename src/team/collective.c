#include "team/collective.h"
#include "base/clock.h"
#include <stdlib.h>

/* The alarm is last, so that a step which can finish does. */
enum { SEND, RECEIVE, ALARM, WAITS };

int collective_check_buffer(const void *data, uint64_t blocks, uint64_t count, size_t width)
{
    ptrdiff_t length;
    if (__builtin_mul_overflow(count, blocks * width, &length))
        return fail(-EINVAL, "a buffer of %llu x %llu elements cannot be memory", (unsigned long long)blocks,
                    (unsigned long long)count);
    return length && !data ? fail(-EINVAL, "a buffer of the collective is NULL") : 0;
}

bool buffers_overlap(const void *a, uint64_t a_length, const void *b, uint64_t b_length)
{
    return (uintptr_t)a < (uintptr_t)b + b_length && (uintptr_t)b < (uintptr_t)a + a_length;
}

int collective_begin(struct collective *call, xfer_team *team, enum collective_kind kind, uint64_t length,
                     uint32_t detail, int timeout_ms)
{
    const uint64_t odd = 0x9e3779b97f4a7c15;
    if (team->status)
        return fail(team->status, "%s", team->reason);
    if (atomic_exchange_explicit(&team->in_call, true, memory_order_acquire))
        return fail(-EDEADLK,
                    "the team is already in a collective, on another thread or around this callback");
    team->sending.immediate = ((++team->calls * odd + length) * odd + detail) * odd + kind;
    *call = (struct collective){team, timeout_ms, 0};
    return 0;
}

int collective_end(struct collective *call, int status)
{
    xfer_team *team = call->team;
    if (status && !team->status)
        status = alarm_raise(team, status);
    atomic_store_explicit(&team->in_call, false, memory_order_release);
    return status;
}

void *collective_scratch(struct collective *call, size_t size)
{
    xfer_team *team = call->team;
    if (size > team->scratch_size || !team->scratch) {
        free(team->scratch);
        team->scratch = malloc(size ? size : 1);
        team->scratch_size = size;
    }
    return team->scratch;
}

/* However a member's end shows, every survivor gets the same status. */
static int blame(const xfer_team *team, int rank, int status)
{
    if (status == -ECONNRESET || status == -EHOSTUNREACH || status == -ECONNREFUSED || status == -ESHUTDOWN)
        return fail(-ECONNRESET, "rank %d is gone, as rank %d found: %s", rank, team->rank, xfer_error());
    return fail(status, "rank %d failed to reach rank %d: %s", team->rank, rank, xfer_error());
}

static int post_send(xfer_team *team, int to, const void *data, uint64_t length, xfer_request **request)
{
    xfer_peer *peer;
    int status = xfer_team_peer(team, to, &peer);
    if (!status)
        status = xfer_send(peer, TAG_STEP, data, length, &team->sending, request);
    return status ? blame(team, to, status) : 0;
}

static int post_receive(xfer_team *team, int from, void *into, uint64_t room, xfer_request **request)
{
    static const xfer_options options = {sizeof options, .channel = XFER_TEAM_CHANNEL};
    xfer_peer *peer;
    int status = xfer_team_peer(team, from, &peer);
    if (!status)
        status = xfer_recv(team->agent, peer, TAG_STEP, XFER_EXACT_TAG, into, room, &options, request);
    return status ? blame(team, from, status) : 0;
}

/* The clock is first read once a message is on its way, where that delays nobody. */
static int time_left(struct collective *call)
{
    if (call->deadline)
        return clock_timeout_ms(call->deadline);
    call->deadline = clock_deadline(call->timeout_ms);
    return call->timeout_ms;
}

static void withdraw(xfer_request **requests)
{
    for (int i = SEND; i <= RECEIVE; i++)
        if (requests[i] && xfer_cancel(requests[i]) == 0)
            xfer_wait(requests[i], XFER_FOREVER, NULL);
}

static int await_one(struct collective *call, xfer_request **requests, int to, int from)
{
    xfer_team *team = call->team;
    xfer_result result = {.size = sizeof result};
    size_t index;
    int status = xfer_wait_any(requests, WAITS, time_left(call), &index, &result);
    if (index == ALARM)
        return alarm_relay(team, &result);
    if (status == -EINPROGRESS)
        return fail(-ETIMEDOUT, "rank %d waited in vain for rank %d, in a collective with a timeout of %d ms",
                    team->rank, requests[RECEIVE] ? from : to, call->timeout_ms);
    if (index == RECEIVE && (!status || status == -EMSGSIZE) && result.immediate != team->sending.immediate)
        return fail(-EPROTO, "ranks %d and %d called different collectives, or gave one different arguments",
                    from, team->rank);
    return status ? blame(team, index == SEND ? to : from, status) : 0;
}

int collective_step(struct collective *call, int to, const void *data, uint64_t length, int from, void *into,
                    uint64_t room)
{
    xfer_team *team = call->team;
    xfer_request *requests[WAITS] = {[ALARM] = team->alarm};
    int status = to == NOBODY ? 0 : post_send(team, to, data, length, &requests[SEND]);
    if (!status && from != NOBODY)
        status = post_receive(team, from, into, room, &requests[RECEIVE]);
    while (!status && (requests[SEND] || requests[RECEIVE]))
        status = await_one(call, requests, to, from);
    if (!status)
        return 0;
    /* The alarm goes first, or a member would take our cancelled message for the cause. */
    if (!team->status)
        alarm_raise(team, status);
    withdraw(requests);
    return fail(team->status, "%s", team->reason);
}

/* One step of a collective. It starts with a head: a message that carries the call's signature, and the data
 * too if that is short. Longer data follows in a second message, the body, which is received in place.
 *
 * A partner is often one step ahead, and an unexpected message costs twice as much. So the receive for each
 * member's next head is posted before the current one is waited for. */
#include "base/clock.h"
#include "base/hot.h"
#include "team/collective.h"
#include <stdlib.h>
#include <string.h>

#define HEAD_MAX 2048
/* The most that the coarse clock lags, at the lowest rate that a kernel ticks. */
#define TICK_MS 10

struct inbox {
    xfer_request *next; /* into heads[turn] */
    unsigned turn;
    unsigned char heads[2][HEAD_MAX];
};

/* A step's requests, in the order that they are checked. The abort is last, so a step that can finish
 * does. */
enum { HEAD, BODY, SEND, ABORT, WAITS };

static const xfer_options receiving = {sizeof receiving, .channel = XFER_TEAM_CHANNEL};

/* Maps every way in which a member's death can show to -ECONNRESET, so all survivors get the same status. */
NOT_INLINED static int fail_on_rank(const xfer_team *team, int rank, int status)
{
    if (status == -ECONNRESET || status == -EHOSTUNREACH || status == -ECONNREFUSED || status == -ESHUTDOWN)
        return fail(-ECONNRESET, "rank %d is gone, as rank %d found: %s", rank, team->rank, xfer_error());
    return fail(status, "rank %d failed to reach rank %d: %s", team->rank, rank, xfer_error());
}

static int post_send(xfer_team *team, int to, const void *data, uint64_t length, xfer_request **request)
{
    xfer_peer *peer = team->peers[to];
    int status = peer ? 0 : team_peer(team, to, &peer);
    if (!status && length <= HEAD_MAX &&
        xfer_try_send(peer, TAG_HEAD, length ? data : "", length, &team->sending) == 0)
        return 0;
    if (!status && length > HEAD_MAX) {
        xfer_options with_more = team->sending;
        with_more.flags = XFER_MORE;
        status = xfer_send(peer, TAG_HEAD, NULL, 0, &with_more, NULL);
    }
    if (!status)
        status =
            xfer_send(peer, length > HEAD_MAX ? TAG_BODY : TAG_HEAD, data, length, &team->sending, request);
    return status ? fail_on_rank(team, to, status) : 0;
}

static int expect_head(xfer_team *team, xfer_peer *peer, struct inbox *inbox)
{
    return xfer_recv(team->agent, peer, TAG_HEAD, XFER_EXACT_TAG, inbox->heads[inbox->turn], HEAD_MAX,
                     &receiving, &inbox->next);
}

/* Sets *head to the buffer in which this step's head will arrive. */
static int post_receives(xfer_team *team, int from, void *into, uint64_t room, xfer_request **requests,
                         const void **head)
{
    if (!team->inboxes[from] && !(team->inboxes[from] = calloc(1, sizeof(struct inbox))))
        return fail_memory();
    struct inbox *inbox = team->inboxes[from];
    xfer_peer *peer = team->peers[from];
    int status = peer ? 0 : team_peer(team, from, &peer);
    if (!status && !inbox->next)
        status = expect_head(team, peer, inbox);
    if (!status && room > HEAD_MAX)
        status =
            xfer_recv(team->agent, peer, TAG_BODY, XFER_EXACT_TAG, into, room, &receiving, &requests[BODY]);
    if (status)
        return fail_on_rank(team, from, status);
    requests[HEAD] = inbox->next;
    *head = inbox->heads[inbox->turn];
    inbox->turn ^= 1;
    /* Ignore a failure: the member may have left after its last step. If not, the next step reports it. */
    if (expect_head(team, peer, inbox))
        inbox->next = NULL;
    return 0;
}

/* Uses the coarse clock, since the exact one would cost a tenth of a short step. A timeout may therefore last
 * two ticks longer, but is never shorter. */
static int time_left(struct collective *call)
{
    if (call->timeout_ms <= 0)
        return call->timeout_ms;
    uint64_t now = coarse_now();
    call->began = call->began ? call->began : now;
    int64_t spent = (int64_t)((now - call->began) / MILLISECOND) - TICK_MS;
    return spent <= 0 ? call->timeout_ms : spent < call->timeout_ms ? call->timeout_ms - (int)spent : 0;
}

static int await_one(struct collective *call, xfer_request **requests, int to, int from)
{
    xfer_team *team = call->team;
    xfer_result result;
    size_t index;
    result.size = sizeof result;
    int status = xfer_wait_any(requests, WAITS, time_left(call), &index, &result);
    if (index == ABORT)
        return abort_relay(team, &result);
    if (status == -EINPROGRESS)
        return fail(-ETIMEDOUT, "rank %d waited in vain for rank %d, in a collective with a timeout of %d ms",
                    team->rank, requests[HEAD] || requests[BODY] ? from : to, call->timeout_ms);
    if (status)
        return fail_on_rank(team, index == SEND ? to : from, status);
    if (index == HEAD && result.immediate != team->sending.immediate)
        return fail(-EPROTO, "ranks %d and %d called different collectives, or gave one different arguments",
                    from, team->rank);
    return 0;
}

/* If the send has already ended, release it now, while the partner's message is still on its way. */
static int collect_send(xfer_team *team, int to, xfer_request **request)
{
    int status = xfer_wait(*request, 0, NULL);
    if (status == -EINPROGRESS)
        return 0;
    *request = NULL;
    return status ? fail_on_rank(team, to, status) : 0;
}

/* Cancels the requests that use the caller's buffers. The head's receive uses the team's own memory, so it
 * can stay until the agent closes. */
NOT_INLINED static int abandon(xfer_team *team, int status, xfer_request **requests)
{
    /* Send the abort first, or another member would report our cancelled message as the cause. */
    if (!team->status)
        abort_raise(team, status);
    for (int i = BODY; i <= SEND; i++)
        if (requests[i] && xfer_cancel(requests[i]) == 0)
            xfer_wait(requests[i], XFER_FOREVER, NULL);
    return fail(team->status, "%s", team->reason);
}

ON_HOT_PATH int collective_step(struct collective *call, int to, const void *data, uint64_t length, int from,
                                void *into, uint64_t room)
{
    xfer_team *team = call->team;
    xfer_request *requests[WAITS] = {[ABORT] = team->abort_receive};
    const void *head = NULL;
    int status = to == NOBODY ? 0 : post_send(team, to, data, length, &requests[SEND]);
    if (!status && from != NOBODY)
        status = post_receives(team, from, into, room, requests, &head);
    if (!status && requests[SEND])
        status = collect_send(team, to, &requests[SEND]);
    while (!status && (requests[HEAD] || requests[BODY] || requests[SEND]))
        status = await_one(call, requests, to, from);
    if (status)
        return abandon(team, status, requests);
    if (head && room && room <= HEAD_MAX)
        memcpy(into, head, room);
    return 0;
}

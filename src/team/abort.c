/* Telling every member of a failure. Only a few members wait directly for the one that died, and the rest
 * wait for those. So each member that learns of the failure sends an abort message to the ranks at every
 * power of two from its own. That takes a logarithmic number of connections, and gets around members that are
 * dead or busy. */
#include "team/team.h"
#include <stdio.h>
#include <string.h>

#define ERRNO_MAX 4095
/* How long to wait for abort messages to leave. Without a progress thread, one that needs a new connection
 * leaves only while this member is inside a call. */
#define DELIVERY_MS 250

int abort_listen(xfer_team *team)
{
    xfer_options options = {sizeof options, XFER_HOST_MEMORY, .channel = XFER_TEAM_CHANNEL};
    return xfer_recv(team->agent, NULL, team->tags + TAG_ABORT, XFER_EXACT_TAG, team->abort_reason,
                     sizeof team->abort_reason - 1, &options, &team->abort_receive);
}

int abort_status(const xfer_result *result)
{
    return !result->status && result->immediate && result->immediate <= ERRNO_MAX ? -(int)result->immediate
                                                                                  : -EPROTO;
}

static void send_abort(xfer_team *team, int rank, xfer_request **request)
{
    xfer_options options = {sizeof options, .channel = XFER_TEAM_CHANNEL,
                            .immediate = (uint64_t)-team->status};
    xfer_peer *peer;
    if (team_peer(team, rank, &peer) == 0)
        xfer_send(peer, team->tags + TAG_ABORT, team->reason, strlen(team->reason), &options, request);
}

static bool is_power_of_two(int number)
{
    return !(number & (number - 1));
}

static void send_aborts(xfer_team *team)
{
    xfer_request **request = team->abort_sends;
    for (int distance = 1; distance < team->ranks; distance++) {
        int rank = (team->rank + distance) % team->ranks;
        if (is_power_of_two(distance) || is_power_of_two(team->ranks - distance))
            send_abort(team, rank, request++);
        else if (team->peers[rank])
            send_abort(team, rank, NULL);
    }
}

/* At its deadline it leaves the sends to themselves. */
static int deliver(void *state, size_t index, const xfer_result *result)
{
    xfer_team *team = state;
    int status = 0;
    if (!result)
        send_aborts(team);
    for (size_t i = 0; i < NEIGHBOURS_MAX; i++) {
        if (team->abort_sends[i] && index == NEIGHBOURS_MAX)
            xfer_release(team->abort_sends[i]);
        else if (team->abort_sends[i])
            status = -EINPROGRESS;
    }
    return status;
}

static xfer_request *spread(xfer_team *team, int status, const char *reason)
{
    xfer_options briefly = {sizeof briefly, .deadline_ms = DELIVERY_MS};
    xfer_request *delivery = NULL;
    pthread_mutex_lock(&team->lock);
    bool is_news = !team->status;
    if (is_news) {
        snprintf(team->reason, sizeof team->reason, "%s", reason);
        team->status = status;
    }
    pthread_mutex_unlock(&team->lock);
    if (is_news) {
        xfer_compose(team->agent, team->abort_sends, NEIGHBOURS_MAX, deliver, team, &briefly, &delivery);
        xfer_cancel(team->abort_receive); /* wakes the collective whose turn it is */
    }
    return delivery;
}

xfer_request *abort_relay(xfer_team *team, const xfer_result *result)
{
    return result->status ? spread(team, result->status, xfer_error())
                          : spread(team, abort_status(result), team->abort_reason);
}

xfer_request *abort_raise(xfer_team *team, int status, bool has_turn)
{
    xfer_result result = {.size = sizeof result};
    char reason[ERROR_MAX];
    snprintf(reason, sizeof reason, "%s", xfer_error());
    /* If another member's abort message has arrived, its reason is closer to the cause than ours. */
    if (has_turn && xfer_wait(team->abort_receive, 0, &result) == 0)
        return abort_relay(team, &result);
    return spread(team, status, reason);
}

void abort_await(xfer_request *delivery)
{
    if (delivery)
        xfer_wait(delivery, XFER_FOREVER, NULL);
}

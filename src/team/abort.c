/* Telling every member of a failure. Only a few members wait directly for the one that died, and the rest
 * wait for those. So each member that learns of the failure sends an abort message to the ranks at every
 * power of two from its own. That takes a logarithmic number of connections, and gets around members that are
 * dead or busy. */
#include "base/clock.h"
#include "team/team.h"
#include <stdio.h>
#include <string.h>

#define ERRNO_MAX 4095
/* How long to wait for abort messages to leave. Without a progress thread, one that needs a new connection
 * leaves only while this member is inside a call. */
#define DELIVERY_MS 250
#define NEIGHBOURS_MAX 64

int abort_listen(xfer_team *team)
{
    xfer_options options = {sizeof options, .channel = XFER_TEAM_CHANNEL};
    return xfer_recv(team->agent, NULL, TAG_ABORT, XFER_EXACT_TAG, team->abort_reason,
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
        xfer_send(peer, TAG_ABORT, team->reason, strlen(team->reason), &options, request);
}

static bool is_power_of_two(int number)
{
    return !(number & (number - 1));
}

static int spread(xfer_team *team, int status, const char *reason)
{
    xfer_request *sends[NEIGHBOURS_MAX] = {NULL};
    size_t count = 0;
    snprintf(team->reason, sizeof team->reason, "%s", reason);
    team->status = status;
    for (int distance = 1; distance < team->ranks; distance++) {
        int rank = rank_at(team, distance);
        if (is_power_of_two(distance) || is_power_of_two(team->ranks - distance))
            send_abort(team, rank, &sends[count++]);
        else if (team->peers[rank])
            send_abort(team, rank, NULL);
    }
    uint64_t deadline = clock_deadline(DELIVERY_MS);
    for (size_t i = 0; i < count; i++)
        if (sends[i] && xfer_wait(sends[i], clock_timeout_ms(deadline), NULL) == -EINPROGRESS)
            xfer_release(sends[i]);
    return fail(status, "%s", team->reason);
}

int abort_relay(xfer_team *team, const xfer_result *result)
{
    team->abort_receive = NULL;
    return spread(team, abort_status(result), team->abort_reason);
}

int abort_raise(xfer_team *team, int status)
{
    xfer_result result = {.size = sizeof result};
    char reason[ERROR_MAX];
    snprintf(reason, sizeof reason, "%s", xfer_error());
    /* If another member's abort message has arrived, its reason is closer to the cause than ours. */
    if (xfer_wait(team->abort_receive, 0, &result) == 0)
        return abort_relay(team, &result);
    return spread(team, status, reason);
}

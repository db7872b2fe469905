/* Spreading word of a failure. Only a few members wait for the one that died, and the rest wait for those. So
 * each member that learns of it tells the ranks at every power of two from its own: that takes a logarithmic
 * number of connections, and gets around members that are dead or busy. */
#include "base/clock.h"
#include "team/team.h"
#include <stdio.h>
#include <string.h>

#define ERRNO_MAX 4095
/* Without a progress thread, alarms that wait for a connect leave only while this member is in a call. */
#define DELIVERY_MS 250
#define NEIGHBOURS_MAX 64

int alarm_listen(xfer_team *team)
{
    xfer_options options = {sizeof options, .channel = XFER_TEAM_CHANNEL};
    return xfer_recv(team->agent, NULL, TAG_ALARM, XFER_EXACT_TAG, team->heard, sizeof team->heard - 1,
                     &options, &team->alarm);
}

int alarm_status(const xfer_result *result)
{
    return !result->status && result->immediate && result->immediate <= ERRNO_MAX ? -(int)result->immediate
                                                                                  : -EPROTO;
}

static void tell(xfer_team *team, int rank, xfer_request **request)
{
    xfer_options options = {sizeof options, .channel = XFER_TEAM_CHANNEL,
                            .immediate = (uint64_t)-team->status};
    xfer_peer *peer;
    if (xfer_team_peer(team, rank, &peer) == 0)
        xfer_send(peer, TAG_ALARM, team->reason, strlen(team->reason), &options, request);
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
            tell(team, rank, &sends[count++]);
        else if (team->peers[rank])
            tell(team, rank, NULL);
    }
    uint64_t deadline = clock_deadline(DELIVERY_MS);
    for (size_t i = 0; i < count; i++)
        if (sends[i] && xfer_wait(sends[i], clock_timeout_ms(deadline), NULL) == -EINPROGRESS)
            xfer_release(sends[i]);
    return fail(status, "%s", team->reason);
}

int alarm_relay(xfer_team *team, const xfer_result *result)
{
    team->alarm = NULL;
    return spread(team, alarm_status(result), team->heard);
}

int alarm_raise(xfer_team *team, int status)
{
    xfer_result result = {.size = sizeof result};
    char reason[ERROR_MAX];
    snprintf(reason, sizeof reason, "%s", xfer_error());
    /* A member that has left may have said why, and that is the better reason. */
    if (xfer_wait(team->alarm, 0, &result) == 0)
        return alarm_relay(team, &result);
    return spread(team, status, reason);
}

/* Opening and closing a team, and reaching its members. */
#include "base/clock.h"
#include "base/sized.h"
#include "team/collective.h"
#include "team/launch.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A broken team closes quickly: it has only abort messages to deliver, and must not wait for a stopped
 * member. */
#define BROKEN_CLOSE_MS 1000

static void free_alone(xfer_team *team)
{
    /* The last collective to leave its turn may still be inside the lock. */
    pthread_mutex_lock(&team->lock);
    pthread_mutex_unlock(&team->lock);
    pthread_mutex_destroy(&team->lock);
    windows_free(team, false);
    handle_close(team->slot);
    inboxes_free(team, false);
    free(team->blocking.plan.schedule.actions);
    free(team->scratch);
    free((void *)team->peers);
    free(team->members);
    free(team->ranks_in_root);
    free(team);
}

void team_free(xfer_team *team)
{
    LIST_EACH (subteam, &team->subteams, xfer_team, node)
        free_alone(subteam);
    free_alone(team);
}

xfer_team *team_create(int rank, int ranks)
{
    xfer_team *team = calloc(1, sizeof *team);
    if (!team)
        return NULL;
    team->rank = rank;
    team->ranks = ranks;
    pthread_mutex_init(&team->lock, NULL);
    list_init(&team->windows);
    list_init(&team->subteams);
    list_init(&team->turns);
    run_init(&team->blocking, team);
    team->slot = handle_open(NULL, team);
    team->peers = calloc((size_t)ranks, sizeof *team->peers);
    team->inboxes = calloc((size_t)ranks, sizeof *team->inboxes);
    if (team->slot && team->peers && team->inboxes)
        return team;
    team_free(team);
    return NULL;
}

static int open_agent(xfer_team *team, const xfer_config *given, void *address)
{
    xfer_config config;
    int status = sized_read(&config, sizeof config, given, "xfer_config");
    config.size = sizeof config;
    config.flags |= XFER_KEEP_PEERS;
    if (!status)
        status = xfer_agent_open(&config, &team->agent);
    if (!status)
        status = xfer_agent_address(team->agent, address);
    return status ? status : abort_listen(team);
}

static int check_members(const xfer_team *team)
{
    for (int rank = 0; rank < team->ranks; rank++) {
        const struct member_info *member = &team->members[rank];
        if (member->version != TEAM_VERSION)
            return fail(-EPROTO, "rank %d has another release of xfer, or the allgather lost its bytes",
                        rank);
        if (member->rank != rank || member->ranks != team->ranks)
            return fail(-EINVAL, "the member in place %d of %d takes itself for rank %d of %d", rank,
                        team->ranks, member->rank, member->ranks);
        if (member->status)
            return fail(-ECONNRESET, "rank %d could not open its agent: %s", rank, strerror(-member->status));
    }
    return 0;
}

/* A member whose agent failed to open still joins the exchange, so that the others do not wait for it. */
static int meet(xfer_team *team, const struct launch *launch, uint64_t deadline)
{
    struct member_info mine = {TEAM_VERSION, team->rank, team->ranks, 0, {0}};
    mine.status = open_agent(team, launch->config.agent_config, mine.address);
    if (mine.status)
        snprintf(team->reason, sizeof team->reason, "%s", xfer_error());
    int status = launch_exchange(launch, &mine, team->members, deadline);
    if (mine.status)
        return fail(mine.status, "%s", team->reason);
    return status ? status : check_members(team);
}

int xfer_team_open(const xfer_team_config *config, int timeout_ms, xfer_team **opened)
{
    uint64_t deadline = clock_deadline(timeout_ms);
    struct launch launch;
    if (!opened)
        return fail(-EINVAL, "the place for the team is NULL");
    int status = launch_find(config, &launch);
    if (status)
        return status;
    xfer_team *team = team_create(launch.rank, launch.ranks);
    if (!team)
        return fail_memory();
    team->members = calloc((size_t)team->ranks, sizeof *team->members);
    status = team->members ? meet(team, &launch, deadline) : fail_memory();
    if (!status) {
        *opened = handle_of(team->slot);
        return 0;
    }
    if (team->agent)
        agent_discard(team->agent, XFER_ABORT, 0);
    team_free(team);
    return status;
}

int xfer_team_query(xfer_team *handle, xfer_team_info *info)
{
    const xfer_team *team = handle_object(handle);
    int status = team ? sized_check(info, "xfer_team_info") : team_refuse(handle);
    if (status)
        return status;
    xfer_team_info ours = {0, team->rank, team->ranks, team->agent, team->status};
    sized_write(info, &ours, sizeof ours);
    return 0;
}

int team_check_rank(const xfer_team *team, int rank)
{
    if (rank < 0 || rank >= team->ranks)
        return fail(-EINVAL, "there is no rank %d in a team of %d", rank, team->ranks);
    return 0;
}

int team_peer(xfer_team *team, int rank, xfer_peer **peer)
{
    if ((*peer = team->peers[rank]))
        return 0;
    xfer_team *root = team->root ? team->root : team;
    int in_root = team->root ? team->ranks_in_root[rank] : rank, status = 0;
    /* Threads that race here get the same handle. Their extra connects need no close, as the agent's is
     * forced. */
    if (!(*peer = root->peers[in_root]))
        status =
            xfer_connect_address(team->agent, root->members[in_root].address, XFER_ADDRESS_SIZE, 0, peer);
    if (!status)
        team->peers[rank] = root->peers[in_root] = *peer;
    return status;
}

int xfer_team_peer(xfer_team *handle, int rank, xfer_peer **peer)
{
    xfer_team *team = handle_object(handle);
    if (!peer)
        return fail(-EINVAL, "the place for the peer is NULL");
    int status = team ? team_check_rank(team, rank) : team_refuse(handle);
    return status ? status : team_peer(team, rank, peer);
}

static void abort_team(xfer_team *team)
{
    abort_await(abort_raise(team, fail(-ECONNABORTED, "rank %d has aborted the team", team->rank), false));
}

int xfer_team_abort(xfer_team *handle)
{
    xfer_team *team = handle_object(handle);
    if (!team)
        return team_refuse(handle);
    abort_team(team);
    return 0;
}

/* Closing the root frees its sub-teams too. */
static bool is_in_call(xfer_team *team)
{
    bool found = team->in_call;
    pthread_mutex_lock(&team->lock);
    LIST_EACH (subteam, &team->subteams, xfer_team, node)
        found |= subteam->in_call;
    pthread_mutex_unlock(&team->lock);
    return found;
}

static int close_root(xfer_team *team, uint64_t deadline)
{
    bool broken = team->status;
    if (broken) {
        deadline = MIN(deadline, clock_deadline(BROKEN_CLOSE_MS));
    } else {
        snprintf(team->reason, sizeof team->reason, "the team is being closed");
        team->status = -ESHUTDOWN;
    }
    int status = xfer_agent_close(team->agent, XFER_FORCE, clock_timeout_ms(deadline));
    if (status && status != -ETIMEDOUT)
        return status;
    team_free(team);
    return broken ? 0 : status;
}

int xfer_team_close(xfer_team *handle, unsigned flags, int timeout_ms)
{
    xfer_team *team = handle_object(handle);
    uint64_t deadline = clock_deadline(timeout_ms);
    char reason[ERROR_MAX];
    if (!team)
        return team_refuse(handle);
    if (flags & ~(unsigned)XFER_ABORT)
        return fail(-EINVAL, "xfer_team_close does not take the flags %#x", flags & ~(unsigned)XFER_ABORT);
    if (is_in_call(team))
        return fail(-EDEADLK, "the team or one of its sub-teams is in the middle of a collective");
    if (flags & XFER_ABORT)
        abort_team(team);
    /* Without the fence, a member could leave while another still needs its memory or its messages. */
    int status = team->status ? 0 : team_fence(team, FOR_TEAM_CLOSE, timeout_ms);
    snprintf(reason, sizeof reason, "%s", xfer_error());
    int closed = team->root ? subteam_close(team, BROKEN_CLOSE_MS) : close_root(team, deadline);
    if (closed && closed != -ETIMEDOUT)
        return closed;
    return status ? fail(status, "%s", reason) : closed;
}

/* The public calls on a peer. */
#include "agent/agent.h"
#include "base/sized.h"
#include <string.h>
#include <sys/param.h>

struct search {
    xfer_agent *agent;
    const char *name;
    xfer_peer *found;
};

/* A peer that has ended can still be found, if it left messages and the user has never had its handle. */
static bool is_findable(const xfer_peer *peer)
{
    return !peer->refusal || (peer->life.handle != HANDLE_HELD && messages_are_waiting(peer));
}

static bool is_found(void *argument)
{
    struct search *search = argument;
    if (!search->name) {
        LIST_EACH (peer, &search->agent->unseen_peers, xfer_peer, life.unseen_node)
            if (is_findable(peer))
                return (search->found = peer);
        return false;
    }
    /* The newest, since a restarted peer may be here before its old self is known to be dead. */
    MAP_EACH (node, &search->agent->peers_by_name, map_key_of_text(search->name)) {
        xfer_peer *peer = CONTAINER(node, xfer_peer, life.name_node);
        if (is_findable(peer) && strcmp(peer->name, search->name) == 0)
            search->found = peer;
    }
    return search->found;
}

int xfer_peer_find(xfer_agent *agent, const char *name, int timeout_ms, xfer_peer **peer)
{
    if (!agent || !peer)
        return fail_null("the agent or the place for the peer");
    struct search search = {agent, name, NULL};
    int status = agent_enter(agent);
    if (status)
        return status;
    if (!loop_wait(&agent->loop, is_found, &search, timeout_ms))
        return agent_leave(agent, fail(-ENOENT, "no %s%s connected within %d ms",
                                       name ? "peer named " : "new peer", name ? name : "", timeout_ms));
    peer_hold(search.found);
    *peer = handle_of(search.found->slot);
    return agent_leave(agent, 0);
}

static void describe_traffic(const struct peer_counters *counters, xfer_peer_info *info)
{
    info->messages_sent += counters->sent_eagerly.operations;
    info->bytes_sent += counters->sent_eagerly.bytes;
    info->messages_received += counters->received_eagerly.operations;
    info->bytes_received += counters->received_eagerly.bytes;
    info->bytes_read = counters_bytes(counters, COUNT_GET);
    info->bytes_written = counters_bytes(counters, COUNT_PUT);
    info->bytes_read_by_peer = counters_bytes(counters, COUNT_GET_AS_OWNER);
    info->bytes_written_by_peer = counters_bytes(counters, COUNT_PUT_AS_OWNER);
}

int xfer_peer_query(xfer_peer *handle, xfer_peer_info *info)
{
    xfer_peer *peer;
    int status = sized_check(info, "xfer_peer_info");
    if (status || (status = peer_enter(handle, &peer)))
        return status;
    xfer_peer_info ours = peer->info;
    struct transport *transport = peer->transport;
    ours.status = peer->status ? peer_refuse(peer) : peer->life.was_connected ? 0 : -EINPROGRESS;
    ours.name = peer->life.session || peer->life.was_connected ? peer->name : "";
    ours.devices = peer->life.devices && peer->life.was_connected ? peer->life.devices : "";
    describe_traffic(&peer->counters, &ours);
    ours.waiting = messages_explain_waiting(peer);
    if (transport && transport->kind->native_handle)
        ours.native_handle = transport->kind->native_handle(transport);
    sized_write(info, &ours, sizeof ours);
    return agent_leave(peer->agent, 0);
}

int xfer_peer_set_context(xfer_peer *handle, void *context)
{
    xfer_peer *peer;
    int status = peer_enter(handle, &peer);
    if (status)
        return status;
    peer->info.context = context;
    return agent_leave(peer->agent, 0);
}

static int check_closable(const xfer_peer *peer)
{
    if (peer->agent->settings.flags & XFER_KEEP_PEERS)
        return fail(-EPERM, "peer %s lasts as long as its agent, which is a team's or has XFER_KEEP_PEERS",
                    peer->name);
    return 0;
}

static int close_after(xfer_peer *peer, uint64_t receives, bool from_start)
{
    int status = check_closable(peer);
    if (status)
        return status;
    if ((peer->refusal && !peer->status) || peer->life.outcome == PEER_CLOSED_BY_US)
        return fail(-EALREADY, "peer %s is already set to close", peer->name);
    status = messages_set_close_count(peer, receives, from_start);
    if (!status && messages_reached_close_count(peer))
        peer_begin_close(peer);
    return status;
}

int xfer_peer_close_after(xfer_peer *handle, uint64_t receives, unsigned flags)
{
    xfer_peer *peer;
    int status = check_flags(flags, XFER_FROM_START, __func__);
    if (status || (status = peer_enter(handle, &peer)))
        return status;
    return agent_leave(peer->agent, close_after(peer, receives, flags & XFER_FROM_START));
}

void peer_release(xfer_peer *peer)
{
    if (peer->life.handle != HANDLE_HELD) /* otherwise we take over the handle's reference */
        peer_get(peer);
    peer->life.handle = HANDLE_CLOSED;
    peer_forget_name(peer);
    messages_drop(peer, true);
    peer_put(peer);
}

static bool has_ended(void *peer)
{
    return peer_has_reached(peer, PEER_ENDED);
}

static bool is_quiet(void *peer)
{
    return peer_has_reached(peer, PEER_QUIET);
}

static int close_peer(xfer_peer *peer, unsigned flags, int timeout_ms)
{
    struct loop *loop = &peer->agent->loop;
    uint64_t deadline = clock_deadline(timeout_ms);
    int status = 0;
    if (!(flags & XFER_ABORT)) {
        peer_begin_close(peer);
        connects_start_over(peer);
        if (!loop_wait(loop, has_ended, peer, timeout_ms) && !peer->status)
            status = -ETIMEDOUT;
    }
    peer_break(peer, -ECANCELED, "it was closed with work pending");
    connects_start_over(peer);
    peer_end_now(peer);
    uint64_t soonest = clock_now() + (peer_awaits_gpus(peer) ? GPU_COPY_TIME : DIRECT_COPY_TIME);
    if (!loop_poll_until(loop, is_quiet, peer, MAX(deadline, soonest)))
        return peer_awaits_gpus(peer)
                   ? fail(-EBUSY, "a GPU has not finished its work for peer %s, which cannot be stopped",
                          peer->name)
                   : fail(-EBUSY, "peer %s may still reach our memory: it is stopped, or makes no progress",
                          peer->name);
    peer_release(peer);
    return status ? fail(status, "peer %s: the close did not finish within %d ms, and became an abort",
                         peer->name, timeout_ms)
                  : 0;
}

int xfer_peer_release(xfer_peer *handle, unsigned flags)
{
    xfer_peer *peer;
    int status = check_flags(flags, XFER_FORCE, __func__);
    if (status || (status = peer_enter(handle, &peer)))
        return status;
    xfer_agent *agent = peer->agent;
    if (!(status = check_closable(peer)) && peer->life.handle == HANDLE_HELD &&
        (!peer->life.connects || flags & XFER_FORCE)) {
        peer->life.connects = 0;
        peer->life.handle = HANDLE_NOT_GIVEN;
        peer_put(peer);
    }
    return agent_leave(agent, status);
}

int xfer_peer_close(xfer_peer *handle, unsigned flags, int timeout_ms)
{
    xfer_peer *peer;
    int status = check_flags(flags, XFER_ABORT, __func__);
    if (status || (status = peer_enter(handle, &peer)))
        return status;
    xfer_agent *agent = peer->agent;
    if ((status = check_closable(peer)))
        return agent_leave(agent, status);
    if (peer->life.connects > 1) {
        peer->life.connects--;
    } else if (peer->life.handle != HANDLE_CLOSED) { /* the event that reports a close may close it again */
        status = close_peer(peer_get(peer), flags, timeout_ms);
        peer_put(peer);
    }
    return agent_leave(agent, status);
}

#include "transfer/flush.h"
#include <stdlib.h>
#include <string.h>

struct flush {
    const xfer_agent *agent;
    const xfer_peer *peer;
    uint64_t last;
};

void flush_keep_failure(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    if (list_linked(&peer->transfers.unreported.node))
        return;
    peer->transfers.unreported.status = request->result.status;
    peer->transfers.unreported.error = request->error;
    request->error = NULL;
    list_append(&peer->agent->transfers.unreported, &peer->transfers.unreported.node);
}

static bool is_flushed(void *argument)
{
    const struct flush *flush = argument;
    const struct list *pending =
        flush->peer ? &flush->peer->transfers.unflushed : &flush->agent->transfers.unflushed;
    if (list_empty(pending))
        return true;
    const xfer_request *oldest = flush->peer ? LIST_FIRST(pending, xfer_request, flush.peer_node)
                                             : LIST_FIRST(pending, xfer_request, flush.agent_node);
    return oldest->flush.order > flush->last;
}

static int report(xfer_peer *peer)
{
    int status = peer->transfers.unreported.status;
    error_set("%s", peer->transfers.unreported.error ? peer->transfers.unreported.error : strerror(-status));
    free(peer->transfers.unreported.error);
    peer->transfers.unreported.error = NULL;
    list_remove(&peer->transfers.unreported.node);
    return status;
}

int xfer_flush(xfer_agent *agent, xfer_peer *handle, int timeout_ms)
{
    if (!agent)
        return fail_null("the agent");
    int status = agent_enter(agent);
    if (status)
        return status;
    xfer_peer *peer;
    if ((status = peer_or_any(agent, handle, &peer)))
        return agent_leave(agent, status);
    struct flush flush = {agent, peer ? peer_get(peer) : NULL, agent->transfers.one_sided_posts};
    if (!loop_wait(&agent->loop, is_flushed, &flush, timeout_ms))
        status = fail(-EINPROGRESS, "some puts, gets or atomics have not ended yet");
    else if (peer && list_linked(&peer->transfers.unreported.node))
        status = report(peer);
    else if (!peer && !list_empty(&agent->transfers.unreported))
        status = report(LIST_FIRST(&agent->transfers.unreported, xfer_peer, transfers.unreported.node));
    if (peer)
        peer_put(peer);
    return agent_leave(agent, status);
}

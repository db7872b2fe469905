/* Which one-sided requests xfer_flush still has to wait for, and the failures that only it can report. */
#pragma once
#include "agent/objects/request.h"

static inline void flush_track(xfer_request *request)
{
    xfer_agent *agent = request->agent;
    request->flush.order = ++agent->transfers.one_sided_posts;
    list_append(&agent->transfers.unflushed, &request->flush.agent_node);
    list_append(&request->result.peer->transfers.unflushed, &request->flush.peer_node);
}

void flush_keep_failure(xfer_request *request);

static inline void flush_forget(xfer_request *request)
{
    list_remove(&request->flush.agent_node);
    list_remove(&request->flush.peer_node);
    request->agent->loop.changed = true;
    if (request->result.status && !request->held && !request->on_end)
        flush_keep_failure(request);
}

#include "message/message.h"

static struct compact take_form(xfer_request *request)
{
    struct compact compact = request->compact;
    request->compact.form = COMPACT_NOT;
    request_clear(request);
    request->held = true;
    request->result.peer = compact.peer;
    request->result.channel = compact.channel;
    request->result.tag = compact.tag;
    return compact;
}

void compact_expand_receives(xfer_peer *peer)
{
    for (xfer_request *request = peer->messages.compact_receives; request; request = request->next) {
        struct compact compact = take_form(request);
        request_begin(request, NULL, &posted_stage);
        list_append(&peer->requests, &request->node);
        request_set_parts(request, &(xfer_part){compact.data, compact.length}, 1, &request->receive.room);
        request->receive.mask = compact.mask;
        request->receive.order = compact.order;
        request->receive.hashed = false;
        list_append(&peer->messages.fresh_receives, &request->receive.node.same);
    }
    peer->messages.compact_receives = NULL;
}

void compact_expand(xfer_request *request)
{
    if (request->compact.form == COMPACT_POSTED) {
        compact_expand_receives(request->compact.peer);
        return;
    }
    struct compact compact = take_form(request);
    xfer_result *result = &request->result;
    result->immediate = compact.immediate;
    result->length = result->sent_length = compact.length;
    result->part_count = compact.form == COMPACT_RECEIVED;
    result->method = method_names[METHOD_EAGER];
}

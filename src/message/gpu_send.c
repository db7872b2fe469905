/* Sends that wait for a GPU: for the caller's event, or for the payload of an eager message to reach the
 * host. Messages stay in order, so later sends to the same peer are held behind them. */
#include "message/message.h"

static bool is_ready(const xfer_request *request)
{
    return !request_awaits_event(request) && !request->ops_in_flight;
}

static void release_ready(xfer_request *any)
{
    struct list *held = &any->result.peer->messages.held_sends;
    while (!list_empty(held) && is_ready(LIST_FIRST(held, xfer_request, outgoing.node)))
        send_release(LIST_POP(held, xfer_request, outgoing.node));
}

static const struct stage holding = {release_ready, send_finish};

/* A rendezvous fetches its payload only once the receiver asks. */
static bool may_go_eagerly(const xfer_request *request)
{
    const xfer_peer *peer = request->result.peer;
    uint64_t length = request->send.length;
    uint64_t credit = peer->transport ? peer->messages.credit : peer->agent->settings.unexpected_limit;
    return !(request->flags & XFER_SYNC) && !forbids_staging(peer->agent) &&
           length < peer->messages.eager_below && length <= MAX(SHM_EAGER_MAX, NET_EAGER_MAX) &&
           peer->messages.fetched.bytes + length <= credit;
}

static void fetch_payload(xfer_request *request)
{
    int status = 0;
    request->gpu.resume = release_ready;
    if (request->flags & ON_GPU && may_go_eagerly(request) &&
        !(status = request_open_staging(request, &request->result.peer->messages.fetched)))
        status = staging_fetch(request->gpu.staging, request->send.length, false);
    if (status && status != -EINPROGRESS)
        request_fail(request, status);
    else
        release_ready(request);
}

int gpu_send_accept(xfer_request *request, const xfer_options *options, xfer_request **handle)
{
    bool waits = false;
    int status = options->cuda_event
                     ? gpu_event_check(request, options->cuda_event, request_memory(request), &waits)
                     : 0;
    if (status || (status = count_pending_send(request)))
        return request_reject(request, status);
    request_accept(request, options, handle);
    request->stage = &holding;
    list_append(&request->result.peer->messages.held_sends, &request->outgoing.node);
    if (waits)
        gpu_event_await(request, fetch_payload);
    else
        fetch_payload(request);
    return 0;
}

/* The event of a send may itself be waiting for what the notice tells, so the notice passes that send. */
void gpu_send_hold_notice(xfer_request *request)
{
    struct list *held = &request->result.peer->messages.held_sends, *place = held->next;
    while (place != held && !request_awaits_event(CONTAINER(place, xfer_request, outgoing.node)))
        place = place->next;
    request->stage = &holding;
    list_append(place, &request->outgoing.node);
    release_ready(request);
}

/* Cutting a transfer into a provider's operations, and keeping each link's window of them full. */
#include "transfer/native/paths.h"
#include "transport/net/workers.h"
#include <stdlib.h>
#include <sys/param.h>

#define OPS_IN_A_STEP 64
/* Turns are counted in steps, so a step must not take a whole window that has emptied at once. */
#define BYTES_IN_A_STEP (2 * MIB)
#define RETRY_PAUSE_MIN (20 * MICROSECOND)
#define RETRY_PAUSE_MAX (10 * MILLISECOND)

struct native_op {
    struct list spare_node; /* first, since transfers_close frees spares by it */
    struct provider_op op;
    xfer_request *request;
    xfer_region *region;
    struct native_path *path;
    struct cursor start;
    bool beyond_window;
};

/* Its share of a window, which thus limits the number of short operations too. */
static uint64_t cost_of(const struct native_path *path, const struct provider_op *op)
{
    return MAX(op->length, path->window.least / NATIVE_WINDOW_OPS);
}

static void route_changed(void *peer, struct net_link *link);

/* A software provider checks no bounds, so it is used only by agents that ask for it with XFER_RMA. */
static bool open_peer(xfer_peer *peer)
{
    struct net *net = as_net(peer->transport);
    const struct provider_traits *traits = net ? &net->links->port->traits : NULL;
    if (!traits || !traits->rma_max || !(traits->hardware_rma || peer->agent->settings.rma == RMA_NATIVE))
        return false;
    struct peer_native *native = malloc(sizeof *native);
    if (!native)
        return false;
    *native = (struct peer_native){.peer = peer, .net = net, .has_workers = workers_suit(net)};
    list_init(&native->paths);
    list_init(&native->without_path);
    list_init(&native->key_requests);
    net->on_route_changed = route_changed;
    peer->transfers.native = native;
    return true;
}

static bool suits(const xfer_request *request)
{
    const struct net *net = request->result.peer->transfers.native->net;
    const struct provider_traits *traits = &net->links->port->traits;
    /* A socket may deliver a write long after its link was given up, and after the write that replaced it. */
    bool could_land_late = request->transfer.write && net_is_striped(net) && !traits->hardware_rma;
    if (request->transfer.write && traits->reads_only && request->agent->settings.rma != RMA_NATIVE)
        return false;
    if (!request->transfer.region_count || could_land_late ||
        (request->flags & ON_GPU && !traits->gpu_direct))
        return false;
    return request->piece_count == 1 || request->agent->settings.rma == RMA_NATIVE ||
           (forbids_staging(request->agent) && transfer_touches_gpu(request)) ||
           request->result.length / request->piece_count >= NATIVE_PIECE_MIN;
}

static void wake_at_windows(struct peer_native *native)
{
    native->some_have_a_choice = false;
    LIST_EACH (path, &native->paths, struct native_path, node)
        outbox_wake(native->peer, &path->waiting);
}

static void wake_transfers(struct peer_native *native)
{
    wake_at_windows(native);
    outbox_wake_all(native->peer, &native->without_path);
}

static void op_ended(struct provider_op *ended, int status)
{
    if (must_defer_callback()) {
        defer_end(ended, status);
        return;
    }
    struct native_op *op = CONTAINER(ended, struct native_op, op);
    xfer_request *request = op->request;
    xfer_peer *peer = request->result.peer;
    struct agent_transfers *transfers = &peer->agent->transfers;
    struct peer_native *native = peer->transfers.native;
    struct native_path *path = op->path;
    path->link->native_ops--;
    path->link->native_bytes -= ended->length;
    (status ? window_withdraw : window_remove)(&path->window, cost_of(path, ended));
    native->ops_beyond_windows -= op->beyond_window;
    if (!status && net_is_striped(native->net)) {
        net_link_moved_natively(path->link, ended->length);
    } else if (status && !ended->write) {
        fence_send(peer, FENCE_NATIVE_READ);
    } else if (status && (!fence_is_pending(peer) || native->wrote_since_fence)) {
        native->wrote_since_fence = false;
        fence_send(peer, FENCE_NATIVE);
    }
    if (!--op->region->grant.operations && op->region->grant.state != GRANT_HELD)
        grant_release_if_revoked(op->region);
    region_put(op->region);
    list_prepend(&transfers->spare_native_ops, &op->spare_node); /* which leaves op->start as it is */
    if (native->some_have_a_choice) /* one that waits for a slow link may now do better on this one */
        wake_at_windows(native);
    else if (!list_empty(&path->waiting.parked) && !list_linked(&path->waiting.proxy.node))
        outbox_wake(peer, &path->waiting);
    if (!request_op_ended(request))
        return;
    /* An abort for another request's sake says nothing against this one's method. */
    if (status == -ECANCELED && transfers->aborting_native_ops)
        transfer_repeat(request, op->start);
    else if (status)
        transfer_fall_back(request, op->start);
    if (!request->ops_in_flight)
        transfer_continue(request);
}

static xfer_region *local_region_of(const xfer_request *request, const struct piece *piece)
{
    const struct transfer *transfer = &request->transfer;
    return transfer->regions[transfer->local_places ? transfer->local_places[piece->entry] : 0];
}

/* A few small requests may pass a full window, so that they do not wait for a large one's turn to end. */
static bool may_pass_window(const struct peer_native *native, const xfer_request *request)
{
    return request->result.length <= SMALL_REQUEST && native->ops_beyond_windows < SMALL_REQUESTS_MAX;
}

static size_t longest_op(const struct native_path *path)
{
    return MIN(path->window.size < NATIVE_WINDOW_BYTES ? NIC_OP_MAX : NATIVE_OP_MAX,
               path->link->port->traits.rma_max);
}

/* Starts the next part of the request, whose piece lies at this offset of the remote region. Returns 0,
 * -EAGAIN, or why this method cannot move it. */
static int start_op(struct peer_native *native, xfer_request *request, const struct route *route,
                    uint64_t offset, bool by_workers)
{
    struct list *spares = &request->agent->transfers.spare_native_ops;
    struct native_path *path = route->path;
    struct net_link *link = path->link;
    struct cursor next = request->cursor;
    struct piece part = cursor_take(&next, longest_op(path));
    struct native_op *op =
        list_empty(spares) ? malloc(sizeof *op) : LIST_POP(spares, struct native_op, spare_node);
    if (!op)
        return -ENOMEM;
    op->op.data = part.local;
    op->op.length = part.length;
    op->op.memory = route->memory;
    op->op.key = route->key;
    op->op.remote_address = route->remote->address + offset + request->cursor.offset;
    op->op.write = request->transfer.write;
    op->op.ended = op_ended;
    op->request = request;
    op->region = route->remote;
    op->path = path;
    op->start = request->cursor;
    op->beyond_window = window_is_full(&path->window);

    int status =
        by_workers ? workers_post(link, &op->op) : port_recall(link->port)->rma(link->endpoint, &op->op);
    if (status == -EINPROGRESS) {
        if (!link->native_ops && net_is_striped(native->net))
            net_link_expect(link);
        link->native_ops++;
        link->native_bytes += part.length;
        window_add(&path->window, cost_of(path, &op->op));
        native->ops_beyond_windows += op->beyond_window;
        native->wrote_since_fence |= op->op.write;
        route->remote->grant.operations++;
        route->remote->uses++;
        request->ops_in_flight++;
        status = 0;
    } else {
        list_prepend(spares, &op->spare_node);
    }
    if (status)
        return status;
    tally_add(&native->net->links[link->from].counters.native[request->transfer.write], part.length);
    request->cursor = next;
    return 0;
}

static void retry(struct timer *timer)
{
    wake_transfers(CONTAINER(timer, struct peer_native, retry));
}

/* No event tells when a provider will take work again. The pauses grow, since it refuses for as long as its
 * peer is stopped. */
static void plan_retry(struct peer_native *native)
{
    if (timer_is_set(&native->retry))
        return;
    native->retry_pause = MIN(2 * native->retry_pause + RETRY_PAUSE_MIN, RETRY_PAUSE_MAX);
    timer_set(&native->peer->agent->loop.timers, &native->retry, clock_now() + native->retry_pause, retry);
}

static enum step park_on_link(struct peer_native *native, xfer_request *request, const struct route *route)
{
    native->some_have_a_choice |= route->is_one_of_several;
    return outbox_park(&route->path->waiting.parked, &request->outgoing);
}

/* Handing an operation over only adds to its latency, unless posting is what limits the transfer. */
static bool is_for_workers(const struct peer_native *native, const xfer_request *request)
{
    return native->has_workers && request->piece_count >= PIECES_FOR_WORKERS &&
           request->result.length < request->piece_count * NIC_OP_MAX && request->agent->loop.in_pass;
}

static enum step step(xfer_peer *peer, xfer_request *request)
{
    struct peer_native *native = peer->transfers.native;
    peer->agent->loop.stirred = true;
    /* A step that has started anything returns STEP_MORE and leaves the parking to the next one, because only
     * such steps count towards giving other transfers their turn. */
    uint64_t bytes = 0;
    struct route route = {0};
    bool by_workers = is_for_workers(native, request);
    for (int ops = 0; ops < OPS_IN_A_STEP && bytes < BYTES_IN_A_STEP && !cursor_at_end(&request->cursor);
         ops++) {
        const struct piece *piece = request->cursor.piece;
        size_t left = piece->length - request->cursor.offset;
        struct granted remote = grant_find(request, piece);
        if (!remote.region)
            return ops ? STEP_MORE : grant_await_or_fall_back(request, remote);
        if (!left) {
            cursor_take(&request->cursor, 0);
            continue;
        }
        xfer_region *local = local_region_of(request, piece);
        int status = 0;
        if (route.is_one_of_several || route.local != local || route.remote != remote.region) {
            route = (struct route){.local = local, .remote = remote.region};
            status = route_find(native, &route, piece, MIN(left, NATIVE_OP_MAX), request->transfer.write);
        }
        if (!status && window_is_full(&route.path->window) && !may_pass_window(native, request))
            return ops ? STEP_MORE : park_on_link(native, request, &route);
        if (!status)
            status = start_op(native, request, &route, remote.offset, by_workers);
        if (status == -EAGAIN) {
            if (route.path)
                net_link_refused(route.path->link);
            plan_retry(native);
        }
        if (status == -EAGAIN || status == -EINPROGRESS)
            return ops          ? STEP_MORE
                   : route.path ? park_on_link(native, request, &route)
                                : outbox_park(route.park_on, &request->outgoing);
        if (status) {
            transfer_fall_back(request, request->cursor);
            break;
        }
        bytes += MIN(left, longest_op(route.path));
        native->retry_pause = 0;
    }
    if (bytes >= BYTES_IN_A_STEP)
        outbox_count_long_step(peer);
    return transfer_stepped(request);
}

/* A provider cannot abort one operation. It ends all of the link's, and perhaps other peers' on that port. */
static void abort_link(xfer_agent *agent, struct net_link *link)
{
    if (!link->native_ops)
        return;
    agent->transfers.aborting_native_ops = true;
    net_link_abort_rma(link);
    agent->transfers.aborting_native_ops = false;
}

static void abort_all_links(const struct peer_native *native)
{
    LIST_EACH (path, &native->paths, struct native_path, node)
        abort_link(native->peer->agent, path->link);
}

static void stop_draining(struct timer *timer)
{
    abort_all_links(CONTAINER(timer, xfer_request, timer)->result.peer->transfers.native);
}

/* Its operations usually end by themselves, which disturbs nobody. So they get some time before the abort. */
static void abandon(xfer_request *request)
{
    if (request->ops_in_flight)
        timer_set(&request->agent->loop.timers, &request->timer, clock_now() + NATIVE_DRAIN_TIME,
                  stop_draining);
}

static void leave_link(xfer_peer *peer, struct net_link *link)
{
    abort_link(peer->agent, link);
    keys_forget_link(peer, link);
    wake_transfers(peer->transfers.native);
}

static void link_down(xfer_peer *peer, size_t link)
{
    leave_link(peer, &peer->transfers.native->net->links[link]);
}

static void route_changed(void *owner, struct net_link *link)
{
    xfer_peer *peer = owner;
    if (link->usable)
        wake_transfers(peer->transfers.native);
    else
        leave_link(peer, link);
}

static void close_peer(xfer_peer *peer)
{
    struct peer_native *native = peer->transfers.native;
    abort_all_links(native);
    keys_drop_requests(peer);
    timer_clear(&peer->agent->loop.timers, &native->retry);
    LIST_EACH (path, &native->paths, struct native_path, node) {
        list_remove(&path->waiting.proxy.node);
        path->link->native = NULL;
        free(path);
    }
    native->net->on_route_changed = NULL;
    free(native);
    peer->transfers.native = NULL;
}

const struct method native_method = {.name = method_names[METHOD_NATIVE],
                                     .reads_without_copying = true,
                                     .open = open_peer,
                                     .link_down = link_down,
                                     .close = close_peer,
                                     .suits = suits,
                                     .start = grants_request_all,
                                     .step = step,
                                     .abandon = abandon,
                                     .can_expose = loan_is_possible,
                                     .give_grant = keys_give,
                                     .take_grant = keys_take,
                                     .drop_grant = keys_drop};

/* A peer's streams are connected for its first large transfer, and closed once they are idle.
 *
 * Only the session's dialer can be sure to reach the other side. So the acceptor offers streams, by itself or
 * when asked, and the dialer connects them and says so. */
#include "base/process.h"
#include "transfer/parallel/parallel.h"
#include "transport/net/workers.h"
#include <stdlib.h>
#include <sys/param.h>

/* Between two tries. It doubles until a slice gets through. */
#define PAUSE_FIRST (100 * MILLISECOND)
#define PAUSE_MOST (60 * SECOND)
/* A transfer waits for streams no longer than it would take at this many bytes a nanosecond, which is more
 * than one connection carries. */
#define PATIENCE_RATE 8
#define PATIENCE_MOST SECOND

bool parallel_may_connect(xfer_peer *peer)
{
    const struct net *net = as_net(peer->transport);
    const xfer_agent *agent = peer->agent;
    return net && peer_session(peer) && net_main_links(net) == 1 &&
           net->links->port->device.fabric == FABRIC_TCP && !peer->transfers.native &&
           (agent->settings.workers || agent->loop.has_thread);
}

static struct peer_parallel *parallel_of(xfer_peer *peer)
{
    struct peer_parallel *parallel = peer->transfers.parallel;
    if (parallel || !(parallel = peer->transfers.parallel = calloc(1, sizeof *parallel)))
        return parallel;
    parallel->peer = peer;
    list_init(&parallel->node);
    list_init(&parallel->unanswered);
    list_init(&parallel->own);
    list_init(&parallel->served);
    wait_queue_init(&parallel->waiting);
    return parallel;
}

static struct peer_parallel *find_in_state(const xfer_peer *peer, uint64_t token, enum streams_state state)
{
    struct peer_parallel *parallel = peer->transfers.parallel;
    return parallel && parallel->state == state && parallel->token == token ? parallel : NULL;
}

struct peer_parallel *parallel_of_token(const xfer_peer *peer, uint64_t token)
{
    return find_in_state(peer, token, STREAMS_OPEN);
}

/* How many streams this side would take now. It is 0 rather than 1, which would gain nothing. */
static size_t count_wanted(xfer_peer *peer)
{
    size_t others = 0;
    if (!parallel_may_connect(peer) || !parallel_link(peer)->usable || peer->status)
        return 0;
    LIST_EACH (other, &peer->agent->transfers.with_streams, struct peer_parallel, node)
        others++;
    size_t count = MIN(workers_allowed(as_net(peer->transport)->hub), STREAMS_MAX);
    return count > 1 && others < PARALLEL_PEERS_MAX ? count : 0;
}

static void send_note(xfer_peer *peer, enum frame_type type, const struct stream_offer *offer)
{
    peer_send_note(peer, (struct frame_head){.type = (uint8_t)type, .count = offer->count}, offer->token,
                   offer->port);
}

/* ---- Closing */

static void stop_waiting(struct peer_parallel *parallel)
{
    timer_clear(&parallel->peer->agent->loop.timers, &parallel->patience);
    outbox_wake(parallel->peer, &parallel->waiting);
}

static void close_here(struct peer_parallel *parallel, const char *reason)
{
    xfer_peer *peer = parallel->peer;
    xfer_agent *agent = peer->agent;
    stop_waiting(parallel);
    if (parallel->state == STREAMS_CLOSED)
        return;
    log_line(&agent->settings.log, XFER_LOG_INFO, "the parallel streams to %s are closed: %s", peer->name,
             reason);
    if (parallel->state == STREAMS_CONNECTING)
        control_take_streams(agent->control, peer_session(peer), NULL, 0);
    for (size_t i = 0; parallel->state == STREAMS_OPEN && i < parallel->count; i++)
        stream_close(&parallel->streams[i].stream);
    parallel->state = STREAMS_CLOSED;
    parallel->token = 0;
    list_remove(&parallel->node);
    timer_clear(&agent->loop.timers, &parallel->review);
    parallel_give_up_served(parallel);
    parallel_give_up_own(parallel);
}

void parallel_close(struct peer_parallel *parallel, const char *reason)
{
    if (parallel->state != STREAMS_CLOSED) /* before the fence that may follow */
        send_note(parallel->peer, FRAME_STREAMS_CLOSE, &(struct stream_offer){.token = parallel->token});
    close_here(parallel, reason);
}

void on_streams_close(xfer_peer *peer, const struct frame_note *note)
{
    struct peer_parallel *parallel = peer->transfers.parallel;
    if (parallel && parallel->token == note->id)
        close_here(parallel, "it has closed them, or wants none");
}

static void stream_failed(struct stream_job *failure)
{
    struct peer_stream *stream = CONTAINER(failure, struct peer_stream, stream.failure);
    parallel_close(stream->parallel, strerror(stream->stream.error));
}

static void review(struct timer *timer)
{
    struct peer_parallel *parallel = CONTAINER(timer, struct peer_parallel, review);
    if (parallel->was_used || parallel->own_cost || parallel->served_cost)
        timer_set(&parallel->peer->agent->loop.timers, timer, clock_now() + PARALLEL_IDLE_TIME, review);
    else
        parallel_close(parallel, parallel->state == STREAMS_OPEN ? "they are idle" : "they did not connect");
    parallel->was_used = false;
}

/* ---- Connecting */

static void begin_connecting(struct peer_parallel *parallel, const struct stream_offer *offer)
{
    xfer_agent *agent = parallel->peer->agent;
    parallel->state = STREAMS_CONNECTING;
    parallel->token = offer->token;
    parallel->count = offer->count;
    parallel->was_used = false;
    list_append(&agent->transfers.with_streams, &parallel->node);
    timer_set(&agent->loop.timers, &parallel->review, clock_now() + PARALLEL_IDLE_TIME, review);
}

/* At the acceptor. */
static bool make_offer(xfer_peer *peer)
{
    struct stream_offer offer = {.count = (uint16_t)count_wanted(peer)};
    if (!offer.count || peer_session(peer)->dialed || !parallel_of(peer) ||
        control_expect_streams(peer->agent->control, peer_session(peer), &offer))
        return false;
    begin_connecting(peer->transfers.parallel, &offer);
    send_note(peer, FRAME_STREAMS_OFFER, &offer);
    return true;
}

void on_streams_wanted(xfer_peer *peer, const struct frame_note *note)
{
    const struct peer_parallel *parallel = peer->transfers.parallel;
    (void)note;
    if ((!parallel || parallel->state == STREAMS_CLOSED) && !make_offer(peer))
        send_note(peer, FRAME_STREAMS_CLOSE, &(struct stream_offer){0});
}

void on_streams_offer(xfer_peer *peer, const struct frame_note *note)
{
    struct stream_offer offer = {note->id, (uint16_t)note->value,
                                 (uint16_t)MIN(note->head.count, count_wanted(peer))};
    struct peer_parallel *parallel = offer.count && peer_session(peer)->dialed ? parallel_of(peer) : NULL;
    if (parallel && parallel->state == STREAMS_CLOSED &&
        !control_dial_streams(peer->agent->control, peer_session(peer), &offer))
        begin_connecting(parallel, &offer);
    else
        send_note(peer, FRAME_STREAMS_CLOSE, &offer);
}

static int open_streams(struct peer_parallel *parallel, size_t count)
{
    xfer_agent *agent = parallel->peer->agent;
    const struct net_link *link = parallel_link(parallel->peer);
    struct stream_workers **workers = &agent->transfers.stream_workers;
    int fds[STREAMS_MAX];
    if (!*workers && !(*workers = stream_workers_open(link->net->hub)))
        return fail_errno("cannot start workers");
    int status = control_take_streams(agent->control, peer_session(parallel->peer), fds, count);
    if (status)
        return status;
    parallel->state = STREAMS_OPEN;
    parallel->count = 0;
    for (size_t i = 0; i < count; i++) {
        parallel->streams[i] = (struct peer_stream){.parallel = parallel};
        if (status)
            process_close_fd(fds[i]);
        else if (!(status = stream_open(&parallel->streams[i].stream, *workers, i, fds[i], link->port,
                                        stream_failed)))
            parallel->count++;
    }
    window_init(&parallel->window, count * PARALLEL_WINDOW, WINDOW_MOST);
    stop_waiting(parallel);
    if (!status)
        log_line(&agent->settings.log, XFER_LOG_INFO, "large transfers with %s take %zu parallel streams",
                 parallel->peer->name, count);
    return status;
}

void transfers_streams_dialed(xfer_peer *peer, uint64_t token, const char *failure)
{
    struct peer_parallel *parallel = find_in_state(peer, token, STREAMS_CONNECTING);
    if (!parallel)
        return;
    if (failure || open_streams(parallel, parallel->count))
        parallel_close(parallel, failure ? failure : xfer_error());
    else
        send_note(peer, FRAME_STREAMS_CONNECTED,
                  &(struct stream_offer){token, .count = (uint16_t)parallel->count});
}

void on_streams_connected(xfer_peer *peer, const struct frame_note *note)
{
    struct peer_parallel *parallel = find_in_state(peer, note->id, STREAMS_CONNECTING);
    if (parallel && (peer_session(peer)->dialed || !note->head.count || note->head.count > parallel->count))
        peer_break_protocol(peer, "it has connected streams that were not offered");
    else if (parallel && open_streams(parallel, note->head.count))
        parallel_close(parallel, xfer_error());
}

static bool ask(xfer_peer *peer)
{
    if (!peer_session(peer)->dialed)
        return make_offer(peer);
    if (!count_wanted(peer))
        return false;
    send_note(peer, FRAME_STREAMS_WANTED, &(struct stream_offer){0});
    return true;
}

static void lose_patience(struct timer *timer)
{
    stop_waiting(CONTAINER(timer, struct peer_parallel, patience));
}

bool parallel_is_worth_awaiting(xfer_peer *peer, uint64_t length)
{
    struct peer_parallel *parallel = parallel_of(peer);
    if (!parallel || parallel->state == STREAMS_OPEN)
        return parallel;
    uint64_t now = clock_now(), until = now + MIN(length / PATIENCE_RATE, PATIENCE_MOST);
    if (parallel->state == STREAMS_CLOSED && now >= parallel->ask_at) {
        parallel->pause = MIN(MAX(2 * parallel->pause, PAUSE_FIRST), PAUSE_MOST);
        parallel->ask_at = now + parallel->pause;
        if (ask(peer))
            timer_set(&peer->agent->loop.timers, &parallel->patience, until, lose_patience);
    }
    return timer_is_set(&parallel->patience) && parallel->patience.due <= until;
}

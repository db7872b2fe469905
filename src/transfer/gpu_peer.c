#include "transfer/gpu_peer.h"
#include <stdlib.h>

void gpu_peer_init(xfer_peer *peer)
{
    wait_queue_init(&peer->transfers.gpus.held_writes);
}

void gpu_peer_free(xfer_peer *peer)
{
    while (peer->transfers.gpus.lanes) {
        struct gpu_lane *lane = peer->transfers.gpus.lanes;
        peer->transfers.gpus.lanes = lane->next;
        free(lane);
    }
}

void gpu_peer_review(xfer_peer *peer)
{
    struct peer_gpus *gpus = &peer->transfers.gpus;
    gpus->fenced &= gpus->writes != 0;
    bool holds = gpus->fenced || gpus->backlog.bytes > (gpus->asked_to_hold ? BACKLOG_MAX / 2 : BACKLOG_MAX);
    if (holds != gpus->asked_to_hold)
        peer_send_note(peer, (struct frame_head){.type = FRAME_HOLD_WRITES}, 0, holds);
    gpus->asked_to_hold = holds;
    if (gpus->backlog.bytes > BACKLOG_MAX + WINDOW_MOST)
        peer_break(peer, -ENOBUFS, "it went on writing to a GPU that had fallen behind");
    if (peer->refusal)
        peer_schedule_review(peer);
}

void gpu_peer_init_group(xfer_peer *peer, struct copy_group *group, void (*ended)(struct copy_group *, int))
{
    copy_group_init(group, &peer->transfers.gpus.copies, ended);
}

void gpu_peer_fence(xfer_peer *peer)
{
    peer->transfers.gpus.fenced = true;
    gpu_peer_review(peer);
}

void on_hold_writes(xfer_peer *peer, const struct frame_note *note)
{
    peer->transfers.gpus.holds_writes = note->value;
    if (!note->value)
        outbox_wake(peer, &peer->transfers.gpus.held_writes);
}

static void window_shrunk(struct staging_window *window)
{
    struct gpu_lane *lane = CONTAINER(window, struct gpu_lane, window);
    outbox_wake(lane->peer, &lane->at_window);
}

static void signal_ended(struct copy_group *group, int status)
{
    (void)status;
    gpu_peer_review(CONTAINER(group, struct gpu_lane, signals)->peer);
}

struct gpu_lane *gpu_lane_of(xfer_peer *peer, unsigned device)
{
    struct gpu_lane *lane = peer->transfers.gpus.lanes;
    while (lane && lane->device != device)
        lane = lane->next;
    if (lane)
        return lane;
    if (!(lane = malloc(sizeof *lane)))
        return fail(NULL, "out of memory");
    *lane = (struct gpu_lane){
        .next = peer->transfers.gpus.lanes, .peer = peer, .device = device, .window.shrunk = window_shrunk};
    wait_queue_init(&lane->at_window);
    gpu_peer_init_group(peer, &lane->signals, signal_ended);
    return peer->transfers.gpus.lanes = lane;
}

bool gpu_lane_is_full(const struct gpu_lane *lane, uint64_t length)
{
    return lane->window.bytes >= (length <= SMALL_REQUEST ? 2 * STAGED_WINDOW : STAGED_WINDOW);
}

int gpu_lane_fetch(struct staging *staging, uint64_t length, struct outgoing *outgoing, struct list *for_copy)
{
    struct gpu_lane *lane = gpu_lane_of_staging(staging);
    /* One that has a part of a frame must get the rest, or several such could fill the window for good. */
    if (staging_is_empty(staging) && !staging->status && gpu_lane_is_full(lane, length)) {
        outbox_park(&lane->at_window.parked, outgoing);
        return -EINPROGRESS;
    }
    int status = staging_fetch(staging, length, lane->window.bytes < STAGED_WINDOW);
    if (status == -EINPROGRESS)
        outbox_park(for_copy, outgoing);
    return status;
}

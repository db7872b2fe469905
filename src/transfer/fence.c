#include "transfer/fence.h"
#include "transfer/gpu_peer.h"
#include <sys/param.h>

void fence_send(xfer_peer *peer, enum fence fence)
{
    peer->transfers.fences.pending += fence != FENCE_NATIVE_READ;
    peer_send_note(peer, (struct frame_head){.type = FRAME_FENCE}, 0, fence);
}

static void settle(struct timer *timer)
{
    xfer_peer *peer = CONTAINER(timer, xfer_peer, transfers.fences.timer);
    struct peer_fences *fences = &peer->transfers.fences;
    size_t owed = fences->owed; /* draining may bring more */
    peer->transport->kind->drain(peer->transport);
    fences->owed -= owed;
    fences->settling = timer_is_set(timer);
    if (owed)
        peer_send_note(peer, (struct frame_head){.type = FRAME_FENCE_DONE}, 0, owed);
    if (!fences->settling)
        holders_drop_released(peer);
}

void on_fence(xfer_peer *peer, const struct frame_note *note)
{
    struct peer_fences *fences = &peer->transfers.fences;
    if (note->value == FENCE_PACKED) {
        gpu_peer_fence(peer);
        peer_send_note(peer, (struct frame_head){.type = FRAME_FENCE_DONE}, 0, 1);
        return;
    }
    fences->settling = true;
    fences->owed += note->value == FENCE_NATIVE;
    timer_set(&peer->agent->loop.timers, &fences->timer, clock_now() + NATIVE_SETTLE_TIME, settle);
}

void on_fence_done(xfer_peer *peer, const struct frame_note *note)
{
    struct peer_fences *fences = &peer->transfers.fences;
    fences->pending -= MIN(note->value, fences->pending);
    if (!fences->pending)
        outbox_wake(peer, &fences->writes);
}

#include "transfer/fence.h"
#include <sys/param.h>

void fence_send(xfer_peer *peer, enum fence fence)
{
    peer->transfers.fences.pending++;
    peer_send_note(peer, (struct frame_head){.type = FRAME_FENCE}, 0, fence);
}

static void confirm_native_fences(struct timer *timer)
{
    xfer_peer *peer = CONTAINER(timer, xfer_peer, transfers.fences.timer);
    struct peer_fences *fences = &peer->transfers.fences;
    size_t owed = fences->owed; /* draining may bring more */
    peer->transport->kind->drain(peer->transport);
    fences->owed -= owed;
    peer_send_note(peer, (struct frame_head){.type = FRAME_FENCE_DONE}, 0, owed);
    if (!fences->owed)
        holders_drop_released(peer);
}

void on_fence(xfer_peer *peer, const struct frame_note *note)
{
    struct peer_fences *fences = &peer->transfers.fences;
    if (note->value != FENCE_NATIVE) {
        gpus_settle(&peer->agent->gpus);
        peer_send_note(peer, (struct frame_head){.type = FRAME_FENCE_DONE}, 0, 1);
        return;
    }
    fences->owed++;
    timer_set(&peer->agent->loop.timers, &fences->timer, clock_now() + NATIVE_SETTLE_TIME,
              confirm_native_fences);
}

void on_fence_done(xfer_peer *peer, const struct frame_note *note)
{
    struct peer_fences *fences = &peer->transfers.fences;
    fences->pending -= MIN(note->value, fences->pending);
    if (!fences->pending)
        outbox_wake(peer, &fences->writes);
}

/* A peer's signal to a word in our GPU memory, which only that GPU can change. */
#include "transfer/gpu_peer.h"
#include "transfer/word.h"
#include <stdlib.h>

struct gpu_signal {
    struct gpu_copy copy;
    xfer_peer *peer;
    uint64_t request;
};

static void reply(struct gpu_copy *copy, int status)
{
    struct gpu_signal *signal = CONTAINER(copy, struct gpu_signal, copy);
    xfer_peer *peer = signal->peer;
    if (status) {
        count_failure(&peer->counters, REFUSED_ACCESS, -EIO);
        log_line(&peer->agent->settings.log, XFER_LOG_ERROR, "cannot take a signal of peer %s: %s",
                 peer->name, xfer_error());
    }
    peer_send_note(peer, (struct frame_head){.type = FRAME_ATOMIC_RESULT, .status = status ? -EIO : 0},
                   signal->request, 0);
    gpu_copy_destroy(copy);
    free(signal);
}

int gpu_signal_serve(xfer_peer *peer, uint64_t request, const struct wire_atomic *atomic)
{
    xfer_agent *agent = peer->agent;
    struct wire_piece piece = {atomic->region, atomic->offset, sizeof(uint64_t)};
    int status;
    const xfer_region *region = region_resolve(agent, &piece, XFER_WRITE, &status);
    if (!region)
        return status;
    if (leaves_gpus_to_nics(agent))
        return -ENOTSUP;
    uint64_t address = piece.offset + (piece.region ? region->address : 0);
    if (atomic->width != piece.length || address % piece.length ||
        (atomic->op != XFER_SUM && atomic->op != XFER_SWAP))
        return -EINVAL;
    struct gpu_lane *lane = gpu_lane_of(peer, region->device);
    struct gpu_signal *signal = lane ? malloc(sizeof *signal) : NULL;
    if (!signal || gpu_copy_init(&signal->copy, &agent->gpus, region->device, GPU_TO_GPU, 0, 0)) {
        free(signal);
        return -EIO;
    }
    signal->peer = peer;
    signal->request = request;
    signal->copy.submission.signal = (struct memory_signal){address, atomic->operand, atomic->op == XFER_SUM};
    gpu_copy_note_range(&signal->copy, address, piece.length);
    gpu_copy_start(&signal->copy, &lane->signals, reply);
    return -EINPROGRESS;
}

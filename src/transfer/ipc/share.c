/* The share of a GPU region, from its owner's driver to the peer. */
#include "transfer/ipc/ipc.h"
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define SHARE_FRAME (4 * KIB)
#define SHARE_MAX (16 * MIB)

struct sharing {
    struct gpu_call call;
    xfer_region *region;
    bool across_hosts;
    struct memory_share *handles;
};

/* A process cannot open its own handles, and has no need to. */
bool peer_is_in_this_process(const xfer_peer *peer)
{
    const struct shm_link *link = as_shm(peer->transport);
    return link && link->pid == getpid();
}

static struct region_share *share_for(const xfer_peer *peer, xfer_region *region)
{
    bool needs_one = region->device && region->length && device_driver(region->device)->share &&
                     !peer_is_in_this_process(peer);
    return needs_one ? &region->shares[!as_shm(peer->transport)] : NULL;
}

static int make_share(struct gpu_call *call)
{
    struct sharing *sharing = CONTAINER(call, struct sharing, call);
    const xfer_region *region = sharing->region;
    return device_driver(region->device)
        ->share(device_number(region->device), region->address, region->length, sharing->across_hosts,
                &sharing->handles);
}

static void share_made(struct gpu_call *call, int status)
{
    struct sharing *sharing = CONTAINER(call, struct sharing, call);
    xfer_region *region = sharing->region;
    xfer_agent *agent = region->agent;
    if (status)
        log_line(&agent->settings.log, sharing->across_hosts ? XFER_LOG_DEBUG : XFER_LOG_WARN,
                 "peers cannot map a region of GPU memory: %s", xfer_error());
    region->shares[sharing->across_hosts] =
        (struct region_share){SHARE_TRIED, status ? NULL : sharing->handles};
    region_put(region);
    free(sharing);
    grants_answer_deferred(agent);
}

bool share_is_ready(xfer_peer *peer, xfer_region *region)
{
    struct region_share *share = share_for(peer, region);
    struct sharing *sharing = share && share->state == SHARE_UNTRIED ? malloc(sizeof *sharing) : NULL;
    if (sharing) {
        *sharing = (struct sharing){
            {.run = make_share, .ended = share_made}, region, .across_hosts = share != region->shares};
        share->state = SHARE_PENDING;
        region->uses++;
        gpus_call(&region->agent->gpus, &sharing->call);
    }
    return !share || share->state != SHARE_PENDING;
}

/* A share can be longer than a frame, so it goes ahead of its grant in frames of its own. */
bool share_give(xfer_peer *peer, xfer_region *region, struct grant_draft *draft)
{
    const struct region_share *share = share_for(peer, region);
    const struct memory_share *handles = share ? share->handles : NULL;
    if (!handles)
        return false;
    for (size_t sent = 0; sent < handles->length; sent += SHARE_FRAME) {
        struct frame_note note = {.head.type = FRAME_SHARE};
        peer_send_frame(peer, &note, sizeof note, (const char *)handles->bytes + sent,
                        MIN(handles->length - sent, SHARE_FRAME));
    }
    draft->has_gpu_handles = true;
    return true;
}

void on_share(xfer_peer *peer, const void *frame, size_t length)
{
    struct memory_share *share = &peer->transfers.ipc.next_share;
    length -= sizeof(struct frame_note);
    if (!length || share->length + length > SHARE_MAX) {
        peer_break_protocol(peer, "a region's GPU handles are malformed");
        return;
    }
    char *bytes = realloc((void *)share->bytes, share->length + length);
    if (!bytes) {
        peer_break(peer, -ENOMEM, "out of memory for its GPU handles");
        return;
    }
    memcpy(bytes + share->length, (const struct frame_note *)frame + 1, length);
    *share = (struct memory_share){bytes, share->length + length};
}

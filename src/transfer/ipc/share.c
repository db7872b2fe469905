/* GPU memory in grants: the handles that its owner sends, and the views that a holder opens from them. */
#include "memory/region/region.h"
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define SHARE_FRAME (4 * KIB)
#define SHARE_MAX (16 * MIB)

static bool is_in_this_process(const xfer_peer *peer)
{
    return peer->shm && peer->shm->pid == getpid();
}

const struct memory_share *share_for(xfer_peer *peer, xfer_region *region)
{
    xfer_agent *agent = peer->agent;
    if (!region->device || !region->length || is_in_this_process(peer) || agent->settings.rma == RMA_SERVED)
        return NULL;
    struct memory_share **share = &region->shares[!peer->shm];
    if (!*share &&
        agent->gpus.driver->share(region->device, region->address, region->length, !peer->shm, share))
        log_line(agent->shm.log, peer->shm ? XFER_LOG_WARN : XFER_LOG_DEBUG,
                 "peer %s cannot map a region of GPU memory: %s", peer->name, xfer_error());
    return *share;
}

void share_send(xfer_peer *peer, const struct memory_share *share)
{
    for (size_t sent = 0; sent < share->length; sent += SHARE_FRAME) {
        struct frame_note note = {.head.type = FRAME_SHARE};
        outbox_frame(peer, &note, sizeof note, (const char *)share->bytes + sent,
                     MIN(share->length - sent, SHARE_FRAME));
    }
}

void shares_close(xfer_region *region)
{
    for (int across_hosts = 0; across_hosts < 2; across_hosts++)
        if (region->shares[across_hosts])
            region->agent->gpus.driver->unshare(region->shares[across_hosts]);
}

void on_share(xfer_peer *peer, const void *frame, size_t length)
{
    struct memory_share *share = &peer->next_share;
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

bool region_may_be_viewed(const xfer_region *region)
{
    return region->memory != XFER_MEMORY_HOST &&
           (region->grant == GRANT_HELD ? region->their_share.bytes || is_in_this_process(region->peer)
                                        : region->grant != GRANT_REFUSED);
}

static void open_view(xfer_region *region, struct view *view)
{
    const xfer_peer *peer = region->peer;
    const struct memory_kind *driver = region->agent->gpus.driver;
    unsigned owner;
    /* A process cannot open its own handles, and has no need to. */
    if (is_in_this_process(peer)) {
        if (!driver->locate((void *)(uintptr_t)region->address, region->length, &owner) && owner) {
            view->address = region->address;
            view->foreign = owner != view->device;
        }
    } else if (driver->open_view(view->device, region->their_share, region->length,
                                 peer->shm ? peer->shm->pid : 0, &view->opened)) {
        log_line(region->agent->shm.log, peer->shm ? XFER_LOG_WARN : XFER_LOG_INFO,
                 "cannot map the GPU memory of peer %s: %s", peer->name, xfer_error());
    } else {
        view->address = view->opened->address;
    }
}

const struct view *region_view(xfer_region *region, unsigned device)
{
    struct view *view = region->views;
    while (view && view->device != device)
        view = view->next;
    if (!view && region_may_be_viewed(region) && (view = malloc(sizeof *view))) {
        *view = (struct view){.next = region->views, .device = device};
        region->views = view;
        open_view(region, view);
    }
    return view && view->address ? view : NULL;
}

void views_close(xfer_region *region)
{
    while (region->views) {
        struct view *view = region->views;
        region->views = view->next;
        if (view->opened)
            region->agent->gpus.driver->close_view(view->opened);
        free(view);
    }
    free((void *)region->their_share.bytes);
    region->their_share = (struct memory_share){0};
}

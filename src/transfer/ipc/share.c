/* GPU memory in grants: the share that its owner sends, and the views that the initiator opens from it. */
#include "transfer/ipc/ipc.h"
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#define SHARE_FRAME (4 * KIB)
#define SHARE_MAX (16 * MIB)

/* A process cannot open its own handles, and has no need to. */
static bool is_in_this_process(const xfer_peer *peer)
{
    const struct shm_link *link = as_shm(peer->transport);
    return link && link->pid == getpid();
}

/* A share can be longer than a frame, so it goes ahead of its grant in frames of its own. */
bool share_give(xfer_peer *peer, xfer_region *region, struct grant_draft *draft)
{
    xfer_agent *agent = peer->agent;
    if (!region->device || !region->length || is_in_this_process(peer))
        return false;
    bool across_hosts = !as_shm(peer->transport);
    struct memory_share **share = &region->shares[across_hosts];
    if (!*share &&
        agent->gpus.driver->share(region->device, region->address, region->length, across_hosts, share)) {
        log_line(&agent->settings.log, across_hosts ? XFER_LOG_DEBUG : XFER_LOG_WARN,
                 "peer %s cannot map a region of GPU memory: %s", peer->name, xfer_error());
        return false;
    }
    for (size_t sent = 0; sent < (*share)->length; sent += SHARE_FRAME) {
        struct frame_note note = {.head.type = FRAME_SHARE};
        peer_send_frame(peer, &note, sizeof note, (const char *)(*share)->bytes + sent,
                        MIN((*share)->length - sent, SHARE_FRAME));
    }
    draft->has_gpu_handles = true;
    return true;
}

void on_share(xfer_peer *peer, const void *frame, size_t length)
{
    struct memory_share *share = &peer->transfers.next_share;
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

bool share_take(xfer_region *region, const struct frame_grant *grant, size_t length)
{
    (void)grant;
    (void)length;
    region->grant.share = region->peer->transfers.next_share;
    region->peer->transfers.next_share = (struct memory_share){0};
    return region->grant.share.bytes;
}

static struct view *find_view(const xfer_region *region, unsigned device)
{
    struct view *view = region->grant.views;
    while (view && view->device != device)
        view = view->next;
    return view;
}

bool region_may_be_viewed(const xfer_region *region, unsigned device)
{
    const struct grant *grant = &region->grant;
    const struct view *tried = find_view(region, device);
    if (tried)
        return tried->address;
    return region->memory != XFER_MEMORY_HOST &&
           (grant->state == GRANT_HELD ? grant->share.bytes || is_in_this_process(region->peer)
                                       : grant->state != GRANT_REFUSED);
}

static void open_view(xfer_region *region, struct view *view)
{
    const xfer_peer *peer = region->peer;
    const struct shm_link *link = as_shm(peer->transport);
    const struct memory_kind *driver = region->agent->gpus.driver;
    unsigned owner;
    if (is_in_this_process(peer)) {
        if (!driver->locate((void *)(uintptr_t)region->address, region->length, &owner) && owner &&
            (!driver->enable_peer_access(view->device, owner) || !forbids_staging(region->agent))) {
            view->address = region->address;
            view->foreign = owner != view->device;
        }
    } else if (driver->open_view(view->device, region->grant.share, region->length, link ? link->pid : 0,
                                 &view->opened)) {
        log_line(&region->agent->settings.log, link ? XFER_LOG_WARN : XFER_LOG_INFO,
                 "cannot map the GPU memory of peer %s: %s", peer->name, xfer_error());
    } else {
        view->address = view->opened->address;
    }
}

const struct view *region_view(xfer_region *region, unsigned device)
{
    struct view *view = find_view(region, device);
    if (!view && region_may_be_viewed(region, device) && (view = malloc(sizeof *view))) {
        *view = (struct view){.next = region->grant.views, .device = device};
        region->grant.views = view;
        open_view(region, view);
    }
    return view && view->address ? view : NULL;
}

void share_drop(xfer_region *region)
{
    struct grant *grant = &region->grant;
    while (grant->views) {
        struct view *view = grant->views;
        grant->views = view->next;
        if (view->opened)
            region->agent->gpus.driver->close_view(view->opened);
        free(view);
    }
    free((void *)grant->share.bytes);
    grant->share = (struct memory_share){0};
}

/* Opening and closing the views of a peer's GPU regions. The driver may wait for running kernels in both. */
#include "transfer/ipc/ipc.h"
#include <stdlib.h>

bool gpu_access_begin(xfer_peer *peer)
{
    struct shm_link *link = as_shm(peer->transport);
    return !link || shm_gpu_access_begin(link);
}

bool gpu_access_end(xfer_peer *peer)
{
    struct shm_link *link = peer->transport ? as_shm(peer->transport) : NULL;
    return !link || shm_gpu_access_end(link);
}

bool views_take(xfer_region *region, const struct frame_grant *grant, size_t length)
{
    xfer_peer *peer = region->peer;
    struct peer_ipc *ipc = &peer->transfers.ipc;
    const struct shm_link *link = as_shm(peer->transport);
    (void)grant, (void)length;
    if (region->memory == XFER_MEMORY_HOST || !(ipc->next_share.bytes || peer_is_in_this_process(peer)) ||
        !(region->grant.views = malloc(sizeof *region->grant.views)))
        return false;
    *region->grant.views = (struct views){.peer = peer_get(peer),
                                          .region = region->id,
                                          .address = region->address,
                                          .length = region->length,
                                          .share = ipc->next_share,
                                          .owner = link ? link->pid : 0,
                                          .users = 1};
    ipc->next_share = (struct memory_share){0};
    ipc->views++;
    return true;
}

static int close_views(struct gpu_call *call)
{
    for (const struct view *view = CONTAINER(call, struct views, closing)->first; view; view = view->next)
        if (view->opened)
            device_driver(view->device)->close_view(view->opened);
    return 0;
}

static void views_closed(struct gpu_call *call, int status)
{
    struct views *views = CONTAINER(call, struct views, closing);
    xfer_peer *peer = views->peer;
    (void)status;
    peer_send_note(peer, (struct frame_head){.type = FRAME_RELEASE}, views->region, views->releases);
    while (views->first) {
        struct view *view = views->first;
        views->first = view->next;
        free(view);
    }
    free((void *)views->share.bytes);
    free(views);
    peer->transfers.ipc.views--;
    if (peer->refusal)
        peer_schedule_review(peer);
    peer_put(peer);
}

void views_put(struct views *views)
{
    if (--views->users)
        return;
    views->closing = (struct gpu_call){.run = close_views, .ended = views_closed, .only_tidies = true};
    if (views->first && views->share.bytes)
        gpus_call(&views->peer->agent->gpus, &views->closing);
    else
        views_closed(&views->closing, 0);
}

void views_drop(xfer_region *region)
{
    struct grant *grant = &region->grant;
    struct views *views = grant->views;
    if (!views)
        return;
    views->releases = grant->count;
    grant->count = 0;
    grant->views = NULL;
    views_put(views);
}

struct view *region_find_view(const xfer_region *region, unsigned device)
{
    struct view *view = region->grant.views ? region->grant.views->first : NULL;
    while (view && view->device != device)
        view = view->next;
    return view;
}

bool region_may_be_viewed(const xfer_region *region, unsigned device)
{
    const struct grant *grant = &region->grant;
    const struct view *tried = region_find_view(region, device);
    if (tried)
        return tried->state != VIEW_FAILED;
    return device && region->memory == device_memory(device) &&
           (grant->state == GRANT_HELD ? grant->views != NULL : grant->state != GRANT_REFUSED);
}

static int reach_own_memory(struct view *view)
{
    const struct views *views = view->views;
    const struct memory_kind *driver = device_driver(view->device);
    unsigned ours = device_number(view->device), owner;
    int status = driver->locate((void *)(uintptr_t)views->address, views->length, &owner);
    if (status || !owner)
        return status ? status : fail(-EFAULT, "it is GPU memory no longer");
    /* Without peer access, the driver copies through the host. */
    status = driver->enable_peer_access(ours, owner);
    view->address = views->address;
    view->foreign = owner != ours;
    view->has_atomics = !view->foreign;
    return forbids_staging(views->peer->agent) ? status : 0;
}

static int open_view(struct gpu_call *call)
{
    struct view *view = CONTAINER(call, struct view, opening);
    const struct views *views = view->views;
    struct memory_view *opened;
    if (!views->share.bytes)
        return reach_own_memory(view);
    int status =
        device_driver(view->device)
            ->open_view(device_number(view->device), views->share, views->length, views->owner, &opened);
    if (status)
        return status;
    view->opened = opened;
    view->address = opened->address;
    view->has_atomics = opened->has_atomics;
    return 0;
}

static void view_opened(struct gpu_call *call, int status)
{
    struct view *view = CONTAINER(call, struct view, opening);
    struct views *views = view->views;
    xfer_peer *peer = views->peer;
    if (status)
        log_line(&peer->agent->settings.log, views->owner ? XFER_LOG_WARN : XFER_LOG_INFO,
                 "cannot map the GPU memory of peer %s: %s", peer->name, xfer_error());
    view->state = status ? VIEW_FAILED : VIEW_OPEN;
    outbox_wake_all(peer, &view->waiting);
    gpu_access_end(peer);
    views_put(views);
}

struct view *region_view(xfer_region *region, unsigned device)
{
    struct views *views = region->grant.views;
    struct view *view = region_find_view(region, device);
    if (!view && region_may_be_viewed(region, device) && (view = malloc(sizeof *view))) {
        *view = (struct view){.next = views->first,
                              .views = views,
                              .device = device,
                              .opening = {.run = open_view, .ended = view_opened}};
        list_init(&view->waiting);
        views->first = view;
        views->users++;
        gpu_access_begin(views->peer);
        gpus_call(&region->agent->gpus, &view->opening);
    }
    return view && view->state != VIEW_FAILED ? view : NULL;
}

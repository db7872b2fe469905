#include "transfer/packed/fetch.h"
#include <stdlib.h>

static void wake(struct staging *staging)
{
    struct fetch *fetch = CONTAINER(staging, struct fetch, staging);
    const xfer_peer *peer = fetch->peer;
    if (staging->status && staging->status != -ECANCELED)
        log_line(&peer->agent->settings.log, XFER_LOG_ERROR, "cannot serve a read of peer %s: %s", peer->name,
                 xfer_error());
    outbox_wake_all(fetch->peer, &fetch->parked);
}

static void copy_ended(struct copy_group *group, int status)
{
    struct fetch *fetch = CONTAINER(group, struct fetch, copies);
    (void)status;
    gpu_peer_review(fetch->peer);
    if (!fetch->response && copy_group_is_idle(group))
        free(fetch);
}

struct fetch *fetch_open(xfer_peer *peer, struct outgoing *response, struct cursor from, uint64_t length,
                         xfer_request *send)
{
    struct gpu_lane *lane = gpu_lane_of(peer, cursor_device(from));
    struct fetch *fetch = lane ? malloc(sizeof *fetch) : NULL;
    if (!fetch)
        return NULL;
    *fetch = (struct fetch){.peer = peer, .response = response};
    list_init(&fetch->parked);
    list_append(&peer->transfers.packed.fetches, &fetch->node);
    gpu_peer_init_group(peer, &fetch->copies, copy_ended);
    staging_init(&fetch->staging, &peer->agent->gpus, send ? &send->gpu.copies : &fetch->copies,
                 &lane->window);
    staging_read_from(&fetch->staging, from, length, wake);
    return fetch;
}

int fetch_await(struct fetch *fetch, uint64_t length)
{
    int status = gpu_lane_fetch(&fetch->staging, length, fetch->response, &fetch->parked);
    return !status || status == -EINPROGRESS ? status : -EIO;
}

void fetch_restart(struct fetch *fetch, struct cursor from, uint64_t length)
{
    staging_clear(&fetch->staging);
    staging_read_from(&fetch->staging, from, length, wake);
}

void fetch_close(struct fetch *fetch)
{
    staging_clear(&fetch->staging);
    list_remove(&fetch->node);
    fetch->response = NULL;
    if (copy_group_is_idle(&fetch->copies))
        free(fetch);
}

void fetches_drop(xfer_peer *peer)
{
    LIST_EACH (fetch, &peer->transfers.packed.fetches, struct fetch, node) {
        list_remove(&fetch->response->node);
        free(fetch->response);
        fetch_close(fetch);
    }
}

/* One-sided steps. The receiver advertises its buffer, the sender puts the data there, and the put's notice
 * completes the receive. An RDMA NIC does this between registered buffers with no copy. */
#include "comm.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Imported regions are cached, to save asking for their provider keys again. NCCL receives into only a few
 * buffers on each comm, but each request may have a bounce buffer. */
#define IMPORTS_KEPT (16 + NCCL_MAX_REQUESTS)

struct import {
    TAILQ_ENTRY(import) node; /* the most recent first */
    unsigned char key[XFER_REGION_KEY_SIZE];
    xfer_region *region;
    size_t users;
};

static uint64_t offset_of(const struct transfer *transfer)
{
    return (uint64_t)(transfer->data - transfer->memory->registration->data);
}

int advertise(struct request *request, struct transfer *transfer, uint64_t tag, bool more)
{
    struct comm *comm = request->comm;
    xfer_peer *peer = comm->remote->peer;
    const xfer_options in = {.size = sizeof in, .channel = comm->channel_in},
                       out = {
                           .size = sizeof out, .flags = more ? XFER_MORE : 0, .channel = comm->channel_out};
    struct advertisement *offer = &transfer->advertisement;
    *offer = (struct advertisement){.room = transfer->room, .number = ++comm->advertised};
    if (request->polled) {
        memcpy(offer->key, request->bounce->key, sizeof offer->key);
    } else if (transfer->room) {
        memcpy(offer->key, transfer->memory->registration->key, sizeof offer->key);
        offer->offset = offset_of(transfer);
    }
    int status = xfer_recv(comm->owner->agent, peer, TAG_WRITTEN + offer->number, XFER_EXACT_TAG, NULL, 0,
                           &in, &transfer->pending);
    return status ? status : xfer_send(peer, tag, offer, sizeof *offer, &out, &transfer->advertising);
}

int await_advertisement(struct comm *comm, struct transfer *transfer, uint64_t tag)
{
    const xfer_options options = {
        .size = sizeof options, .flags = XFER_EXACT_LENGTH, .channel = comm->channel_in};
    return xfer_recv(comm->owner->agent, comm->remote->peer, tag, XFER_EXACT_TAG, &transfer->advertisement,
                     sizeof transfer->advertisement, &options, &transfer->pending);
}

static void forget_imports(struct comm *comm, size_t keep)
{
    struct import *import = TAILQ_FIRST(&comm->imports), *next;
    for (size_t seen = 0; import; import = next, seen++) {
        next = TAILQ_NEXT(import, node);
        if (seen < keep || import->users)
            continue;
        xfer_region_close(import->region, 0);
        TAILQ_REMOVE(&comm->imports, import, node);
        free(import);
    }
}

void imports_close(struct comm *comm)
{
    forget_imports(comm, 0);
}

static int import_region(struct comm *comm, struct transfer *transfer)
{
    const unsigned char *key = transfer->advertisement.key;
    struct import *import = TAILQ_FIRST(&comm->imports);
    while (import && memcmp(import->key, key, XFER_REGION_KEY_SIZE) != 0)
        import = TAILQ_NEXT(import, node);
    if (import) {
        TAILQ_REMOVE(&comm->imports, import, node);
    } else {
        forget_imports(comm, IMPORTS_KEPT - 1);
        if (!(import = calloc(1, sizeof *import)))
            return -ENOMEM;
        int status = xfer_region_import(comm->remote->peer, key, XFER_REGION_KEY_SIZE, &import->region);
        if (status) {
            free(import);
            return status;
        }
        memcpy(import->key, key, XFER_REGION_KEY_SIZE);
    }
    TAILQ_INSERT_HEAD(&comm->imports, import, node);
    import->users++;
    transfer->import = import;
    return 0;
}

int write_advertised(struct comm *comm, struct transfer *transfer)
{
    const struct advertisement *offer = &transfer->advertisement;
    xfer_options options = {
        .size = sizeof options, .channel = comm->channel_out, .immediate = transfer->length};
    /* A length that does not fit is the receiver's to report. */
    if (!transfer->length || transfer->length > offer->room)
        return xfer_send(comm->remote->peer, TAG_WRITTEN + offer->number, NULL, 0, &options,
                         &transfer->pending);
    options.notice = "";
    options.notice_tag = TAG_WRITTEN + offer->number;
    int status = import_region(comm, transfer);
    return status ? status
                  : xfer_put(transfer->memory->registration->region, offset_of(transfer),
                             transfer->import->region, offer->offset, transfer->length, &options,
                             &transfer->pending);
}

void write_finish(struct transfer *transfer)
{
    if (transfer->import)
        transfer->import->users--;
    transfer->import = NULL;
    stop(transfer->advertising);
    transfer->advertising = NULL;
}

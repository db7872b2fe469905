/* The rendezvous protocol. The sender sends a ready-to-send (RTS) message, the receiver gets the buffer, and
 * the get's notice completes the send. An RDMA NIC does this between registered buffers with no copy. */
#include "comm.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The size from which two copies should cost more than a round trip. It is an estimate: no RDMA NIC has been
 * measured. */
#define RENDEZVOUS_MIN (32 << 10)
/* Imported regions are cached, to save asking for their provider keys again. NCCL sends from only a few
 * buffers on each comm. */
#define IMPORTS_KEPT 16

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

bool rendezvous_suits(const struct comm *comm, const struct transfer *transfer)
{
    if (!comm->owner->device->one_sided || !transfer->length)
        return false;
    return transfer->length >= RENDEZVOUS_MIN || transfer->memory->registration->kind == NCCL_POINTER_CUDA;
}

int rendezvous_send(struct comm *comm, struct transfer *transfer, uint64_t tag)
{
    xfer_peer *peer = comm->remote->peer;
    uint64_t number = ++comm->rts_count;
    const xfer_options in = {.size = sizeof in, .channel = comm->channel_in},
                       out = {.size = sizeof out, .channel = comm->channel_out, .immediate = number};
    struct rts *rts = &transfer->rts;
    *rts = (struct rts){.offset = offset_of(transfer), .length = transfer->length};
    memcpy(rts->key, transfer->memory->registration->key, sizeof rts->key);
    int status = xfer_recv(comm->owner->agent, peer, TAG_READ_DONE + number, XFER_EXACT_TAG, NULL, 0, &in,
                           &transfer->pending);
    if (!status)
        status = xfer_send(peer, TAG_RTS + number, rts, sizeof *rts, &out, &transfer->rts_send);
    return status ? status : xfer_send(peer, tag, NULL, 0, &out, NULL);
}

int rendezvous_receive_rts(struct comm *comm, struct transfer *transfer, uint64_t number)
{
    const xfer_options options = {
        .size = sizeof options, .flags = XFER_EXACT_LENGTH, .channel = comm->channel_in};
    comm->rts_count++;
    transfer->number = number;
    return xfer_recv(comm->owner->agent, comm->remote->peer, TAG_RTS + number, XFER_EXACT_TAG, &transfer->rts,
                     sizeof transfer->rts, &options, &transfer->pending);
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
    const unsigned char *key = transfer->rts.key;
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

int rendezvous_read(struct request *request, struct transfer *transfer)
{
    struct comm *comm = request->comm;
    struct bounce_buffer *bounce = &request->bounce;
    const xfer_access local = {.size = sizeof local, .flags = XFER_LOCAL};
    const xfer_options options = {.size = sizeof options,
                                  .channel = comm->channel_out,
                                  .notice = "",
                                  .notice_tag = TAG_READ_DONE + transfer->number};
    int status = import_region(comm, transfer);
    if (!status && request->polled && !bounce->region)
        status = xfer_register(comm->owner->agent, bounce->data, bounce->size, &local, &bounce->region);
    if (status)
        return status;
    return xfer_get(request->polled ? bounce->region : transfer->memory->registration->region,
                    request->polled ? 0 : offset_of(transfer), transfer->import->region, transfer->rts.offset,
                    transfer->rts.length, &options, &transfer->pending);
}

void rendezvous_finish(struct transfer *transfer)
{
    if (transfer->import)
        transfer->import->users--;
    transfer->import = NULL;
    if (transfer->rts_send) {
        xfer_cancel(transfer->rts_send);
        xfer_wait(transfer->rts_send, XFER_FOREVER, NULL);
        transfer->rts_send = NULL;
    }
}

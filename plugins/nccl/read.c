/* Moving a buffer by a get, which an RDMA NIC does between registered buffers with no copy. The sender
 * invites the receiver to read, and the get's notice ends the send. */
#include "comm.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* An estimate of where two copies cost more than a round trip: no RDMA NIC has been measured. */
#define READ_MIN (32 << 10)
/* Keeping a region saves asking for its provider keys again. NCCL sends from a few buffers on each comm. */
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

bool read_suits(const struct comm *comm, const struct transfer *transfer)
{
    if (!comm->station->device->one_sided || !transfer->length)
        return false;
    return transfer->length >= READ_MIN || transfer->memory->registration->kind == NCCL_POINTER_CUDA;
}

int read_invite(struct comm *comm, struct transfer *transfer, uint64_t tag)
{
    xfer_peer *peer = comm->remote->peer;
    uint64_t number = ++comm->invitations;
    const xfer_options in = {.size = sizeof in, .channel = comm->channel_in},
                       out = {.size = sizeof out, .channel = comm->channel_out, .immediate = number};
    struct invitation *invitation = &transfer->invitation;
    *invitation = (struct invitation){.offset = offset_of(transfer), .length = transfer->length};
    memcpy(invitation->key, transfer->memory->registration->key, sizeof invitation->key);
    int status = xfer_recv(comm->station->agent, peer, TAG_READ + number, XFER_EXACT_TAG, NULL, 0, &in,
                           &transfer->pending);
    if (!status)
        status = xfer_send(peer, TAG_INVITATION + number, invitation, sizeof *invitation, &out,
                           &transfer->inviting);
    return status ? status : xfer_send(peer, tag, NULL, 0, &out, NULL);
}

int read_expect(struct comm *comm, struct transfer *transfer, uint64_t number)
{
    const xfer_options options = {
        .size = sizeof options, .flags = XFER_EXACT_LENGTH, .channel = comm->channel_in};
    comm->invitations++;
    transfer->number = number;
    return xfer_recv(comm->station->agent, comm->remote->peer, TAG_INVITATION + number, XFER_EXACT_TAG,
                     &transfer->invitation, sizeof transfer->invitation, &options, &transfer->pending);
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
    const unsigned char *key = transfer->invitation.key;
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

int read_start(struct request *request, struct transfer *transfer)
{
    struct comm *comm = request->comm;
    struct landing *landing = &request->landing;
    const xfer_access local = {.size = sizeof local, .flags = XFER_LOCAL};
    const xfer_options options = {.size = sizeof options,
                                  .channel = comm->channel_out,
                                  .notice = "",
                                  .notice_tag = TAG_READ + transfer->number};
    int status = import_region(comm, transfer);
    if (!status && request->polled && !landing->region)
        status = xfer_register(comm->station->agent, landing->data, landing->size, &local, &landing->region);
    if (status)
        return status;
    return xfer_get(request->polled ? landing->region : transfer->memory->registration->region,
                    request->polled ? 0 : offset_of(transfer), transfer->import->region,
                    transfer->invitation.offset, transfer->invitation.length, &options, &transfer->pending);
}

void read_finish(struct transfer *transfer)
{
    if (transfer->import)
        transfer->import->users--;
    transfer->import = NULL;
    if (transfer->inviting) {
        xfer_cancel(transfer->inviting);
        xfer_wait(transfer->inviting, XFER_FOREVER, NULL);
        transfer->inviting = NULL;
    }
}

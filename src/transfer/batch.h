/* Checking a put's or a get's entries, and merging them into pieces. */
#pragma once
#include "transfer/transfer.h"

#define BATCH_FLAGS (XFER_UNCANCELLABLE | XFER_SIGNAL_ADD)

struct batch {
    xfer_request *request;
    const xfer_options *options;
    xfer_region *local, *remote; /* of the entries that follow */
    struct piece *next;
    uint32_t *local_places; /* the transfer's */
    uint64_t length;
    unsigned right;
    bool mergeable; /* with the last piece */
};

/* `options` is checked. `handle` is the one for batch_end. On failure there is nothing to undo. */
int batch_begin(struct batch *batch, xfer_peer *peer, unsigned direction, size_t count,
                const xfer_options *options, xfer_request **handle);
/* Posts the request, or with a status rejects it. Calls `start` once the caller's event has happened. */
int batch_end(struct batch *batch, int status, void (*start)(xfer_request *), xfer_request **handle);
/* Checks the regions of the entries from this one on. The calls below ignore an entry's own. */
int batch_use_regions(struct batch *batch, uint32_t index, xfer_region *local, xfer_region *remote);
int batch_out_of_range(const struct batch *batch, uint32_t index, const xfer_entry *entry);
int batch_add_repeated(struct batch *batch, uint32_t index, xfer_entry entry);

static inline int batch_add_once(struct batch *batch, uint32_t index, const xfer_entry *entry)
{
    const xfer_region *local = batch->local, *remote = batch->remote;
    if (!region_covers(local, entry->local_offset, entry->length) ||
        !region_covers(remote, entry->remote_offset, entry->length))
        return batch_out_of_range(batch, index, entry);
    char *address = (char *)(uintptr_t)(local->address + entry->local_offset);
    struct piece *last = batch->next - 1;
    batch->length += entry->length;
    if (batch->mergeable && last->remote + last->length == entry->remote_offset &&
        last->local + last->length == address)
        last->length += entry->length;
    else
        *batch->next++ =
            (struct piece){address, entry->length, entry->remote_offset, remote->place, index, local->device};
    /* Raw addresses that touch may lie in two regions. */
    batch->mergeable = remote->id != 0;
    return 0;
}

static inline int batch_add(struct batch *batch, uint32_t index, const xfer_entry *entry)
{
    if (batch->local_places)
        batch->local_places[index] = batch->local->place;
    return batch->options->repeat > 1 ? batch_add_repeated(batch, index, *entry)
                                      : batch_add_once(batch, index, entry);
}

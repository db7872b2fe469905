#include "memory/kind/staging.h"
#include <sys/param.h>

static struct mark next_byte(struct cursor cursor)
{
    while (!cursor_at_end(&cursor) && !cursor.piece->length)
        cursor.piece++;
    return (struct mark){cursor.piece, cursor.offset};
}

/* Fills the slot's list with copies for up to `most` bytes on the copier's device. Returns the number of
 * copies, and records their total length in the slot's use. */
static size_t list_run(struct copier *copier, int slot, struct cursor *cursor, size_t most, bool to_device)
{
    struct memory_copy *copies = copier->queue->slots[slot].copies;
    size_t count = 0, length = 0;
    while (length < most && count < SLOT_COPIES && !cursor_at_end(cursor) &&
           (cursor->piece->device == copier->device || !cursor->piece->length)) {
        struct piece part = cursor_take(cursor, most - length);
        uint64_t staged = (uintptr_t)copier->queue->slots[slot].bytes + length, own = (uintptr_t)part.local;
        if (part.length)
            copies[count++] =
                (struct memory_copy){to_device ? own : staged, to_device ? staged : own, part.length};
        length += part.length;
    }
    copier->uses[slot].length = length;
    return count;
}

/* Starts copying the bytes at `from` into a free slot, and returns that slot. */
static int fetch(struct copier *copier, uint64_t reader, struct cursor from, const struct slot_use *keep)
{
    int slot = copier_take_slot(copier, keep);
    if (slot < 0)
        return slot;
    struct slot_use *use = &copier->uses[slot];
    *use = (struct slot_use){.at = next_byte(from)};
    int status = copier_submit(copier, slot, list_run(copier, slot, &from, SLOT_BYTES, false), false);
    if (status)
        return status;
    use->reader = reader;
    use->end = next_byte(from);
    return slot;
}

static int find_or_fetch(struct copier *copier, uint64_t reader, const struct cursor *cursor)
{
    for (int slot = 0; slot < QUEUE_SLOTS; slot++) {
        const struct slot_use *use = &copier->uses[slot];
        if (use->reader == reader && use->at.piece == cursor->piece && use->at.offset == cursor->offset)
            return slot;
    }
    return fetch(copier, reader, *cursor, NULL);
}

/* gather_some and scatter_some move up to *length bytes, and set *length to the number moved. */
static int gather_some(struct copier *copier, uint64_t reader, struct cursor *cursor, void *to,
                       size_t *length)
{
    int slot = find_or_fetch(copier, reader, cursor);
    if (slot < 0)
        return slot;
    struct slot_use *use = &copier->uses[slot];
    /* Read ahead. A failure is ignored, since the copy is tried again when its bytes are needed. */
    if (!use->followed && use->end.piece < cursor->end && use->end.piece->device == copier->device)
        fetch(copier, reader, (struct cursor){use->end.piece, cursor->end, use->end.offset}, use);
    use->followed = true;
    int status = copier_wait(copier, slot);
    if (status)
        return status;
    *length = MIN(*length, use->length - use->taken);
    memcpy(to, copier->queue->slots[slot].bytes + use->taken, *length);
    cursor_skip(cursor, *length);
    use->at = next_byte(*cursor);
    use->taken += *length;
    if (use->taken == use->length)
        use->reader = 0;
    return 0;
}

static int scatter_some(struct copier *copier, struct cursor *cursor, const void *from, size_t *length)
{
    int slot = copier_take_slot(copier, NULL);
    if (slot < 0)
        return slot;
    size_t count = list_run(copier, slot, cursor, MIN(*length, SLOT_BYTES), true);
    *length = copier->uses[slot].length;
    memcpy(copier->queue->slots[slot].bytes, from, *length);
    return copier_submit(copier, slot, count, false);
}

/* Gathers into `frame`, or scatters from it if `reader` is 0. */
static int move(struct gpus *gpus, uint64_t reader, struct cursor *cursor, char *frame, size_t length)
{
    for (size_t step; length; frame += step, length -= step) {
        struct copier *copier;
        step = length;
        if (!cursor->piece->device || !cursor->piece->length) {
            struct piece part = cursor_take(cursor, length);
            step = part.length;
            if (step)
                memcpy(reader ? frame : part.local, reader ? part.local : frame, step);
            continue;
        }
        int status = gpus_copier(gpus, cursor->piece->device, &copier);
        if (!status)
            status = reader ? gather_some(copier, reader, cursor, frame, &step)
                            : scatter_some(copier, cursor, frame, &step);
        if (status) {
            gpus_settle(gpus);
            return status;
        }
    }
    return 0;
}

int staging_gather(struct gpus *gpus, uint64_t *reader, struct cursor *cursor, void *to, size_t length)
{
    if (!*reader)
        *reader = ++gpus->readers;
    return move(gpus, *reader, cursor, to, length);
}

int staging_scatter(struct gpus *gpus, struct cursor *cursor, const void *from, size_t length)
{
    return move(gpus, 0, cursor, (char *)from, length);
}

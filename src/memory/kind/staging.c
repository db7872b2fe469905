#include "memory/kind/staging.h"
#include "base/limits.h"
#include <stdlib.h>

/* A run of the flow whose GPU pieces all lie on one device. Its host pieces need no bounce buffer, so they
 * are in its length but not in its copy. */
struct chunk {
    struct gpu_copy copy; /* its device is 0 if the run has no GPU piece */
    struct list node;
    struct staging *staging; /* NULL once that has dropped it */
    uint64_t length;
    uint64_t taken, taken_from_gpu;
    bool arrived;
};

struct run {
    unsigned device;
    uint64_t length;
    size_t gpu_pieces, gpu_bytes;
};

void staging_init(struct staging *staging, struct gpus *gpus, struct copy_group *group,
                  struct staging_window *window)
{
    *staging =
        (struct staging){.gpus = gpus, .group = group, .window = window ? window : &staging->own_window};
    list_init(&staging->chunks);
    staging->awaited = &staging->chunks;
}

unsigned cursor_device(struct cursor cursor)
{
    while (!cursor_at_end(&cursor) && !cursor.piece->device)
        cursor.piece++;
    return cursor_at_end(&cursor) ? 0 : cursor.piece->device;
}

static struct run measure_run(struct cursor cursor, uint64_t most)
{
    struct run run = {0};
    while (run.length < most && run.gpu_pieces < SLOT_COPIES && !cursor_at_end(&cursor)) {
        struct piece part = cursor_take(&cursor, most - run.length);
        if (part.device && part.length) {
            if (run.device && part.device != run.device)
                break;
            run.device = part.device;
            run.gpu_pieces++;
            run.gpu_bytes += part.length;
        }
        run.length += part.length;
    }
    return run;
}

static int add_chunk(struct staging *staging, struct run run, enum copy_route route, struct chunk **added)
{
    struct chunk *chunk = calloc(1, sizeof *chunk);
    if (!chunk)
        return fail_memory();
    int status = run.device ? gpu_copy_init(&chunk->copy, staging->gpus, run.device, route, run.gpu_pieces,
                                            run.gpu_bytes)
                            : 0;
    if (status) {
        free(chunk);
        return status;
    }
    chunk->staging = staging;
    list_append(&staging->chunks, &chunk->node);
    *added = chunk;
    return 0;
}

static void free_chunk(struct chunk *chunk)
{
    if (chunk->copy.device)
        gpu_copy_destroy(&chunk->copy);
    free(chunk);
}

static void drop_chunk(struct chunk *chunk)
{
    struct staging_window *window = chunk->staging->window;
    window->bytes -= chunk->length;
    list_remove(&chunk->node);
    chunk->staging = NULL;
    if (chunk->copy.state == COPY_NEW || chunk->copy.state == COPY_ENDED)
        free_chunk(chunk);
    else
        gpu_copy_recall(&chunk->copy);
    if (window->shrunk)
        window->shrunk(window);
}

void staging_clear(struct staging *staging)
{
    LIST_EACH (chunk, &staging->chunks, struct chunk, node)
        drop_chunk(chunk);
    staging->fetched = staging->ready = 0;
    staging->awaited = &staging->chunks;
}

/* ---- Out of pieces */

void staging_read_from(struct staging *staging, struct cursor cursor, uint64_t length,
                       void (*arrived)(struct staging *))
{
    staging->ahead = cursor;
    staging->unfetched = length;
    staging->arrived = arrived;
}

static void count_arrived(struct staging *staging)
{
    for (; staging->awaited != &staging->chunks; staging->awaited = staging->awaited->next) {
        const struct chunk *chunk = CONTAINER(staging->awaited, struct chunk, node);
        if (!chunk->arrived)
            break;
        staging->ready += chunk->length;
    }
}

static void fetch_ended(struct gpu_copy *copy, int status)
{
    struct chunk *chunk = CONTAINER(copy, struct chunk, copy);
    struct staging *staging = chunk->staging;
    if (!staging) {
        free_chunk(chunk);
        return;
    }
    chunk->arrived = !status;
    staging->status = staging->status ? staging->status : status;
    count_arrived(staging);
    if (staging->arrived)
        staging->arrived(staging);
}

static int fetch_run(struct staging *staging, struct run run)
{
    struct chunk *chunk;
    int status = add_chunk(staging, run, GPU_TO_HOST, &chunk);
    if (status)
        return status;
    struct gpu_copy *copy = &chunk->copy;
    while (chunk->length < run.length) {
        struct piece part = cursor_take(&staging->ahead, run.length - chunk->length);
        chunk->length += part.length;
        if (part.device && part.length) {
            gpu_copy_add(copy, copy->submission.length, (uintptr_t)part.local, part.length);
            gpu_copy_note_range(copy, (uintptr_t)part.local, part.length);
        }
    }
    staging->fetched += run.length;
    staging->unfetched -= run.length;
    staging->window->bytes += run.length;
    if (staging->awaited == &staging->chunks)
        staging->awaited = &chunk->node;
    chunk->arrived = !run.device;
    if (run.device)
        gpu_copy_start(copy, staging->group, fetch_ended);
    count_arrived(staging);
    return 0;
}

int staging_fetch(struct staging *staging, uint64_t length, bool read_ahead)
{
    uint64_t wanted = MAX(length, read_ahead ? STAGED_AHEAD - SLOT_BYTES + 1 : 0);
    while (!staging->status && staging->fetched < wanted && staging->unfetched) {
        struct run run = measure_run(staging->ahead, MIN(staging->unfetched, SLOT_BYTES));
        if (!run.length)
            break;
        staging->status = fetch_run(staging, run);
    }
    return staging->status ? staging->status : staging->ready >= length ? 0 : -EINPROGRESS;
}

void staging_gather(struct staging *staging, struct cursor *cursor, void *to, size_t length)
{
    staging->fetched -= length;
    staging->ready -= length;
    for (char *at = to, *end = at + length; at < end;) {
        struct chunk *chunk = LIST_FIRST(&staging->chunks, struct chunk, node);
        struct piece part = cursor_take(cursor, MIN((size_t)(end - at), chunk->length - chunk->taken));
        if (!part.length)
            continue;
        at = mempcpy(at, part.device ? chunk->copy.bytes + chunk->taken_from_gpu : part.local, part.length);
        chunk->taken_from_gpu += part.device ? part.length : 0;
        if ((chunk->taken += part.length) == chunk->length)
            drop_chunk(chunk);
    }
}

/* ---- Into pieces */

static void scatter_ended(struct gpu_copy *copy, int status)
{
    struct chunk *chunk = CONTAINER(copy, struct chunk, copy);
    (void)status;
    if (chunk->staging)
        drop_chunk(chunk);
    else
        free_chunk(chunk);
}

/* While the GPU is behind, frames gather in the last chunk, and so cost fewer submissions. */
static int chunk_with_room(struct staging *staging, struct run run, struct chunk **chunk)
{
    if (!staging_is_empty(staging)) {
        *chunk = CONTAINER(staging->chunks.prev, struct chunk, node);
        const struct gpu_copy *copy = &(*chunk)->copy;
        if (copy->state == COPY_HELD_BACK && copy->device == run.device &&
            copy->submission.count + run.gpu_pieces <= copy->room &&
            copy->submission.length + run.gpu_bytes <= copy->byte_room)
            return 0;
    }
    if (copy_group_is_full(staging->group) && run.gpu_bytes >= SLOT_BYTES / 32) {
        size_t runs = SLOT_BYTES / run.gpu_bytes;
        run.gpu_bytes *= runs;
        run.gpu_pieces = MIN((run.gpu_pieces + 1) * runs, SLOT_COPIES);
    }
    return add_chunk(staging, run, HOST_TO_GPU, chunk);
}

int staging_scatter(struct staging *staging, struct cursor *cursor, const void *from, size_t length)
{
    for (const char *at = from, *end = at + length; at < end;) {
        struct run run = measure_run(*cursor, MIN((size_t)(end - at), SLOT_BYTES));
        struct chunk *chunk;
        if (!run.device) {
            cursor_scatter(cursor, at, run.length, false);
            at += run.length;
            continue;
        }
        int status = chunk_with_room(staging, run, &chunk);
        if (status)
            return status;
        struct gpu_copy *copy = &chunk->copy;
        for (const char *run_end = at + run.length; at < run_end;) {
            struct piece part = cursor_take(cursor, (size_t)(run_end - at));
            if (!part.length)
                continue;
            memcpy(part.device ? copy->bytes + copy->submission.length : part.local, at, part.length);
            at += part.length;
            if (part.device) {
                gpu_copy_add(copy, (uintptr_t)part.local, copy->submission.length, part.length);
                gpu_copy_note_range(copy, (uintptr_t)part.local, part.length);
            }
        }
        chunk->length += run.gpu_bytes;
        staging->window->bytes += run.gpu_bytes;
        if (copy->state == COPY_NEW)
            gpu_copy_start(copy, staging->group, scatter_ended);
    }
    return 0;
}

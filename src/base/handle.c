#include "base/handle.h"
#include "base/process.h"
#include <stdlib.h>

_Atomic(char *) handle_chunks[HANDLE_CHUNKS];

/* process_lock guards these. */
static size_t chunk_count;
static struct handle_slot *free_slots;

static void add_chunk(void)
{
    struct handle_slot *chunk = aligned_alloc(sizeof *chunk, HANDLE_CHUNK_SIZE);
    if (!chunk)
        return;
    for (size_t i = HANDLE_CHUNK_SIZE / sizeof *chunk; i--;) {
        size_t place = chunk_count * HANDLE_CHUNK_SIZE + i * sizeof *chunk;
        chunk[i] = (struct handle_slot){HANDLE_GENERATION + place, .next_free = free_slots};
        if (place) /* or its handle would be NULL once the generation wraps */
            free_slots = &chunk[i];
    }
    handle_chunks[chunk_count++] = (char *)chunk;
}

struct handle_slot *handle_open(void *owner, void *object)
{
    process_lock();
    if (!free_slots && chunk_count < HANDLE_CHUNKS)
        add_chunk();
    struct handle_slot *slot = free_slots;
    if (slot)
        free_slots = slot->next_free;
    process_unlock();
    if (!slot)
        return fail(NULL, "out of memory for a handle");
    atomic_store_explicit(&slot->object, object, memory_order_relaxed);
    atomic_store_explicit(&slot->owner, owner, memory_order_release);
    return slot;
}

void handle_close(struct handle_slot *slot)
{
    if (!slot)
        return;
    handle_renew(slot);
    /* So that a leak checker does not take these for reachable. */
    atomic_store_explicit(&slot->object, NULL, memory_order_relaxed);
    atomic_store_explicit(&slot->owner, NULL, memory_order_release);
    process_lock();
    slot->next_free = free_slots;
    free_slots = slot;
    process_unlock();
}

bool handle_explain(const void *owner, const void *handle, const char *what)
{
    struct handle_slot *slot;
    void *actual;
    if (!handle)
        return fail(false, "%s is NULL", what);
    if (owner && handle_find(handle, &slot, &actual) && actual != owner)
        return fail(false, "%s belongs to another agent", what);
    return fail(true, "%s is stale: its handle was already closed, waited for, released or received", what);
}

/* Handles: what a program holds in place of a pointer to one of our objects.
 *
 * A handle is the index of a slot and that slot's generation, which rises when the handle is closed. So a
 * stale handle matches nothing, although slots and objects are reused. The slots belong to the process and
 * are never freed, because the handle alone must say which agent to lock.
 *
 * A handle has its object's pointer type, but cannot be dereferenced. Only public calls see one. */
#pragma once
#include "base/error.h"
#include "base/hot.h"
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A handle's low 16 bits are its slot's offset in a chunk, the next 16 the chunk's index, and the rest the
 * generation. Those widths need no masks, and keep it aligned like a pointer. */
#define HANDLE_CHUNK_SIZE ((size_t)1 << 16)
#define HANDLE_CHUNKS ((size_t)1 << 16)
#define HANDLE_GENERATION (HANDLE_CHUNK_SIZE * HANDLE_CHUNKS)
_Static_assert(sizeof(uintptr_t) == 8, "a handle needs 64 bits");

/* A cache line each, since neighbours may belong to agents on different cores. */
struct handle_slot {
    _Alignas(64) atomic_uintptr_t handle; /* the open one, or else the next to be given out */
    _Atomic(void *) owner;                /* whose lock guards the slot and the object */
    _Atomic(void *) object;
    struct handle_slot *next_free;
};

extern _Atomic(char *) handle_chunks[HANDLE_CHUNKS] __attribute__((visibility("hidden")));

/* On failure it sets xfer_error(), and returns NULL. */
struct handle_slot *handle_open(void *owner, void *object);
/* Takes NULL too. */
void handle_close(struct handle_slot *slot);

static inline void *handle_of(const struct handle_slot *slot)
{
    return (void *)atomic_load_explicit(&slot->handle, memory_order_relaxed);
}

static inline void *handle_slot_object(const struct handle_slot *slot)
{
    return atomic_load_explicit(&slot->object, memory_order_relaxed);
}

/* Makes the handle stale, but keeps the slot for the same object. */
static inline void handle_renew(struct handle_slot *slot)
{
    atomic_store_explicit(&slot->handle, (uintptr_t)handle_of(slot) + HANDLE_GENERATION,
                          memory_order_relaxed);
}

/* Finds the slot that a handle names, even a stale one. */
static inline bool handle_locate(const void *handle, struct handle_slot **slot)
{
    char *chunk = atomic_load_explicit(&handle_chunks[(uint32_t)(uintptr_t)handle / HANDLE_CHUNK_SIZE],
                                       memory_order_acquire);
    if (!usually(chunk))
        return false;
    *slot = (void *)(chunk + ((uintptr_t)handle & (HANDLE_CHUNK_SIZE - sizeof **slot)));
    return true;
}

/* Finds the slot and the owner of an open handle. The owner is read first: a slot gets a new one only after
 * its handle has gone stale, so this never yields the owner of another handle. */
static inline bool handle_find(const void *handle, struct handle_slot **slot, void **owner)
{
    if (!handle_locate(handle, slot))
        return false;
    *owner = atomic_load_explicit(&(*slot)->owner, memory_order_acquire);
    return usually(handle_of(*slot) == handle);
}

/* NULL unless the handle is open. */
static inline void *handle_object(const void *handle)
{
    struct handle_slot *slot;
    return handle_locate(handle, &slot) && usually(handle_of(slot) == handle) ? handle_slot_object(slot)
                                                                              : NULL;
}

/* The same, and NULL too if it has another owner. */
static inline void *handle_object_of(const void *owner, const void *handle)
{
    struct handle_slot *slot;
    void *actual;
    return handle_find(handle, &slot, &actual) && usually(actual == owner) ? handle_slot_object(slot) : NULL;
}

/* Sets the message for handle_refuse, and returns whether the handle is stale. */
bool handle_explain(const void *owner, const void *handle, const char *what) __attribute__((cold));

/* The error for a handle that gave no object: -EBADF, or -EINVAL if it is NULL or not of `owner`, which may
 * be NULL. `what` is such as "the peer". */
#define handle_refuse(owner, handle, what) (handle_explain(owner, handle, what) ? -EBADF : -EINVAL)

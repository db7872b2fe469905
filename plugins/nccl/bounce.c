/* Bounce buffers for the receives that the GPU polls.
 *
 * In NCCL's LL and LL128 protocols, a flag ends each unit of 8 or 128 bytes, and the GPU takes the unit as
 * complete once it sees the flag. memcpy and the kernel may store bytes in any order, so the data arrives in
 * a bounce buffer and is then copied with each flag last. */
#include "comm.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define LINE_WORDS 16

void bounce_free(struct bounce_buffer *bounce)
{
    if (bounce->region)
        xfer_region_close(bounce->region, 0);
    free(bounce->data);
    *bounce = (struct bounce_buffer){0};
}

bool bounce_reserve(struct bounce_buffer *bounce, size_t size)
{
    if (size <= bounce->size)
        return true;
    bounce_free(bounce);
    /* Allocate whole pages: before Linux 5.15, a forked child loses every page that a NIC has registered. */
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = roundup(size, page);
    bounce->data = aligned_alloc(page, size);
    bounce->size = bounce->data ? size : 0;
    return bounce->data;
}

void bounce_deliver(const struct bounce_buffer *bounce, void *to, size_t length)
{
    const uint64_t *from = bounce->data;
    _Atomic uint64_t *words = to;
    size_t count = length / sizeof *from;
    for (size_t i = 0; i < count; i++) {
        if (i % LINE_WORDS == LINE_WORDS - 1)
            atomic_store_explicit(&words[i], from[i], memory_order_release);
        else
            atomic_store_explicit(&words[i], from[i], memory_order_relaxed);
    }
    memcpy((uint64_t *)to + count, from + count, length % sizeof *from);
}

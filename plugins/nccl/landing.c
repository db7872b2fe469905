/* In the LL and LL128 protocols the GPU takes a flag to vouch for the data before it, in units of 8 and 128
 * bytes. memcpy and the kernel store in any order, so such a receive lands aside and is copied in order. */
#include "comm.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define LINE_WORDS 16

void landing_free(struct landing *landing)
{
    if (landing->region)
        xfer_region_close(landing->region, 0);
    free(landing->data);
    *landing = (struct landing){0};
}

bool landing_reserve(struct landing *landing, size_t size)
{
    if (size <= landing->size)
        return true;
    landing_free(landing);
    /* Whole pages: before Linux 5.15, a child of fork loses all of a page that a NIC has registered. */
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = roundup(size, page);
    landing->data = aligned_alloc(page, size);
    landing->size = landing->data ? size : 0;
    return landing->data;
}

void landing_deliver(const struct landing *landing, void *to, size_t length)
{
    const uint64_t *from = landing->data;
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

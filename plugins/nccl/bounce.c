/* Bounce buffers for the receives that the GPU polls.
 *
 * In NCCL's LL and LL128 protocols, a flag ends each unit of 8 or 128 bytes, and the GPU takes the unit as
 * complete once it sees the flag. memcpy and the kernel may store bytes in any order, so the data arrives in
 * a bounce buffer and is then copied with each flag last. */
#include "comm.h"
#include "report.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define LINE_WORDS 16

void bounce_free(struct request *request)
{
    struct device_agent *owner = request->comm->owner;
    struct bounce_buffer *bounce = request->bounce;
    request->bounce = NULL;
    if (!bounce)
        return;
    if (device_agent_take_back(owner, bounce->region)) {
        free(bounce->data);
        free(bounce);
        return;
    }
    pthread_mutex_lock(&owner->lock);
    SLIST_INSERT_HEAD(&owner->busy_bounces, bounce, node);
    pthread_mutex_unlock(&owner->lock);
}

nccl_result bounce_reserve(struct request *request, size_t size)
{
    if (request->bounce && size <= request->bounce->size)
        return NCCL_SUCCESS;
    bounce_free(request);
    struct bounce_buffer *bounce = request->bounce = calloc(1, sizeof *bounce);
    /* Allocate whole pages: before Linux 5.15, a forked child loses every page that a NIC has registered. */
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = roundup(size, page);
    if (!bounce || !(bounce->data = aligned_alloc(page, size)))
        return report_no_memory();
    bounce->size = size;
    int status = request->comm->one_sided ? memory_make_region(request->comm, bounce->data, size, NULL,
                                                               &bounce->region, bounce->key)
                                          : 0;
    return status ? report_failure(status, "cannot register a bounce buffer") : NCCL_SUCCESS;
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

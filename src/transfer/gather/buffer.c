#include "transfer/gather/buffer.h"
#include "transfer/gather/gather.h"
#include <stdlib.h>

#define ALLOCATION_PAUSE SECOND /* after one has failed */

struct gather_pool {
    struct gather_pool *next;
    xfer_agent *agent;
    unsigned device;
    bool is_for_sources;
    struct gather_buffer buffers[GATHER_BUFFERS];
    size_t count;
    bool allocating;
    uint64_t retry_at;
    struct list spare, waiters;
    struct task serving;
    struct timer patience;
    bool exhausted; /* no buffer has come back for GATHER_WAIT */
};

static void serve_soon(struct gather_pool *pool)
{
    task_queue(&pool->agent->loop.deferred, &pool->serving);
}

static int allocate(struct gpu_call *call)
{
    struct gather_buffer *buffer = CONTAINER(call, struct gather_buffer, allocation);
    unsigned device = buffer->pool->device;
    return device_driver(device)->allocate(device_number(device), GATHER_BUFFER, &buffer->memory);
}

static void allocated(struct gpu_call *call, int status)
{
    struct gather_buffer *buffer = CONTAINER(call, struct gather_buffer, allocation);
    struct gather_pool *pool = buffer->pool;
    pool->allocating = false;
    if (!status &&
        (status = region_open_internal(pool->agent, (xfer_part){buffer->memory, GATHER_BUFFER}, pool->device,
                                       pool->is_for_sources ? XFER_READ : XFER_LOCAL, &buffer->region)))
        device_driver(pool->device)->free(device_number(pool->device), buffer->memory);
    if (status) {
        log_line(&pool->agent->settings.log, pool->retry_at ? XFER_LOG_DEBUG : XFER_LOG_WARN,
                 "GPU %s has no room to gather small pieces: %s", device_pci(pool->device), xfer_error());
        pool->retry_at = coarse_now() + ALLOCATION_PAUSE;
        pool->exhausted |= !pool->count;
        serve_soon(pool);
    } else {
        pool->count++;
        gather_buffer_return(buffer);
    }
}

static void lose_patience(struct timer *timer)
{
    struct gather_pool *pool = CONTAINER(timer, struct gather_pool, patience);
    pool->exhausted = true;
    serve_soon(pool);
}

static void serve(struct task *task)
{
    struct gather_pool *pool = CONTAINER(task, struct gather_pool, serving);
    struct timers *timers = &pool->agent->loop.timers;
    while (!list_empty(&pool->waiters) && !list_empty(&pool->spare)) {
        struct buffer_waiter *waiter = LIST_POP(&pool->waiters, struct buffer_waiter, node);
        waiter->got(waiter, LIST_POP(&pool->spare, struct gather_buffer, node));
    }
    if (list_empty(&pool->waiters) || pool->allocating)
        return;
    if (pool->count < GATHER_BUFFERS && coarse_now() >= pool->retry_at) {
        struct gather_buffer *buffer = &pool->buffers[pool->count];
        *buffer = (struct gather_buffer){.pool = pool, .allocation = {.run = allocate, .ended = allocated}};
        pool->allocating = true;
        gpus_call(&pool->agent->gpus, &buffer->allocation);
    } else if (!pool->exhausted && !timer_is_set(&pool->patience)) {
        timer_set(timers, &pool->patience, clock_now() + GATHER_WAIT, lose_patience);
    }
    while (pool->exhausted && !pool->allocating && !list_empty(&pool->waiters)) {
        struct buffer_waiter *waiter = LIST_POP(&pool->waiters, struct buffer_waiter, node);
        waiter->got(waiter, NULL);
    }
}

int gather_buffer_await(xfer_agent *agent, unsigned device, bool is_source, struct buffer_waiter *waiter)
{
    struct gather_pool *pool = agent->transfers.gather_pools;
    while (pool && (pool->device != device || pool->is_for_sources != is_source))
        pool = pool->next;
    if (!pool) {
        if (!(pool = malloc(sizeof *pool)))
            return fail_memory();
        *pool =
            (struct gather_pool){agent->transfers.gather_pools, agent, device, .is_for_sources = is_source};
        list_init(&pool->spare);
        list_init(&pool->waiters);
        task_init(&pool->serving, serve);
        agent->transfers.gather_pools = pool;
    }
    list_append(&pool->waiters, &waiter->node);
    serve_soon(pool);
    return 0;
}

void gather_buffer_return(struct gather_buffer *buffer)
{
    struct gather_pool *pool = buffer->pool;
    list_prepend(&pool->spare, &buffer->node);
    pool->exhausted = false;
    timer_clear(&pool->agent->loop.timers, &pool->patience);
    if (!list_empty(&pool->waiters))
        serve_soon(pool);
}

/* Their regions have closed with the agent's others. */
void gather_pools_free(xfer_agent *agent)
{
    while (agent->transfers.gather_pools) {
        struct gather_pool *pool = agent->transfers.gather_pools;
        agent->transfers.gather_pools = pool->next;
        free(pool);
    }
}

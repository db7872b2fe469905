#include "queue.h"
#include "launch.h"
#include <stdlib.h>

struct slot {
    struct queue *queue;
    void *stream, *done;
    /* What tells that the GPU has finished with the submission. */
    enum { ENDED, ENDS_WITH_EVENT, ENDS_WITH_STREAM } end;
    int refusal; /* the result of the call that failed to start a part of it */
    void (*wake)(void *argument);
    void *argument;
};

struct queue {
    struct memory_queue shared;
    struct device *device;
    struct queue *next_spare;
    uint64_t lists;         /* on the GPU, one for each slot */
    pthread_mutex_t waking; /* guards each slot's `wake` */
    struct slot slots[QUEUE_SLOTS];
};

static void destroy(struct queue *queue)
{
    for (struct slot *slot = queue->slots; slot < queue->slots + QUEUE_SLOTS; slot++) {
        if (slot->done)
            driver.destroy_event(slot->done);
        if (slot->stream)
            driver.destroy_stream(slot->stream);
    }
    if (queue->shared.slots)
        driver.free_pinned(queue->shared.slots);
    free(queue);
}

static int create(struct device *device, struct queue **created)
{
    int least, greatest;
    void *pinned = NULL;
    struct queue *queue = malloc(sizeof *queue);
    if (!queue)
        return services->fail(-ENOMEM, "out of memory");
    *queue = (struct queue){.device = device, .waking = PTHREAD_MUTEX_INITIALIZER};
    int result = driver.priority_range(&least, &greatest);
    for (struct slot *slot = queue->slots; slot < queue->slots + QUEUE_SLOTS && !result; slot++) {
        slot->queue = queue;
        if (!(result = driver.create_stream(&slot->stream, STREAM_NON_BLOCKING, greatest)))
            result = driver.create_event(&slot->done, EVENT_WITHOUT_TIMING);
    }
    if (!result && !(result = driver.allocate_pinned(&pinned, QUEUE_SLOTS * sizeof(struct memory_slot),
                                                     PINNED_PORTABLE | PINNED_MAPPED))) {
        queue->shared.slots = pinned;
        result = driver.allocate(&queue->lists, QUEUE_SLOTS * LIST_BYTES);
    }
    if (result) {
        destroy(queue);
        return driver_check(result, "make streams and their pinned buffers");
    }
    launch_load_kernels(device);
    queue->shared.has_kernels = device->copy_kernel;
    *created = queue;
    return 0;
}

int queue_open(unsigned number, struct memory_queue **opened)
{
    struct device *device = device_of(number);
    struct visit visit;
    int status = 0;
    pthread_mutex_lock(&device->spare_lock);
    struct queue *queue = device->spare_queues;
    if (queue)
        device->spare_queues = queue->next_spare;
    pthread_mutex_unlock(&device->spare_lock);
    if (!queue && !(status = device_enter(device, &visit))) {
        pthread_mutex_lock(&device->opening);
        status = device_leave(visit, create(device, &queue));
        pthread_mutex_unlock(&device->opening);
    }
    *opened = (struct memory_queue *)queue;
    return status;
}

/* The queue is kept for reuse, since freeing its memory would wait for all work on the GPU. So a host
 * function that is still to run finds its slot. */
void queue_close(struct memory_queue *closed)
{
    struct queue *queue = (struct queue *)closed;
    pthread_mutex_lock(&queue->waking);
    for (int slot = 0; slot < QUEUE_SLOTS; slot++)
        queue->slots[slot].wake = NULL;
    pthread_mutex_unlock(&queue->waking);

    pthread_mutex_lock(&queue->device->spare_lock);
    queue->next_spare = queue->device->spare_queues;
    queue->device->spare_queues = queue;
    pthread_mutex_unlock(&queue->device->spare_lock);
}

void queue_submit(struct memory_queue *given, unsigned index, const struct memory_submission *submission)
{
    struct queue *queue = (struct queue *)given;
    struct slot *slot = &queue->slots[index];
    int previous, mode = CAPTURE_RELAXED;
    slot->end = ENDED;
    if ((slot->refusal = vendor_enter(queue->device, &previous)))
        return;
    driver.exchange_capture_mode(&mode);
    slot->refusal = launch_submission(queue->device, &given->slots[index], submission,
                                      queue->lists + index * LIST_BYTES, slot->stream);
    /* Some of the copies may have started before a refusal. */
    slot->end =
        slot->refusal || driver.record_event(slot->done, slot->stream) ? ENDS_WITH_STREAM : ENDS_WITH_EVENT;
    driver.exchange_capture_mode(&mode);
    vendor_leave(previous);
}

static int query_end(const struct slot *slot)
{
    int previous, result = vendor_enter(slot->queue->device, &previous);
    if (result)
        return result;
    result = slot->end == ENDS_WITH_EVENT ? driver_query(driver.query_event, slot->done)
                                          : driver_query(driver.query_stream, slot->stream);
    vendor_leave(previous);
    return result;
}

int queue_poll(struct memory_queue *given, unsigned index)
{
    struct slot *slot = &((struct queue *)given)->slots[index];
    int result = slot->end == ENDED ? 0 : query_end(slot);
    if (result == RESULT_NOT_READY)
        return -EINPROGRESS;
    slot->end = ENDED;
    return slot->refusal ? driver_check(slot->refusal, "start a copy")
                         : driver_check(result, "finish a copy");
}

static void wake_watcher(void *argument)
{
    struct slot *slot = argument;
    pthread_mutex_lock(&slot->queue->waking);
    if (slot->wake)
        slot->wake(slot->argument);
    pthread_mutex_unlock(&slot->queue->waking);
}

void queue_watch(struct memory_queue *given, unsigned index, void (*wake)(void *argument), void *argument)
{
    struct queue *queue = (struct queue *)given;
    struct slot *slot = &queue->slots[index];
    struct visit visit;
    pthread_mutex_lock(&queue->waking);
    slot->wake = wake;
    slot->argument = argument;
    pthread_mutex_unlock(&queue->waking);
    if (!device_enter(queue->device, &visit))
        device_leave(visit, driver.call_host(slot->stream, wake_watcher, slot));
}

#include "memory/kind/copier.h"
#include "base/limits.h"
#include "base/process.h"
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define LEASES_MAX (QUEUE_SLOTS / 2)
/* A driver that has failed may never call back. */
#define WATCHED_POLL_TIME (4 * MILLISECOND)

struct copier {
    struct copier *next;
    struct gpus *gpus;
    const struct memory_kind *driver;
    unsigned device;
    pthread_mutex_t opening;
    struct memory_queue *_Atomic queue;
    pthread_t thread;
    bool has_thread;

    /* The thread's own. The sets have a bit for each slot. */
    struct gpu_copy *submitted[QUEUE_SLOTS];
    unsigned running, watched;

    struct lock lock; /* guards the rest */
    struct list with_slots, without_slots;
    unsigned free_slots, leases;
    bool asleep, woken, stopping;
    struct condition wake;
};

static struct copier *find_or_add(struct gpus *gpus, unsigned device)
{
    lock_take(&gpus->lock);
    struct copier *copier = gpus->copiers;
    while (copier && copier->device != device)
        copier = copier->next;
    if (!copier && (copier = malloc(sizeof *copier))) {
        *copier = (struct copier){.next = gpus->copiers,
                                  .gpus = gpus,
                                  .driver = device_driver(device),
                                  .device = device,
                                  .opening = PTHREAD_MUTEX_INITIALIZER,
                                  .free_slots = (1U << QUEUE_SLOTS) - 1};
        list_init(&copier->with_slots);
        list_init(&copier->without_slots);
        gpus->copiers = copier;
    }
    lock_release(&gpus->lock);
    return copier;
}

static int open_queue(struct copier *copier)
{
    struct memory_queue *queue;
    int status = 0;
    if (copier->queue)
        return 0;
    pthread_mutex_lock(&copier->opening);
    if (!copier->queue && !(status = copier->driver->open_queue(device_number(copier->device), &queue)))
        copier->queue = queue;
    pthread_mutex_unlock(&copier->opening);
    return status;
}

int gpus_prepare(struct gpus *gpus, unsigned device)
{
    struct copier *copier = find_or_add(gpus, device);
    return copier ? open_queue(copier) : fail_memory();
}

bool gpus_have_kernels(struct gpus *gpus, unsigned device)
{
    const struct copier *copier = find_or_add(gpus, device);
    return copier && copier->queue && copier->queue->has_kernels;
}

struct gpus *copier_gpus(const struct copier *copier)
{
    return copier->gpus;
}

static void unlock_and_wake(struct copier *copier)
{
    bool asleep = copier->asleep;
    copier->asleep = false;
    copier->woken = true;
    lock_release(&copier->lock);
    if (asleep)
        condition_broadcast(&copier->wake);
}

static void wake(void *argument)
{
    struct copier *copier = argument;
    lock_take(&copier->lock);
    unlock_and_wake(copier);
}

static void take_slot(struct gpu_copy *copy)
{
    copy->slot = (unsigned)__builtin_ctz(copy->copier->free_slots);
    copy->copier->free_slots &= ~(1U << copy->slot);
}

struct memory_slot *copier_lease(struct gpu_copy *copy)
{
    struct copier *copier = copy->copier;
    lock_take(&copier->lock);
    copy->leased = copier->queue && copier->free_slots && copier->leases < LEASES_MAX;
    if (copy->leased) {
        copier->leases++;
        take_slot(copy);
    }
    lock_release(&copier->lock);
    return copy->leased ? &copier->queue->slots[copy->slot] : NULL;
}

void copier_end_lease(struct gpu_copy *copy)
{
    struct copier *copier = copy->copier;
    lock_take(&copier->lock);
    copier->leases--;
    copier->free_slots |= 1U << copy->slot;
    if (list_empty(&copier->without_slots))
        lock_release(&copier->lock);
    else
        unlock_and_wake(copier);
}

void copier_queue(struct gpu_copy *copy)
{
    struct copier *copier = copy->copier;
    lock_take(&copier->lock);
    copy->queued = true;
    list_append(copy->leased ? &copier->with_slots : &copier->without_slots, &copy->queue_node);
    unlock_and_wake(copier);
}

bool copier_take_back(struct gpu_copy *copy)
{
    lock_take(&copy->copier->lock);
    bool queued = copy->queued;
    if (queued)
        list_remove(&copy->queue_node);
    copy->queued = false;
    lock_release(&copy->copier->lock);
    return queued;
}

void copier_end(struct gpu_copy *copy, int status)
{
    struct gpus *gpus = copy->copier->gpus;
    copy->status = status;
    lock_take(&gpus->lock);
    list_append(&gpus->ended_copies, &copy->queue_node);
    bool has_been_woken = atomic_exchange(&gpus->any_ended, true);
    lock_release(&gpus->lock);
    if (!has_been_woken)
        eventfd_write(gpus->loop->wake_fd, 1);
}

/* ---- The thread */

static struct gpu_copy *take_next(struct copier *copier)
{
    struct gpu_copy *copy = NULL;
    lock_take(&copier->lock);
    copier->woken = false;
    if (!list_empty(&copier->with_slots))
        copy = LIST_POP(&copier->with_slots, struct gpu_copy, queue_node);
    else if (!list_empty(&copier->without_slots) && copier->free_slots)
        take_slot(copy = LIST_POP(&copier->without_slots, struct gpu_copy, queue_node));
    if (copy)
        copy->queued = false;
    lock_release(&copier->lock);
    return copy;
}

static void finish(struct copier *copier, struct gpu_copy *copy, int status)
{
    if (status)
        copy->reason = strdup(xfer_error());
    else if (!copy->leased && copy->route == GPU_TO_HOST)
        memcpy(copy->bytes, copier->queue->slots[copy->slot].bytes, copy->submission.length);
    if (!copy->leased) {
        lock_take(&copier->lock);
        copier->free_slots |= 1U << copy->slot;
        lock_release(&copier->lock);
    }
    copier_end(copy, status);
}

static void fill_slot(struct memory_slot *slot, const struct gpu_copy *copy)
{
    const struct memory_submission *submission = &copy->submission;
    if (!copy->leased) {
        memcpy(slot, copy->copies,
               submission->count * (submission->to.spans ? sizeof *slot->pairs : sizeof *slot->copies));
        if (copy->route == HOST_TO_GPU)
            memcpy(slot->bytes, copy->bytes, submission->length);
    }
    for (size_t i = 0; copy->route != GPU_TO_GPU && i < submission->count; i++)
        *(copy->route == GPU_TO_HOST ? &slot->copies[i].to : &slot->copies[i].from) += (uintptr_t)slot->bytes;
}

static bool submit_queued(struct copier *copier)
{
    bool any = false;
    for (struct gpu_copy *copy; (copy = take_next(copier)); any = true) {
        int status = open_queue(copier);
        if (status) {
            finish(copier, copy, status);
            continue;
        }
        fill_slot(&copier->queue->slots[copy->slot], copy);
        copier->driver->submit(copier->queue, copy->slot, &copy->submission);
        copier->submitted[copy->slot] = copy;
        copier->running |= 1U << copy->slot;
    }
    return any;
}

static bool poll_running(struct copier *copier)
{
    bool any = false;
    for (unsigned left = copier->running; left; left &= left - 1) {
        unsigned slot = (unsigned)__builtin_ctz(left);
        int status = copier->driver->poll(copier->queue, slot);
        if (status == -EINPROGRESS)
            continue;
        copier->running &= ~(1U << slot);
        copier->watched &= ~(1U << slot);
        finish(copier, copier->submitted[slot], status);
        any = true;
    }
    return any;
}

/* Returns false once the thread is to stop. */
static bool sleep_until_woken(struct copier *copier)
{
    for (unsigned left = copier->running & ~copier->watched; left; left &= left - 1)
        copier->driver->watch(copier->queue, (unsigned)__builtin_ctz(left), wake, copier);
    copier->watched = copier->running;
    lock_take(&copier->lock);
    if (!copier->woken && !copier->stopping) {
        copier->asleep = true;
        condition_wait(&copier->wake, &copier->lock,
                       copier->running ? clock_now() + WATCHED_POLL_TIME : NEVER);
        copier->asleep = false;
    }
    bool stopping = copier->stopping;
    lock_release(&copier->lock);
    return !stopping;
}

static void *run(void *argument)
{
    struct copier *copier = argument;
    for (uint64_t worked_at = 0;;) {
        bool submitted = submit_queued(copier);
        if (poll_running(copier) || submitted)
            worked_at = clock_now();
        else if (clock_now() - worked_at < SPIN_TIME)
            sched_yield();
        else if (!sleep_until_woken(copier))
            return NULL;
    }
}

int copier_start(struct gpus *gpus, unsigned device, struct copier **found)
{
    struct copier *copier = *found = find_or_add(gpus, device);
    if (!copier)
        return fail_memory();
    int status = copier->has_thread ? 0 : thread_start(&copier->thread, "xfer-gpu", run, copier);
    copier->has_thread = !status;
    return status;
}

void copiers_close(struct gpus *gpus)
{
    while (gpus->copiers) {
        struct copier *copier = gpus->copiers;
        gpus->copiers = copier->next;
        lock_take(&copier->lock);
        copier->stopping = true;
        unlock_and_wake(copier);
        if (copier->has_thread)
            pthread_join(copier->thread, NULL);
        if (copier->queue)
            copier->driver->close_queue(copier->queue);
        free(copier);
    }
}

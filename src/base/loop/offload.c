#include "base/loop/offload.h"
#include "base/process.h"
#include <errno.h>
#include <sys/eventfd.h>

static bool report_ended(struct source *source)
{
    struct offloads *offloads = CONTAINER(source, struct offloads, source);
    struct list ended;
    list_init(&ended);
    lock_take(&offloads->lock);
    list_splice(&ended, &offloads->ended);
    offloads->any_ended = false;
    lock_release(&offloads->lock);
    while (!list_empty(&ended)) {
        struct offload *offload = LIST_POP(&ended, struct offload, node);
        offload->ended(offload);
    }
    return true;
}

static int arm(struct source *source)
{
    return CONTAINER(source, struct offloads, source)->any_ended ? -EAGAIN : 0;
}

void offloads_init(struct offloads *offloads, struct loop *loop)
{
    *offloads = (struct offloads){
        .source = {.only_if = &offloads->any_ended, .poll = report_ended, .arm = arm}, .loop = loop};
    list_init(&offloads->source.node);
    list_init(&offloads->queued);
    list_init(&offloads->queued_urgent);
    list_init(&offloads->ended);
}

static void note_end(struct offloads *offloads, struct offload *offload)
{
    list_append(&offloads->ended, &offload->node);
    offloads->any_ended = true;
    eventfd_write(offloads->loop->wake_fd, 1);
}

static struct offload *take_next(struct offloads *offloads)
{
    if (!list_empty(&offloads->queued_urgent))
        return LIST_POP(&offloads->queued_urgent, struct offload, node);
    bool has_room = offloads->running < OFFLOAD_THREADS - OFFLOAD_THREADS_FOR_URGENT;
    return has_room && !list_empty(&offloads->queued) ? LIST_POP(&offloads->queued, struct offload, node)
                                                      : NULL;
}

static void *run_queued(void *argument)
{
    struct offload_thread *thread = argument;
    struct offloads *offloads = thread->offloads;
    lock_take(&offloads->lock);
    for (struct offload *offload; (offload = take_next(offloads));) {
        unsigned *running = offload->urgent ? &offloads->running_urgent : &offloads->running;
        ++*running;
        offload->has_run = true;
        lock_release(&offloads->lock);
        offload->run(offload);
        lock_take(&offloads->lock);
        --*running;
        note_end(offloads, offload);
    }
    thread->state = THREAD_TO_JOIN;
    lock_release(&offloads->lock);
    return NULL;
}

/* Returns whether any is running. */
static bool add_thread(struct offloads *offloads)
{
    struct offload_thread *vacant = NULL;
    bool any = false;
    for (struct offload_thread *thread = offloads->threads + OFFLOAD_THREADS; thread-- > offloads->threads;) {
        any |= thread->state == THREAD_RUNNING;
        vacant = thread->state == THREAD_RUNNING ? vacant : thread;
    }
    if (!vacant)
        return true;
    if (vacant->state == THREAD_TO_JOIN)
        pthread_join(vacant->id, NULL);
    vacant->offloads = offloads;
    vacant->state =
        thread_start(&vacant->id, "xfer-offload", run_queued, vacant) ? THREAD_NONE : THREAD_RUNNING;
    return any || vacant->state == THREAD_RUNNING;
}

int offload_start(struct offloads *offloads, struct offload *offload)
{
    if (!list_linked(&offloads->source.node))
        list_append(&offloads->loop->sources, &offloads->source.node);
    lock_take(&offloads->lock);
    bool will_run = add_thread(offloads);
    offload->has_run = false;
    if (will_run)
        list_append(offload->urgent ? &offloads->queued_urgent : &offloads->queued, &offload->node);
    lock_release(&offloads->lock);
    return will_run ? 0 : -EAGAIN;
}

bool offload_cancel(struct offloads *offloads, struct offload *offload)
{
    lock_take(&offloads->lock);
    bool in_time = !offload->has_run;
    if (in_time) {
        list_remove(&offload->node);
        note_end(offloads, offload);
    }
    lock_release(&offloads->lock);
    return in_time;
}

bool offloads_are_idle(void *argument)
{
    struct offloads *offloads = argument;
    lock_take(&offloads->lock);
    bool idle = !offloads->running && !offloads->running_urgent && list_empty(&offloads->queued) &&
                list_empty(&offloads->queued_urgent);
    lock_release(&offloads->lock);
    return idle;
}

void offloads_finish(struct offloads *offloads)
{
    for (struct offload_thread *thread = offloads->threads; thread < offloads->threads + OFFLOAD_THREADS;
         thread++) {
        lock_take(&offloads->lock);
        bool exists = thread->state != THREAD_NONE;
        lock_release(&offloads->lock);
        if (exists)
            pthread_join(thread->id, NULL);
        thread->state = THREAD_NONE;
    }
    report_ended(&offloads->source);
}

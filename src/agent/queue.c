/* Completion queues: which requests have ended, for an event loop that must run no code on our threads. */
#include "agent/agent.h"
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* One xfer_queue_add. */
struct entry {
    struct list node;
    xfer_queue *queue;
    xfer_request *request;
    struct entry *next; /* of the same request */
    void *context;
};

static void signal_ready(xfer_queue *queue, bool ready)
{
    eventfd_t count;
    if (queue->ready_fd < 0 || ready == queue->signalled)
        return;
    queue->signalled = ready;
    if (ready)
        eventfd_write(queue->ready_fd, 1);
    else
        eventfd_read(queue->ready_fd, &count);
}

static void report(void *first, const xfer_result *result)
{
    (void)result;
    for (struct entry *entry = first; entry; entry = entry->next) {
        list_remove(&entry->node);
        list_append(&entry->queue->ended, &entry->node);
        if (!entry->queue->takers)
            signal_ready(entry->queue, true);
    }
}

static void leave_request(struct entry *entry)
{
    xfer_request *request = entry->request;
    struct entry *first = request->context, **link = &first;
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    request->context = first;
    request->flags &= first ? ~0U : ~CALLS_BACK_AT_ONCE;
    request->on_end = first ? report : NULL;
}

void queue_destroy(xfer_queue *queue)
{
    LIST_EACH (entry, &queue->pending, struct entry, node) {
        leave_request(entry);
        free(entry);
    }
    LIST_EACH (entry, &queue->ended, struct entry, node)
        free(entry);
    if (queue->fd >= 0)
        close(queue->fd);
    if (queue->ready_fd >= 0)
        close(queue->ready_fd);
    list_remove(&queue->node);
    handle_close(queue->slot);
    free(queue);
}

/* Unless another thread drives the agent, the fd of a queue that is in use also reports the agent's own work.
 * A message then wakes the event loop directly, which saves the wake-up of the progress thread. */
static void prepare_for_sleep(xfer_queue *queue, bool in_use)
{
    struct loop *loop = &queue->agent->loop;
    if (queue->fd < 0)
        return;
    int status = !list_empty(&queue->ended) ? -EAGAIN
                 : !loop->has_thread        ? loop_arm_for_caller(loop)
                 : in_use                   ? loop_arm_beside_thread(loop)
                                            : -EBUSY;
    signal_ready(queue, status == -EAGAIN);
    bool listen = !status;
    if (status != -EAGAIN && listen != queue->listening &&
        !epoll_ctl(queue->fd, EPOLL_CTL_MOD, loop->epoll_fd,
                   &(struct epoll_event){listen ? EPOLLIN : 0, {0}}))
        queue->listening = listen;
}

static int open_fds(xfer_queue *queue)
{
    if ((queue->fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (queue->ready_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        epoll_ctl(queue->fd, EPOLL_CTL_ADD, queue->ready_fd, &(struct epoll_event){.events = EPOLLIN}) ||
        epoll_ctl(queue->fd, EPOLL_CTL_ADD, queue->agent->loop.epoll_fd, &(struct epoll_event){.events = 0}))
        return fail_errno("cannot open the queue's file descriptors");
    prepare_for_sleep(queue, false);
    return 0;
}

int xfer_queue_open(xfer_agent *agent, int *fd, xfer_queue **opened)
{
    int status = agent && opened ? agent_enter(agent) : fail_null("the agent or the place for the queue");
    if (status)
        return status;
    xfer_queue *queue = malloc(sizeof *queue);
    if (!queue)
        return agent_leave(agent, fail_memory());
    *queue = (xfer_queue){.agent = agent, .slot = handle_open(agent, queue), .fd = -1, .ready_fd = -1};
    list_init(&queue->pending);
    list_init(&queue->ended);
    list_append(&agent->queues, &queue->node);
    status = !queue->slot ? -ENOMEM : fd ? open_fds(queue) : 0;
    if (status) {
        queue_destroy(queue);
        return agent_leave(agent, status);
    }
    if (fd)
        *fd = queue->fd;
    *opened = handle_of(queue->slot);
    return agent_leave(agent, 0);
}

static int add(xfer_queue *queue, xfer_request *handle, void *context)
{
    xfer_request *request = request_expanded(handle_object_of(queue->agent, handle));
    if (!request)
        return handle_refuse(queue->agent, handle, "the request");
    if (request->on_end && request->on_end != report && (request->stage || request->calling))
        return fail(-EINVAL, "a request that has a callback cannot be added to a queue");
    if (!request->stage) {
        error_set_constant("the request has ended already");
        return -EALREADY;
    }
    struct entry *entry = malloc(sizeof *entry);
    if (!entry)
        return fail_memory();
    *entry = (struct entry){.queue = queue, .request = request, .context = context};
    entry->next = request->on_end ? request->context : NULL;
    list_append(&queue->pending, &entry->node);
    request->flags |= CALLS_BACK_AT_ONCE;
    request->on_end = report;
    request->context = entry;
    return 0;
}

int xfer_queue_add(xfer_queue *handle, xfer_request *request, void *context)
{
    xfer_queue *queue;
    int status = handle_enter(handle, "the queue", &queue);
    return status ? status : agent_leave(queue->agent, add(queue, request, context));
}

/* The wait drops the lock, so another thread may close the queue meanwhile. */
static bool has_ended_or_is_gone(void *handle)
{
    const xfer_queue *queue = handle_object(handle);
    return !queue || !list_empty(&queue->ended);
}

int xfer_queue_take(xfer_queue *handle, int timeout_ms, void **contexts, int room)
{
    xfer_queue *queue;
    if (!contexts || room < 1)
        return fail(-EINVAL, "xfer_queue_take needs room for at least one context");
    int status = handle_enter(handle, "the queue", &queue), count = 0;
    if (status)
        return status;
    xfer_agent *agent = queue->agent;
    bool from_event_loop = queue->fd >= 0 && !timeout_ms;
    queue->takers++;
    if (!from_event_loop)
        loop_wait(&agent->loop, has_ended_or_is_gone, handle, timeout_ms);
    else if (list_empty(&queue->ended))
        loop_pass_for_poller(&agent->loop);
    if (!handle_object(handle))
        return agent_leave(agent, handle_refuse(NULL, handle, "the queue"));
    queue->takers--;
    for (; count < room && !list_empty(&queue->ended); count++) {
        struct entry *entry = LIST_POP(&queue->ended, struct entry, node);
        contexts[count] = entry->context;
        free(entry);
    }
    if (count && from_event_loop)
        loop_let_poller_drive(&agent->loop);
    prepare_for_sleep(queue, count || !list_empty(&queue->pending));
    return agent_leave(agent, count);
}

int xfer_queue_close(xfer_queue *handle)
{
    xfer_queue *queue;
    int status = handle_enter(handle, "the queue", &queue);
    if (status)
        return status;
    xfer_agent *agent = queue->agent;
    queue_destroy(queue);
    agent->loop.changed = true; /* for a thread that waits on it */
    return agent_leave(agent, 0);
}

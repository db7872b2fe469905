/* Event queues. The provider finishes every control call before it returns, and has no connections to report,
 * so a queue carries only the events that the application writes. */
#include "progress.h"
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct event {
    struct event *next;
    uint32_t type;
    size_t length;
    unsigned char bytes[];
};

struct event_queue {
    struct fid_eq fid;
    struct fabric *fabric;
    pthread_mutex_t mutex;
    struct event *first, *last;
    int fd; /* readable while there is an event */
    atomic_uint users;
};

static ssize_t read_event(struct fid_eq *fid, uint32_t *type, void *bytes, size_t room, uint64_t flags)
{
    struct event_queue *queue = (struct event_queue *)fid;
    pthread_mutex_lock(&queue->mutex);
    struct event *event = queue->first;
    ssize_t length = !event ? -FI_EAGAIN : event->length > room ? -FI_ETOOSMALL : (ssize_t)event->length;
    if (length >= 0)
        *type = event->type;
    if (length > 0)
        memcpy(bytes, event->bytes, event->length);
    if (length >= 0 && !(flags & FI_PEEK)) {
        queue->first = event->next;
        free(event);
        if (!queue->first)
            eventfd_read(queue->fd, &(eventfd_t){0});
    }
    pthread_mutex_unlock(&queue->mutex);
    return length;
}

static ssize_t read_error(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
    (void)fid, (void)entry, (void)flags;
    return -FI_EAGAIN;
}

static ssize_t write_event(struct fid_eq *fid, uint32_t type, const void *bytes, size_t length,
                           uint64_t flags)
{
    struct event_queue *queue = (struct event_queue *)fid;
    if (flags)
        return -FI_EBADFLAGS;
    struct event *event = length <= INT32_MAX ? malloc(sizeof *event + length) : NULL;
    if (!event)
        return -FI_ENOMEM;
    *event = (struct event){.type = type, .length = length};
    if (length)
        memcpy(event->bytes, bytes, length);
    pthread_mutex_lock(&queue->mutex);
    *(queue->first ? &queue->last->next : &queue->first) = event;
    queue->last = event;
    eventfd_write(queue->fd, 1);
    pthread_mutex_unlock(&queue->mutex);
    return (ssize_t)length;
}

static ssize_t await_event(struct fid_eq *fid, uint32_t *type, void *bytes, size_t room, int timeout_ms,
                           uint64_t flags)
{
    struct pollfd watched = {((struct event_queue *)fid)->fd, POLLIN, 0};
    int64_t start = now_ns();
    for (;;) {
        ssize_t length = read_event(fid, type, bytes, room, flags);
        int left = timeout_ms < 0 ? -1 : timeout_ms - (int)((now_ns() - start) / 1000000);
        if (length != -FI_EAGAIN || (timeout_ms >= 0 && left <= 0) || poll(&watched, 1, left) < 0)
            return length;
    }
}

static const char *explain(struct fid_eq *fid, int error, const void *cause, char *text, size_t length)
{
    (void)fid, (void)cause;
    return give_text(fi_strerror(error), text, length);
}

static int control(struct fid *fid, int command, void *argument)
{
    if (command == FI_GETWAIT)
        *(int *)argument = ((struct event_queue *)fid)->fd;
    else if (command == FI_GETWAITOBJ)
        *(enum fi_wait_obj *)argument = FI_WAIT_FD;
    else
        return -FI_ENOSYS;
    return 0;
}

static int close_events(struct fid *fid)
{
    struct event_queue *queue = (struct event_queue *)fid;
    if (queue->users)
        return -FI_EBUSY;
    for (struct event *event = queue->first, *next; event; event = next) {
        next = event->next;
        free(event);
    }
    close(queue->fd);
    pthread_mutex_destroy(&queue->mutex);
    queue->fabric->users--;
    free(queue);
    return 0;
}

static struct fi_ops fid_ops = FID_OPS(close_events, UNSUPPORTED, control);

int events_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened, void *context)
{
    static struct fi_ops_eq ops = {sizeof ops, read_event, read_error, write_event, await_event, explain};
    if (attr->wait_obj != FI_WAIT_FD && !can_wait_by(attr->wait_obj))
        return -FI_ENOSYS;
    struct event_queue *queue = malloc(sizeof *queue);
    if (!queue)
        return -FI_ENOMEM;
    *queue = (struct event_queue){.fid = {{FI_CLASS_EQ, context, &fid_ops}, &ops},
                                  .fabric = (struct fabric *)fabric,
                                  .mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (queue->fd < 0) {
        int error = errno;
        free(queue);
        return report_errno(error, "open an event queue");
    }
    queue->fabric->users++;
    *opened = &queue->fid;
    return 0;
}

int events_try_wait(struct fid_fabric *fabric, struct fid **objects, int count)
{
    (void)fabric;
    for (int i = 0; i < count; i++) {
        if (objects[i]->ops != &fid_ops)
            return -FI_EINVAL;
        if (poll(&(struct pollfd){((struct event_queue *)objects[i])->fd, POLLIN, 0}, 1, 0))
            return -FI_EAGAIN;
    }
    return 0;
}

int events_bind(struct event_queue **bound, struct fid *object)
{
    if (*bound || object->ops != &fid_ops)
        return -FI_EINVAL;
    *bound = (struct event_queue *)object;
    (*bound)->users++;
    return 0;
}

void events_unbind(struct event_queue *bound)
{
    if (bound)
        bound->users--;
}

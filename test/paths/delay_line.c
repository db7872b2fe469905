#include "paths/delay_line.h"
#include "base/clock.h"
#include "base/list.h"
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#define SEGMENT_MAX                                                                                          \
    (65 * 1024) /* the devices pass whole TSO segments, or the line would be the bottleneck                  \
                 */
#define BURST 32

struct segment {
    struct list node;
    uint64_t due;
    size_t length;
    char bytes[];
};

struct direction {
    struct list segments;
    uint64_t held;
};

static void take_in(struct delay_line *line, int end, struct direction *direction)
{
    for (int i = 0; i < BURST; i++) {
        struct segment *segment = malloc(sizeof *segment + SEGMENT_MAX), *fitted;
        ssize_t length = segment ? read(line->fds[end], segment->bytes, SEGMENT_MAX) : 0;
        if (length <= 0 || !(fitted = realloc(segment, sizeof *segment + (size_t)length))) {
            free(segment);
            return;
        }
        fitted->length = (size_t)length;
        fitted->due = clock_now() + line->delay_ms[end] * MILLISECOND;
        list_append(&direction->segments, &fitted->node);
        direction->held += fitted->length;
        if (direction->held > line->most_held[end])
            line->most_held[end] = direction->held;
    }
}

/* Returns when the next segment is due. A device that is down loses them, as a cable would. */
static uint64_t let_out(int fd, struct direction *direction)
{
    int count = 0;
    LIST_EACH (segment, &direction->segments, struct segment, node) {
        if (++count > BURST || segment->due > clock_now())
            return segment->due;
        (void)!write(fd, segment->bytes, segment->length);
        direction->held -= segment->length;
        list_remove(&segment->node);
        free(segment);
    }
    return NEVER;
}

static void *carry(void *argument)
{
    struct delay_line *line = argument;
    struct direction directions[2] = {0};
    struct pollfd ends[] = {{line->fds[0], .events = POLLIN}, {line->fds[1], .events = POLLIN}};
    list_init(&directions[0].segments);
    list_init(&directions[1].segments);
    while (!((ends[0].revents | ends[1].revents) & POLLERR)) { /* which follows the end of a namespace */
        uint64_t due = clock_now() + SECOND;
        for (int end = 0; end < 2; end++) {
            take_in(line, end, &directions[end]);
            uint64_t next = let_out(line->fds[!end], &directions[end]);
            due = MIN(due, next);
        }
        uint64_t now = clock_now();
        struct timespec pause = clock_timespec(due > now ? due - now : 0);
        ppoll(ends, 2, &pause, NULL);
    }
    for (int end = 0; end < 2; end++)
        LIST_EACH (segment, &directions[end].segments, struct segment, node)
            free(segment);
    return NULL;
}

static int open_device(const char *name)
{
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || (!ioctl(fd, TUNSETIFF, &request) && !ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4)))
        return fd;
    close(fd);
    return -1;
}

int delay_line_start(struct delay_line *line, const char *first_device, const char *second_device)
{
    pthread_t thread;
    if ((line->fds[0] = open_device(first_device)) < 0 || (line->fds[1] = open_device(second_device)) < 0)
        return -1;
    errno = pthread_create(&thread, NULL, carry, line);
    return errno ? -1 : pthread_detach(thread);
}

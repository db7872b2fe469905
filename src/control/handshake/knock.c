/* Knocks at shared folders, and answers knocks. */
#include "control/handshake/knock.h"
#include "base/process.h"
#include "control/handshake/container.h"
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

/* The file of a knock has the name of the socket that it asks for, and then this. */
#define SUFFIX ".ask"
/* How many agents of one network namespace watch their folders though they have a network. */
#define SEATS 8

struct knocks {
    struct listeners *listeners;
    struct watch watch;
    int seat; /* or -1 */
    size_t count;
    struct folder_id folders[FOLDERS_MAX];
    int descriptors[FOLDERS_MAX]; /* inotify's, for each of them */
};

static const char *knock_name(uint64_t agent, uint64_t number, char name[CONTAINER_NAME_SIZE + sizeof SUFFIX])
{
    memcpy(name + strlen(container_socket_name(agent, number, name)), SUFFIX, sizeof SUFFIX);
    return name;
}

static void answer(const struct knocks *knocks, const struct inotify_event *event, const char *name)
{
    char expected[CONTAINER_NAME_SIZE + sizeof SUFFIX];
    const char *dash = event->len ? strrchr(name, '-') : NULL;
    uint64_t number = dash ? strtoull(dash + 1, NULL, 16) : 0;
    if (!number || strcmp(name, knock_name(knocks->listeners->pending.local->address.incarnation, number,
                                           expected)) != 0)
        return;
    for (size_t i = 0; i < knocks->count; i++)
        if (knocks->descriptors[i] == event->wd)
            container_offer_briefly(knocks->listeners, knocks->folders[i], number);
}

static void read_events(struct watch *watch)
{
    char bytes[16 * (sizeof(struct inotify_event) + NAME_MAX + 1)];
    struct inotify_event event;
    ssize_t length = read(watch->fd, bytes, sizeof bytes);
    for (ssize_t at = 0; at < length; at += (ssize_t)(sizeof event + event.len)) {
        memcpy(&event, bytes + at, sizeof event);
        answer(CONTAINER(watch, struct knocks, watch), &event, bytes + at + sizeof event);
    }
}

static bool has_only_loopback(const struct local_agent *local)
{
    bool only = true;
    for (size_t i = 0; i < local->exported.count; i++)
        only &= ip_is_loopback(&local->exported.at[i].ip);
    return only;
}

/* A seat is one of a few abstract names, which the kernel frees however its holder ends. Returns its socket.
 */
static int take_seat(void)
{
    int seat = -1;
    for (uint64_t number = 0; number < SEATS && seat < 0; number++) {
        struct socket_address name = socket_address_of_agent(number);
        seat = socket_listen(&name);
    }
    return seat;
}

static bool watch_folder(const char *path, struct folder_id id, void *context)
{
    struct knocks *knocks = context;
    knocks->folders[knocks->count] = id;
    knocks->descriptors[knocks->count++] = inotify_add_watch(knocks->watch.fd, path, IN_CREATE);
    return true;
}

void knocks_await(struct listeners *listeners)
{
    const struct local_agent *local = listeners->pending.local;
    int seat = -1;
    if (listeners->knocks || local->settings->devices || !container_allows_shm(local) ||
        (!has_only_loopback(local) && (seat = take_seat()) < 0))
        return;
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    struct knocks *knocks = fd < 0 ? NULL : calloc(1, sizeof *knocks);
    if (!knocks || watch_start(local->reactor, &knocks->watch, fd, read_events) != 0) {
        log_line(local->reactor->log, XFER_LOG_INFO,
                 "other containers cannot find this agent through a folder: %s", strerror(errno));
        free(knocks);
        if (fd >= 0)
            close(fd);
        process_close_fd(seat);
        return;
    }
    listeners->knocks = knocks;
    knocks->listeners = listeners;
    knocks->seat = seat;
    folders_walk(watch_folder, knocks);
}

void knocks_close(struct listeners *listeners)
{
    if (!listeners->knocks)
        return;
    watch_stop(listeners->pending.local->reactor, &listeners->knocks->watch);
    close(listeners->knocks->watch.fd);
    process_close_fd(listeners->knocks->seat);
    free(listeners->knocks);
    listeners->knocks = NULL;
}

static bool knock_at(const char *path, struct folder_id id, void *name)
{
    (void)id;
    int folder = open(path, O_PATH | O_CLOEXEC);
    if (folder >= 0) {
        mknodat(folder, name, S_IFREG, 0);
        unlinkat(folder, name, 0);
        close(folder);
    }
    return true;
}

uint64_t knock(const struct agent_address *agent)
{
    char name[CONTAINER_NAME_SIZE + sizeof SUFFIX];
    uint64_t number = 0;
    while (!number)
        randombytes_buf(&number, sizeof number);
    knock_name(agent->incarnation, number, name);
    folders_walk(knock_at, name);
    return number;
}

struct answer {
    const struct agent_address *agent;
    uint64_t number;
    int file;
};

static bool take_from(const char *path, struct folder_id id, void *context)
{
    struct answer *sought = context;
    (void)id;
    sought->file = container_take_offer(sought->agent, sought->number, open(path, O_PATH | O_CLOEXEC));
    return sought->file < 0;
}

int knock_take_answer(const struct agent_address *agent, uint64_t number)
{
    struct answer sought = {agent, number, -1};
    folders_walk(take_from, &sought);
    return sought.file;
}

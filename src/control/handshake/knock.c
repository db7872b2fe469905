/* Knocks at shared folders, and answers knocks. */
#include "control/handshake/knock.h"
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

struct knocks {
    struct listeners *listeners;
    struct watch watch;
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
    bool only = !local->settings->devices;
    for (size_t i = 0; i < local->exported.count; i++)
        only &= ip_is_loopback(&local->exported.at[i].ip);
    return only;
}

void knocks_await(struct listeners *listeners)
{
    const struct local_agent *local = listeners->pending.local;
    if (listeners->knocks || !has_only_loopback(local) || !container_allows_shm(local))
        return;
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    struct knocks *knocks = fd < 0 ? NULL : calloc(1, sizeof *knocks);
    if (!knocks || watch_start(local->reactor, &knocks->watch, fd, read_events) != 0) {
        log_line(local->reactor->log, XFER_LOG_INFO,
                 "other containers cannot find this agent through a folder: %s", strerror(errno));
        free(knocks);
        if (fd >= 0)
            close(fd);
        return;
    }
    listeners->knocks = knocks;
    knocks->listeners = listeners;
    knocks->count = folders_list(knocks->folders);
    for (size_t i = 0; i < knocks->count; i++) {
        int folder = folder_open(knocks->folders[i]);
        knocks->descriptors[i] =
            inotify_add_watch(fd, container_socket_address(folder).local.sun_path, IN_CREATE);
        if (folder >= 0)
            close(folder);
    }
}

void knocks_close(struct listeners *listeners)
{
    if (!listeners->knocks)
        return;
    watch_stop(listeners->pending.local->reactor, &listeners->knocks->watch);
    close(listeners->knocks->watch.fd);
    free(listeners->knocks);
    listeners->knocks = NULL;
}

bool knock_suits(const struct agent_address *agent)
{
    return !agent->ips.count || ip_is_loopback(agent->ips.at);
}

uint64_t knock(const struct agent_address *agent)
{
    char name[CONTAINER_NAME_SIZE + sizeof SUFFIX];
    struct folder_id folders[FOLDERS_MAX];
    uint64_t number = 0;
    while (!number)
        randombytes_buf(&number, sizeof number);
    knock_name(agent->incarnation, number, name);
    for (size_t i = folders_list(folders); i--;) {
        int folder = folder_open(folders[i]);
        if (folder < 0)
            continue;
        mknodat(folder, name, S_IFREG, 0);
        unlinkat(folder, name, 0);
        close(folder);
    }
    return number;
}

int knock_take_answer(const struct agent_address *agent, uint64_t number)
{
    struct folder_id folders[FOLDERS_MAX];
    int file = -1;
    for (size_t i = folders_list(folders); i-- && file < 0;)
        file = container_take_offer(agent, number, folders[i]);
    return file;
}

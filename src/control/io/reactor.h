/* The control thread. It sleeps on fds and timers, and runs their callbacks under one lock. Other threads
 * take that lock to change what it waits for. */
#pragma once
#include "base/log.h"
#include "base/map.h"
#include "base/timer.h"
#include <pthread.h>
#include <sys/epoll.h>

struct reactor {
    const struct log *log;
    pthread_mutex_t lock;
    pthread_t thread;
    bool running;
    int epoll_fd, kick_fd;
    struct map watches;
    uint64_t last_watch;
    struct timers timers;
    uint64_t sleeps_until; /* 0 while it is awake */
    struct list jobs;
};

struct watch {
    struct map_node node;
    int fd;
    void (*ready)(struct watch *watch); /* NULL while it is not watched */
};

/* Call reactor_close even if this fails. */
int reactor_open(struct reactor *reactor, const struct log *log);
/* Call it without the lock. No callback runs afterwards. */
void reactor_stop(struct reactor *reactor);
void reactor_close(struct reactor *reactor);

/* Fails after reactor_stop. */
int reactor_check_running(const struct reactor *reactor);

void reactor_lock(struct reactor *reactor);
/* Wakes the thread if a timer is now due before it would wake by itself. */
void reactor_unlock(struct reactor *reactor);

/* Level-triggered, for EPOLLIN until it is changed. */
int watch_start(struct reactor *reactor, struct watch *watch, int fd, void (*ready)(struct watch *));
void watch_change(struct reactor *reactor, struct watch *watch, uint32_t events);
/* Leaves the fd open. */
void watch_stop(struct reactor *reactor, struct watch *watch);

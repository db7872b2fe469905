/* The control thread: it sleeps on fds and timers, and runs their callbacks under one lock. Other threads
 * take that lock and change what it waits for. */
#pragma once
#include "base/map.h"
#include "base/timer.h"
#include <pthread.h>
#include <sys/epoll.h>

struct loop {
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

/* loop_close follows even if this fails. */
int loop_open(struct loop *loop);
/* Without the lock. No callback runs afterwards. */
void loop_stop(struct loop *loop);
void loop_close(struct loop *loop);

void loop_lock(struct loop *loop);
void loop_unlock(struct loop *loop);

/* Level-triggered, for EPOLLIN until it is changed. */
int watch_start(struct loop *loop, struct watch *watch, int fd, void (*ready)(struct watch *));
void watch_change(struct loop *loop, struct watch *watch, uint32_t events);
/* Leaves the fd open. */
void watch_stop(struct loop *loop, struct watch *watch);

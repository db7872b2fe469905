/* Sharing the application's process safely: surviving fork, and starting threads that take no signals. */
#pragma once
#include <pthread.h>

/* Rises in a forked child, which can thus tell inherited handles from its own. */
extern unsigned process_generation __attribute__((visibility("hidden")));

/* Before the first use of anything else here. */
void process_init(void);

/* Guards the little state that agents share. Fork waits for it, so hold it briefly. */
void process_lock(void);
void process_unlock(void);

/* Has a forked child close this fd: a child that kept a socket open would hide its parent's death from peers.
 * Hold process_lock across this and the call that made the fd. It returns the fd, or -1 if it was given -1 or
 * fails, in which case it closes the fd. */
int process_own_fd(int fd);
void process_close_fd(int fd);

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

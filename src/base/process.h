/* Living in someone else's process: threads that take no signal, and fork. */
#pragma once
#include <pthread.h>

/* Rises in a forked child, so that inherited handles can be told from its own. */
extern unsigned process_generation;

/* Before the first use of anything else here. */
void process_init(void);

/* Guards the little state that agents share. Fork waits for it, so hold it briefly. */
void process_lock(void);
void process_unlock(void);

/* A child must not keep a socket open after its parent has died, or the death would go unseen.
 * Call this under process_lock, together with the call that made the fd. Passes -1 through, and closes the
 * fd if it fails. */
int process_own_fd(int fd);
void process_close_fd(int fd);

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

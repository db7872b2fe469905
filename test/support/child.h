/* Peer processes. A child is this program run afresh, so it inherits no library's threads or state. */
#pragma once
#include "support/check.h"
#include <sys/types.h>

/* A child or, in a child, its parent. */
struct process {
    pid_t pid;
    int fd; /* the side channel: a stream socket */
};

typedef void child_main(struct process *parent);

/* The child has this environment, and dies with the calling thread. Pass it arguments with tell(). */
struct process *child_start(child_main *run);
/* Waits for the child, which must exit with 0. The end of a test does so for those that are left. */
void child_finish(struct process *child);
/* Waits for the child whatever becomes of it, and returns its wait status. */
int child_reap(struct process *child);
/* Sends SIGKILL to a child that must still be alive, and reaps it. */
void child_kill(struct process *child);
/* Returns once all its threads have stopped. */
void child_freeze(struct process *child);
void child_thaw(struct process *child);

void tell(struct process *other, const void *data, size_t length);
/* Fails if the other process ends first. */
void hear(struct process *other, void *data, size_t length);
void tell_number(struct process *other, uint64_t number);
uint64_t hear_number(struct process *other);
/* Returns once the other process has called it too. */
void barrier(struct process *other);
/* For a child that waits to be killed. */
_Noreturn void sleep_forever(void);

/* ---- For the runner */

void children_finish_all(void);
/* If this process is a child, runs it and exits. */
void child_dispatch(int argc, char **argv);

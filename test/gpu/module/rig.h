/* A memory module, driven without libxfer, on a stand-in or a real GPU. TEST_MEMORY says which. */
#pragma once
#include "module/memory.h"
#include "support/gpu.h"
#include "support/harness.h"

#define CONTROL(type, name) (*(type *)gpu_control("stand_in_" name))
#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))

extern const struct memory_kind *kind;
/* The module's last error on this thread, and its last warning. */
extern _Thread_local char kind_error[512];
extern char kind_warning[512];

/* Loads the module, and nothing of the driver. */
void kind_load(void);
unsigned device_at(const void *memory);
/* On the first GPU. */
struct memory_queue *queue_open(void);
/* Submits the slot's first copies. */
void submit_copies(struct memory_queue *queue, unsigned slot, size_t count, struct memory_signal signal);
void submit_one(struct memory_queue *queue, unsigned slot, void *to, const void *from, uint64_t length);
/* Polls until the submission has ended, and returns its status. */
int outcome(struct memory_queue *queue, unsigned slot);
/* These need a stand-in. A length of 0 ends a stall. */
void stall(const void *address, size_t length);
void fail_next(const void *address, size_t length);

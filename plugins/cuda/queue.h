/* Streams of our own, and the copies on them. */
#pragma once
#include "context.h"

int queue_open(unsigned device, struct memory_queue **opened);
void queue_close(struct memory_queue *closed);
int queue_submit(struct memory_queue *given, unsigned slot, size_t count, bool foreign);
int queue_wait(struct memory_queue *given, unsigned slot);
/* Zeroes the memory, and waits for that to finish. */
int queue_zero(unsigned device, CUdeviceptr address, size_t length);

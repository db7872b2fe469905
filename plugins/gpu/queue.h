/* Queues, with a stream of our own for each slot. These are calls of struct memory_kind. */
#pragma once
#include "module/memory.h"

int queue_open(unsigned number, struct memory_queue **opened);
void queue_close(struct memory_queue *closed);
void queue_submit(struct memory_queue *given, unsigned slot, const struct memory_submission *submission);
int queue_poll(struct memory_queue *given, unsigned slot);
void queue_watch(struct memory_queue *given, unsigned slot, void (*wake)(void *argument), void *argument);

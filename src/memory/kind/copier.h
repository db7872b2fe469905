/* A copier is the thread that submits and polls an agent's copies on one device, with that device's queue.
 *
 * A copy may lease one of the queue's pinned slots, and is then built in place. Any other is built on the
 * heap, and the thread moves it through a slot. Half the slots are never leased, so a copy whose bytes wait
 * for a stopped peer slows the others but cannot stop them. */
#pragma once
#include "memory/kind/copy.h"

/* Finds the device's copier, and starts its thread on first use. */
int copier_start(struct gpus *gpus, unsigned device, struct copier **copier);
void copiers_close(struct gpus *gpus);
struct gpus *copier_gpus(const struct copier *copier);

/* NULL if there is none to spare. */
struct memory_slot *copier_lease(struct gpu_copy *copy);
void copier_end_lease(struct gpu_copy *copy);

void copier_queue(struct gpu_copy *copy);
/* False if it has left the queue for the driver. */
bool copier_take_back(struct gpu_copy *copy);
/* On any thread. Has the next pass call gpu_copy_report, and wakes the agent for it. */
void copier_end(struct gpu_copy *copy, int status);
void gpu_copy_report(struct gpu_copy *copy);

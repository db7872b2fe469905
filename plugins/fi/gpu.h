/* GPU memory (FI_HMEM). */
#pragma once
#include "provider.h"

/* Whether xfer has a driver for some kind. If not, an MPI must be left to copy its GPU buffers itself. */
bool gpu_memory_works(void);
int gpu_kind_of(enum fi_hmem_iface interface, xfer_memory *kind);

/* ---- These are called inside the guard. */

bool gpu_holds(const struct endpoint *endpoint, const void *buffer);

/* Open MPI caches the GPU registrations that it makes for messages, and is not told when their memory is
 * freed. It checks the one that it uses, but xfer takes any region that covers a buffer. So such a
 * registration takes the place of those that it overlaps. Their messages still work, as do those from no
 * region. */
void gpu_cache_add(struct registration *added);
void gpu_cache_remove(struct registration *registration);

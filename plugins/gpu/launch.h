/* Putting a submission on a stream, for the copy engines or for a kernel. */
#pragma once
#include "vendor.h"

#define LIST_BYTES offsetof(struct memory_slot, bytes)

/* Call it within the device, with its `opening` lock. A failure is only logged. */
void launch_load_kernels(struct device *device);
/* Returns the driver's result. `list` is LIST_BYTES of the device's memory, for the stream's own use. */
int launch_submission(const struct device *device, const struct memory_slot *slot,
                      const struct memory_submission *submission, uint64_t list, void *stream);

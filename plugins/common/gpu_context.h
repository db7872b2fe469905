/* UCX and libfabric call the CUDA driver as they register GPU memory, and some of those calls need a current
 * context. The thread that registers may have none, or another GPU's. ROCm needs no such thing. */
#pragma once
#include <stdbool.h>

struct gpu_context {
    int ordinal;
    bool has_dmabuf;
    bool retained; /* it is the GPU's primary context */
    int gpu;
};

/* Makes the context of this GPU memory current, until gpu_context_leave. False if it cannot, and for
 * managed memory, whose pages may move away from a NIC. */
bool gpu_context_enter(const void *address, struct gpu_context *context);
void gpu_context_leave(const struct gpu_context *context);

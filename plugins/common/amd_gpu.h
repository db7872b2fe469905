#pragma once
#include <stdbool.h>
#include <unistd.h>

/* The device through which ROCm reaches every AMD GPU. */
#define AMD_GPU_DEVICE "/dev/kfd"

static inline bool host_has_amd_gpu(void)
{
    return access(AMD_GPU_DEVICE, F_OK) == 0;
}

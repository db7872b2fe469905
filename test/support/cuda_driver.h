/* The CUDA driver, real or a stand-in, for tests that were built with its header. */
#pragma once
#include "support/check.h"
#include <cuda.h>

/* NULL if the driver has none. */
void *cuda_symbol(const char *name);
/* Makes a GPU's primary context current, until cuda_leave. Tests call xfer without one. */
void cuda_enter(int gpu);
void cuda_leave(void);

#define CUDA_QUOTED(name) #name
#define CUDA_SYMBOL(call) CUDA_QUOTED(call)
#define CUDA_TRY(call, ...) ((__typeof__(call) *)cuda_symbol(CUDA_SYMBOL(call)))(__VA_ARGS__)
#define CUDA(call, ...) assert_int_equal(CUDA_TRY(call, __VA_ARGS__), CUDA_SUCCESS)

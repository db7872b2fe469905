/* The CUDA driver, real or a stand-in, for tests that were built with its header. */
#pragma once
#include "support/gpu.h"
#include "support/harness.h"
#include <cuda.h>

#define CUDA_TEST(name) TEST_ON(XFER_MEMORY_CUDA, name)
#define CUDA_QUOTED(name) #name
#define CUDA_SYMBOL(call) CUDA_QUOTED(call)
#define CUDA_TRY(call, ...) ((__typeof__(call) *)gpu_symbol(CUDA_SYMBOL(call)))(__VA_ARGS__)
#define CUDA(call, ...) assert_int_equal(CUDA_TRY(call, __VA_ARGS__), CUDA_SUCCESS)

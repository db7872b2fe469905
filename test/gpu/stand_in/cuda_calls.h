/* What the files of the stand-in libcuda.so.1 share. */
#pragma once
#include "engine.h"
#include <cuda.h>

/* Only the primary contexts exist. */
struct CUctx_st {
    int gpu, references;
};

extern struct CUctx_st primaries[GPUS];
CUcontext current_context(void);
/* Unlike xfer, it may block, and copy pageable memory. So its copies are done within the call. */
bool belongs_to_open_mpi(CUstream stream);

#define STARTED                                                                                              \
    LOCKED;                                                                                                  \
    REQUIRE(is_started(), NOT_INITIALIZED)
#define IN_CONTEXT                                                                                           \
    STARTED;                                                                                                 \
    REQUIRE(current_context(), INVALID_CONTEXT)
#define CURRENT_GPU (current_context()->gpu)

/* For tests: what the GPUs say of GPUDirect RDMA, and of atomics between them. */
extern int stand_in_has_rdma, stand_in_write_ordering, stand_in_flush_options, stand_in_has_peer_atomics;

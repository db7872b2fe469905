/* Pools of each kind of memory, and a transfer between two processes that have one each. */
#pragma once
#include "conformance/fixtures.h"
#include "support/gpu.h"

#define POOL (4 * MIB)
#define PIECE ((uint64_t)4096)
#define PIECES (POOL / PIECE)
#define INSIDE 12288 /* where a pool starts in its allocation */

/* Those from BY_FD on are CUDA's alone. */
enum kind { HOST, PLAIN, SECOND_GPU, BY_FD, BY_FABRIC, UNSHARED, MANAGED };

/* It lasts as long as the process. */
unsigned char *pool_of(enum kind kind);
/* In cuda.c. It returns the start of the allocation. */
unsigned char *cuda_pool_of(enum kind kind);
/* A count that the stand-in keeps, or -1 on a real driver. */
long counted(const char *name);

/* The methods that the provider under test has for GPU memory with no handle, and with one. */
const char *staged(void);
const char *on_one_host(void);
/* Moves a pool into another with its pieces in reverse order, so that none merge. Returns the method. */
const char *move_reversed(unsigned direction, xfer_region *local, xfer_region *remote, unsigned flags);
/* Reads, writes and receives a child's pool, by that method. */
void between_processes(enum kind ours, enum kind theirs, const char *method);
/* The same with the child in a network namespace of its own, which only shm reaches. */
void between_containers(enum kind ours, enum kind theirs);

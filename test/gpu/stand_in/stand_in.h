/* A libcuda.so.1 with no GPU behind it. It is as strict as cuda.h allows the real one to be:
 *
 * - Device addresses fault when the CPU touches them.
 * - Work on a stream is done only once someone waits for it, or has asked a few times.
 * - A call that breaks a documented rule fails, and undefined behaviour aborts.
 * - There is no call that waits for a whole context, and no stream that blocks the default one. */
#pragma once
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#define GPUS 2

struct CUctx_st {
    int gpu, references;
    bool reaches[GPUS];
};

/* Every call holds the one lock, from here to its return. */
#define LOCKED __attribute__((cleanup(unlock_driver), unused)) int held = lock_driver()
#define REQUIRE(condition, error)                                                                            \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return CUDA_ERROR_##error;                                                                       \
    } while (0)
#define STARTED                                                                                              \
    LOCKED;                                                                                                  \
    REQUIRE(is_started(), NOT_INITIALIZED)
#define IN_CONTEXT                                                                                           \
    STARTED;                                                                                                 \
    REQUIRE(current_context(), INVALID_CONTEXT)

int lock_driver(void);
void unlock_driver(const int *held);
bool is_started(void);
CUcontext current_context(void);
_Noreturn void undefined(const char *behaviour);

enum origin { PINNED, ALLOCATED, OPENED, MAPPED, MANAGED };

/* A range of addresses that the driver knows. */
struct mapping {
    uint64_t start, length;
    enum origin origin;
    char *bytes;       /* where the CPU finds them */
    CUcontext context; /* NULL for virtual memory */
    int gpu;
    unsigned reached_by; /* a bit for each GPU */
    /* OPENED */
    int owner, opens;
    uint64_t offset;
    struct mapping *next_opened;
    /* MAPPED */
    struct physical *physical;
    int handle_types;
};

void memory_start(void);
struct mapping *mapping_at(uint64_t address);
struct mapping *mapping_add(struct mapping mapping);
void mapping_remove(struct mapping *mapping);
uint64_t take_addresses(uint64_t length);
/* Opens a memfd of another process, or returns -1. */
int open_theirs(int owner, int fd);

/* Whether a copy engine, or with `kernel` a kernel of that context, can touch all of these bytes. */
bool can_reach(uint64_t address, uint64_t length, CUcontext kernel);
void copy_now(uint64_t to, uint64_t from, uint64_t length);

/* For tests, which find these with dlsym. */
extern _Atomic long stand_in_calls, stand_in_submissions, stand_in_imports, stand_in_views, stand_in_flushes,
    stand_in_peer_accesses;
extern _Atomic bool stand_in_refuses_copies, stand_in_refuses_peer_access, stand_in_refuses_pins;
/* What the GPUs say of GPUDirect RDMA. A test may change them before it uses one. */
extern int stand_in_has_rdma, stand_in_write_ordering, stand_in_flush_options;
/* For nic.c, whose NIC is a CPU: from now on, this allocation's device addresses do not fault. */
bool stand_in_pin(void *address, size_t length);
extern _Atomic int stand_in_nic_failures; /* how many of its next operations fail */

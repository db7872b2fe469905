/* A simulated host with 8 GPUs and 8 NICs, where NIC i is near GPU i. Every agent of the process has a host
 * of its own, and one thread drives them all. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define NICS 8
#define HOSTS 2
#define NIC_NAME "mlx5_%u"

/* GPU memory is only a range of addresses, above any that a process can map. */
#define GPU_BYTES ((uint64_t)1 << 32)
#define GPU_BASE ((uint64_t)1 << 60)

static inline void *gpu_memory(unsigned host, unsigned gpu)
{
    return (void *)(uintptr_t)(GPU_BASE + (host * NICS + gpu) * GPU_BYTES);
}

/* host * NICS + gpu, or -1 for host memory. */
static inline int gpu_at(const void *address)
{
    return (uintptr_t)address < GPU_BASE ? -1 : (int)(((uintptr_t)address - GPU_BASE) / GPU_BYTES);
}

/* The provider exports one of these, under this name. Times are in nanoseconds. */
struct simulation {
    /* The program sets these. */
    double bytes_per_ns; /* of a NIC, each way. With 0 an operation ends at the next progress */
    uint64_t latency;    /* one way */
    uint64_t post_time;  /* for which each post keeps the CPU */
    bool separate_rails; /* a NIC reaches only the other host's NIC of its own number */
    unsigned dead_rails; /* a bit for each NIC, of both hosts, that drops everything */

    /* The provider counts these. */
    uint64_t moved[NICS][NICS];           /* native bytes, by the initiator's NIC and the target's */
    unsigned endpoints, registrations;    /* that were ever made */
    unsigned registered_on[HOSTS * NICS]; /* for each GPU, a bit for each NIC that has its memory now */
    struct wire {
        uint64_t accepted; /* bytes */
        double free_at;
    } * last_wire;        /* that a native operation left on */
    uint64_t before_word; /* what its wire had accepted before the last operation of 8 bytes */
};

/* A simulated host with 8 GPUs and 8 NICs, where NIC i is near GPU i. Every agent of the process has a host
 * of its own, and one thread drives them all. Workers may post only while `bytes_per_ns` is 0. */
#pragma once
#include <stdatomic.h>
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
    double bytes_per_ns;         /* of a NIC, each way. With 0 an operation ends at the next progress */
    uint64_t latency;            /* one way */
    uint64_t post_time;          /* for which each post keeps the CPU */
    bool separate_rails;         /* a NIC reaches only the other host's NIC of its own number */
    atomic_uint dead_rails;      /* a bit for each NIC, of both hosts, that drops everything */
    unsigned unopenable;         /* the same, for one whose port cannot be opened */
    bool registers_concurrently; /* as in provider_traits */
    /* These apply to GPU memory. Registering it waits while its GPU has a bit in the first. */
    atomic_uint stalled_gpus, refused_gpus;

    /* The provider counts these. */
    _Alignas(64) uint64_t moved[NICS][NICS];     /* native bytes, by the initiator's NIC and the target's */
    atomic_uint ports, endpoints, registrations; /* that were ever made */
    atomic_uint stalled;                         /* registrations, now */
    atomic_uint registered_on[HOSTS * NICS]; /* for each GPU, a bit for each NIC that has its memory now */
    atomic_bool posted_elsewhere;            /* than on the thread that connected the endpoint */
    struct wire {
        uint64_t accepted; /* bytes */
        double free_at;
    } * last_wire;        /* that a native operation left on */
    uint64_t before_word; /* what its wire had accepted before the last operation of 8 bytes */
};

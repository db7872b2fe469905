/* The names and parameters of the kernels in kernel.cu. GPU compilers read this too, with no C library. */
#pragma once

#define COPY_KERNEL "xfer_copy"
#define SIGNAL_KERNEL "xfer_signal"
#define BLOCK_THREADS 256
#define THREAD_WORDS 4 /* that a thread loads before it stores one */

typedef unsigned int u32;
typedef unsigned long long u64;

/* These four are the structs of module/memory.h. */
struct kernel_copy {
    u64 to, from, length;
};

struct kernel_pair {
    u32 to, from;
};

struct kernel_span {
    u64 address, stride, length;
    u32 first, count;
};

struct kernel_table {
    u64 spans;
    u32 count, blocks_per_span;
};

/* In each row of the grid, 1 << lane_bits neighbouring threads work on one piece. */
struct copy_launch {
    u64 list; /* of `count` copies, or of pairs if there are tables */
    u32 count, lane_bits, rows;
    struct kernel_table to, from;
};

/* For a grid of one thread. */
struct signal_launch {
    u64 address, value;
    u32 add;
};

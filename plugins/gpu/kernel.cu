/* The kernels, in the language that C, CUDA and HIP have in common. The cuda module holds them as PTX, which
 * its make_ptx renews. The rocm module compiles this text at run time, and the tests run it on the CPU. */
#include "kernel.h"

#ifndef KERNEL
#define KERNEL extern "C" __attribute__((global, launch_bounds(BLOCK_THREADS)))
#define HELPER static inline __attribute__((device, always_inline))
#define GLOBAL(type, address) ((__attribute__((address_space(1))) type *)(address))
#ifdef __NVPTX__
#define THREAD __nvvm_read_ptx_sreg_tid_x()
#define COLUMN __nvvm_read_ptx_sreg_ctaid_x()
#define ROW __nvvm_read_ptx_sreg_ctaid_y()
#define FENCE() __nvvm_membar_sys()
#define ADD(address, value) __nvvm_atom_sys_add_gen_ll((long long *)(address), (long long)(value))
#else
#define THREAD __builtin_amdgcn_workitem_id_x()
#define COLUMN __builtin_amdgcn_workgroup_id_x()
#define ROW __builtin_amdgcn_workgroup_id_y()
#define FENCE() __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "")
#define ADD(address, value) __atomic_fetch_add((u64 *)(address), value, __ATOMIC_RELAXED)
#endif
#endif

typedef u32 u128 __attribute__((vector_size(16)));

HELPER u64 find_block(struct kernel_table table, u32 block, u64 *length)
{
    u32 low = 0;
    if (table.blocks_per_span) {
        low = block / table.blocks_per_span;
    } else {
        for (u32 high = table.count; high - low > 1;) {
            u32 middle = low + (high - low) / 2;
            if (GLOBAL(struct kernel_span, table.spans)[middle].first <= block)
                low = middle;
            else
                high = middle;
        }
    }
    __typeof__(GLOBAL(struct kernel_span, 0)) span = GLOBAL(struct kernel_span, table.spans) + low;
    *length = span->length;
    return span->address + (block - span->first) * span->stride;
}

HELPER struct kernel_copy find_piece(struct copy_launch launch, u32 index)
{
    struct kernel_copy piece;
    if (launch.to.spans) {
        piece.to = find_block(launch.to, GLOBAL(struct kernel_pair, launch.list)[index].to, &piece.length);
        piece.from =
            find_block(launch.from, GLOBAL(struct kernel_pair, launch.list)[index].from, &piece.length);
    } else {
        piece.to = GLOBAL(struct kernel_copy, launch.list)[index].to;
        piece.from = GLOBAL(struct kernel_copy, launch.list)[index].from;
        piece.length = GLOBAL(struct kernel_copy, launch.list)[index].length;
    }
    return piece;
}

/* Neighbouring lanes take neighbouring words, which the GPU merges into one access. */
#define DEFINE_MOVE(name, word)                                                                              \
    HELPER void name(u64 to, u64 from, u64 length, u64 lane, u64 lanes)                                      \
    {                                                                                                        \
        __typeof__(GLOBAL(word, 0)) target = GLOBAL(word, to), source = GLOBAL(word, from);                  \
        for (u64 at = lane, end = length / sizeof(word); at < end; at += THREAD_WORDS * lanes) {             \
            word held[THREAD_WORDS] = {0};                                                                   \
            for (u32 i = 0; i < THREAD_WORDS; i++)                                                           \
                if (at + i * lanes < end)                                                                    \
                    held[i] = source[at + i * lanes];                                                        \
            for (u32 i = 0; i < THREAD_WORDS; i++)                                                           \
                if (at + i * lanes < end)                                                                    \
                    target[at + i * lanes] = held[i];                                                        \
        }                                                                                                    \
    }
DEFINE_MOVE(move_by_16, u128)
DEFINE_MOVE(move_by_8, u64)
DEFINE_MOVE(move_by_4, u32)
DEFINE_MOVE(move_by_2, unsigned short)
DEFINE_MOVE(move_by_1, unsigned char)

/* The widest word that divides the number. */
HELPER u32 word_of(u64 number)
{
    u32 bits = (u32)number | 16;
    return bits & -bits;
}

/* A piece has up to three runs. The middle one has the widest word to which both its ends can be aligned. */
KERNEL void xfer_copy(struct copy_launch launch)
{
    u32 thread = COLUMN * BLOCK_THREADS + THREAD, index = thread >> launch.lane_bits;
    if (index >= launch.count)
        return;
    u64 lane = (ROW << launch.lane_bits) + thread - (index << launch.lane_bits);
    u64 lanes = launch.rows << launch.lane_bits;
    struct kernel_copy rest = find_piece(launch, index);
    u64 mask = word_of(rest.to ^ rest.from) - 1;
    while (rest.length) {
        u64 run = rest.to & mask ? -rest.to & mask : rest.length & ~mask;
        if (!run || run > rest.length)
            run = rest.length;
        u32 word = word_of(rest.to | rest.from | run);
        if (word == 16)
            move_by_16(rest.to, rest.from, run, lane, lanes);
        else if (word == 8)
            move_by_8(rest.to, rest.from, run, lane, lanes);
        else if (word == 4)
            move_by_4(rest.to, rest.from, run, lane, lanes);
        else if (word == 2)
            move_by_2(rest.to, rest.from, run, lane, lanes);
        else
            move_by_1(rest.to, rest.from, run, lane, lanes);
        rest.to += run;
        rest.from += run;
        rest.length -= run;
    }
}

KERNEL void xfer_signal(struct signal_launch launch)
{
    FENCE();
    if (launch.add)
        ADD(launch.address, launch.value);
    else
        *GLOBAL(volatile u64, launch.address) = launch.value;
}

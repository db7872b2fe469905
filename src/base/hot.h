/* Compiler hints for the path of a small message, where calls and taken branches are most of the cost. */
#pragma once

/* Inlines every call in the function whose body the compiler can see. */
#define ON_HOT_PATH __attribute__((flatten))
/* Keeps a rare case out of line, so that its caller need not save registers for it. */
#define NOT_INLINED __attribute__((noinline))
/* Marks the likely branch. Without it, a compiler takes the code after a dozen checks to be rarely reached,
 * and optimises it for size. */
#define usually(condition) __builtin_expect(!!(condition), 1)

/* Takes a cache line from other cores, and does not wait for it. On x86 the compiler's own prefetch is one
 * for reading, unless the whole build is for a recent CPU. */
static inline void prefetch_to_write(const void *line)
{
#ifdef __x86_64__
    __asm__ volatile("prefetchw %0" : : "m"(*(const char *)line));
#else
    __builtin_prefetch(line, 1);
#endif
}

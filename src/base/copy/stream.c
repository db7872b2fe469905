#include "base/copy/stream.h"
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>

__attribute__((target("avx512f"))) static void lines_avx512(char *to, const char *from, size_t length)
{
    for (size_t at = 0; at < length; at += 64)
        _mm512_stream_si512((void *)(to + at), _mm512_loadu_si512(from + at));
}

__attribute__((target("avx2"))) static void lines_avx2(char *to, const char *from, size_t length)
{
    for (size_t at = 0; at < length; at += 32)
        _mm256_stream_si256((void *)(to + at), _mm256_loadu_si256((const void *)(from + at)));
}

void stream_copy(void *to, const void *from, size_t length)
{
    if (length < 4 * LINE || !__builtin_cpu_supports("avx2")) {
        memcpy(to, from, length);
        return;
    }
    size_t head = -(uintptr_t)to % LINE, body = (length - head) / LINE * LINE, tail = length - head - body;
    if (head)
        memcpy(to, from, head);
    if (__builtin_cpu_supports("avx512f"))
        lines_avx512((char *)to + head, (const char *)from + head, body);
    else
        lines_avx2((char *)to + head, (const char *)from + head, body);
    if (tail)
        memcpy((char *)to + head + body, (const char *)from + head + body, tail);
}

void stream_fence(void)
{
    _mm_sfence();
}
#else
void stream_copy(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
}

void stream_fence(void)
{
}
#endif

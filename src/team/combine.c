#include "team/combine.h"
#include "base/error.h"
#include "team/half.h"
#include <math.h>
#include <string.h>

/* The kernels copy VECTOR bytes in and out, which lets compilers vectorise with no test for overlap. The
 * instruction that handles an element then depends only on its index, so members agree even on a NaN's
 * bits. */
#define VECTOR 16

#define KERNEL(name, type, expression)                                                                       \
    static inline void name##_part(char *out, const char *a, const char *b, size_t length)                   \
    {                                                                                                        \
        type as[VECTOR / sizeof(type)], bs[VECTOR / sizeof(type)];                                           \
        memcpy(as, a, length);                                                                               \
        memcpy(bs, b, length);                                                                               \
        for (size_t i = 0; i < length / sizeof(type); i++) {                                                 \
            type x = as[i], y = bs[i];                                                                       \
            as[i] = (type)(expression);                                                                      \
        }                                                                                                    \
        memcpy(out, as, length);                                                                             \
    }                                                                                                        \
    static void name(void *out, const void *a, const void *b, uint64_t length)                               \
    {                                                                                                        \
        uint64_t at = 0;                                                                                     \
        for (; at + VECTOR <= length; at += VECTOR)                                                          \
            name##_part((char *)out + at, (const char *)a + at, (const char *)b + at, VECTOR);               \
        for (; at < length; at += sizeof(type))                                                              \
            name##_part((char *)out + at, (const char *)a + at, (const char *)b + at, sizeof(type));         \
    }

/* Signed integers share the unsigned sum and product, which wrap. */
#define INTEGER_KERNELS(bits)                                                                                \
    KERNEL(sum_##bits, uint##bits##_t, x + y)                                                                \
    KERNEL(product_##bits, uint##bits##_t, 1U * x * y)                                                       \
    KERNEL(min_int##bits, int##bits##_t, y < x ? y : x)                                                      \
    KERNEL(max_int##bits, int##bits##_t, y > x ? y : x)                                                      \
    KERNEL(min_uint##bits, uint##bits##_t, y < x ? y : x)                                                    \
    KERNEL(max_uint##bits, uint##bits##_t, y > x ? y : x)

/* Minimum and maximum propagate a NaN, as a sum does, so that a member that has diverged is noticed. */
#define REAL_KERNELS(name, type, widen, narrow)                                                              \
    KERNEL(sum_##name, type, narrow(widen(x) + widen(y)))                                                    \
    KERNEL(product_##name, type, narrow(widen(x) * widen(y)))                                                \
    KERNEL(min_##name, type, widen(y) < widen(x) || isnan(widen(y)) ? y : x)                                 \
    KERNEL(max_##name, type, widen(y) > widen(x) || isnan(widen(y)) ? y : x)
#define AS_IT_IS(number) (number)

INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
REAL_KERNELS(float, float, AS_IT_IS, AS_IT_IS)
REAL_KERNELS(double, double, AS_IT_IS, AS_IT_IS)
REAL_KERNELS(float16, uint16_t, float16_widen, float16_narrow)
REAL_KERNELS(bfloat16, uint16_t, bfloat16_widen, bfloat16_narrow)
KERNEL(and_bytes, uint8_t, (x & y))
KERNEL(or_bytes, uint8_t, x | y)
KERNEL(xor_bytes, uint8_t, x ^ y)

#define ARITHMETIC(sum, type)                                                                                \
    [XFER_SUM] = sum_##sum, [XFER_PRODUCT] = product_##sum, [XFER_MIN] = min_##type, [XFER_MAX] = max_##type
#define BITWISE [XFER_AND] = and_bytes, [XFER_OR] = or_bytes, [XFER_XOR] = xor_bytes

static const struct {
    size_t width;
    void (*by_op[XFER_PRODUCT + 1])(void *out, const void *a, const void *b, uint64_t length);
} kernels[] = {
    [XFER_INT8] = {1, {ARITHMETIC(8, int8), BITWISE}},
    [XFER_UINT8] = {1, {ARITHMETIC(8, uint8), BITWISE}},
    [XFER_INT16] = {2, {ARITHMETIC(16, int16), BITWISE}},
    [XFER_UINT16] = {2, {ARITHMETIC(16, uint16), BITWISE}},
    [XFER_INT32] = {4, {ARITHMETIC(32, int32), BITWISE}},
    [XFER_UINT32] = {4, {ARITHMETIC(32, uint32), BITWISE}},
    [XFER_INT64] = {8, {ARITHMETIC(64, int64), BITWISE}},
    [XFER_UINT64] = {8, {ARITHMETIC(64, uint64), BITWISE}},
    [XFER_FLOAT] = {sizeof(float), {ARITHMETIC(float, float)}},
    [XFER_DOUBLE] = {sizeof(double), {ARITHMETIC(double, double)}},
    [XFER_FLOAT16] = {2, {ARITHMETIC(float16, float16)}},
    [XFER_BFLOAT16] = {2, {ARITHMETIC(bfloat16, bfloat16)}},
};

int combiner_find(xfer_type type, xfer_op op, struct combiner *combiner)
{
    if (type < XFER_INT8 || type > XFER_BFLOAT16)
        return fail(-EINVAL, "%d is no xfer_type", (int)type);
    if (op < XFER_SUM || op > XFER_PRODUCT || !kernels[type].by_op[op])
        return fail(-EINVAL,
                    "a reduction takes XFER_SUM, XFER_PRODUCT, XFER_MIN or XFER_MAX, and on integers "
                    "XFER_AND, XFER_OR or XFER_XOR");
    *combiner = (struct combiner){kernels[type].width, kernels[type].by_op[op]};
    return 0;
}

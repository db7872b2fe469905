/* Converting between floats and the two 16-bit formats, to the nearest and with ties to even. A float has
 * more than twice their precision, so a sum or a product that is rounded twice is still correctly rounded.
 * There are no branches, so that compilers can vectorise. */
#pragma once
#include <stdint.h>
#include <string.h>

#define FLOAT_INFINITY 0x7f800000
#define FLOAT16_INFINITY 0x7c00
#define FLOAT16_REBIAS ((127 - 15) << 23)

static inline float float_of_bits(uint32_t bits)
{
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static inline uint32_t bits_of_float(float number)
{
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static inline uint32_t bits_if(int condition, uint32_t then, uint32_t otherwise)
{
    uint32_t mask = -(uint32_t)condition;
    return (then & mask) | (otherwise & ~mask);
}

static inline float float16_widen(uint16_t half)
{
    int32_t magnitude = half & 0x7fff;
    uint32_t subnormal = bits_of_float((float)magnitude * 0x1p-24F);
    uint32_t normal = ((uint32_t)magnitude << 13) + FLOAT16_REBIAS;
    normal |= bits_if(magnitude >= FLOAT16_INFINITY, FLOAT_INFINITY, 0);
    return float_of_bits(bits_if(magnitude < 0x400, subnormal, normal) | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t float16_narrow(float number)
{
    uint32_t bits = bits_of_float(number), magnitude = bits & INT32_MAX;
    /* The last place of 0.5 is worth that of a subnormal float16, so the addition does the rounding. */
    uint32_t subnormal = bits_of_float(float_of_bits(magnitude) + 0.5F) - bits_of_float(0.5F);
    uint32_t half = (magnitude - FLOAT16_REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13;
    half = bits_if((int32_t)half > FLOAT16_INFINITY, FLOAT16_INFINITY, half);
    half = bits_if((int32_t)magnitude < FLOAT16_REBIAS + (1 << 23), subnormal, half);
    half = bits_if((int32_t)magnitude > FLOAT_INFINITY, FLOAT16_INFINITY | 0x200, half);
    return (uint16_t)(half | (bits >> 16 & 0x8000));
}

static inline float bfloat16_widen(uint16_t half)
{
    return float_of_bits((uint32_t)half << 16);
}

static inline uint16_t bfloat16_narrow(float number)
{
    uint32_t bits = bits_of_float(number), rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (uint16_t)(bits_if((int32_t)(bits & INT32_MAX) > FLOAT_INFINITY, bits | 0x400000, rounded) >> 16);
}

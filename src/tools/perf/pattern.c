#include "pattern.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define ODD_SCRAMBLER UINT64_C(0x9e3779b97f4a7c15)
#define CHUNK 4096

static uint64_t word_at(uint64_t origin)
{
    uint64_t word = (origin / 8 + 1) * ODD_SCRAMBLER;
    return word ^ word >> 32;
}

void pattern_fill(void *data, uint64_t length, uint64_t origin)
{
    for (uint64_t done = 0, step; done < length; done += step) {
        uint64_t word = word_at(origin + done), skip = (origin + done) % 8;
        step = MIN(length - done, 8 - skip);
        if (step == 8) /* a constant length becomes one store */
            memcpy((char *)data + done, &word, 8);
        else
            memcpy((char *)data + done, (char *)&word + skip, step);
    }
}

static uint64_t equal_span(const char *a, const char *b, uint64_t length)
{
    uint64_t same = memcmp(a, b, length) == 0 ? length : 0;
    while (same < length && a[same] == b[same])
        same++;
    return same;
}

uint64_t pattern_span(const void *data, uint64_t length, uint64_t origin)
{
    char expected[CHUNK];
    uint64_t done = 0;
    for (uint64_t same = CHUNK; same == CHUNK; done += same) {
        uint64_t step = MIN(length - done, CHUNK);
        pattern_fill(expected, step, origin + done);
        same = equal_span((const char *)data + done, expected, step);
    }
    return done;
}

uint64_t blank_span(const void *data, uint64_t length)
{
    const char *bytes = data;
    if (length == 0 || (unsigned char)bytes[0] != BLANK)
        return 0;
    return 1 + equal_span(bytes + 1, bytes, length - 1);
}

/* Each step maps the numbers of `bits` bits one to one, so the whole is a permutation of them. */
static uint64_t permuted(uint64_t number, unsigned bits, unsigned seed)
{
    for (unsigned round = 0; round < 4; round++) {
        number = (number * ODD_SCRAMBLER + word_at(8 * ((uint64_t)seed * 4 + round))) &
                 ((UINT64_C(1) << bits) - 1);
        number ^= number >> (bits + 1) / 2;
    }
    return number;
}

/* Uses a computed permutation: a shuffle would need memory for every slot, and a pool can have billions. */
uint32_t *random_slots(uint32_t count, uint32_t limit, unsigned seed)
{
    uint32_t *slots = calloc(count, sizeof *slots);
    unsigned bits = 1;
    while (UINT64_C(1) << bits < limit)
        bits++;
    for (uint32_t i = 0; slots && i < count; i++) {
        slots[i] = i;
        do
            slots[i] = permuted(slots[i], bits, seed);
        while (slots[i] >= limit);
    }
    return slots;
}

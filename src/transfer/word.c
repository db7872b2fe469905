#include "transfer/word.h"

#define DEFINE_UPDATE(bits, real)                                                                            \
    static uint64_t add_##real(_Atomic uint##bits##_t *word, uint##bits##_t operand)                         \
    {                                                                                                        \
        union {                                                                                              \
            uint##bits##_t raw;                                                                              \
            real value;                                                                                      \
        } term = {operand}, found = {*word}, sum;                                                            \
        do                                                                                                   \
            sum.value = found.value + term.value;                                                            \
        while (!atomic_compare_exchange_weak(word, &found.raw, sum.raw));                                    \
        return found.raw;                                                                                    \
    }                                                                                                        \
    static uint64_t update_##bits(_Atomic uint##bits##_t *word, const struct wire_atomic *atomic)            \
    {                                                                                                        \
        uint##bits##_t operand = (uint##bits##_t)atomic->operand;                                            \
        uint##bits##_t found = (uint##bits##_t)atomic->expected;                                             \
        switch (atomic->op) {                                                                                \
        case XFER_SUM:                                                                                       \
            return atomic_fetch_add(word, operand);                                                          \
        case WORD_REAL_SUM:                                                                                  \
            return add_##real(word, operand);                                                                \
        case XFER_AND:                                                                                       \
            return atomic_fetch_and(word, operand);                                                          \
        case XFER_OR:                                                                                        \
            return atomic_fetch_or(word, operand);                                                           \
        case XFER_XOR:                                                                                       \
            return atomic_fetch_xor(word, operand);                                                          \
        case XFER_SWAP:                                                                                      \
            return atomic_exchange(word, operand);                                                           \
        default:                                                                                             \
            atomic_compare_exchange_strong(word, &found, operand);                                           \
            return found;                                                                                    \
        }                                                                                                    \
    }
DEFINE_UPDATE(32, float)
DEFINE_UPDATE(64, double)

uint64_t word_update(void *word, const struct wire_atomic *atomic)
{
    return atomic->width == sizeof(uint32_t) ? update_32(word, atomic) : update_64(word, atomic);
}

int word_serve(xfer_agent *agent, const struct wire_atomic *atomic, unsigned rights, uint64_t *previous)
{
    int status;
    if ((!word_op_is_public(atomic->op) && atomic->op != WORD_REAL_SUM) ||
        (atomic->width != 4 && atomic->width != 8))
        return -EINVAL;
    struct wire_piece piece = {atomic->region, atomic->offset, atomic->width};
    const xfer_region *region = region_resolve(agent, &piece, rights, &status);
    if (!region)
        return status;
    uint64_t address = piece.offset + (piece.region ? region->address : 0);
    if (region->device)
        return -ENOTSUP;
    if (address % atomic->width)
        return -EINVAL;
    *previous = word_update((void *)(uintptr_t)address, atomic);
    return 0;
}

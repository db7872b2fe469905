/* The arithmetic of float16 and bfloat16, against exact results that are rounded by searching a table. */
#include "team/crew.h"
#include <math.h>

#define NUMBERS 65536
#define SIGN 0x8000

struct format {
    xfer_type type;
    unsigned fraction_bits;
    double smallest;
};

/* By their bits, up to infinity's, which have the value that the next number would. */
static double magnitudes[SIGN];
static unsigned infinity;

static void tabulate(const struct format *format)
{
    double step = format->smallest;
    infinity = (SIGN - 1) >> format->fraction_bits << format->fraction_bits;
    for (unsigned bits = 1; bits <= infinity; bits++) {
        magnitudes[bits] = magnitudes[bits - 1] + step;
        if (bits % (1U << format->fraction_bits) == 0 && bits >> format->fraction_bits > 1)
            step *= 2;
    }
}

static double value_of(unsigned bits)
{
    unsigned rest = bits % SIGN;
    double magnitude = rest < infinity ? magnitudes[rest] : rest == infinity ? INFINITY : NAN;
    return bits & SIGN ? -magnitude : magnitude;
}

static unsigned nearest(double value)
{
    double magnitude = signbit(value) ? -value : value;
    unsigned below = 0;
    for (unsigned bit = SIGN / 2; bit; bit /= 2)
        below += below + bit < infinity && magnitudes[below + bit] <= magnitude ? bit : 0;
    double middle = (magnitudes[below] + magnitudes[below + 1]) / 2;
    return (below + (magnitude > middle || (magnitude == middle && below % 2))) | (signbit(value) ? SIGN : 0);
}

/* Every number meets itself, its neighbours and its negative, and then strangers. */
static uint16_t partner_of(unsigned bits, unsigned round)
{
    return (uint16_t)(round < 4 ? (bits + round % 2) ^ (round / 2 * SIGN)
                                : random_next(&(uint64_t){test_seed() + (uint64_t)round * NUMBERS + bits}));
}

static void check_element(xfer_op op, unsigned first, unsigned second, unsigned result)
{
    double a = value_of(first), b = value_of(second), found = value_of(result);
    double exact = op == XFER_SUM || isnan(a) || isnan(b) ? a + b
                   : op == XFER_PRODUCT                   ? a * b
                   : (op == XFER_MIN) == (a < b)          ? a
                                                          : b;
    bool rounds = op == XFER_SUM || op == XFER_PRODUCT;
    if (isnan(exact) ? !isnan(found) : rounds ? result != nearest(exact) : found != exact)
        fail_at(HERE, "operation %d on %#x and %#x gave %#x", op, first, second, result);
}

static void combine_halves(struct member *member)
{
    static const struct format formats[] = {{XFER_FLOAT16, 10, 0x1p-24}, {XFER_BFLOAT16, 7, 0x1p-133}};
    static const xfer_op ops[] = {XFER_SUM, XFER_PRODUCT, XFER_MIN, XFER_MAX};
    static uint16_t in[NUMBERS], partners[NUMBERS], out[NUMBERS];
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        tabulate(format);
        for (unsigned round = 0; round < 8; round++) {
            for (unsigned i = 0; i < NUMBERS; i++) {
                partners[i] = partner_of(i, round);
                in[i] = member->rank ? partners[i] : (uint16_t)i;
            }
            for (const xfer_op *op = ops; op < ops + COUNT_OF(ops); op++) {
                assert_ok(xfer_allreduce(member->team, in, out, NUMBERS, format->type, *op, PATIENCE_MS));
                for (unsigned i = 0; member->rank == 0 && i < NUMBERS; i++)
                    check_element(*op, i, partners[i], out[i]);
            }
        }
    }
}

TEST(every_16_bit_number_is_combined_and_rounded_correctly)
{
    crew_run(2, combine_halves);
}

/* MPI_MIN and MPI_MAX into a window, for each kind of integer that a NIC's atomics could take. */
#include "suite.h"
#include <string.h>

static int64_t word;

static bool is_less(int64_t left, int64_t right, MPI_Datatype type)
{
    return type == MPI_UINT32_T   ? (uint32_t)left < (uint32_t)right
           : type == MPI_UINT64_T ? (uint64_t)left < (uint64_t)right
                                  : left < right;
}

/* A narrow type uses the low half of each variable. */
static void combine(MPI_Win window, MPI_Datatype type, MPI_Op op, int64_t before, int64_t operand,
                    bool fetches)
{
    int64_t after = is_less(operand, before, type) == (op == MPI_MIN) ? operand : before, found = 0;
    int width;
    MPI_Type_size(type, &width);
    word = before;
    MPI_Win_fence(0, window);
    if (rank == 0 && fetches)
        MPI_Fetch_and_op(&operand, &found, type, ranks - 1, 0, op, window);
    else if (rank == 0)
        MPI_Accumulate(&operand, 1, type, ranks - 1, 0, 1, type, op, window);
    MPI_Win_fence(0, window);
    CHECK(rank != 0 || !fetches || memcmp(&found, &before, width) == 0);
    CHECK(rank != ranks - 1 || memcmp(&word, &after, width) == 0);
}

static void combine_in_every_way(int64_t one, int64_t other)
{
    const MPI_Datatype types[] = {MPI_INT64_T, MPI_INT32_T, MPI_UINT64_T, MPI_UINT32_T};
    MPI_Win window;
    MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, WORLD, &window);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        combine(window, types[i], MPI_MIN, one, other, true);
        combine(window, types[i], MPI_MIN, other, one, false);
        combine(window, types[i], MPI_MAX, one, other, false);
        combine(window, types[i], MPI_MAX, other, one, true);
    }
    MPI_Win_free(&window);
}

void test_extremes_of_one_sign(void)
{
    combine_in_every_way(5, 7);
    combine_in_every_way(-5, -7);
}

void test_extremes_of_both_signs(void)
{
    combine_in_every_way(5, -7);
    combine_in_every_way(0, -1);
}

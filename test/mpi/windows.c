/* One-sided communication, under each kind of synchronisation. */
#include "suite.h"
#include <stdlib.h>
#include <string.h>

#define ROUNDS 20

struct exposed {
    int64_t counter, guarded, winner, highest, lowest;
    int32_t narrow_counter;
    double sums[16];
    unsigned char bytes[MIB + 3];
};

#define AT(field) ((MPI_Aint)offsetof(struct exposed, field))

static void put_to_next(MPI_Win window, const void *data, int length)
{
    MPI_Put(data, length, MPI_BYTE, next, AT(bytes), length, MPI_BYTE, window);
    tally.put += length;
}

static void between_fences(MPI_Win window, struct exposed *mine, int length)
{
    unsigned char *sent = patterned(length, rank), *room = blank(length);
    MPI_Win_fence(0, window);
    put_to_next(window, sent, length);
    MPI_Win_fence(0, window);
    CHECK(has_pattern(mine->bytes, length, previous));
    MPI_Get(room, length, MPI_BYTE, next, AT(bytes), length, MPI_BYTE, window);
    tally.got += length;
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(has_pattern(room, length, rank) && room[length] == BLANK);
    free(sent);
    free(room);
}

static MPI_Group group_of(int member)
{
    MPI_Group world, group;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}

static void between_neighbours(MPI_Win window, struct exposed *mine)
{
    unsigned char sent[1000];
    MPI_Group origin = group_of(previous), target = group_of(next);
    fill(sent, sizeof sent, 50 + rank);
    MPI_Win_post(origin, 0, window);
    MPI_Win_start(target, 0, window);
    put_to_next(window, sent, sizeof sent);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    CHECK(has_pattern(mine->bytes, sizeof sent, 50 + previous));
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

/* A copy of rank 0's window, once everyone has finished with it. */
static const struct exposed *outcome(MPI_Win window)
{
    static struct exposed copy;
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Get(&copy, AT(bytes), MPI_BYTE, 0, 0, AT(bytes), MPI_BYTE, window);
    MPI_Win_unlock(0, window);
    MPI_Barrier(WORLD);
    return &copy;
}

static void an_exclusive_lock_excludes(MPI_Win window)
{
    for (int i = 0; i < ROUNDS; i++) {
        int64_t value;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&value, 1, MPI_INT64_T, 0, AT(guarded), 1, MPI_INT64_T, window);
        MPI_Win_flush(0, window);
        value++;
        MPI_Put(&value, 1, MPI_INT64_T, 0, AT(guarded), 1, MPI_INT64_T, window);
        MPI_Win_unlock(0, window);
    }
    CHECK(outcome(window)->guarded == ROUNDS * ranks);
}

/* Open MPI 4 can deadlock in its own code if a compare-and-swap meets another atomic at the target. It
 * applies them on the target's CPU, so taking turns leaves nothing of the provider untested. */
static void compare_and_swap(MPI_Win window, const int64_t *name, int64_t *found)
{
    const int64_t zero = 0;
#if defined OPEN_MPI && OMPI_MAJOR_VERSION == 4
    for (int turn = 0; turn < ranks; turn++) {
        MPI_Win_flush(0, window);
        MPI_Barrier(WORLD);
        if (turn == rank)
            MPI_Compare_and_swap(name, &zero, found, MPI_INT64_T, 0, AT(winner), window);
    }
#else
    MPI_Compare_and_swap(name, &zero, found, MPI_INT64_T, 0, AT(winner), window);
#endif
}

static void atomics_lose_no_update(MPI_Win window)
{
    const int64_t one = 1, name = rank + 1, negative = -name, total = (int64_t)ROUNDS * ranks;
    const int32_t narrow_one = 1;
    int64_t ticket, tickets = 0, found;
    double halves[16];
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        halves[i] = 0.5 * (double)i;
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, AT(counter), MPI_SUM, window);
        MPI_Accumulate(&narrow_one, 1, MPI_INT32_T, 0, AT(narrow_counter), 1, MPI_INT32_T, MPI_SUM, window);
        MPI_Accumulate(halves, 16, MPI_DOUBLE, 0, AT(sums), 16, MPI_DOUBLE, MPI_SUM, window);
        MPI_Win_flush(0, window);
        tickets += ticket;
    }
    MPI_Fetch_and_op(&name, &ticket, MPI_INT64_T, 0, AT(highest), MPI_MAX, window);
    MPI_Accumulate(&negative, 1, MPI_INT64_T, 0, AT(highest), 1, MPI_INT64_T, MPI_MAX, window);
    MPI_Accumulate(&negative, 1, MPI_INT64_T, 0, AT(lowest), 1, MPI_INT64_T, MPI_MIN, window);
    compare_and_swap(window, &name, &found);
    MPI_Win_unlock_all(window);

    const struct exposed *result = outcome(window);
    MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_INT64_T, MPI_SUM, WORLD);
    CHECK(result->counter == total && result->narrow_counter == total && tickets == total * (total - 1) / 2);
    for (size_t i = 0; i < COUNT_OF(halves); i++)
        CHECK(result->sums[i] == halves[i] * (double)total);
    CHECK(result->highest == ranks && result->lowest == -ranks);
    CHECK(result->winner && found == (result->winner == name ? 0 : result->winner));
}

static void exercise(MPI_Win window, struct exposed *mine)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    memset(mine, 0, sizeof *mine);
    MPI_Win_unlock(rank, window);
    between_fences(window, mine, 5);
    between_fences(window, mine, sizeof mine->bytes);
    between_neighbours(window, mine);
    an_exclusive_lock_excludes(window);
    atomics_lose_no_update(window);
    MPI_Win_free(&window);
}

static void attached_memory_is_reached(void)
{
    enum { LENGTH = 5000 };
    unsigned char *sent = patterned(LENGTH, rank), *room = blank(LENGTH);
    MPI_Aint mine, theirs;
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, room, LENGTH);
    MPI_Get_address(room, &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, previous, 0, &theirs, 1, MPI_AINT, next, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Win_fence(0, window);
    MPI_Put(sent, LENGTH, MPI_BYTE, next, theirs, LENGTH, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(has_pattern(room, LENGTH, previous) && room[LENGTH] == BLANK);
    MPI_Win_detach(window, room);
    MPI_Win_free(&window);
    free(sent);
    free(room);
}

static void a_hosts_ranks_share_memory(void)
{
    MPI_Comm host;
    MPI_Win window;
    MPI_Aint length;
    int *mine, *first, unit, first_rank = rank;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Bcast(&first_rank, 1, MPI_INT, 0, host);
    MPI_Win_allocate_shared(sizeof *mine, 1, MPI_INFO_NULL, host, &mine, &window);
    MPI_Win_shared_query(window, 0, &length, &unit, &first);
    *mine = 100 + rank;
    MPI_Win_fence(0, window);
    CHECK(*first == 100 + first_rank);
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
}

void test_windows(void)
{
    static struct exposed own;
    struct exposed *allocated;
    MPI_Win window;
    MPI_Win_create(&own, sizeof own, 1, MPI_INFO_NULL, WORLD, &window);
    exercise(window, &own);

    /* Ranks of one host share such a window's memory, so its traffic need not cross any transport. */
    struct tally before = tally;
    MPI_Win_allocate(sizeof *allocated, 1, MPI_INFO_NULL, WORLD, &allocated, &window);
    exercise(window, allocated);
    tally = before;
    attached_memory_is_reached();
    a_hosts_ranks_share_memory();
}

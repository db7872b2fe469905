/* What each collective gives, for teams of every shape and on both sides of each change of algorithm. */
#include "team/crew.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Of one member's block. The last is more than one chunk, and no multiple of anything. */
static const uint64_t lengths[] = {0, 1, 256, 257, 2048, 2056, 4096, 4104, 270001};

static void check_broadcast(struct member *member, uint64_t length, int root)
{
    unsigned char *data = member->rank == root ? buffer_patterned(length, length) : buffer_new(length);
    assert_ok(xfer_broadcast(member->team, data, length, root, PATIENCE_MS));
    assert_pattern(data, length, length, 0);
    buffer_free(data);
}

static void check_allgather(struct member *member, uint64_t length, bool in_place)
{
    unsigned char *out = buffer_new(member->ranks * length), *apart = buffer_new(length);
    unsigned char *in = in_place ? out + member->rank * length : apart;
    pattern_fill(in, length, length, member->rank * length);
    assert_ok(xfer_allgather(member->team, in, out, length, PATIENCE_MS));
    assert_pattern(out, member->ranks * length, length, 0);
    buffer_free(out);
    buffer_free(apart);
}

static void check_alltoall(struct member *member, uint64_t length)
{
    uint64_t whole = member->ranks * length;
    unsigned char *in = buffer_patterned(whole, member->rank), *out = buffer_new(whole);
    assert_ok(xfer_alltoall(member->team, in, out, length, PATIENCE_MS));
    for (int from = 0; from < member->ranks; from++)
        assert_pattern(out + from * length, length, from, member->rank * length);
    assert_pattern(in, whole, member->rank, 0);
    buffer_free(in);
    buffer_free(out);
}

/* A share that is left out, counted twice or taken from the wrong place changes the sum. */
static uint64_t share(int rank, uint64_t index)
{
    return (index * 0x9e3779b97f4a7c15 + 1) * ((uint64_t)1 << 3 * rank % 64 | 1);
}

static void check_sums(struct member *member, uint64_t count, bool scatter, bool in_place)
{
    uint64_t given = scatter ? count * member->ranks : count, first = scatter ? count * member->rank : 0;
    uint64_t *in = (void *)buffer_new(given * sizeof *in), *apart = (void *)buffer_new(count * sizeof *in);
    uint64_t *out = in_place ? in : apart;
    for (uint64_t i = 0; i < given; i++)
        in[i] = share(member->rank, i);
    assert_ok((scatter ? xfer_reduce_scatter : xfer_allreduce)(member->team, in, out, count, XFER_UINT64,
                                                               XFER_SUM, PATIENCE_MS));
    for (uint64_t i = 0; i < count; i++) {
        uint64_t sum = 0;
        for (int rank = 0; rank < member->ranks; rank++)
            sum += share(rank, first + i);
        if (out[i] != sum || (!in_place && in[i] != share(member->rank, i)))
            fail_at(HERE, "element %zu of %zu is wrong on rank %d", (size_t)i, (size_t)count, member->rank);
    }
    buffer_free(in);
    buffer_free(apart);
}

static void run_each_collective(struct member *member)
{
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        uint64_t length = lengths[i], count = (length + 7) / 8;
        check_broadcast(member, length, (int)i % member->ranks);
        check_broadcast(member, length * member->ranks + 1, member->ranks - 1);
        check_alltoall(member, length);
        for (int in_place = 0; in_place <= 1; in_place++) {
            check_allgather(member, length, in_place);
            check_sums(member, count, true, in_place);
            check_sums(member, count * member->ranks + in_place, false, in_place);
        }
        check_sums(member, i, false, false);
    }
}

TEST(each_is_right_for_any_size_of_team)
{
    static const int sizes[] = {1, 2, 3, 4, 7, 8};
    for (int i = 0; i < thinned(COUNT_OF(sizes), 4); i++)
        crew_run(sizes[i], run_each_collective);
}

TEST(each_is_right_over_mixed_providers_with_no_progress_thread)
{
    struct crew crew = {.ranks = 5, run_each_collective, XFER_SINGLE_THREAD, "mixed"};
    crew_start(&crew);
    crew_finish(&crew);
}

/* Enough for whole vectors and a rest. */
#define ELEMENTS 37

/* Small enough for exact sums and products of floats. As unsigned numbers, the negative ones are the largest.
 */
static int small_number(int rank, int index)
{
    return (index * 29 + rank * (index + 53)) % 201 - 100;
}

#define CHECK_OP(type, name, op, expression)                                                                 \
    do {                                                                                                     \
        type in[ELEMENTS], out[ELEMENTS];                                                                    \
        for (int i = 0; i < ELEMENTS; i++)                                                                   \
            in[i] = (type)small_number(member->rank, i);                                                     \
        assert_ok(xfer_allreduce(member->team, in, out, ELEMENTS, name, op, PATIENCE_MS));                   \
        for (int i = 0; i < ELEMENTS; i++) {                                                                 \
            type a = (type)small_number(0, i);                                                               \
            for (int rank = 1; rank < member->ranks; rank++) {                                               \
                type b = (type)small_number(rank, i);                                                        \
                a = (type)(expression);                                                                      \
            }                                                                                                \
            if (out[i] != a)                                                                                 \
                fail_at(HERE, "element %d of %s on %s is wrong", i, #op, #name);                             \
        }                                                                                                    \
    } while (0)
#define CHECK_ARITHMETIC(type, name)                                                                         \
    CHECK_OP(type, name, XFER_SUM, a + b);                                                                   \
    CHECK_OP(type, name, XFER_PRODUCT, 1U * a * b);                                                          \
    CHECK_OP(type, name, XFER_MIN, a < b ? a : b);                                                           \
    CHECK_OP(type, name, XFER_MAX, a > b ? a : b)
#define CHECK_INTEGER(type, name)                                                                            \
    CHECK_ARITHMETIC(type, name);                                                                            \
    CHECK_OP(type, name, XFER_AND, (a & b));                                                                 \
    CHECK_OP(type, name, XFER_OR, a | b);                                                                    \
    CHECK_OP(type, name, XFER_XOR, a ^ b)

static void reduce_each_type(struct member *member)
{
    CHECK_INTEGER(int8_t, XFER_INT8);
    CHECK_INTEGER(uint8_t, XFER_UINT8);
    CHECK_INTEGER(int16_t, XFER_INT16);
    CHECK_INTEGER(uint16_t, XFER_UINT16);
    CHECK_INTEGER(int32_t, XFER_INT32);
    CHECK_INTEGER(uint32_t, XFER_UINT32);
    CHECK_INTEGER(int64_t, XFER_INT64);
    CHECK_INTEGER(uint64_t, XFER_UINT64);
    CHECK_ARITHMETIC(float, XFER_FLOAT);
    CHECK_ARITHMETIC(double, XFER_DOUBLE);
}

TEST(each_type_takes_each_of_its_operations)
{
    crew_run(3, reduce_each_type);
}

/* Each of these comes out differently in another order: sums that round, zeros of both signs, and NaNs that
 * carry their rank. */
static double awkward_number(int rank, uint64_t index, uint64_t *random)
{
    uint64_t bits = 0x7ff8000000000001 + (uint64_t)rank;
    double nan;
    memcpy(&nan, &bits, sizeof nan);
    if (index % 5 == 0)
        return nan;
    if (index % 5 == 1)
        return rank == (int)(index % 6) ? nan : 1;
    if (index % 5 == 2)
        return random_below(random, 2) ? 0.0 : -0.0;
    return (double)(int64_t)random_next(random) / (double)(1 + random_below(random, 1 << 30));
}

static void compare_bits(struct member *member)
{
    uint64_t random = test_seed() + (uint64_t)member->rank;
    for (uint64_t count = 101; count < 20000; count *= 101) {
        for (xfer_op op = XFER_SUM; op <= XFER_MAX; op++) {
            /* The members differ in alignment and in whether they work in place. */
            uint64_t length = count * sizeof(double);
            unsigned char *in = buffer_new(length + 8) + member->rank, *first = buffer_new(length);
            unsigned char *out = member->rank % 2 ? in : buffer_new(length);
            for (uint64_t i = 0; i < count; i++)
                memcpy(in + i * sizeof(double), &(double){awkward_number(member->rank, i, &random)},
                       sizeof(double));
            assert_ok(xfer_allreduce(member->team, in, out, count, XFER_DOUBLE, op, PATIENCE_MS));
            memcpy(first, out, length);
            assert_ok(xfer_broadcast(member->team, first, length, 0, PATIENCE_MS));
            assert_bytes(out, first, length);
            for (uint64_t i = 0; i < count; i++)
                assert_true(!isnan(((double *)(void *)first)[i]) == (i % 5 > 1));
        }
    }
}

TEST(every_rank_gets_the_same_bits)
{
    crew_run(6, compare_bits);
}

static void arrive_in_turn(struct member *member)
{
    for (int late = 0; late < member->ranks; late++) {
        int64_t entered = 0;
        if (member->rank == late) {
            sleep_ms(GLANCE_MS);
            entered = now_ms();
        }
        assert_ok(xfer_barrier(member->team, PATIENCE_MS));
        int64_t left = now_ms();
        assert_ok(xfer_broadcast(member->team, &entered, sizeof entered, late, PATIENCE_MS));
        assert_true(left >= entered);
    }
}

TEST(nobody_leaves_a_barrier_before_the_last_has_come)
{
    crew_run(5, arrive_in_turn);
}

static void count_connections(struct member *member)
{
    assert_int_equal(agent_info(member->agent).peers, 0);
    barrier(member->parent);
    for (int round = 0; round < 10; round++)
        assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    assert_int_equal(agent_info(member->agent).peers, 6);
    barrier(member->parent);

    /* The small forms of the rest reach the ranks at powers of two, on either side. */
    check_sums(member, 1, false, false);
    check_broadcast(member, 8, 11);
    check_allgather(member, 8, false);
    check_alltoall(member, 8);
    assert_in_range(agent_info(member->agent).peers, 6, 2 * 6);
    barrier(member->parent);
}

TEST(a_barrier_of_64_takes_6_connections_each)
{
    struct crew crew = {.ranks = 64, count_connections, .providers = "shm"};
    crew_start(&crew);
    for (int i = 0; i < 3; i++)
        crew_barrier(&crew);
    crew_finish(&crew);
}

static void keep_traffic_apart(struct member *member)
{
    xfer_request *anything;
    xfer_peer *next;
    int sum = 1, heard = -1;
    assert_ok(xfer_recv(member->agent, NULL, 0, 0, &heard, sizeof heard, NULL, &anything));
    assert_ok(xfer_allreduce(member->team, &sum, &sum, 1, XFER_INT32, XFER_SUM, PATIENCE_MS));
    assert_pending(anything);
    assert_ok(xfer_barrier(member->team, PATIENCE_MS));

    assert_ok(xfer_team_peer(member->team, (member->rank + 1) % member->ranks, &next));
    for (uint64_t tag = 0; tag < 4; tag++)
        assert_done(post_send(next, tag, &member->rank, sizeof member->rank, NULL));
    assert_ok(xfer_allreduce(member->team, &sum, &sum, 1, XFER_INT32, XFER_SUM, PATIENCE_MS));
    assert_int_equal(sum, member->ranks * member->ranks);
    assert_done(anything);
    assert_int_equal(heard, (member->rank + member->ranks - 1) % member->ranks);
}

TEST(the_users_messages_and_the_teams_do_not_meet)
{
    crew_run(3, keep_traffic_apart);
}

static void give_bad_arguments(struct member *member)
{
    xfer_team *team = member->team;
    xfer_peer *peer;
    double data[4] = {1};
    assert_status(xfer_barrier(NULL, 0), -EINVAL);
    assert_status(xfer_team_peer(team, member->ranks, &peer), -EINVAL);
    assert_status(xfer_broadcast(team, data, 8, -1, 0), -EINVAL);
    assert_error_names("no rank -1 in a team of 2");
    assert_status(xfer_broadcast(team, NULL, 8, 0, 0), -EINVAL);
    assert_status(xfer_allgather(team, data, data, UINT64_MAX / 2 + 1, 0), -EINVAL);
    assert_status(xfer_alltoall(team, data, data + 1, 8, 0), -EINVAL);
    assert_status(xfer_allreduce(team, data, data + 1, 2, XFER_DOUBLE, XFER_SUM, 0), -EINVAL);
    assert_error_names("overlap");
    assert_status(xfer_allreduce(team, data, data, (uint64_t)1 << 61, XFER_DOUBLE, XFER_SUM, 0), -EINVAL);
    assert_status(xfer_allreduce(team, data, data, 1, XFER_DOUBLE, XFER_XOR, 0), -EINVAL);
    assert_status(xfer_allreduce(team, data, data, 1, XFER_INT64, XFER_SWAP, 0), -EINVAL);
    assert_status(xfer_reduce_scatter(team, data, data, 1, 0, XFER_SUM, 0), -EINVAL);
    assert_ok(xfer_allreduce(team, data, data, 1, XFER_DOUBLE, XFER_SUM, PATIENCE_MS));
    assert_true(data[0] == 2);

    /* The same after a call of the same shape, whose schedule is kept. */
    for (int null = 0; null < 2; null++) {
        assert_ok(xfer_allreduce(team, data, data + 2, 2, XFER_DOUBLE, XFER_SUM, PATIENCE_MS));
        assert_status(xfer_allreduce(team, data, null ? NULL : data + 1, 2, XFER_DOUBLE, XFER_SUM, 0),
                      -EINVAL);
    }
}

TEST(a_refused_call_leaves_the_team_whole)
{
    crew_run(2, give_bad_arguments);
}

/* Each has two edges between two halos. The edges go to the halos of the neighbours, around a ring. */
static void swap_halos(struct member *member)
{
    int left = (member->rank + 2) % 3, right = (member->rank + 1) % 3;
    int32_t cells[] = {-1, 10 * member->rank, 10 * member->rank + 1, -1};
    uint64_t counts[3] = {0}, edges[3] = {0}, halos[3] = {0};
    counts[left] = counts[right] = edges[left] = 1;
    edges[right] = 2;
    halos[right] = 3;
    assert_done(post_collective(
        member->team,
        COLLECTIVE(XFER_ALLTOALLV, 0, cells, cells, 0, XFER_INT32, 0, counts, edges, counts, halos), NULL));
    assert_int_equal(cells[0], 10 * left + 1);
    assert_int_equal(cells[3], 10 * right);
}

TEST(the_blocks_of_one_array_may_interleave)
{
    crew_run(3, swap_halos);
}

static void post_bad_arguments(struct member *member)
{
    static int32_t in[8], out[8];
    static const uint64_t ones[] = {1, 1}, twos[] = {2, 2}, vast[] = {UINT64_MAX / 2, UINT64_MAX / 2};
    static const uint64_t apart[] = {0, 4};
    const struct {
        xfer_collective call;
        const char *cause;
    } cases[] = {
        {{.kind = 0}, "no xfer_collective_kind"},
        {{.kind = XFER_ALLREDUCE + 1}, "no xfer_collective_kind"},
        {{.kind = XFER_GATHER, 2, in, out, 1}, "no rank 2"},
        {{.kind = XFER_GATHER, member->rank, in, NULL, 1}, "NULL"},
        {{.kind = XFER_SCATTER, member->rank, in, in + 1, 8}, "overlap"},
        {{.kind = XFER_ALLTOALLV, 0, in, in, .in_counts = ones, apart, ones, apart}, "overlap"},
        {{.kind = XFER_GATHERV, member->rank, in + !member->rank, in, .out_counts = ones, apart}, "overlap"},
        {{.kind = XFER_REDUCE, 0, in, out, 1, .op = XFER_SUM}, "no xfer_type"},
        {{.kind = XFER_REDUCE, 0, in, out, 1, XFER_BFLOAT16, XFER_OR}, "a reduction takes"},
        {{.kind = XFER_ALLGATHERV, 0, in, out, 1}, "needs out_counts"},
        {{.kind = XFER_ALLGATHER, 0, in, out, 1, .out_counts = ones}, "does not take"},
        {{.kind = XFER_ALLGATHERV, 0, in, out, 2, .out_counts = ones}, "disagree"},
        {{.kind = XFER_ALLGATHERV, 0, in, out, .out_counts = vast}, "cannot be memory"},
        {{.kind = XFER_ALLGATHERV, 0, in, out, .out_counts = ones, vast}, "cannot be memory"},
        {{.kind = XFER_ALLTOALLV, 0, in, out, .in_counts = ones, .out_counts = twos}, "disagree"},
        {{.kind = XFER_REDUCE_SCATTERV, 0, in, out, 0, XFER_INT32, XFER_SUM, ones, ones}, "does not take"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        xfer_collective call = cases[i].call;
        call.size = sizeof call;
        assert_status(xfer_collective_start(member->team, &call, NULL, NULL), -EINVAL);
        assert_error_names(cases[i].cause);
    }
    const xfer_collective *good = COLLECTIVE(XFER_BARRIER);
    assert_status(xfer_collective_start(member->team, NULL, NULL, NULL), -EINVAL);
    assert_status(xfer_collective_start(member->team, good, OPTIONS(.flags = XFER_SYNC), NULL), -EINVAL);
    assert_status(xfer_collective_start(member->team, good, OPTIONS(.deadline_ms = -2), NULL), -EINVAL);
    assert_ok(xfer_barrier(member->team, PATIENCE_MS));
}

TEST(a_refused_post_leaves_the_team_whole)
{
    crew_run(2, post_bad_arguments);
}

static xfer_window *open_window;

static void reenter(void *context, const xfer_result *result)
{
    struct member *member = context;
    assert_status(xfer_barrier(member->team, 0), -EDEADLK);
    assert_status(xfer_collective_start(member->team, COLLECTIVE(XFER_BARRIER), NULL, NULL), -EDEADLK);
    assert_status(xfer_team_close(member->team, 0, 0), -EDEADLK);
    assert_status(xfer_window_close(open_window, 0), -EDEADLK);
    assert_ok(xfer_send(result->peer, 0, NULL, 0, NULL, NULL));
}

/* Rank 1 comes to the barrier only once rank 0 has run the handler, which it can do nowhere else. */
static void call_from_a_callback(struct member *member)
{
    struct side other = {.agent = member->agent};
    assert_ok(xfer_team_peer(member->team, 1 - member->rank, &other.peer));
    assert_ok(xfer_window_create(member->team, NULL, PATIENCE_MS, &open_window));
    if (member->rank == 0) {
        assert_ok(xfer_set_handler(member->agent, 1, reenter, member));
    } else {
        assert_done(post_send(other.peer, 0, NULL, 0, OPTIONS(.channel = 1)));
        assert_done(post_recv(other, 0, NULL, 0, NULL));
    }
    assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    assert_ok(xfer_window_close(open_window, PATIENCE_MS));
}

TEST(a_collective_within_another_is_refused)
{
    struct crew crew = {.ranks = 2, call_from_a_callback, XFER_MANUAL};
    crew_start(&crew);
    crew_finish(&crew);
}

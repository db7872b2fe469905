/* One-sided access by rank and offset. */
#include "team/crew.h"
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK 1000
#define ADDS 500

struct exposed {
    void *data;
    xfer_region *region;
    xfer_window *window;
};

/* Odd ranks register memory of their own, which a peer on the host cannot map. */
static struct exposed expose(struct member *member, uint64_t length)
{
    struct exposed exposed;
    if (member->rank % 2) {
        exposed.data = memset(buffer_new(length), 0, length);
        exposed.region = region_register(member->agent, exposed.data, length, NULL);
    } else {
        assert_ok(xfer_allocate(member->agent, length, NULL, &exposed.data, &exposed.region));
    }
    assert_ok(xfer_window_create(member->team, exposed.region, PATIENCE_MS, &exposed.window));
    return exposed;
}

static xfer_region *at(xfer_window *window, int rank)
{
    xfer_region *region;
    assert_ok(xfer_window_at(window, rank, &region));
    return region;
}

/* Each member's bytes go to every member, itself too, interleaved with the others' ten at a time. */
static void interleave(struct member *member)
{
    uint64_t stride = 10 * (uint64_t)member->ranks;
    struct exposed exposed = expose(member, member->ranks * BLOCK);
    unsigned char *mine = buffer_patterned(BLOCK, member->rank), *back = buffer_new(BLOCK);
    xfer_region *source = region_register(member->agent, mine, BLOCK, NULL);
    xfer_options strided = {sizeof strided, .repeat = BLOCK / 10, .remote_stride = stride};
    for (int rank = 0; rank < member->ranks; rank++)
        assert_ok(xfer_put(source, 0, at(exposed.window, rank), 10 * member->rank, 10, &strided, NULL));
    assert_ok(xfer_window_fence(exposed.window, PATIENCE_MS));
    for (int rank = 0; rank < member->ranks; rank++)
        for (uint64_t i = 0; i < BLOCK / 10; i++)
            assert_pattern((char *)exposed.data + i * stride + 10 * rank, 10, rank, 10 * i);

    int next = (member->rank + 1) % member->ranks;
    xfer_region *sink = region_register(member->agent, back, BLOCK, NULL);
    assert_ok(xfer_get(sink, 0, at(exposed.window, next), 10 * next, 10, &strided, NULL));
    assert_ok(xfer_window_close(exposed.window, PATIENCE_MS));
    assert_pattern(back, BLOCK, next, 0);
    assert_ok(xfer_region_close(exposed.region, PATIENCE_MS));
}

TEST(a_fence_completes_the_strided_transfers_of_all)
{
    crew_run(1, interleave);
    crew_run(4, interleave);
}

struct counters {
    uint64_t wide;
    uint32_t narrow;
    float real;
};

static void check_every_provider_carried_some(struct member *member, xfer_peer *owner)
{
    size_t count;
    const char *const *built = built_providers(&count);
    uint32_t used = 0;
    for (size_t i = 0; i < count; i++)
        used |= (uint32_t)(strcmp(peer_info(owner).provider, built[i]) == 0) << i;
    assert_ok(xfer_allreduce(member->team, &used, &used, 1, XFER_UINT32, XFER_OR, PATIENCE_MS));
    assert_int_equal(used, (1U << count) - 1);
}

static void add_to_one_counter(struct member *member)
{
    const union {
        float number;
        uint32_t bits;
    } half = {0.5F};
    uint32_t total = ADDS * (uint32_t)member->ranks;
    struct exposed exposed = expose(member, sizeof(struct counters));
    xfer_region *counters = at(exposed.window, 0);
    uint8_t *tickets = calloc(total, 1);
    assert_non_null(tickets);
    /* Connected, so that the members start together. */
    word_update(counters, 0, 8, XFER_SUM, 0, 0);
    assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    for (int i = 0; i < ADDS; i++) {
        uint64_t ticket = word_update(counters, offsetof(struct counters, wide), 8, XFER_SUM, 1, 0).previous;
        assert_in_range(ticket, 0, total - 1);
        tickets[ticket]++;
        assert_ok(
            xfer_atomic(counters, offsetof(struct counters, narrow), XFER_INT32, XFER_SUM, 1, 0, NULL, NULL));
        assert_ok(xfer_atomic(counters, offsetof(struct counters, real), XFER_FLOAT, XFER_SUM, half.bits, 0,
                              NULL, NULL));
        /* The paths differ a thousandfold in speed, and should still be at work at the same time. */
        if (i % 25 == 0)
            assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    }
    assert_ok(xfer_window_fence(exposed.window, PATIENCE_MS));
    if (member->rank == 0) {
        assert_int_equal(((struct counters *)exposed.data)->wide, total);
        assert_int_equal(((struct counters *)exposed.data)->narrow, total);
        assert_true(((struct counters *)exposed.data)->real == (float)total / 2);
    }
    assert_ok(xfer_allreduce(member->team, tickets, tickets, total, XFER_UINT8, XFER_SUM, PATIENCE_MS));
    check_filled(HERE, tickets, total, 1);
    free(tickets);
    check_every_provider_carried_some(member, region_info(counters).owner);
}

TEST(eight_adding_to_one_counter_over_mixed_providers_lose_no_update)
{
    struct crew crew = {.ranks = 8, add_to_one_counter, .providers = "mixed"};
    crew_start(&crew);
    crew_finish(&crew);
}

static void store_directly(struct member *member)
{
    xfer_region *region;
    xfer_window *window;
    xfer_team *host;
    int *mine, *theirs;
    assert_ok(xfer_team_split(member->team, XFER_BY_HOST, 0, PATIENCE_MS, &host));
    assert_ok(xfer_allocate(member->agent, member->ranks * sizeof *mine, NULL, (void **)&mine, &region));
    assert_ok(xfer_window_create(host, region, PATIENCE_MS, &window));
    for (int rank = 0; rank < member->ranks; rank++) {
        assert_ok(xfer_region_map(at(window, rank), PATIENCE_MS, (void **)&theirs));
        theirs[member->rank] = 100 * rank + member->rank + 1;
    }
    assert_ok(xfer_barrier(host, PATIENCE_MS));
    for (int rank = 0; rank < member->ranks; rank++)
        assert_int_equal(mine[rank], 100 * member->rank + rank + 1);
    assert_ok(xfer_team_close(host, 0, PATIENCE_MS));
    assert_status(xfer_window_fence(window, 0), -EBADF);
    assert_ok(xfer_region_close(region, PATIENCE_MS));
}

TEST(members_on_one_host_store_into_each_others_windows)
{
    struct crew crew = {.ranks = 3, store_directly, .providers = "shm"};
    crew_start(&crew);
    crew_finish(&crew);
}

static void reach_what_is_not_there(struct member *member)
{
    xfer_region *mine = NULL, *remote;
    xfer_window *window, *refused;
    if (member->rank != 1)
        mine = region_register(member->agent, buffer_new(BLOCK), BLOCK, NULL);
    assert_ok(xfer_window_create(member->team, mine, PATIENCE_MS, &window));
    assert_status(xfer_window_at(window, 1, &remote), -ENOENT);
    assert_status(xfer_window_at(window, 3, &remote), -EINVAL);
    assert_status(xfer_window_create(member->team, at(window, 0), 0, &refused), -EINVAL);

    if (member->rank == 0)
        assert_ok(xfer_region_close(mine, PATIENCE_MS));
    assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    if (member->rank == 2)
        assert_ok(xfer_put(mine, 0, at(window, 0), 0, BLOCK, NULL, NULL));
    assert_status(xfer_window_fence(window, PATIENCE_MS), -ESTALE);
    if (member->rank != 2)
        assert_error_names("rank 2");
    assert_ok(xfer_window_fence(window, PATIENCE_MS));
}

TEST(a_fence_tells_all_of_a_failed_put_and_the_team_goes_on)
{
    crew_run(3, reach_what_is_not_there);
}

#define THREADS 4
#define RANKS 3

static void *add_everywhere(void *window)
{
    for (int rank = 0; rank < RANKS; rank++)
        word_update(at(window, rank), 0, 8, XFER_SUM, 1, 0);
    return NULL;
}

static void add_from_threads(struct member *member)
{
    struct exposed exposed = expose(member, sizeof(uint64_t));
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_everywhere, exposed.window), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_ok(xfer_window_close(exposed.window, PATIENCE_MS));
    assert_int_equal(*(uint64_t *)exposed.data, THREADS * RANKS);
    assert_int_equal(agent_info(member->agent).regions, 1);
}

TEST(threads_may_race_to_the_first_use_of_a_rank)
{
    crew_run(RANKS, add_from_threads);
}

static void fail_at_every_rank(struct member *member)
{
    struct exposed exposed = expose(member, BLOCK);
    xfer_region *source = region_register(member->agent, buffer_new(BLOCK), BLOCK, NULL);
    assert_ok(xfer_region_close(exposed.region, PATIENCE_MS));
    assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    for (int rank = 1; member->rank == 0 && rank < member->ranks; rank++)
        assert_ok(xfer_put(source, 0, at(exposed.window, rank), 0, BLOCK, NULL, NULL));
    assert_status(xfer_window_fence(exposed.window, PATIENCE_MS), -ESTALE);
    assert_ok(xfer_window_fence(exposed.window, PATIENCE_MS));
}

TEST(failures_at_several_ranks_fail_one_fence_only)
{
    crew_run(4, fail_at_every_rank);
}

static void fail_in_one_of_two_subteams(struct member *member)
{
    struct member row = *member, column = *member;
    assert_ok(xfer_team_split(member->team, member->rank / 2, 0, PATIENCE_MS, &row.team));
    assert_ok(xfer_team_split(member->team, member->rank % 2, 0, PATIENCE_MS, &column.team));
    struct exposed in_row = expose(&row, BLOCK), in_column = expose(&column, BLOCK);
    assert_ok(xfer_region_close(in_column.region, PATIENCE_MS));
    assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    if (member->rank == 0)
        assert_ok(xfer_put(in_row.region, 0, at(in_column.window, 1), 0, BLOCK, NULL, NULL));
    assert_ok(xfer_window_fence(in_row.window, PATIENCE_MS));
    assert_status(xfer_window_fence(in_column.window, PATIENCE_MS), member->rank % 2 ? 0 : -ESTALE);
}

TEST(a_subteams_fence_answers_for_its_own_members_only)
{
    crew_run(4, fail_in_one_of_two_subteams);
}

static void use_closed_handles(struct member *member)
{
    xfer_team *team = member->team;
    xfer_window *stale = expose(member, BLOCK).window;
    xfer_region *region = at(stale, 0);
    uint64_t in[2] = {0}, out[2];
    assert_ok(xfer_window_close(stale, PATIENCE_MS));
    xfer_window *next = expose(member, BLOCK).window;
    assert_status(xfer_region_close(region, 0), -EBADF);
    assert_status(xfer_window_at(stale, 0, &region), -EBADF);
    assert_status(xfer_window_fence(stale, PATIENCE_MS), -EBADF);
    assert_status(xfer_window_close(stale, PATIENCE_MS), -EBADF);
    assert_ok(xfer_window_fence(next, PATIENCE_MS));

    assert_ok(xfer_team_close(team, 0, PATIENCE_MS));
    member->team = NULL;
    assert_status(xfer_window_close(next, PATIENCE_MS), -EBADF);
    assert_status(xfer_window_create(team, NULL, PATIENCE_MS, &next), -EBADF);
    assert_status(xfer_team_query(team, SIZED(xfer_team_info, .rank = 0)), -EBADF);
    assert_status(xfer_team_peer(team, 0, &(xfer_peer *){NULL}), -EBADF);
    assert_status(xfer_barrier(team, PATIENCE_MS), -EBADF);
    assert_status(xfer_broadcast(team, in, 8, 0, PATIENCE_MS), -EBADF);
    assert_status(xfer_allgather(team, in, out, 8, PATIENCE_MS), -EBADF);
    assert_status(xfer_alltoall(team, in, out, 8, PATIENCE_MS), -EBADF);
    assert_status(xfer_reduce_scatter(team, in, out, 1, XFER_UINT64, XFER_SUM, PATIENCE_MS), -EBADF);
    assert_status(xfer_allreduce(team, in, out, 1, XFER_UINT64, XFER_SUM, PATIENCE_MS), -EBADF);
    assert_status(xfer_team_close(team, 0, PATIENCE_MS), -EBADF);
}

TEST(closed_windows_and_teams_are_stale)
{
    crew_run(2, use_closed_handles);
}

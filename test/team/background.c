/* Collectives as requests: their progress, their order, and their ends. */
#include "team/crew.h"
#include <stdatomic.h>

#define LARGE (3 * MIB + 1)
#define QUEUED 100

static void note_end(void *ended, const xfer_result *result)
{
    assert_ok(result->status);
    ++*(atomic_int *)ended;
}

static void sleep_through_an_allgather(struct member *member)
{
    unsigned char *in = buffer_new(LARGE), *out = buffer_new(member->ranks * LARGE);
    atomic_int ended = 0;
    pattern_fill(in, LARGE, 1, member->rank * LARGE);
    assert_ok(xfer_collective_start(member->team, COLLECTIVE(XFER_ALLGATHER, 0, in, out, LARGE),
                                    OPTIONS(.on_end = note_end, .context = &ended), NULL));
    assert_soon(ended);
    assert_pattern(out, member->ranks * LARGE, 1, 0);
}

TEST(a_collective_ends_with_no_further_call)
{
    crew_run(3, sleep_through_an_allgather);
}

static void copy_alone(struct member *member)
{
    for (int upward = 0; upward < 2; upward++) {
        unsigned char *data = buffer_patterned(LARGE + 1, 1);
        xfer_request *request = post_collective(
            member->team, COLLECTIVE(XFER_ALLGATHER, 0, data + !upward, data + upward, LARGE), NULL);
        assert_pattern(data + LARGE / 2, 64, 1, LARGE / 2);
        assert_done(request);
        assert_pattern(data + upward, LARGE, 1, !upward);
    }
}

TEST(a_post_leaves_a_long_copy_for_later)
{
    struct crew crew = {.ranks = 1, copy_alone, XFER_MANUAL};
    crew_start(&crew);
    crew_finish(&crew);
}

/* Each works on the result of the one before. */
static void queue_many(struct member *member)
{
    xfer_request *requests[QUEUED];
    uint64_t number = 1, expected = 1;
    const xfer_collective *sum = COLLECTIVE(XFER_ALLREDUCE, 0, &number, &number, 1, XFER_UINT64, XFER_SUM);
    for (int i = 0; i < QUEUED; i++) {
        requests[i] = NULL;
        if (i % 20 == 10 + member->rank)
            assert_ok(xfer_allreduce(member->team, &number, &number, 1, XFER_UINT64, XFER_SUM, PATIENCE_MS));
        else
            requests[i] = post_collective(member->team, sum, NULL);
        expected *= (uint64_t)member->ranks;
    }
    assert_done(requests[QUEUED - 1]);
    assert_int_equal(number, expected);
    for (int i = 0; i < QUEUED - 1; i++)
        if (requests[i])
            assert_done(requests[i]);

    assert_ok(xfer_collective_start(member->team, sum, NULL, NULL));
    assert_ok(xfer_team_close(member->team, 0, PATIENCE_MS));
    member->team = NULL;
    assert_int_equal(number, expected * (uint64_t)member->ranks);
}

TEST(posted_and_blocking_collectives_and_the_close_keep_their_order)
{
    static const unsigned modes[] = {0, XFER_MANUAL, XFER_SINGLE_THREAD};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        struct crew crew = {.ranks = 3, queue_many, modes[i]};
        crew_start(&crew);
        crew_finish(&crew);
    }
}

static atomic_int callbacks;

static void wait_in_callback(void *team, const xfer_result *result)
{
    assert_ok(result->status);
    xfer_request *request = post_collective(team, COLLECTIVE(XFER_BARRIER), NULL);
    assert_ok(xfer_barrier(team, PATIENCE_MS));
    assert_done(request);
    callbacks++;
}

static void chain_through_a_callback(struct member *member)
{
    assert_ok(xfer_collective_start(member->team, COLLECTIVE(XFER_BARRIER),
                                    OPTIONS(.on_end = wait_in_callback, .context = member->team), NULL));
    assert_soon(callbacks);
}

TEST(a_callback_may_post_and_wait_for_more)
{
    crew_run(3, chain_through_a_callback);
}

/* Rank 2 never comes. Rank 0 gives up its first collective or its second, by a cancel or a deadline. */
static void give_up(struct member *member)
{
    uint64_t how = hear_number(member->parent);
    int which = (int)(how % 2), status = how / 2 ? -ETIMEDOUT : -ECANCELED;
    unsigned char *in = buffer_patterned(LARGE, 1), *out = buffer_new(LARGE);
    const xfer_collective *call = COLLECTIVE(XFER_ALLREDUCE, 0, in, out, LARGE, XFER_UINT8, XFER_MAX);
    xfer_request *requests[3];
    barrier(member->parent);
    if (member->rank != 2) {
        for (int i = 0; i < 3; i++) {
            bool is_timed = member->rank == 0 && i == which && status == -ETIMEDOUT;
            int posted = xfer_collective_start(member->team, call,
                                               OPTIONS(.deadline_ms = is_timed * GLANCE_MS), &requests[i]);
            requests[i] = posted ? NULL : requests[i];
            assert_true(!posted || posted == status);
        }
        if (member->rank == 0 && status == -ECANCELED)
            assert_ok(xfer_cancel(requests[which]));
        for (int i = 0; i < 3 && requests[i]; i++) {
            assert_ends(requests[i], status);
            assert_error_names(status == -ETIMEDOUT ? "rank 0 waited in vain" : "rank 0 cancelled");
        }
        buffer_blank(out, LARGE);
        assert_status(xfer_collective_start(member->team, call, NULL, NULL), status);
    }
    barrier(member->parent);
    if (member->rank == 2)
        assert_status(xfer_allreduce(member->team, in, out, LARGE, XFER_UINT8, XFER_MAX, PATIENCE_MS),
                      status);
    barrier(member->parent);
    if (member->rank != 2)
        assert_blank(out, LARGE);
}

TEST(a_cancel_or_a_deadline_ends_every_members_requests)
{
    for (uint64_t how = 0; how < 4; how++) {
        struct crew crew = {.ranks = 3, .run = give_up};
        crew_start(&crew);
        for (int rank = 0; rank < crew.ranks; rank++)
            tell_number(crew.members[rank], how);
        for (int i = 0; i < 3; i++)
            crew_barrier(&crew);
        crew_finish(&crew);
    }
}

static void note_failure(void *ended, const xfer_result *result)
{
    assert_int_not_equal(result->status, 0);
    ++*(atomic_int *)ended;
}

/* Rank 1 joins none of them. */
static void abort_with_requests(struct member *member)
{
    xfer_team *teams[] = {member->team, NULL};
    atomic_int ended = 0;
    assert_ok(xfer_team_split(member->team, 0, 0, PATIENCE_MS, &teams[1]));
    barrier(member->parent);
    if (member->rank == 1)
        barrier(member->parent);
    for (int i = 0; member->rank == 0 && i < 6; i++)
        assert_ok(xfer_collective_start(teams[i % 2], COLLECTIVE(XFER_BARRIER),
                                        OPTIONS(.on_end = note_failure, .context = &ended), NULL));
    assert_ok(xfer_team_close(member->team, XFER_ABORT, PATIENCE_MS));
    member->team = NULL;
    assert_int_equal(ended, member->rank ? 0 : 6);
    if (member->rank == 0)
        barrier(member->parent);
}

TEST(an_aborting_close_ends_the_requests_of_the_team_and_its_subteams)
{
    struct crew crew = {.ranks = 2, .run = abort_with_requests};
    crew_start(&crew);
    crew_barrier(&crew);
    crew_barrier(&crew);
    crew_finish(&crew);
}

static void differ_in_one_count(struct member *member)
{
    static char in[2 * MIB], out[2 * MIB];
    uint64_t usual = hear_number(member->parent);
    uint64_t in_counts[] = {usual, usual}, out_counts[] = {usual - member->rank, usual};
    int status = xfer_wait(post_collective(member->team,
                                           COLLECTIVE(XFER_ALLTOALLV, 0, in, out, .in_counts = in_counts,
                                                      .out_counts = out_counts),
                                           NULL),
                           PATIENCE_MS, NULL);
    assert_status(status || member->rank ? status : xfer_barrier(member->team, PATIENCE_MS), -EPROTO);
    assert_error_names("different arguments");
    barrier(member->parent);
}

TEST(members_that_differ_in_one_of_their_counts_are_told)
{
    for (uint64_t usual = 16; usual <= MIB; usual *= 256) {
        struct crew crew = {.ranks = 2, .run = differ_in_one_count};
        crew_start(&crew);
        for (int rank = 0; rank < crew.ranks; rank++)
            tell_number(crew.members[rank], usual);
        crew_barrier(&crew);
        crew_finish(&crew);
    }
}

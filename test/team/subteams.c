/* Splitting a team. */
#include "fault/namespaces.h"
#include "team/crew.h"
#include <pthread.h>
#include <unistd.h>

#define ROUNDS 200

static struct member split(const struct member *member, int color, int key)
{
    xfer_team *team;
    assert_ok(xfer_team_split(member->team, color, key, PATIENCE_MS, &team));
    struct member part = member_of(team, member->parent);
    assert_ptr_equal(part.agent, member->agent);
    return part;
}

/* `expected` has the members' ranks in the team that was opened. */
static void assert_members(const struct member *part, int own, const int *expected, int count)
{
    int found[CREW_MAX];
    assert_int_equal(part->ranks, count);
    assert_int_equal(expected[part->rank], own);
    assert_ok(xfer_allgather(part->team, &own, found, sizeof own, PATIENCE_MS));
    assert_memory_equal(found, expected, count * sizeof *found);
}

static void split_twice(struct member *member)
{
    static const int keys[] = {5, 0, -1, 0, 5, INT32_MIN, 0};
    xfer_team *none = member->team;
    xfer_peer *as_part, *as_whole;
    int rank = member->rank;
    assert_status(xfer_team_split(member->team, -3, 0, 0, &none), -EINVAL);
    assert_status(xfer_team_split(member->team, 0, 0, 0, NULL), -EINVAL);
    if (rank == 6) {
        assert_ok(xfer_team_split(member->team, XFER_NO_TEAM, 0, PATIENCE_MS, &none));
        assert_null(none);
        return;
    }
    const int *order = rank % 2 ? (const int[]){5, 1, 3} : (const int[]){2, 0, 4};
    struct member half = split(member, rank % 2 * INT32_MAX, keys[rank]);
    assert_members(&half, rank, order, 3);
    assert_ok(xfer_team_peer(half.team, 0, &as_part));
    assert_ok(xfer_team_peer(member->team, order[0], &as_whole));
    assert_ptr_equal(as_part, as_whole);

    struct member rest = split(&half, half.rank > 0, -half.rank);
    assert_ok(xfer_team_close(half.team, 0, PATIENCE_MS));
    assert_status(xfer_barrier(half.team, 0), -EBADF);
    if (half.rank)
        assert_members(&rest, rank, (int[]){order[2], order[1]}, 2);
    else
        assert_members(&rest, rank, order, 1);

    assert_ok(xfer_team_close(member->team, 0, PATIENCE_MS));
    member->team = NULL;
    assert_status(xfer_team_close(rest.team, 0, 0), -EBADF);
}

TEST(members_are_grouped_by_color_and_ranked_by_key)
{
    crew_run(7, split_twice);
}

static void take_a_host_name(int rank)
{
    enter_namespaces(CLONE_NEWUTS);
    assert_return_code(sethostname(rank % 2 ? "node1" : "node0", 5), errno);
}

static void split_by_host(struct member *member)
{
    struct member host = split(member, XFER_BY_HOST, 0);
    assert_members(&host, member->rank, (int[]){member->rank % 2, member->rank % 2 + 2}, 2);
}

TEST(members_are_grouped_by_host)
{
    struct crew crew = {.ranks = 4, split_by_host, .providers = "tcp", .prepare = take_a_host_name};
    require_namespaces(CLONE_NEWUTS);
    crew_start(&crew);
    crew_finish(&crew);
}

static void *add_up(void *argument)
{
    const struct member *part = argument;
    for (int round = 0; round < thinned(ROUNDS, 10); round++) {
        int sum = round;
        if (round % 2)
            assert_ok(xfer_allreduce(part->team, &sum, &sum, 1, XFER_INT32, XFER_SUM, PATIENCE_MS));
        else
            assert_done(post_collective(
                part->team, COLLECTIVE(XFER_ALLREDUCE, 0, &sum, &sum, 1, XFER_INT32, XFER_SUM), NULL));
        assert_int_equal(sum, round * part->ranks);
    }
    return NULL;
}

static void use_a_grid(struct member *member)
{
    struct member parts[2];
    pthread_t threads[2];
    parts[0] = split(member, member->rank / 3, 0);
    parts[1] = split(member, member->rank % 3, 0);
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_up, &parts[i]), 0);
    add_up(member);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}

TEST(rows_columns_and_the_whole_run_at_once_on_three_threads)
{
    crew_run(6, use_a_grid);
}

static void post_in_opposite_orders(struct member *member)
{
    xfer_team *teams[2];
    xfer_request *requests[2];
    int sums[] = {1, 10};
    for (int i = 0; i < 2; i++)
        teams[i] = split(member, 0, 0).team;
    for (int i = member->rank, left = 2; left; i = !i, left--)
        requests[i] = post_collective(
            teams[i], COLLECTIVE(XFER_ALLREDUCE, 0, &sums[i], &sums[i], 1, XFER_INT32, XFER_SUM), NULL);
    assert_done(requests[0]);
    assert_done(requests[1]);
    assert_true(sums[0] == 2 && sums[1] == 20);
}

TEST(two_teams_of_the_same_members_keep_their_messages_apart)
{
    crew_run(2, post_in_opposite_orders);
}

static void split_often(struct member *member)
{
    size_t requests = 0;
    for (int round = 0; round < thinned(ROUNDS, 10); round++) {
        assert_ok(xfer_team_close(split(member, 0, round * member->rank).team, 0, PATIENCE_MS));
        requests = round ? requests : agent_info(member->agent).requests;
    }
    /* The margin is for sends that are about to end. */
    assert_in_range(agent_info(member->agent).requests, 1, requests + 2);
}

TEST(a_closed_subteam_leaves_no_request_behind)
{
    crew_run(3, split_often);
}

static void count_end(void *ended, const xfer_result *result)
{
    assert_status(result->status, -ECONNABORTED);
    ++*(int *)ended;
}

static void abort_with_many_posted(struct member *member)
{
    xfer_team *part = split(member, 0, 0).team;
    int ended = 0, posted = member->rank ? 0 : ROUNDS;
    assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    for (int i = 0; i < posted; i++)
        assert_ok(xfer_collective_start(part, COLLECTIVE(XFER_BARRIER),
                                        OPTIONS(.on_end = count_end, .context = &ended), NULL));
    if (posted)
        assert_ok(xfer_team_close(part, XFER_ABORT, PATIENCE_MS));
    assert_int_equal(ended, posted);
}

TEST(the_collectives_of_a_broken_subteam_end_before_its_close)
{
    struct crew crew = {.ranks = 2, abort_with_many_posted, XFER_MANUAL};
    crew_start(&crew);
    crew_finish(&crew);
}

static void *wait_until_aborted(void *team)
{
    assert_status(xfer_barrier(team, PATIENCE_MS), -ECONNABORTED);
    return NULL;
}

/* Rank 1 stays out of the barrier. It sees from the first message that rank 0 is inside. */
static void close_around_a_call(struct member *member)
{
    xfer_team *part = split(member, 0, 0).team;
    pthread_t thread;
    assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    if (member->rank == 0)
        assert_int_equal(pthread_create(&thread, NULL, wait_until_aborted, part), 0);
    else
        assert_ok(xfer_probe(member->agent, NULL, 0, 0, OPTIONS(.channel = XFER_TEAM_CHANNEL), PATIENCE_MS,
                             SIZED(xfer_result, .status = 0)));
    barrier(member->parent);
    if (member->rank == 0) {
        assert_status(xfer_team_close(member->team, XFER_ABORT, PATIENCE_MS), -EDEADLK);
        assert_ok(xfer_team_abort(part));
        pthread_join(thread, NULL);
    }
}

TEST(a_team_does_not_close_under_a_blocking_call_of_its_subteam)
{
    struct crew crew = {.ranks = 2, .run = close_around_a_call};
    crew_start(&crew);
    crew_barrier(&crew);
    crew_finish(&crew);
}

static void outlive_a_subteam(struct member *member)
{
    struct member all = split(member, 0, 0), half = split(member, member->rank / 2, 0);
    if (member->rank == 1) {
        assert_ok(xfer_team_close(all.team, XFER_ABORT, PATIENCE_MS));
    } else {
        assert_status(xfer_barrier(all.team, PATIENCE_MS), -ECONNABORTED);
        assert_ok(xfer_team_close(all.team, 0, PATIENCE_MS));
    }
    assert_status(xfer_barrier(all.team, 0), -EBADF);
    assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    barrier(member->parent);
    if (member->rank == 3)
        sleep_forever();
    assert_status(xfer_barrier(member->team, PATIENCE_MS), -ECONNRESET);
    assert_status(xfer_barrier(half.team, PATIENCE_MS), member->rank == 2 ? -ECONNRESET : 0);
    assert_ok(xfer_team_close(half.team, 0, PATIENCE_MS));
    barrier(member->parent);
}

TEST(an_abort_breaks_one_team_and_a_death_only_those_of_the_dead)
{
    struct crew crew = {.ranks = 4, .run = outlive_a_subteam};
    crew_start(&crew);
    crew_barrier(&crew);
    child_kill(crew.members[3]);
    crew_barrier(&crew);
    crew_finish(&crew);
}

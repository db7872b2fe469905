/* Members that die, stall or disagree. Survivors stay until all have failed, since their leaving would end
 * the others' waits by itself. */
#include "team/crew.h"
#include <string.h>

#define VICTIM 2
/* Too many for one message, but not for the same algorithm. */
#define MANY 1000
#define LARGE (1 << 20)

static void stay_broken(struct member *member, int status, const char *cause)
{
    xfer_team_info info = {.size = sizeof info};
    assert_error_names(cause);
    assert_status(xfer_barrier(member->team, PATIENCE_MS), status);
    assert_error_names(cause);
    assert_ok(xfer_team_query(member->team, &info));
    assert_int_equal(info.status, status);
    barrier(member->parent);
}

static void outlive_an_absentee(struct member *member)
{
    if (member->rank == VICTIM)
        sleep_forever();
    barrier(member->parent);
    assert_status(xfer_barrier(member->team, XFER_FOREVER), -ECONNRESET);
    stay_broken(member, -ECONNRESET, "rank 2 is gone");
}

TEST(a_death_before_any_connection_ends_the_barrier_everywhere)
{
    for (unsigned flags = 0; flags <= XFER_MANUAL; flags += XFER_MANUAL) {
        struct crew crew = {.ranks = thinned(13, 5), outlive_an_absentee, flags};
        crew_start(&crew);
        child_kill(crew.members[VICTIM]);
        crew_barrier(&crew);
        crew_barrier(&crew);
        crew_finish(&crew);
    }
}

/* On the ring, only two members are connected to the one that dies. */
static void reduce_until_it_fails(struct member *member)
{
    unsigned char *in = buffer_patterned(LARGE, 1), *out = buffer_new(LARGE);
    int status = xfer_allreduce(member->team, in, out, LARGE, XFER_UINT8, XFER_MAX, PATIENCE_MS);
    assert_ok(status);
    assert_int_equal(agent_info(member->agent).peers, 2);
    barrier(member->parent);
    for (int64_t give_up = now_ms() + PATIENCE_MS; !status && now_ms() < give_up;)
        status = xfer_allreduce(member->team, in, out, LARGE, XFER_UINT8, XFER_MAX, XFER_FOREVER);
    assert_status(status, -ECONNRESET);
    buffer_blank(out, LARGE);
    stay_broken(member, -ECONNRESET, "rank 2 is gone");
    assert_blank(out, LARGE);
}

static void kill_one_at_work(struct crew *crew)
{
    crew_start(crew);
    crew_barrier(crew);
    sleep_ms(GLANCE_MS);
    child_kill(crew->members[VICTIM]);
    crew_barrier(crew);
    crew_finish(crew);
}

TEST(a_death_ends_an_allreduce_for_members_not_connected_to_it)
{
    kill_one_at_work(&(struct crew){.ranks = 8, reduce_until_it_fails});
    kill_one_at_work(&(struct crew){.ranks = 6, reduce_until_it_fails, .providers = "mixed"});
}

static void wait_for_a_sluggard(struct member *member)
{
    if (member->rank == VICTIM) {
        barrier(member->parent);
        return;
    }
    assert_status(xfer_barrier(member->team, member->rank == 3 ? 50 : XFER_FOREVER), -ETIMEDOUT);
    stay_broken(member, -ETIMEDOUT, "rank 3 waited in vain for rank 2");
}

static void come_too_late(struct member *member)
{
    wait_for_a_sluggard(member);
    if (member->rank != VICTIM)
        return;
    assert_status(xfer_team_close(member->team, 0, PATIENCE_MS), -ETIMEDOUT);
    assert_error_names("rank 3 waited in vain for rank 2");
    member->team = NULL;
}

TEST(one_members_timeout_ends_the_wait_of_all)
{
    struct crew crew = {.ranks = 4, come_too_late};
    crew_start(&crew);
    crew_barrier(&crew);
    crew_finish(&crew);
}

static void disagree(struct member *member)
{
    static int64_t data[MANY];
    uint64_t how = hear_number(member->parent);
    bool odd_one = member->rank == VICTIM;
    int status = xfer_allreduce(member->team, data, data,
                                !odd_one   ? 1
                                : how == 0 ? 2
                                : how == 3 ? MANY
                                           : 1,
                                odd_one && how == 1 ? XFER_DOUBLE : XFER_INT64,
                                odd_one && how == 2 ? XFER_MAX : XFER_SUM, XFER_FOREVER);
    assert_status(status, -EPROTO);
    stay_broken(member, -EPROTO, "different arguments");
}

TEST(members_that_differ_in_count_type_or_operation_are_told)
{
    for (uint64_t how = 0; how < 4; how++) {
        struct crew crew = {.ranks = 4, disagree};
        crew_start(&crew);
        for (int rank = 0; rank < crew.ranks; rank++)
            tell_number(crew.members[rank], how);
        crew_barrier(&crew);
        crew_finish(&crew);
    }
}

static void close_without_the_other(struct member *member)
{
    assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    barrier(member->parent);
    if (member->rank == 1)
        sleep_forever();
    barrier(member->parent);
    int64_t start = now_ms();
    assert_status(xfer_team_close(member->team, 0, 50), -ETIMEDOUT);
    assert_true(now_ms() - start < PATIENCE_MS / 4);
    member->team = NULL;
}

TEST(a_stopped_member_does_not_hold_up_a_close)
{
    struct crew crew = {.ranks = 2, close_without_the_other};
    crew_start(&crew);
    crew_barrier(&crew);
    child_freeze(crew.members[1]);
    barrier(crew.members[0]);
    child_finish(crew.members[0]);
    child_kill(crew.members[1]);
}

/* A fence agrees on its status by just such a reduction. */
static void leave_early(struct member *member)
{
    uint64_t most = EBUSY;
    if (member->rank == 0) {
        assert_status(xfer_team_close(member->team, 0, PATIENCE_MS), -EPROTO);
        member->team = NULL;
    } else {
        assert_status(xfer_allreduce(member->team, &most, &most, 1, XFER_UINT64, XFER_MAX, PATIENCE_MS),
                      -EPROTO);
    }
}

TEST(a_close_does_not_pass_for_an_allreduce)
{
    crew_run(2, leave_early);
}

static void fence_for_another_purpose(struct member *member)
{
    xfer_window *window;
    assert_ok(xfer_window_create(member->team, NULL, PATIENCE_MS, &window));
    uint64_t call = hear_number(member->parent);
    assert_status(call == 0   ? xfer_window_fence(window, PATIENCE_MS)
                  : call == 1 ? xfer_window_close(window, PATIENCE_MS)
                              : xfer_team_close(member->team, 0, PATIENCE_MS),
                  -EPROTO);
    if (call == 2)
        member->team = NULL;
}

TEST(a_fence_and_the_closes_do_not_pass_for_each_other)
{
    for (uint64_t call = 0; call < 3; call++) {
        struct crew crew = {.ranks = 2, fence_for_another_purpose};
        crew_start(&crew);
        tell_number(crew.members[0], call);
        tell_number(crew.members[1], (call + 1) % 3);
        crew_finish(&crew);
    }
}

static void create_a_window_alone(struct member *member)
{
    char keys[2][XFER_REGION_KEY_SIZE] = {{0}};
    xfer_window *window;
    assert_status(member->rank
                      ? xfer_allgather(member->team, keys[1], keys, XFER_REGION_KEY_SIZE, PATIENCE_MS)
                      : xfer_window_create(member->team, NULL, PATIENCE_MS, &window),
                  -EPROTO);
}

TEST(creating_a_window_does_not_pass_for_an_allgather)
{
    crew_run(2, create_a_window_alone);
}

/* Rank 2 makes no progress, so the atomic of rank 0 stays pending. */
static void fence_behind_an_atomic(struct member *member)
{
    xfer_region *mine = region_register(member->agent, buffer_new(MANY), MANY, NULL), *theirs;
    xfer_window *window;
    assert_ok(xfer_window_create(member->team, mine, PATIENCE_MS, &window));
    barrier(member->parent);
    if (member->rank == 0) {
        assert_ok(xfer_window_at(window, VICTIM, &theirs));
        assert_ok(xfer_atomic(theirs, 0, 8, XFER_SUM, 1, 0, NULL, NULL));
    }
    if (member->rank != VICTIM)
        assert_status(xfer_window_fence(window, member->rank ? 50 : XFER_FOREVER), -ETIMEDOUT);
    barrier(member->parent);
    if (member->rank == VICTIM)
        assert_int_not_equal(xfer_window_fence(window, PATIENCE_MS), 0);
}

TEST_WITHIN(one_members_timeout_ends_a_fence_that_waits_for_transfers, 15)
{
    struct crew crew = {.ranks = 3, fence_behind_an_atomic, XFER_MANUAL};
    crew_start(&crew);
    crew_barrier(&crew);
    crew_barrier(&crew);
    crew_finish(&crew);
}

static void abort_or_wait(struct member *member)
{
    xfer_peer *peer;
    assert_ok(xfer_team_peer(member->team, 0, &peer));
    assert_status(xfer_peer_close(peer, XFER_ABORT, 0), -EPERM);
    assert_status(xfer_peer_close_after(peer, 0, 0), -EPERM);
    /* An abort waits only briefly for new connections, and an RDMA port may take longer to open. */
    if (testing_rdma())
        assert_ok(xfer_barrier(member->team, PATIENCE_MS));
    barrier(member->parent);
    if (member->rank == 1) {
        assert_status(xfer_team_close(member->team, XFER_FORCE, 0), -EINVAL);
        assert_ok(xfer_team_close(member->team, XFER_ABORT, PATIENCE_MS));
        member->team = NULL;
    } else {
        assert_status(xfer_barrier(member->team, XFER_FOREVER), -ECONNABORTED);
        assert_non_null(strstr(xfer_error(), "rank 1"));
    }
}

TEST(a_member_may_abort_the_team_but_not_close_its_peers)
{
    struct crew crew = {.ranks = 3, .run = abort_or_wait};
    crew_start(&crew);
    crew_barrier(&crew);
    crew_finish(&crew);
}

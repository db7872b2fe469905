/* The schedules of whole teams, run in one process. That checks teams too large to start, and counts rounds
 * and bytes, which do not depend on the machine. A send here waits for its receive, as a long one does. */
#include "team/plan.h"
#include "team/trial.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define WATCHDOG_SECONDS 300

struct player {
    struct plan plan;
    size_t next;
    const struct action *open[2 * ROUND_MAX]; /* the messages of this round, or NULL once they have moved */
    size_t posted, moved;
    unsigned rounds, heard; /* before this one: its own, and those of the latest member that it heard from */
    uint64_t sent;
};

struct cost {
    unsigned rounds; /* the longest chain of them */
    uint64_t sent;   /* the most bytes that one member sends */
};

static xfer_agent *agent;

static char *address_of(const struct player *player, place at)
{
    return player->plan.buffers[buffer_of(at)] + offset_of(at);
}

static void check_bounds(const struct player *player, place at, uint64_t length)
{
    assert_true(buffer_of(at) != buffer_of(SCRATCH) ||
                offset_of(at) + length <= player->plan.schedule.scratch_length);
}

static void meet_partner(struct player *players, int rank, size_t index, bool with_data)
{
    struct player *player = &players[rank];
    const struct action *ours = player->open[index];
    struct player *partner = &players[ours->rank];
    for (size_t i = 0; i < partner->posted; i++) {
        const struct action *theirs = partner->open[i];
        if (!theirs || theirs->rank != rank || theirs->kind == ours->kind)
            continue;
        bool sends = ours->kind == SEND;
        struct player *sender = sends ? player : partner, *receiver = sends ? partner : player;
        assert_int_equal(ours->length, theirs->length);
        if (with_data)
            memcpy(address_of(receiver, (sends ? theirs : ours)->to),
                   address_of(sender, (sends ? ours : theirs)->from), ours->length);
        receiver->heard = MAX(receiver->heard, sender->rounds);
        sender->sent += ours->length;
        player->open[index] = partner->open[i] = NULL;
        player->moved++;
        partner->moved++;
        return;
    }
}

/* The engine's arrays rely on these limits. */
static void check_round(const struct player *player, const struct action *action)
{
    int alike = 1, from_one = 1;
    for (const struct action *earlier = action; earlier-- > player->plan.schedule.actions;) {
        if (earlier->kind == WAIT)
            break;
        alike += earlier->kind == action->kind;
        from_one += earlier->kind == RECEIVE && action->kind == RECEIVE && earlier->rank == action->rank;
        assert_false(earlier->kind == COPY && player->posted && earlier + 1 == action);
    }
    assert_in_range(alike, 1, ROUND_MAX);
    assert_in_range(from_one, 1, 2);
}

static bool end_round(struct player *player)
{
    if (player->moved < player->posted)
        return false;
    if (player->posted)
        player->rounds = MAX(player->rounds, player->heard) + 1;
    player->posted = player->moved = 0;
    return true;
}

/* Returns whether it took an action. */
static bool play(struct player *players, int rank, bool with_data)
{
    struct player *player = &players[rank];
    const struct schedule *schedule = &player->plan.schedule;
    size_t first = player->next;
    for (; player->next < schedule->count; player->next++) {
        const struct action *action = &schedule->actions[player->next];
        check_bounds(player, action->to, action->length);
        check_bounds(player, action->from, action->length);
        if (action->kind == WAIT && !end_round(player))
            break;
        if (action->kind == SEND || action->kind == RECEIVE) {
            check_round(player, action);
            player->open[player->posted++] = action;
            meet_partner(players, rank, player->posted - 1, with_data);
        } else if (with_data && action->kind == COPY) {
            memmove(address_of(player, action->to), address_of(player, action->from), action->length);
        } else if (with_data && action->kind == COMBINE) {
            player->plan.combiner.run(address_of(player, action->to), address_of(player, action->from),
                                      address_of(player, action->with), action->length);
        }
    }
    return player->next != first;
}

static void join(struct player *players, int rank, int ranks, const xfer_collective *call)
{
    players[rank].plan.schedule = (struct schedule){.rank = rank, ranks};
    assert_ok(plan_collective(&players[rank].plan, agent, call));
    assert_int_equal(players[rank].plan.signature, players[0].plan.signature);
}

static struct cost play_all(struct player *players, int ranks, bool with_data)
{
    struct cost cost = {0};
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < ranks; rank++)
            moved |= play(players, rank, with_data);
    }
    for (struct player *player = players; player < players + ranks; player++) {
        assert_true(player->next == player->plan.schedule.count && end_round(player));
        cost = (struct cost){MAX(cost.rounds, player->rounds), MAX(cost.sent, player->sent)};
        free(player->plan.schedule.actions);
    }
    return cost;
}

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        fail_at(HERE, "out of memory");
    return memory;
}

static void check(const struct trial *trial)
{
    struct player *players = allocate((size_t)trial->ranks, sizeof *players);
    struct role *roles = allocate((size_t)trial->ranks, sizeof *roles);
    for (int rank = 0; rank < trial->ranks; rank++) {
        struct role *role = &roles[rank];
        struct plan *plan = &players[rank].plan;
        *role = role_in(trial, rank);
        role_place(role, role->images[0].before, role->images[1].before);
        join(players, rank, trial->ranks, &role->call);
        plan->buffers[buffer_of(SCRATCH)] = allocate(plan->schedule.scratch_length, 1);
    }
    play_all(players, trial->ranks, true);
    for (int rank = 0; rank < trial->ranks; rank++) {
        for (const struct image *image = roles[rank].images; image < roles[rank].images + 2; image++)
            if (memcmp(image->before, image->after, image->length) != 0)
                fail_at(HERE, "kind %d of %zu elements, with seed %zu, is wrong on rank %d of %d",
                        trial->kind, (size_t)trial->count, (size_t)trial->seed, rank, trial->ranks);
        free(players[rank].plan.buffers[buffer_of(SCRATCH)]);
        role_free(&roles[rank]);
    }
    free(players);
    free(roles);
}

static void each_kind_is_right_in_large_teams(void **state)
{
    static const int sizes[] = {10, 11, 12, 13, 15, 16, 17, 24, 31, 33, 100, 257, 300};
    uint64_t random = test_seed();
    (void)state;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        EACH_KIND (kind) {
            bool has_one_block = kind == XFER_BROADCAST || kind == XFER_REDUCE || kind == XFER_ALLREDUCE;
            uint64_t ranks = (uint64_t)sizes[i], most = 2 * MIB / ranks / (has_one_block ? 1 : ranks);
            for (uint64_t bound = 3; bound < 2 * most; bound *= 7) {
                uint64_t count = bound / 2 + random_below(&random, bound / 2);
                check(&(struct trial){kind, sizes[i], count, (uint32_t)random_next(&random)});
            }
        }
    }
}

/* No buffer is touched, so they need not exist. */
static struct cost cost_of(xfer_collective_kind kind, int ranks, uint64_t length)
{
    struct player *players = allocate((size_t)ranks, sizeof *players);
    xfer_collective call = {
        .kind = kind, 0, (void *)0x100000000000, (void *)0x200000000000, length, XFER_UINT8, XFER_SUM};
    for (int rank = 0; rank < ranks; rank++)
        join(players, rank, ranks, &call);
    struct cost cost = play_all(players, ranks, false);
    free(players);
    return cost;
}

static const int teams[] = {3, 8, 9, 64, 500};

static unsigned log2_up(int ranks)
{
    return 32 - (unsigned)__builtin_clz((unsigned)ranks - 1);
}

/* No algorithm takes fewer than log2(ranks) rounds of one message each. */
static void short_data_takes_a_logarithm_of_rounds(void **state)
{
    static const xfer_collective_kind kinds[] = {XFER_BARRIER, XFER_BROADCAST,      XFER_GATHER,
                                                 XFER_SCATTER, XFER_ALLGATHER,      XFER_ALLTOALL,
                                                 XFER_REDUCE,  XFER_REDUCE_SCATTER, XFER_ALLREDUCE};
    (void)state;
    for (size_t i = 0; i < COUNT_OF(teams); i++)
        for (size_t k = 0; k < COUNT_OF(kinds); k++)
            assert_in_range(cost_of(kinds[k], teams[i], 8).rounds, 1, log2_up(teams[i]) + 1);
}

/* The least is a block for each other member. An allreduce needs that twice, for blocks of 1/ranks. */
static void longer_data_moves_the_fewest_bytes(void **state)
{
    static const struct {
        xfer_collective_kind kind;
        const char *name;
    } kinds[] = {{XFER_ALLREDUCE, "allreduce"},
                 {XFER_REDUCE_SCATTER, "reduce-scatter"},
                 {XFER_ALLGATHER, "allgather"},
                 {XFER_ALLTOALL, "alltoall"}};
    (void)state;
    print_message("%-15s %6s %10s %7s %16s\n", "", "ranks", "bytes", "rounds", "sent / the least");
    for (size_t k = 0; k < COUNT_OF(kinds); k++) {
        for (size_t i = 0; i < COUNT_OF(teams); i++) {
            for (uint64_t length = 8; length <= 16 * MIB; length *= length == 8 ? 8192 : 256) {
                uint64_t ranks = (uint64_t)teams[i], least = (ranks - 1) * length;
                if (kinds[k].kind == XFER_ALLREDUCE)
                    least = 2 * least / ranks;
                else if (ranks * length > 1024 * MIB)
                    continue;
                struct cost cost = cost_of(kinds[k].kind, teams[i], length);
                print_message("%-15s %6d %10zu %7u %16.2f\n", kinds[k].name, teams[i], (size_t)length,
                              cost.rounds, (double)cost.sent / (double)least);
                if (length > 8)
                    assert_in_range(cost.sent, least, least + least / 100);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_kind_is_right_in_large_teams),
                                       cmocka_unit_test(short_data_takes_a_logarithm_of_rounds),
                                       cmocka_unit_test(longer_data_moves_the_fewest_bytes)};
    alarm((unsigned)slowed(WATCHDOG_SECONDS));
    assert_ok(
        xfer_agent_open(CONFIG(.flags = XFER_SINGLE_THREAD, .providers = "shm", .devices = "lo"), &agent));
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return xfer_agent_close(agent, 0, 0) || failed;
}

/* Every kind of collective against the serial result, in host memory or with TEST_MEMORY in a GPU's. */
#include "team/crew.h"
#include "team/trial.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Elements in a block: none, in a head, in an eager body, in runs or a rendezvous, and around a ring. */
static const uint64_t counts[] = {0, 1, 61, 700, 9001, 21011};
#define SEVERAL_CHUNKS 150001

struct attempt {
    struct role role;
    void *memory[2];
};

/* A buffer that the seed leaves in its image is host memory, so the kinds of memory mix. */
static struct attempt prepare(const struct trial *trial, int rank)
{
    struct attempt attempt = {.role = role_in(trial, rank)};
    for (int i = 0; i < 2; i++) {
        const struct image *image = &attempt.role.images[i];
        attempt.memory[i] = image->before;
        if ((trial->seed + 3 * (uint64_t)rank + (uint64_t)i) % 4) {
            attempt.memory[i] = buffer_new(image->length);
            buffer_write(attempt.memory[i], image->before, image->length);
        }
    }
    role_place(&attempt.role, attempt.memory[0], attempt.memory[1]);
    return attempt;
}

static void discard(struct attempt *attempt)
{
    for (int i = 0; i < 2; i++)
        if (attempt->memory[i] != attempt->role.images[i].before)
            buffer_free(attempt->memory[i]);
    role_free(&attempt->role);
}

static int post_and_wait(xfer_team *team, const xfer_collective *call)
{
    xfer_request *request;
    int status = xfer_collective_start(team, call, NULL, &request);
    return status ? status : xfer_wait(request, PATIENCE_MS, NULL);
}

static int run(xfer_team *team, const xfer_collective *call, bool blocking)
{
    switch (blocking ? call->kind : XFER_GATHER) {
    case XFER_BARRIER:
        return xfer_barrier(team, PATIENCE_MS);
    case XFER_BROADCAST:
        return xfer_broadcast(team, call->out, 4 * call->count, call->root, PATIENCE_MS);
    case XFER_ALLGATHER:
        return xfer_allgather(team, call->in, call->out, 4 * call->count, PATIENCE_MS);
    case XFER_ALLTOALL:
        return xfer_alltoall(team, call->in, call->out, 4 * call->count, PATIENCE_MS);
    case XFER_REDUCE_SCATTER:
        return xfer_reduce_scatter(team, call->in, call->out, call->count, call->type, call->op, PATIENCE_MS);
    case XFER_ALLREDUCE:
        return xfer_allreduce(team, call->in, call->out, call->count, call->type, call->op, PATIENCE_MS);
    default:
        return post_and_wait(team, call);
    }
}

/* Some members block while others post. */
static int try(const struct member *member, const struct trial *trial)
{
    struct attempt attempt = prepare(trial, member->rank);
    int status = run(member->team, &attempt.role.call, (trial->seed / 4 + (uint64_t)member->rank) % 2);
    for (int i = 0; !status && i < 2; i++) {
        const struct image *image = &attempt.role.images[i];
        if (attempt.memory[i] != image->before)
            buffer_read(attempt.memory[i], image->before, image->length);
        if (memcmp(image->before, image->after, image->length) != 0)
            fail_at(HERE, "kind %d of %zu elements, with seed %zu, is wrong on rank %d of %d", trial->kind,
                    (size_t)trial->count, (size_t)trial->seed, member->rank, member->ranks);
    }
    discard(&attempt);
    return status;
}

static void try_each_kind(struct member *member)
{
    uint64_t random = test_seed() + (uint64_t)member->ranks;
    EACH_KIND (kind) {
        bool has_one_block = kind == XFER_BROADCAST || kind == XFER_REDUCE || kind == XFER_ALLREDUCE;
        struct trial trial = {kind, member->ranks, 0, 0};
        for (size_t i = 0; i < COUNT_OF(counts) + (member->ranks <= 3); i++) {
            trial.count = i < COUNT_OF(counts) ? counts[i] : SEVERAL_CHUNKS;
            trial.count = has_one_block && i > 3 ? trial.count * (uint64_t)member->ranks + 1 : trial.count;
            trial.seed = (uint32_t)random_next(&random);
            assert_ok(try(member, &trial));
        }
    }
}

TEST_WITHIN(each_kind_is_right_for_1_to_9_members, 240)
{
    for (int ranks = 1; ranks <= thinned(9, 4); ranks++)
        if (buffer_memory() == XFER_MEMORY_HOST || ranks <= 3 || ranks == 9) /* a stand-in GPU is slow */
            crew_run(ranks, try_each_kind);
}

/* A blocking call may keep its schedule, while the root, the memory and the overlap of its buffers change. */
static void try_one_shape_often(struct member *member)
{
    EACH_KIND (kind) {
        for (uint64_t round = 0; round < 48; round++)
            assert_ok(try(member,
                          &(struct trial){kind, member->ranks, counts[2 + round / 24], test_seed() + round}));
    }
}

TEST(a_repeated_collective_follows_its_new_buffers)
{
    crew_run(3, try_one_shape_often);
}

TEST(each_kind_is_right_over_mixed_providers_with_no_progress_thread)
{
    struct crew crew = {.ranks = 4, try_each_kind, XFER_SINGLE_THREAD, "mixed"};
    crew_start(&crew);
    crew_finish(&crew);
}

static int victim_of(const struct trial *trial)
{
    return (int)(trial->seed % (uint64_t)trial->ranks);
}

/* Survivors stay until all have failed, since their leaving would end the others' waits by itself. */
static void try_until_it_fails(struct member *member)
{
    struct trial trial;
    char cause[32];
    hear(member->parent, &trial, sizeof trial);
    snprintf(cause, sizeof cause, "rank %d is gone", victim_of(&trial));
    int status = try(member, &trial);
    assert_ok(status);
    barrier(member->parent);
    for (int64_t give_up = now_ms() + PATIENCE_MS; !status && now_ms() < give_up;) {
        trial.seed++;
        status = try(member, &trial);
    }
    assert_status(status, -ECONNRESET);
    assert_error_names(cause);
    barrier(member->parent);
}

TEST_WITHIN(a_death_in_each_kind_fails_every_survivor_and_gives_no_wrong_result, 240)
{
    uint64_t random = test_seed();
    EACH_KIND (kind) {
        struct trial trial = {kind, 2 + (int)kind % thinned(8, 3), 0, 0};
        struct crew crew = {.ranks = trial.ranks, try_until_it_fails, kind % 3 ? 0 : XFER_MANUAL};
        trial.count = counts[2 + random_below(&random, COUNT_OF(counts) - 2)];
        trial.seed = (uint32_t)random_next(&random);
        crew_start(&crew);
        for (int rank = 0; rank < crew.ranks; rank++)
            tell(crew.members[rank], &trial, sizeof trial);
        crew_barrier(&crew);
        sleep_ms((int)random_below(&random, GLANCE_MS));
        child_kill(crew.members[victim_of(&trial)]);
        crew_barrier(&crew);
        crew_finish(&crew);
    }
}

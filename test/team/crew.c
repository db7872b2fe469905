#include "team/crew.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CARD_MAX 256

struct orders {
    int rank, ranks;
    unsigned flags;
    uintptr_t run, prepare; /* as distances from a function, since each process loads at another address */
    char providers[32];
};

struct post {
    struct process *parent;
    int ranks;
};

static int gather_through_parent(void *context, const void *mine, void *all, size_t length)
{
    const struct post *post = context;
    tell_number(post->parent, length);
    tell(post->parent, mine, length);
    hear(post->parent, all, length * (size_t)post->ranks);
    return 0;
}

struct member member_of(xfer_team *team, struct process *parent)
{
    xfer_team_info info = {.size = sizeof info};
    assert_ok(xfer_team_query(team, &info));
    return (struct member){team, info.agent, info.rank, info.ranks, parent};
}

xfer_request *post_collective(xfer_team *team, const xfer_collective *collective, const xfer_options *options)
{
    xfer_request *request;
    assert_ok(xfer_collective_start(team, collective, options, &request));
    return request;
}

static void be_member(struct process *parent)
{
    struct orders orders;
    xfer_team *team;
    hear(parent, &orders, sizeof orders);
    if (orders.prepare)
        ((void (*)(int))((uintptr_t)be_member + orders.prepare))(orders.rank);
    xfer_team_config config = {sizeof config,
                               CONFIG(.flags = orders.flags, .providers = orders.providers),
                               orders.rank,
                               orders.ranks,
                               .allgather = gather_through_parent,
                               .context = &(struct post){parent, orders.ranks}};
    assert_ok(xfer_team_open(&config, PATIENCE_MS, &team));
    struct member member = member_of(team, parent);
    assert_int_equal(member.rank, orders.rank);
    assert_int_equal(member.ranks, orders.ranks);
    ((member_main *)((uintptr_t)be_member + orders.run))(&member);
    if (member.team)
        assert_ok(xfer_team_close(member.team, 0, PATIENCE_MS));
}

const char *const *built_providers(size_t *count)
{
    static const char *const providers[] = {
        "shm",
#ifdef HAVE_UCX
        "ucx",
#endif
#ifdef HAVE_LIBFABRIC
        "ofi",
#endif
    };
    *count = COUNT_OF(providers);
    return providers;
}

/* Rank 0 allows all. The others prefer one each, and share the last so that any two can connect. */
static void choose_providers(const struct crew *crew, struct orders *orders)
{
    size_t count;
    const char *const *built = built_providers(&count);
    if (!crew->providers || strcmp(crew->providers, "mixed") != 0)
        snprintf(orders->providers, sizeof orders->providers, "%s",
                 crew->providers ? crew->providers : tested_provider());
    else if (orders->rank == 0)
        snprintf(orders->providers, sizeof orders->providers, "all");
    else
        snprintf(orders->providers, sizeof orders->providers, "%s,%s", built[(size_t)orders->rank % count],
                 built[count - 1]);
}

void crew_start(struct crew *crew)
{
    char cards[CREW_MAX * CARD_MAX];
    size_t length = 0;
    for (int rank = 0; rank < crew->ranks; rank++) {
        struct orders orders = {rank,
                                crew->ranks,
                                crew->flags,
                                (uintptr_t)crew->run - (uintptr_t)be_member,
                                crew->prepare ? (uintptr_t)crew->prepare - (uintptr_t)be_member : 0,
                                ""};
        choose_providers(crew, &orders);
        crew->members[rank] = child_start(be_member);
        tell(crew->members[rank], &orders, sizeof orders);
    }
    for (int rank = 0; rank < crew->ranks; rank++) {
        length = hear_number(crew->members[rank]);
        assert_in_range(length, 1, CARD_MAX);
        hear(crew->members[rank], cards + (size_t)rank * length, length);
    }
    for (int rank = 0; rank < crew->ranks; rank++)
        tell(crew->members[rank], cards, (size_t)crew->ranks * length);
}

void crew_barrier(struct crew *crew)
{
    uint64_t mark = 0;
    for (int rank = 0; rank < crew->ranks; rank++)
        if (crew->members[rank]->pid)
            mark = hear_number(crew->members[rank]);
    for (int rank = 0; rank < crew->ranks; rank++)
        if (crew->members[rank]->pid)
            tell_number(crew->members[rank], mark);
}

void crew_finish(struct crew *crew)
{
    for (int rank = 0; rank < crew->ranks; rank++)
        if (crew->members[rank]->pid)
            child_finish(crew->members[rank]);
}

void crew_run(int ranks, member_main *run)
{
    struct crew crew = {.ranks = ranks, .run = run};
    crew_start(&crew);
    crew_finish(&crew);
}

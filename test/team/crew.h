/* A team of child processes, which meet through an allgather that the test's own process serves. */
#pragma once
#include "support/harness.h"

#define CREW_MAX 64

struct member {
    xfer_team *team;
    xfer_agent *agent;
    int rank, ranks;
    struct process *parent;
};

typedef void member_main(struct member *member);

struct crew {
    int ranks;
    member_main *run;
    unsigned flags;            /* of the members' agents */
    const char *providers;     /* by default those under test; with "mixed", the ranks differ */
    void (*prepare)(int rank); /* if set, runs in each member before it opens the team */
    struct process *members[CREW_MAX];
};

/* Each member opens the team, runs, and closes the team unless it has set `team` to NULL. */
void crew_start(struct crew *crew);
void crew_finish(struct crew *crew);
void crew_run(int ranks, member_main *run);
/* Returns once all that live have called barrier() with the parent, and lets none go on before that. */
void crew_barrier(struct crew *crew);

#define COLLECTIVE(...) SIZED(xfer_collective, .kind = __VA_ARGS__)
xfer_request *post_collective(xfer_team *team, const xfer_collective *collective,
                              const xfer_options *options);

/* For a member that was started in another way. */
struct member member_of(xfer_team *team, struct process *parent);
/* "shm", and the network providers that were built. */
const char *const *built_providers(size_t *count);

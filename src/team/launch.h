/* Who the members are, and how they first hear of each other. */
#pragma once
#include "team/team.h"

#define HOST_AND_PORT_MAX 272

struct launch {
    xfer_team_config config;
    int rank, ranks;
    const struct launcher_module *module; /* or NULL */
    int pmi_fd;                           /* or -1 */
    char listen_at[HOST_AND_PORT_MAX], root[HOST_AND_PORT_MAX];
};

/* From the config, which may be NULL, or else from the environment. */
int launch_find(const xfer_team_config *config, struct launch *launch);
/* Fills `all` with every member's entry, in rank order. */
int launch_exchange(const struct launch *launch, const struct member_info *mine, struct member_info *all,
                    uint64_t deadline);

/* ---- pmi.c */

int pmi_exchange(const struct launch *launch, const struct member_info *mine, struct member_info *all,
                 uint64_t deadline);

/* ---- bootstrap.c */

int bootstrap_exchange(const struct launch *launch, const struct member_info *mine, struct member_info *all,
                       uint64_t deadline);
/* Closes an agent with all that it holds, and leaves xfer_error() as it was. */
void agent_discard(xfer_agent *agent, unsigned flags, int timeout_ms);

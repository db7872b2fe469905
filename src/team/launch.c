/* Telling from the config or the environment how this process was started. */
#include "team/launch.h"
#include "base/sized.h"
#include "base/text.h"
#include "module/launcher.h"
#include "module/loader.h"
#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOST_MAX 255
/* Our port is MASTER_PORT plus this. PyTorch's store takes MASTER_PORT itself, and people often give their
 * next job a port that is 1 or 100 higher. */
#define PORT_DISTANCE 1009
/* From here up, Linux may have given any port to some outgoing connection. */
#define FIRST_EPHEMERAL_PORT 32768

/* An environment variable's value, trimmed of white space. NULL if it is unset or empty. */
static const char *variable(const char *name, int *length)
{
    const char *text = secure_getenv(name);
    size_t trimmed = text ? strlen(text) : 0;
    text = text_trim(text, &trimmed);
    *length = (int)trimmed;
    return trimmed ? text : NULL;
}

static bool is_set(const char *name)
{
    int length;
    return variable(name, &length);
}

static int fail_unset(const char *name)
{
    return fail(-EINVAL, "%s is not set: a team needs RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT", name);
}

static int read_number(const char *name, int least, int most, int *number)
{
    int length;
    char *end;
    const char *text = variable(name, &length);
    if (!text)
        return fail_unset(name);
    long value = strtol(text, &end, 10);
    if (end != text + length || value < least || value > most)
        return fail(-EINVAL, "%s is \"%.*s\", not a whole number from %d to %d", name, length, text, least,
                    most);
    *number = (int)value;
    return 0;
}

/* Reads a number without checking it, for variables that may be unset or mean something else to other
 * programs. */
static long hint(const char *name)
{
    const char *text = secure_getenv(name);
    return text ? strtol(text, NULL, 10) : 0;
}

static int read_master_host(char host[HOST_MAX + 1])
{
    int length;
    const char *text = variable("MASTER_ADDR", &length);
    if (!text)
        return fail_unset("MASTER_ADDR");
    bool bracketed = length > 2 && text[0] == '[' && text[length - 1] == ']';
    if (length > HOST_MAX)
        return fail(-EINVAL, "MASTER_ADDR is longer than %d bytes", HOST_MAX);
    snprintf(host, HOST_MAX + 1, "%.*s", length - 2 * bracketed, text + bracketed);
    /* An IPv6 address has two colons or more. */
    const char *colon = strchr(host, ':');
    if (strpbrk(host, "[]/, \t") || (colon && !strchr(colon + 1, ':')))
        return fail(-EINVAL, "MASTER_ADDR is \"%.*s\": give one host, with no scheme and no port", length,
                    text);
    return 0;
}

static int find_master(struct launch *launch)
{
    char host[HOST_MAX + 1];
    struct in_addr ipv4;
    int port;
    int status = read_master_host(host);
    if (status || (status = read_number("MASTER_PORT", 1, UINT16_MAX, &port)))
        return status;
    port = port + PORT_DISTANCE < FIRST_EPHEMERAL_PORT ? port + PORT_DISTANCE : port / 2;
    /* torchrun may give a public name even to a job on one host. Use loopback there, which needs no key. */
    if (hint("LOCAL_WORLD_SIZE") == launch->ranks)
        snprintf(host, sizeof host, "127.0.0.1");
    bool ipv6 = strchr(host, ':');
    snprintf(launch->root, sizeof launch->root, ipv6 ? "[%s]:%d" : "%s:%d", host, port);
    /* A host often resolves its own name to loopback, so for a name rank 0 listens on all addresses. */
    if (ipv6 || inet_pton(AF_INET, host, &ipv4) == 1 || strcasecmp(host, "localhost") == 0)
        memcpy(launch->listen_at, launch->root, sizeof launch->root);
    else
        snprintf(launch->listen_at, sizeof launch->listen_at, "*:%d", port);
    return 0;
}

static int from_variables(struct launch *launch)
{
    int status = read_number("WORLD_SIZE", 1, RANKS_MAX, &launch->ranks);
    if (status || (status = read_number("RANK", 0, launch->ranks - 1, &launch->rank)))
        return status;
    return launch->ranks > 1 ? find_master(launch) : 0;
}

static int from_pmix(struct launch *launch)
{
    const struct module *module;
    struct signal_guard guard;
    int status = module_load("pmix", &module);
    if (status)
        return fail(status, "the launcher speaks PMIx, but %s", xfer_error());
    launch->module = (const struct launcher_module *)module;
    signal_guard_enter(&guard);
    status = launch->module->join(&launch->rank, &launch->ranks);
    signal_guard_leave(&guard);
    return status;
}

static int from_pmi(struct launch *launch)
{
    int status = read_number("PMI_SIZE", 1, RANKS_MAX, &launch->ranks);
    if (!status && !is_set("PMI_RANK"))
        return fail(-EINVAL, "PMI_FD is set, but PMI_RANK is not");
    if (status || (status = read_number("PMI_RANK", 0, launch->ranks - 1, &launch->rank)))
        return status;
    return read_number("PMI_FD", 0, INT_MAX, &launch->pmi_fd);
}

static int from_environment(struct launch *launch)
{
    /* These come first, since the workers of `srun torchrun` inherit the PMIx variables of their parent. */
    if (is_set("RANK") && is_set("WORLD_SIZE"))
        return from_variables(launch);
    if (is_set("PMIX_RANK"))
        return from_pmix(launch);
    if (is_set("RANK") || is_set("WORLD_SIZE"))
        return from_variables(launch);
    if (hint("PMI_SIZE") > 1 && is_set("PMI_FD"))
        return from_pmi(launch);
    /* Without this check, each process would form a team of one. */
    if (hint("PMI_SIZE") > 1 || hint("SLURM_STEP_NUM_TASKS") > 1 || is_set("PMI_PORT"))
        return fail(-ENOTSUP,
                    "the launcher started several processes without PMIx or PMI_FD: use srun "
                    "--mpi=pmix, mpirun or mpiexec, or give xfer_team_config an allgather callback");
    return 0;
}

static int from_config(struct launch *launch)
{
    const xfer_team_config *config = &launch->config;
    if (!config->meet_at == !config->allgather)
        return fail(-EINVAL, "with rank and ranks, xfer_team_config needs either meet_at or allgather");
    if (config->ranks < 1 || config->ranks > RANKS_MAX || config->rank < 0 || config->rank >= config->ranks)
        return fail(-EINVAL, "there can be no rank %d in a team of %d", config->rank, config->ranks);
    launch->rank = config->rank;
    launch->ranks = config->ranks;
    if (config->allgather)
        return 0;
    if (snprintf(launch->root, sizeof launch->root, "%s", config->meet_at) >= (int)sizeof launch->root)
        return fail(-EINVAL, "xfer_team_config.meet_at is too long to be host:port");
    memcpy(launch->listen_at, launch->root, sizeof launch->root);
    return 0;
}

int launch_find(const xfer_team_config *given, struct launch *launch)
{
    *launch = (struct launch){.ranks = 1, .pmi_fd = -1};
    const xfer_team_config *config = &launch->config;
    int status = sized_read(&launch->config, sizeof *config, given, "xfer_team_config");
    if (status)
        return status;
    bool explicit = config->meet_at || config->allgather || config->rank || config->ranks;
    return explicit ? from_config(launch) : from_environment(launch);
}

int launch_exchange(const struct launch *launch, const struct member_info *mine, struct member_info *all,
                    uint64_t deadline)
{
    if (launch->module)
        return launch->module->allgather(mine, all, sizeof *mine, deadline);
    if (launch->pmi_fd >= 0)
        return pmi_exchange(launch, mine, all, deadline);
    if (launch->config.allgather) {
        int status = launch->config.allgather(launch->config.context, mine, all, sizeof *mine);
        return status ? fail(-EIO, "the allgather callback returned %d", status) : 0;
    }
    if (launch->ranks > 1)
        return bootstrap_exchange(launch, mine, all, deadline);
    *all = *mine;
    return 0;
}

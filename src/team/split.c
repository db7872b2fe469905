/* Sub-teams, which share the agent and the connections of the team that was opened. */
#include "base/file.h"
#include "module/launcher.h"
#include "team/collective.h"
#include "team/turn.h"
#include <limits.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What each member tells the others. */
struct wish {
    uint64_t host; /* 0 unless the color is XFER_BY_HOST */
    uint64_t tags; /* a range that no team has, for the sub-team to take if this member is its first */
    int32_t color, key;
    int32_t rank, rank_in_root;
};

/* Containers of one machine share its boot id, but usually have names of their own, and no shared memory. */
static uint64_t host_id(void)
{
    char text[64 + HOST_NAME_MAX + 1] = "";
    size_t length = strlen(file_text(text, 64, "/proc/sys/kernel/random/boot_id"));
    gethostname(text + length, HOST_NAME_MAX);
    uint64_t hash[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
    crypto_generichash((void *)hash, sizeof hash, (void *)text, strlen(text), NULL, 0);
    return hash[0];
}

static int by_key_and_rank(const void *first, const void *second)
{
    const struct wish *a = first, *b = second;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

static int join(xfer_team *root, const struct wish *mine, struct wish *wishes, int count, xfer_team **joined)
{
    int rank = 0, ranks = 0;
    for (int i = 0; i < count; i++)
        if (wishes[i].color == mine->color && wishes[i].host == mine->host)
            wishes[ranks++] = wishes[i];
    qsort(wishes, (size_t)ranks, sizeof *wishes, by_key_and_rank);
    while (wishes[rank].rank != mine->rank)
        rank++;
    xfer_team *team = team_create(rank, ranks);
    if (!team)
        return fail_memory();
    team->agent = root->agent;
    team->root = root;
    team->tags = wishes->tags;
    team->ranks_in_root = calloc((size_t)team->ranks, sizeof *team->ranks_in_root);
    int status = team->ranks_in_root ? abort_listen(team) : fail_memory();
    if (status) {
        team_free(team);
        return status;
    }
    for (int i = 0; i < ranks; i++)
        team->ranks_in_root[i] = wishes[i].rank_in_root;
    pthread_mutex_lock(&root->lock);
    list_append(&root->subteams, &team->node);
    pthread_mutex_unlock(&root->lock);
    *joined = handle_of(team->slot);
    return 0;
}

static int split(struct blocking *call, int color, int key, xfer_team **subteam)
{
    xfer_team *team = call->team, *root = team->root ? team->root : team;
    struct wish mine = {color == XFER_BY_HOST ? host_id() : 0,
                        (++root->splits * RANKS_MAX + (uint64_t)root->rank) * TAGS_OF_A_TEAM,
                        color,
                        key,
                        team->rank,
                        root->rank};
    struct wish *wishes = calloc((size_t)team->ranks, sizeof *wishes);
    if (!wishes)
        return blocking_fail(call, fail_memory());
    int status = blocking_run(call, &(xfer_collective){.kind = XFER_ALLGATHER, 0, &mine, wishes, sizeof mine},
                              FOR_SPLIT);
    if (!status && color == XFER_NO_TEAM)
        *subteam = NULL;
    else if (!status && (status = join(root, &mine, wishes, team->ranks, subteam)))
        status = blocking_fail(call, status);
    free(wishes);
    return status;
}

int xfer_team_split(xfer_team *handle, int color, int key, int timeout_ms, xfer_team **subteam)
{
    xfer_team *team = handle_object(handle);
    struct blocking call;
    if (!team)
        return team_refuse(handle);
    if (!subteam)
        return fail(-EINVAL, "the place for the sub-team is NULL");
    if (color < 0 && color != XFER_NO_TEAM && color != XFER_BY_HOST)
        return fail(-EINVAL, "a color is 0 or more, XFER_NO_TEAM or XFER_BY_HOST, and not %d", color);
    int status = blocking_begin(&call, team, timeout_ms);
    return status ? status : blocking_end(&call, split(&call, color, key, subteam));
}

int subteam_close(xfer_team *team, int timeout_ms)
{
    if (!turns_await(team, timeout_ms))
        return fail(-EBUSY, "a failed collective of the sub-team still uses its buffers");
    windows_free(team, true);
    cancel_and_wait(team->abort_receive);
    inboxes_free(team, true);
    /* Its abort messages may still use it, so it stays until the root closes. */
    if (team->status) {
        free(team->scratch);
        team->scratch = NULL;
        handle_close(team->slot);
        team->slot = NULL;
        return 0;
    }
    pthread_mutex_lock(&team->root->lock);
    list_remove(&team->node);
    pthread_mutex_unlock(&team->root->lock);
    team_free(team);
    return 0;
}

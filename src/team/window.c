/* Windows: every member's key to one region, imported on first use. */
#include "base/clock.h"
#include "team/collective.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define FIRST_SLICE_MS 100

struct xfer_window {
    xfer_team *team;
    struct handle_slot *slot;
    struct list node;
    unsigned char (*keys)[XFER_REGION_KEY_SIZE]; /* all zeros for a member that gave no region */
    _Atomic(xfer_region *) regions[];
};

static void window_free(xfer_window *window, bool close_regions)
{
    for (int rank = 0; close_regions && rank < window->team->ranks; rank++)
        if (window->regions[rank])
            xfer_region_close(window->regions[rank], 0);
    list_remove(&window->node);
    handle_close(window->slot);
    free(window->keys);
    free(window);
}

void windows_free(xfer_team *team, bool close_regions)
{
    LIST_EACH (window, &team->windows, xfer_window, node)
        window_free(window, close_regions);
}

static int share_keys(struct blocking *call, const void *key, xfer_window **created)
{
    xfer_team *team = call->team;
    xfer_window *window = calloc(1, sizeof *window + (size_t)team->ranks * sizeof *window->regions);
    if (!window)
        return blocking_fail(call, fail_memory());
    window->team = team;
    list_init(&window->node);
    window->keys = calloc((size_t)team->ranks, XFER_REGION_KEY_SIZE);
    window->slot = handle_open(NULL, window);
    xfer_collective keys = {.kind = XFER_ALLGATHER, 0, key, window->keys, XFER_REGION_KEY_SIZE};
    int status = window->keys && window->slot ? blocking_run(call, &keys, FOR_WINDOW)
                                              : blocking_fail(call, fail_memory());
    if (status) {
        window_free(window, false);
        return status;
    }
    list_append(&team->windows, &window->node);
    *created = handle_of(window->slot);
    return 0;
}

int xfer_window_create(xfer_team *handle, xfer_region *mine, int timeout_ms, xfer_window **created)
{
    xfer_team *team = handle_object(handle);
    xfer_region_info info = {.size = sizeof info};
    if (!team)
        return team_refuse(handle);
    if (!created)
        return fail(-EINVAL, "the place for the window is NULL");
    int status = mine ? xfer_region_query(mine, &info) : 0;
    if (status)
        return status;
    if (info.owner)
        return fail(-EINVAL, "a window takes a region of your own, not a peer's");
    struct blocking call;
    status = blocking_begin(&call, team, timeout_ms);
    return status ? status : blocking_end(&call, share_keys(&call, info.key, created));
}

static int import(xfer_window *window, int rank, xfer_region **remote)
{
    static const unsigned char no_key[XFER_REGION_KEY_SIZE];
    xfer_region *earlier = NULL;
    xfer_peer *peer;
    if (memcmp(window->keys[rank], no_key, XFER_REGION_KEY_SIZE) == 0)
        return fail(-ENOENT, "rank %d gave the window no region", rank);
    int status = team_peer(window->team, rank, &peer);
    if (status || (status = xfer_region_import(peer, window->keys[rank], XFER_REGION_KEY_SIZE, remote)))
        return status == -ESTALE
                   ? fail(status, "the region that rank %d gave is not of its team's agent", rank)
                   : status;
    if (!atomic_compare_exchange_strong(&window->regions[rank], &earlier, *remote)) {
        xfer_region_close(*remote, 0);
        *remote = earlier;
    }
    return 0;
}

int xfer_window_at(xfer_window *handle, int rank, xfer_region **remote)
{
    xfer_window *window = handle_object(handle);
    if (!window)
        return handle_refuse(NULL, handle, "the window");
    if (!remote)
        return fail(-EINVAL, "the place for the region is NULL");
    int status = team_check_rank(window->team, rank);
    if (status || (*remote = window->regions[rank]))
        return status;
    return import(window, rank, remote);
}

/* Waits for this member's transfers to a peer, or with NULL to all, and puts their status in *flushed.
 * Returns an error only if it breaks the team. An abort message cannot interrupt a flush, so this flushes in
 * slices and checks between them. The slices grow, since each also waits for what other threads have posted
 * meanwhile. */
static int await_transfers(struct blocking *call, xfer_peer *peer, uint64_t deadline, int *flushed)
{
    xfer_team *team = call->team;
    for (uint64_t slice = FIRST_SLICE_MS * MILLISECOND;; slice *= 2) {
        xfer_result result = {.size = sizeof result};
        *flushed = xfer_flush(team->agent, peer, clock_timeout_ms(MIN(deadline, clock_now() + slice)));
        if (*flushed != -EINPROGRESS)
            return 0;
        if (xfer_wait(team->abort_receive, 0, &result) != -EINPROGRESS) {
            abort_await(abort_relay(team, &result));
            return team_failure(team);
        }
        if (clock_now() >= deadline)
            return blocking_fail(call, fail(-ETIMEDOUT, "the transfers of rank %d did not end within %d ms",
                                            team->rank, call->timeout_ms));
    }
}

/* A flush reports only one peer's failure. Drain the others, which would otherwise fail later fences. */
static void forget_failures(const xfer_team *team)
{
    for (int left = team->ranks; left; left--) {
        int status = xfer_flush(team->agent, NULL, 0);
        if (!status || status == -EINPROGRESS)
            return;
    }
}

/* Puts a failure in *flushed, and its cause in `reason`. A sub-team looks only at its own members, or it
 * would wait for other teams' transfers, and take their failures from them. */
static int flush_members(struct blocking *call, uint64_t deadline, int *flushed, char reason[ERROR_MAX])
{
    const xfer_team *team = call->team, *root = team->root;
    int status = 0;
    for (int rank = 0; !status && rank < (root ? team->ranks : 1); rank++) {
        xfer_peer *peer = root ? root->peers[team->ranks_in_root[rank]] : NULL;
        int outcome = 0;
        if (peer || !root)
            status = await_transfers(call, peer, deadline, &outcome);
        if (!status && outcome) {
            *flushed = outcome;
            snprintf(reason, ERROR_MAX, "%s", xfer_error());
        }
    }
    if (*flushed && !root)
        forget_failures(team);
    return status;
}

/* Every member is told of a failed transfer, since any of them may have been its target. */
int team_fence(xfer_team *team, enum purpose purpose, int timeout_ms)
{
    uint64_t deadline = clock_deadline(timeout_ms);
    struct blocking call;
    char reason[ERROR_MAX];
    int flushed = 0, status = blocking_begin(&call, team, timeout_ms);
    if (status)
        return status;
    if ((status = blocking_run(&call, NULL, purpose)) ||
        (status = flush_members(&call, deadline, &flushed, reason)))
        return blocking_end(&call, status);
    uint64_t worst = flushed ? (uint64_t)team->rank << 32 | (uint32_t)-flushed : 0;
    xfer_collective agree = {.kind = XFER_ALLREDUCE, 0, &worst, &worst, 1, XFER_UINT64, XFER_MAX};
    call = (struct blocking){team, clock_timeout_ms(deadline), 0};
    status = blocking_end(&call, blocking_run(&call, &agree, purpose));
    if (status || !worst)
        return status;
    if (flushed)
        return fail(flushed, "%s", reason);
    int cause = (int)(worst & INT32_MAX);
    return fail(-cause, "a transfer of rank %d failed: %s", (int)(worst >> 32), strerror(cause));
}

int xfer_window_fence(xfer_window *handle, int timeout_ms)
{
    const xfer_window *window = handle_object(handle);
    return window ? team_fence(window->team, FOR_FENCE, timeout_ms)
                  : handle_refuse(NULL, handle, "the window");
}

int xfer_window_close(xfer_window *handle, int timeout_ms)
{
    xfer_window *window = handle_object(handle);
    if (!window)
        return handle_refuse(NULL, handle, "the window");
    int status = team_fence(window->team, FOR_WINDOW_CLOSE, timeout_ms);
    if (status != -EDEADLK)
        window_free(window, true);
    return status;
}

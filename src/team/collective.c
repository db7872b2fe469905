/* The two ways to drive the engine: blocking calls, and requests that run in the background. */
#include "team/collective.h"
#include "base/clock.h"
#include "base/hot.h"
#include "base/sized.h"
#include "team/turn.h"
#include <stdlib.h>

/* The most that the coarse clock lags, at the lowest rate that a kernel ticks. */
#define TICK_MS 10

static int refuse_nesting(void)
{
    return fail(-EDEADLK, "the team is already in a collective, on another thread or around this callback");
}

int blocking_begin(struct blocking *call, xfer_team *team, int timeout_ms)
{
    *call = (struct blocking){team, timeout_ms, 0};
    return atomic_exchange(&team->in_call, true) ? refuse_nesting() : 0;
}

int blocking_end(struct blocking *call, int status)
{
    atomic_store_explicit(&call->team->in_call, false, memory_order_release);
    return status;
}

NOT_INLINED int blocking_fail(struct blocking *call, int status)
{
    abort_await(abort_raise(call->team, status, false));
    return team_failure(call->team);
}

/* Uses the coarse clock, since the exact one would cost a tenth of a short round. A timeout may therefore
 * last two ticks longer, but is never shorter. */
static int time_left(struct blocking *call)
{
    if (call->timeout_ms <= 0)
        return call->timeout_ms;
    uint64_t now = coarse_now();
    call->began = call->began ? call->began : now;
    int64_t spent = (int64_t)((now - call->began) / MILLISECOND) - TICK_MS;
    return spent <= 0 ? call->timeout_ms : spent < call->timeout_ms ? call->timeout_ms - (int)spent : 0;
}

static int drive(struct blocking *call, struct run *run, xfer_request *gate)
{
    xfer_result result;
    result.size = sizeof result;
    int status = run_start(run, gate);
    while (status == -EINPROGRESS) {
        size_t count = run->used + 1, index;
        int timeout_ms = run->state == RUN_FAILING ? XFER_FOREVER : time_left(call);
        status = xfer_wait_any(run->parts, count, timeout_ms, &index, &result);
        if (usually(index < count))
            status = run_resume(run, index, &result);
        else if (status == -EINPROGRESS)
            status = run_time_out(run, call->timeout_ms);
        else /* the wait itself was refused, as it is after a fork */
            return blocking_fail(call, status);
    }
    return status;
}

NOT_INLINED static int drive_in_turn(struct blocking *call, struct run *run)
{
    struct turn turn;
    int status = turn_take(call->team, &turn);
    if (status)
        return blocking_fail(call, status);
    status = drive(call, run, turn.gate);
    turn_leave(call->team, &turn);
    return status;
}

int blocking_run(struct blocking *call, const xfer_collective *collective, enum purpose purpose)
{
    xfer_team *team = call->team;
    struct run *run = &team->blocking;
    if (!collective)
        plan_nothing(&run->plan);
    int status = collective ? plan_collective(&run->plan, team->agent, collective) : 0;
    if (status)
        return status == -ENOMEM ? blocking_fail(call, status) : status;
    if (team->status)
        return team_failure(team);
    run->signature = run->plan.signature + ((uint64_t)purpose << 60);
    /* No collective can be posted during this call, so with none pending it needs no turn. */
    return team->queued ? drive_in_turn(call, run) : drive(call, run, NULL);
}

ON_HOT_PATH static int run_blocking(xfer_team *handle, const xfer_collective *collective, int timeout_ms)
{
    xfer_team *team = handle_object(handle);
    struct blocking call;
    int status = team ? blocking_begin(&call, team, timeout_ms) : team_refuse(handle);
    return status ? status : blocking_end(&call, blocking_run(&call, collective, FOR_ITSELF));
}

int xfer_barrier(xfer_team *team, int timeout_ms)
{
    return run_blocking(team, &(xfer_collective){.kind = XFER_BARRIER}, timeout_ms);
}

int xfer_broadcast(xfer_team *team, void *data, uint64_t length, int root, int timeout_ms)
{
    return run_blocking(team, &(xfer_collective){.kind = XFER_BROADCAST, root, NULL, data, length},
                        timeout_ms);
}

int xfer_allgather(xfer_team *team, const void *in, void *out, uint64_t length, int timeout_ms)
{
    return run_blocking(team, &(xfer_collective){.kind = XFER_ALLGATHER, 0, in, out, length}, timeout_ms);
}

int xfer_alltoall(xfer_team *team, const void *in, void *out, uint64_t length, int timeout_ms)
{
    return run_blocking(team, &(xfer_collective){.kind = XFER_ALLTOALL, 0, in, out, length}, timeout_ms);
}

int xfer_reduce_scatter(xfer_team *team, const void *in, void *out, uint64_t count, xfer_type type,
                        xfer_op op, int timeout_ms)
{
    return run_blocking(team, &(xfer_collective){.kind = XFER_REDUCE_SCATTER, 0, in, out, count, type, op},
                        timeout_ms);
}

int xfer_allreduce(xfer_team *team, const void *in, void *out, uint64_t count, xfer_type type, xfer_op op,
                   int timeout_ms)
{
    return run_blocking(team, &(xfer_collective){.kind = XFER_ALLREDUCE, 0, in, out, count, type, op},
                        timeout_ms);
}

struct posted {
    struct turn turn;
    int deadline_ms;
    struct run run;
};

static void posted_free(struct posted *posted)
{
    free(posted->run.plan.schedule.actions);
    free(posted);
}

static int step(void *state, size_t index, const xfer_result *result)
{
    struct posted *posted = state;
    struct run *run = &posted->run;
    int status;
    if (!result)
        status = run_start(run, posted->turn.gate);
    else if (index < PARTS_MAX)
        status = run_resume(run, index, result);
    else if (result->status == -ETIMEDOUT)
        status = run_time_out(run, posted->deadline_ms);
    else
        status = run_abandon(run, fail(result->status, "rank %d cancelled a collective", run->team->rank));
    if (status != -EINPROGRESS) {
        turn_leave(run->team, &posted->turn);
        posted_free(posted);
    }
    return status;
}

static int post(struct posted *posted, const xfer_options *options, xfer_request **request)
{
    xfer_team *team = posted->run.team;
    posted->run.signature = posted->run.plan.signature;
    int status = team->status ? team_failure(team) : turn_take(team, &posted->turn);
    if (status)
        return status;
    /* Only now, since a blocking call sets this and then looks for turns. */
    status = team->in_call
                 ? refuse_nesting()
                 : xfer_compose(team->agent, posted->run.parts, PARTS_MAX, step, posted, options, request);
    if (!status)
        return 0;
    turn_leave(team, &posted->turn);
    if (posted->turn.gate && xfer_cancel(posted->turn.gate) == 0)
        xfer_release(posted->turn.gate);
    return status;
}

int xfer_collective_start(xfer_team *handle, const xfer_collective *given, const xfer_options *given_options,
                          xfer_request **request)
{
    xfer_team *team = handle_object(handle);
    xfer_collective collective;
    xfer_options options;
    int status =
        team ? sized_read(&collective, sizeof collective, given, "xfer_collective") : team_refuse(handle);
    if (status || (status = sized_read(&options, sizeof options, given_options, "xfer_options")))
        return status;
    if (options.flags)
        return fail(-EINVAL, "a collective does not take the flags %#x", options.flags);
    struct posted *posted = malloc(sizeof *posted);
    if (!posted)
        return fail_memory();
    *posted = (struct posted){.deadline_ms = options.deadline_ms,
                              .run = {.event = options.cuda_event, .in_background = true}};
    run_init(&posted->run, team);
    options.size = sizeof options;
    options.cuda_event = NULL;
    if ((status = plan_collective(&posted->run.plan, team->agent, &collective)) ||
        (status = post(posted, &options, request)))
        posted_free(posted);
    return status;
}

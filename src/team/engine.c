/* A message of a schedule starts with a head, which carries the collective's signature, and the data too if
 * that is short. Longer data follows in a body, which is received in place.
 *
 * A partner is often one round ahead, and an unexpected message costs twice as much. So the receive for each
 * member's next head is posted before the current one is waited for.
 *
 * The engine cannot touch GPU memory. It copies that by sending a message to its own member. */
#include "base/hot.h"
#include "team/team.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define HEAD_MAX 2048
/* For the two that a round may take from one member, and the next. */
#define HEADS 3
#define COPY_SLICE ((uint64_t)256 << 10)

struct inbox {
    xfer_request *next; /* into heads[turn] */
    unsigned turn;
    unsigned char heads[HEADS][HEAD_MAX];
};

void inboxes_free(xfer_team *team, bool cancel)
{
    for (int rank = 0; team->inboxes && rank < team->ranks; rank++) {
        if (cancel && team->inboxes[rank])
            cancel_and_wait(team->inboxes[rank]->next);
        free(team->inboxes[rank]);
    }
    free(team->inboxes);
    team->inboxes = NULL;
}

void run_init(struct run *run, xfer_team *team)
{
    run->team = team;
    run->plan.schedule = (struct schedule){.rank = team->rank, team->ranks};
    run->sending = run->receiving = (xfer_options){sizeof(xfer_options), .channel = XFER_TEAM_CHANNEL};
}

static char *address_of(const struct run *run, place at)
{
    return run->plan.buffers[buffer_of(at)] + offset_of(at);
}

static bool is_on_gpu(const struct run *run, place at)
{
    return run->plan.schedule.on_gpu[buffer_of(at)];
}

/* Spares the core a question to the GPU's driver. */
static unsigned memory_flag(const struct run *run, place at)
{
    return is_on_gpu(run, at) ? 0 : XFER_HOST_MEMORY;
}

static uint64_t signature_of(const struct run *run, const struct action *action)
{
    return signature_add(run->signature, action->length);
}

/* The place for the handle of the next part. If its post succeeds, add_part counts it. */
static xfer_request **next_part(struct run *run)
{
    return &run->parts[run->used];
}

static int add_part(struct run *run, int status, const struct action *action, const void *head)
{
    if (usually(!status)) {
        run->about[run->used++] = (struct part){action, head};
        run->pending++;
    }
    return status;
}

/* Maps every way in which a member's death can show to -ECONNRESET, so all survivors get the same status. */
NOT_INLINED static int fail_on_rank(const xfer_team *team, int rank, int status)
{
    if (status == -ECONNRESET || status == -EHOSTUNREACH || status == -ECONNREFUSED || status == -ESHUTDOWN)
        return fail(-ECONNRESET, "rank %d is gone, as rank %d found: %s", rank, team->rank, xfer_error());
    return fail(status, "rank %d failed to reach rank %d: %s", team->rank, rank, xfer_error());
}

static int fail_to_copy(const xfer_team *team, int status)
{
    return fail(status, "rank %d failed to use its GPU: %s", team->rank, xfer_error());
}

static int post_send(struct run *run, xfer_peer *peer, const struct action *action)
{
    const char *data = address_of(run, action->from);
    xfer_options *options = &run->sending;
    uint64_t tag = run->team->tags + TAG_HEAD;
    options->immediate = signature_of(run, action);
    if (action->length > HEAD_MAX) {
        options->flags = XFER_MORE | XFER_HOST_MEMORY;
        int status = xfer_send(peer, tag, "", 0, options, NULL);
        if (status)
            return status;
        tag = run->team->tags + TAG_BODY;
    }
    options->flags = memory_flag(run, action->from);
    if (action->length <= HEAD_MAX && xfer_try_send(peer, tag, data, action->length, options) == 0)
        return 0;
    return add_part(run, xfer_send(peer, tag, data, action->length, options, next_part(run)), action, NULL);
}

static int expect_head(struct run *run, xfer_peer *peer, struct inbox *inbox)
{
    run->receiving.flags = XFER_HOST_MEMORY;
    return xfer_recv(run->team->agent, peer, run->team->tags + TAG_HEAD, XFER_EXACT_TAG,
                     inbox->heads[inbox->turn], HEAD_MAX, &run->receiving, &inbox->next);
}

static int post_receive(struct run *run, xfer_peer *peer, const struct action *action)
{
    xfer_team *team = run->team;
    struct inbox *inbox = team->inboxes[action->rank];
    if (!inbox && !(inbox = team->inboxes[action->rank] = calloc(1, sizeof *inbox)))
        return fail_memory();
    int status = inbox->next ? 0 : expect_head(run, peer, inbox);
    if (status)
        return status;
    *next_part(run) = inbox->next;
    add_part(run, 0, action, inbox->heads[inbox->turn]);
    inbox->next = NULL;
    inbox->turn = inbox->turn + 1 < HEADS ? inbox->turn + 1 : 0;
    if (action->length > HEAD_MAX) {
        run->receiving.flags = memory_flag(run, action->to);
        status = xfer_recv(team->agent, peer, team->tags + TAG_BODY, XFER_EXACT_TAG,
                           address_of(run, action->to), action->length, &run->receiving, next_part(run));
        if (add_part(run, status, action, NULL))
            return status;
    }
    /* This fails if the member has left after its last message. Any other cause shows in the next round. */
    expect_head(run, peer, inbox);
    return 0;
}

NOT_INLINED static int post_copy(struct run *run, void *to, const void *from, uint64_t length, void *event)
{
    xfer_team *team = run->team;
    xfer_options options = {sizeof options, .channel = XFER_TEAM_CHANNEL};
    uint64_t tag = team->tags + TAG_COPY;
    xfer_peer *self;
    int status = team_peer(team, team->rank, &self);
    if (!status)
        status = add_part(
            run, xfer_recv(team->agent, self, tag, XFER_EXACT_TAG, to, length, &options, next_part(run)),
            NULL, NULL);
    options.cuda_event = event;
    if (!status)
        status = add_part(run, xfer_send(self, tag, from, length, &options, next_part(run)), NULL, NULL);
    return status ? fail_to_copy(team, status) : 0;
}

static int end_at_once(void *state, size_t index, const xfer_result *result)
{
    (void)state;
    (void)index;
    (void)result;
    return 0;
}

/* Returns to the driver after each slice, by waiting for a part that has already ended. The places may
 * overlap, which decides the direction. */
NOT_INLINED static int copy_slice(struct run *run, char *to, const char *from, uint64_t length)
{
    uint64_t slice = MIN(COPY_SLICE, length - run->copied);
    uint64_t at = (uintptr_t)to < (uintptr_t)from ? run->copied : length - run->copied - slice;
    memmove(to + at, from + at, slice);
    run->copied = (run->copied + slice) % length;
    run->next -= run->copied != 0;
    int status = add_part(
        run, xfer_compose(run->team->agent, NULL, 0, end_at_once, NULL, NULL, next_part(run)), NULL, NULL);
    return status ? status : -EINPROGRESS;
}

static int copy(struct run *run, const struct action *action)
{
    char *to = address_of(run, action->to), *from = address_of(run, action->from);
    if (to == from)
        return 0;
    if (is_on_gpu(run, action->to) || is_on_gpu(run, action->from)) {
        int status = post_copy(run, to, from, action->length, NULL);
        return status ? status : -EINPROGRESS;
    }
    if (run->in_background && action->length > COPY_SLICE)
        return copy_slice(run, to, from, action->length);
    memmove(to, from, action->length);
    return 0;
}

static int post_message(struct run *run, const struct action *action)
{
    xfer_peer *peer = run->team->peers[action->rank];
    int status = peer ? 0 : team_peer(run->team, action->rank, &peer);
    if (!status)
        status = action->kind == SEND ? post_send(run, peer, action) : post_receive(run, peer, action);
    return status ? fail_on_rank(run->team, action->rank, status) : 0;
}

/* Returns -EINPROGRESS if the next action has to wait for the parts. */
static int take_action(struct run *run, const struct action *action)
{
    if (action->kind == SEND || action->kind == RECEIVE)
        return post_message(run, action);
    if (action->kind == WAIT)
        return run->pending ? -EINPROGRESS : 0;
    if (action->kind == COPY)
        return copy(run, action);
    run->plan.combiner.run(address_of(run, action->to), address_of(run, action->from),
                           address_of(run, action->with), action->length);
    return 0;
}

/* The abort message comes last, so that a round that can finish does. */
static int await_parts(struct run *run)
{
    if (run->state == RUN_GOING)
        *next_part(run) = run->team->abort_receive;
    return -EINPROGRESS;
}

static int advance(struct run *run)
{
    const struct schedule *schedule = &run->plan.schedule;
    int status = 0;
    run->used = 0;
    while (!status && run->next < schedule->count)
        status = take_action(run, &schedule->actions[run->next++]);
    if (status && status != -EINPROGRESS)
        return run_abandon(run, status);
    return run->pending ? await_parts(run) : 0;
}

static int find_scratch(struct run *run)
{
    xfer_team *team = run->team;
    const struct schedule *schedule = &run->plan.schedule;
    uint64_t length = schedule->scratch_length + schedule->bounce_length;
    if (length > team->scratch_length || !team->scratch) {
        free(team->scratch);
        team->scratch_length = length;
        if (!(team->scratch = malloc(length + 1)))
            return fail_memory();
    }
    run->plan.buffers[buffer_of(SCRATCH)] = team->scratch;
    run->plan.buffers[buffer_of(BOUNCE)] = team->scratch + schedule->scratch_length;
    return 0;
}

/* It is this collective's turn, so from here on it alone uses the team's scratch memory and receives. */
static int begin(struct run *run)
{
    xfer_team *team = run->team;
    if (team->status)
        return team_failure(team);
    run->state = RUN_GOING;
    run->used = 0;
    run->signature = signature_add(signature_add(run->signature, 0), ++team->collectives);
    int status = find_scratch(run);
    if (!status && run->event && !(status = post_copy(run, NULL, NULL, 0, run->event)))
        return await_parts(run);
    return status ? run_abandon(run, status) : advance(run);
}

ON_HOT_PATH int run_start(struct run *run, xfer_request *gate)
{
    run->state = RUN_QUEUED;
    run->next = run->used = run->pending = 0;
    if (!gate)
        return begin(run);
    *next_part(run) = gate;
    add_part(run, 0, NULL, NULL);
    return -EINPROGRESS;
}

static int take_head(struct run *run, const struct part *part, const xfer_result *result)
{
    const struct action *action = part->action;
    if (result->immediate != signature_of(run, action))
        return fail(-EPROTO, "ranks %d and %d called different collectives, or gave one different arguments",
                    action->rank, run->team->rank);
    if (!action->length || action->length > HEAD_MAX)
        return 0;
    if (is_on_gpu(run, action->to))
        return post_copy(run, address_of(run, action->to), part->head, action->length, NULL);
    memcpy(address_of(run, action->to), part->head, action->length);
    return 0;
}

/* A body of another length may end before its head is looked at. */
NOT_INLINED static int explain(const struct run *run, const struct part *part, int status)
{
    if (!part->action)
        return fail_to_copy(run->team, status);
    if (status == -EMSGSIZE)
        return fail(-EPROTO, "ranks %d and %d gave a collective different arguments", part->action->rank,
                    run->team->rank);
    return fail_on_rank(run->team, part->action->rank, status);
}

/* Ends the run once its parts have ended, since they use the caller's buffers. `delivery` may be NULL. */
NOT_INLINED static int wind_up(struct run *run, xfer_request *delivery)
{
    run->state = RUN_FAILING;
    for (size_t i = 0; i < run->used; i++)
        if (run->parts[i])
            xfer_cancel(run->parts[i]);
    if ((*next_part(run) = delivery))
        add_part(run, 0, NULL, NULL);
    return run->pending ? -EINPROGRESS : team_failure(run->team);
}

ON_HOT_PATH int run_resume(struct run *run, size_t index, const xfer_result *result)
{
    if (index == run->used)
        return wind_up(run, abort_relay(run->team, result));
    const struct part *part = &run->about[index];
    *next_part(run) = NULL;
    run->pending--;
    if (run->state == RUN_FAILING)
        return run->pending ? -EINPROGRESS : team_failure(run->team);
    if (run->state == RUN_QUEUED)
        return begin(run);
    int status = result->status ? explain(run, part, result->status)
                 : part->head   ? take_head(run, part, result)
                                : 0;
    return status ? run_abandon(run, status) : run->pending ? await_parts(run) : advance(run);
}

/* The abort goes out first, or another member would report our cancelled message as the cause. */
NOT_INLINED int run_abandon(struct run *run, int status)
{
    if (run->state == RUN_FAILING)
        return -EINPROGRESS;
    *next_part(run) = NULL;
    return wind_up(run, abort_raise(run->team, status, run->state == RUN_GOING));
}

NOT_INLINED int run_time_out(struct run *run, int timeout_ms)
{
    const struct action *awaited = NULL;
    for (size_t i = 0; i < run->used; i++)
        if (run->parts[i] && run->about[i].action && (!awaited || awaited->kind == SEND))
            awaited = run->about[i].action;
    if (awaited)
        error_set("rank %d waited in vain for rank %d, in a collective with a timeout of %d ms",
                  run->team->rank, awaited->rank, timeout_ms);
    else
        error_set("rank %d waited in vain for %s, in a collective with a timeout of %d ms", run->team->rank,
                  run->state == RUN_QUEUED ? "its earlier collectives" : "its GPU", timeout_ms);
    return run_abandon(run, -ETIMEDOUT);
}

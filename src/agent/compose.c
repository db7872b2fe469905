/* A request that the user composes of other requests: a wait for any of them, which goes on in the
 * background. */
#include "message/compact.h"

/* Parts may end as fast as they are posted, and other work must still have its turn. */
#define STEPS_IN_A_ROW 16

static void unqueue(xfer_request *request)
{
    list_remove(&request->composite.task.node);
}

static const struct stage composing = {NULL, unqueue};

/* A part that the user has released cannot be unwatched, and may wake a request that has since ended. */
static void wake(void *context, const xfer_result *result)
{
    xfer_request *request = context;
    (void)result;
    if (request->stage == &composing)
        task_queue(&request->agent->loop.steps, &request->composite.task);
}

/* The parts are watched only between steps, so that a step finds them as it left them. */
static void watch_parts(xfer_request *request, bool watch)
{
    for (size_t i = 0; i < request->composite.count; i++) {
        const xfer_request *handle = request->composite.parts[i];
        xfer_request *part = handle ? request_expanded(handle_object_of(request->agent, handle)) : NULL;
        if (!part || !part->stage || (!watch && part->on_end != wake))
            continue;
        part->flags = watch ? part->flags | CALLS_BACK_AT_ONCE : part->flags & ~CALLS_BACK_AT_ONCE;
        part->on_end = watch ? wake : NULL;
        part->context = request;
    }
}

/* Returns whether the step has something to hear of this part. If so, sets the result and xfer_error(). */
static bool take_part(xfer_agent *agent, xfer_request **handle, xfer_result *result)
{
    xfer_request *part = request_expanded(handle_object_of(agent, *handle));
    if (part && part->stage && !part->on_end)
        return false;
    *result = blank_result;
    if (!part)
        result->status = handle_refuse(agent, *handle, "a part");
    else if (part->stage || part->calling)
        result->status = fail(-EINVAL, "a part has a callback, or is a part of another request too");
    else
        request_collect(part, result);
    *handle = NULL;
    return true;
}

static bool take_event(xfer_request *request, size_t *index, xfer_result *result)
{
    struct composite *composite = &request->composite;
    if (composite->interruption && !composite->told) {
        composite->told = true;
        *index = composite->count;
        *result = blank_result;
        result->status = composite->interruption;
        error_set("the request %s", result->status == -ETIMEDOUT ? "passed its deadline" : "was cancelled");
        return true;
    }
    for (*index = 0; *index < composite->count; ++*index)
        if (composite->parts[*index] && take_part(request->agent, &composite->parts[*index], result))
            return true;
    return false;
}

/* Returns whether the request goes on. */
static bool take_step(xfer_request *request, size_t index, const xfer_result *result)
{
    struct composite *composite = &request->composite;
    composite->running = true;
    loop_begin_step(&request->agent->loop);
    int status = composite->step(composite->state, index, result);
    loop_end_step(&request->agent->loop);
    composite->running = false;
    if (status == -EINPROGRESS)
        return true;
    if (status)
        request_fail(request, status);
    else
        request_end(request);
    return false;
}

static bool has_parts(const struct composite *composite)
{
    for (size_t i = 0; i < composite->count; i++)
        if (composite->parts[i])
            return true;
    return false;
}

static void take_steps(xfer_request *request, int most)
{
    struct composite *composite = &request->composite;
    xfer_result result;
    size_t index;
    for (int left = most; left; left--) {
        if (take_event(request, &index, &result)) {
            if (!take_step(request, index, &result))
                return;
            continue;
        }
        if (composite->told && !has_parts(composite)) /* nothing could wake it again */
            request_fail(request, fail(composite->interruption, "the request was cancelled"));
        else
            watch_parts(request, true);
        return;
    }
    task_queue(&request->agent->loop.steps, &composite->task);
}

static void resume(struct task *task)
{
    xfer_request *request = CONTAINER(task, xfer_request, composite.task);
    if (request->composite.running) /* on another thread, which looks again after its step */
        return;
    watch_parts(request, false);
    take_steps(request, STEPS_IN_A_ROW);
}

int xfer_compose(xfer_agent *agent, xfer_request **parts, size_t count, xfer_step *step, void *state,
                 const xfer_options *options, xfer_request **handle)
{
    xfer_options copy;
    if (!agent || !step || (count && !parts))
        return fail_null("the agent, the step or the array");
    int status = options_read(&options, &copy, 0, "xfer_compose");
    if (!status && options->cuda_event)
        return fail(-EINVAL, "xfer_compose takes no GPU event: give it to the parts");
    if (status || (status = agent_enter(agent)))
        return status;
    if (agent->closing)
        return agent_leave(agent, fail(-ESHUTDOWN, "the agent is being closed"));
    xfer_request *request = request_create(agent, NULL, &composing);
    if (!request)
        return agent_leave(agent, -ENOMEM);
    request->flags = IS_COMPOSITE;
    request->composite = (struct composite){.parts = parts, .count = count, .step = step, .state = state};
    task_init(&request->composite.task, resume);
    request_accept(request, options, handle);
    if (take_step(request, 0, NULL))
        take_steps(request, 1); /* since a post must return soon */
    return agent_leave(agent, 0);
}

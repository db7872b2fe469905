/* The public calls on requests. */
#include "agent/objects/gpu_request.h"
#include "base/sized.h"
#include "message/compact.h"

/* `request` is NULL if it is one of several. */
static int still_pending(const xfer_request *request)
{
    if (request && !copy_group_is_idle(&request->gpu.copies))
        request_explain_copies(request);
    else
        error_set_constant("the request has not ended yet");
    return -EINPROGRESS;
}

static bool has_ended(xfer_request *request)
{
    return request->compact.form ? request->compact.form != COMPACT_POSTED : request_has_ended(request);
}

/* The wait drops the lock, so another thread or a callback may release the request meanwhile. */
static bool is_over(void *handle)
{
    xfer_request *request = handle_object(handle);
    return !request || has_ended(request);
}

static inline int collect(xfer_agent *agent, xfer_request *request, xfer_result *result)
{
    if (result || (!request->compact.form && request->result.status))
        return request_collect(request_expanded(request), result);
    if (request->compact.form)
        request_release_compact(agent, request);
    else
        request_release(request);
    return 0;
}

ON_HOT_PATH int xfer_wait(xfer_request *handle, int timeout_ms, xfer_result *result)
{
    xfer_request *request;
    int status = result ? sized_check(result, "xfer_result") : 0;
    if (status || (status = handle_enter(handle, "the request", &request)))
        return status;
    xfer_agent *agent = request->compact.form ? request->compact.peer->agent : request->agent;
    if (!has_ended(request)) {
        if (timeout_ms)
            loop_wait(&agent->loop, is_over, handle, timeout_ms);
        else
            loop_caller_pass(&agent->loop);
        if (handle_of(request->slot) != handle)
            return agent_leave(agent, handle_refuse(NULL, handle, "the request"));
        if (!has_ended(request))
            return agent_leave(agent, still_pending(request));
    }
    return agent_leave(agent, collect(agent, request, result));
}

int xfer_poll(xfer_request *handle, int timeout_ms)
{
    xfer_request *request;
    int status = handle_enter(handle, "the request", &request);
    if (status)
        return status;
    xfer_agent *agent = request->agent;
    if (!loop_wait(&agent->loop, is_over, handle, timeout_ms))
        return agent_leave(agent, still_pending(request));
    if (handle_of(request->slot) != handle)
        return agent_leave(agent, handle_refuse(NULL, handle, "the request"));
    request_restore_error(request_expanded(request));
    return agent_leave(agent, request->result.status);
}

struct any {
    xfer_request **handles;
    size_t count, index;
};

static bool any_is_over(void *argument)
{
    struct any *any = argument;
    for (any->index = 0; any->index < any->count; any->index++)
        if (any->handles[any->index] && is_over(any->handles[any->index]))
            return true;
    return false;
}

static int refuse_stale(size_t index)
{
    return fail(-EBADF, "request %zu was already waited for or released", index);
}

int xfer_wait_any(xfer_request **handles, size_t count, int timeout_ms, size_t *index, xfer_result *result)
{
    xfer_agent *agent = NULL;
    if (!handles || !index)
        return fail_null("the array or the index");
    *index = count;
    for (size_t i = 0; i < count; i++) {
        struct handle_slot *slot;
        void *owner;
        if (!handles[i])
            continue;
        if (!handle_find(handles[i], &slot, &owner))
            return refuse_stale(i);
        if (agent && owner != agent)
            return fail(-EINVAL, "request %zu belongs to another agent than those before it", i);
        agent = owner;
    }
    if (!agent)
        return fail(-EINVAL, "there is no request to wait for");
    int status = result ? sized_check(result, "xfer_result") : 0;
    if (status || (status = agent_enter(agent)))
        return status;
    struct any any = {handles, count, 0};
    if (!loop_wait(&agent->loop, any_is_over, &any, timeout_ms))
        return agent_leave(agent, still_pending(NULL));
    xfer_request *request = handle_object(handles[any.index]);
    if (!request)
        return agent_leave(agent, refuse_stale(any.index));
    *index = any.index;
    handles[any.index] = NULL;
    return agent_leave(agent, collect(agent, request, result));
}

static int act_on(xfer_request *handle, void (*act)(xfer_request *))
{
    xfer_request *request;
    int status = handle_enter(handle, "the request", &request);
    if (status)
        return status;
    xfer_agent *agent = request->agent;
    act(request_expanded(request));
    return agent_leave(agent, 0);
}

static void cancel(xfer_request *request)
{
    if (!(request->flags & XFER_KEEP_MATCH && request->flags & AWAITS_PAYLOAD))
        request_cancel(request, -ECANCELED);
}

int xfer_cancel(xfer_request *handle)
{
    return act_on(handle, cancel);
}

static void release(xfer_request *request)
{
    request->agent->loop.changed = true; /* for a thread that waits for it */
    request_release(request);
}

int xfer_release(xfer_request *handle)
{
    return act_on(handle, release);
}

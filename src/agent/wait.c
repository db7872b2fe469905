/* The public calls on requests. */
#include "agent/objects/request.h"
#include "base/sized.h"

static int still_pending(void)
{
    error_set_constant("the request has not ended yet");
    return -EINPROGRESS;
}

ON_HOT_PATH int xfer_wait(xfer_request *request, int timeout_ms, xfer_result *result)
{
    if (!request)
        return fail_null("the request");
    xfer_agent *agent = request->agent;
    int status = result ? sized_check(result, "xfer_result") : 0;
    if (status || (status = agent_enter(agent)))
        return status;
    if (!request->held)
        return agent_leave(agent, fail(-EINVAL, "this request was already waited for or released"));
    if (!request_has_ended(request) && timeout_ms)
        loop_wait(&agent->loop, request_has_ended, request, timeout_ms);
    else if (!request_has_ended(request))
        loop_caller_pass(&agent->loop);
    if (!request_has_ended(request))
        status = still_pending();
    else if (result || request->result.status)
        status = request_collect(request, result);
    else
        request_release(request);
    return agent_leave(agent, status);
}

struct any {
    xfer_request **requests;
    size_t count, index;
};

static bool any_has_ended(void *argument)
{
    struct any *any = argument;
    for (any->index = 0; any->index < any->count; any->index++)
        if (any->requests[any->index] && request_has_ended(any->requests[any->index]))
            return true;
    return false;
}

int xfer_wait_any(xfer_request **requests, size_t count, int timeout_ms, size_t *index, xfer_result *result)
{
    xfer_agent *agent = NULL;
    if (!requests || !index)
        return fail_null("the array or the index");
    *index = count;
    for (size_t i = 0; i < count; i++) {
        if (requests[i] && agent && requests[i]->agent != agent)
            return fail(-EINVAL, "request %zu belongs to another agent than those before it", i);
        agent = requests[i] ? requests[i]->agent : agent;
    }
    if (!agent)
        return fail(-EINVAL, "there is no request to wait for");
    int status = result ? sized_check(result, "xfer_result") : 0;
    if (status || (status = agent_enter(agent)))
        return status;
    struct any any = {requests, count, 0};
    if (!loop_wait(&agent->loop, any_has_ended, &any, timeout_ms))
        return agent_leave(agent, still_pending());
    if (!requests[any.index]->held)
        return agent_leave(agent, fail(-EINVAL, "request %zu was already waited for or released", any.index));
    *index = any.index;
    status = request_collect(requests[any.index], result);
    requests[any.index] = NULL;
    return agent_leave(agent, status);
}

static int act_on(xfer_request *request, void (*act)(xfer_request *))
{
    if (!request)
        return fail(-EINVAL, "the request is NULL");
    xfer_agent *agent = request->agent;
    int status = agent_enter(agent);
    if (status)
        return status;
    if (!request->held)
        return agent_leave(agent, fail(-EINVAL, "this request was already waited for or released"));
    act(request);
    return agent_leave(agent, 0);
}

static void cancel(xfer_request *request)
{
    if (!(request->flags & XFER_KEEP_MATCH && request->flags & AWAITS_PAYLOAD))
        request_cancel(request, -ECANCELED);
}

int xfer_cancel(xfer_request *request)
{
    return act_on(request, cancel);
}

int xfer_release(xfer_request *request)
{
    return act_on(request, request_release);
}

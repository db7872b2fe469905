/* Request: waiting in slices, and keeping a request's buffers until it has ended, whatever Python drops. */
#include "native.h"
#include <structmember.h>
#include <sys/param.h>

#define UNFILLED 1 /* no status is positive, so this shows that a wait gave no result */

Request *request_new(Agent *agent, enum operation_kind kind, size_t holds)
{
    struct operation *operation = PyMem_Calloc(1, sizeof *operation + holds * sizeof *operation->holds);
    if (!operation)
        return raise_no_memory();
    Request *request = PyObject_New(Request, types.request);
    if (!request) {
        PyMem_Free(operation);
        return NULL;
    }
    operation->kind = kind;
    operation->hold_count = holds;
    list_init(&operation->node);
    request->agent = (Agent *)Py_NewRef((PyObject *)agent);
    request->operation = operation;
    return request;
}

void *request_abandon(Request *request)
{
    Py_XDECREF((PyObject *)request);
    return NULL;
}

PyObject *request_posted(Request *request, int status)
{
    if (status) {
        raise_status(status);
        return request_abandon(request);
    }
    list_append(&request->agent->operations, &request->operation->node);
    return (PyObject *)request;
}

static void let_go(Agent *agent, struct operation *operation)
{
    struct lease *lease = operation->lease;
    operation->lease = NULL;
    if (lease)
        lease_abandon(agent, lease);
    while (operation->hold_count)
        hold_release(&operation->holds[--operation->hold_count]);
    Py_CLEAR(operation->kept);
}

static void operation_free(Agent *agent, struct operation *operation)
{
    list_remove(&operation->node);
    let_go(agent, operation);
    Py_XDECREF((PyObject *)operation->result);
    PyMem_Free(operation);
}

/* C has freed the handle. The result is set before any Python code can run and look for it. */
static bool finish(Agent *agent, struct operation *operation, const xfer_result *raw, const char *sentence)
{
    Result *result = operation->result = result_of(agent, raw, sentence);
    operation->handle = NULL;
    list_remove(&operation->node);
    if (result && operation->kind == OPERATION_RECEIVE)
        result->subject = Py_XNewRef(operation->kept);
    bool finished = result && result_find_peer(result);
    if (finished && operation->found)
        finished = (result->subject = remote_region_of(agent, operation->found, false));
    let_go(agent, operation);
    return finished;
}

/* Returns 1 if it has ended, 0 if it has not, and -1 with an exception. */
static int settle(Agent *agent, struct operation *operation)
{
    xfer_result raw;
    if (!operation->handle)
        return operation->result ? 1 : (raise_no_memory(), -1);
    if (agent->state == AGENT_CLOSING && agent->forks == forks)
        return 0;
    if (agent->state == AGENT_CLOSED)
        return finish(agent, operation, &(xfer_result){.status = -ECANCELED}, "the agent was closed") ? 1
                                                                                                      : -1;
    raw.size = sizeof raw;
    raw.status = UNFILLED;
    int status = xfer_wait(operation->handle, 0, &raw);
    if (raw.status != UNFILLED)
        return finish(agent, operation, &raw, status ? xfer_error() : NULL) ? 1 : -1;
    /* If the handle is stale, wait_any has collected it on a thread that now waits for the GIL. */
    return status == -EINPROGRESS || status == -EBADF ? 0 : (raise_status(status), -1);
}

/* ---- Requests that Python has dropped */

static void keep_failure(Agent *agent, const Result *result)
{
    PyObject *peer = PyLong_FromVoidPtr(result->raw.peer);
    PyObject *failure = Py_BuildValue("iO", -result->raw.status, result->sentence);
    if (peer && failure && !PyDict_Contains(agent->lost_failures, peer))
        PyDict_SetItem(agent->lost_failures, peer, failure);
    Py_XDECREF(peer);
    Py_XDECREF(failure);
}

static void discard(Agent *agent, struct operation *operation)
{
    PyObject *type, *value, *traceback;
    if (operation->kind == OPERATION_SEND) {
        xfer_release(operation->handle);
        operation_free(agent, operation);
        return;
    }
    PyErr_Fetch(&type, &value, &traceback);
    if (settle(agent, operation) > 0 && operation->kind == OPERATION_ONE_SIDED &&
        operation->result->raw.status)
        keep_failure(agent, operation->result);
    operation_free(agent, operation);
    PyErr_Restore(type, value, traceback);
}

void operations_reap(Agent *agent)
{
    void *operation;
    while (agent->dropped_count && agent->state == AGENT_OPEN &&
           xfer_queue_take(agent->dropped, 0, &operation, 1) == 1) {
        agent->dropped_count--;
        discard(agent, operation);
    }
}

/* Whatever cannot be queued here stays in the agent's list, which its close empties. */
static void drop(Agent *agent, struct operation *operation)
{
    operation->dropped = true;
    if (agent->state != AGENT_OPEN)
        return;
    if (operation->kind >= OPERATION_RECEIVE)
        xfer_cancel(operation->handle);
    int status = xfer_queue_add(agent->dropped, operation->handle, operation);
    agent->dropped_count += !status;
    if (status == -EALREADY)
        discard(agent, operation);
    operations_reap(agent);
}

static void dealloc(Request *request)
{
    if (request->operation->handle && request->agent->state != AGENT_CLOSED)
        drop(request->agent, request->operation);
    else
        operation_free(request->agent, request->operation);
    Py_DECREF(request->agent);
    PyObject_Free(request);
    Py_DECREF(types.request);
}

/* ---- The agent's close, which frees every handle */

void operations_collect(Agent *agent)
{
    LIST_EACH (operation, &agent->operations, struct operation, node) {
        xfer_result raw = {.size = sizeof raw, .status = UNFILLED};
        if (operation->dropped || operation->found)
            continue;
        xfer_wait(operation->handle, 0, &raw);
        if (raw.status == UNFILLED)
            continue;
        /* No Python code may run while we walk the list, so the buffers go later. */
        operation->handle = NULL;
        if (!(operation->result = result_of(agent, &raw, xfer_error())))
            PyErr_Clear();
        else if (operation->kind == OPERATION_RECEIVE)
            operation->result->subject = Py_XNewRef(operation->kept);
    }
}

void operations_release(Agent *agent)
{
    while (!list_empty(&agent->operations)) {
        struct operation *operation = LIST_POP(&agent->operations, struct operation, node);
        operation->found = NULL;
        if (operation->dropped) {
            operation_free(agent, operation);
        } else if (operation->hold_count) {
            /* One hold at a time, from a copy, since letting go of a buffer may free this very Request. */
            struct hold hold = operation->holds[--operation->hold_count];
            list_prepend(&agent->operations, &operation->node);
            hold_release(&hold);
        }
    }
}

/* ---- Methods */

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* The first slice is not timed, since most waits end within it. Returns as settle does. */
static int wait_in_slices(Request *request, int timeout_ms)
{
    Agent *agent = request->agent;
    struct operation *operation = request->operation;
    int64_t deadline = 0;
    for (int left = timeout_ms; left;) {
        int slice = left < 0 ? SLICE_MS : MIN(left, SLICE_MS);
        xfer_request *handle = operation->handle;
        if (agent->state == AGENT_OPEN)
            WITHOUT_GIL(agent, xfer_poll(handle, slice));
        else
            sleep_briefly();
        if (agent->state == AGENT_CLOSED && agent->exiting)
            return agent_refuse(agent), -1;
        int ended = settle(agent, operation);
        if (ended || PyErr_CheckSignals())
            return ended ? ended : -1;
        if (timeout_ms > 0) {
            deadline = deadline ? deadline : now_ms() + timeout_ms - slice;
            left = (int)MAX(deadline - now_ms(), 0);
        }
    }
    return 0;
}

static Result *await_result(Request *request, const char *name, FAST_ARGUMENTS)
{
    struct arguments arguments;
    int timeout_ms = XFER_FOREVER;
    if ((nargs || keywords) &&
        !(parse(&(struct signature){name, 0, 1, {KEY_timeout}}, args, nargs, keywords, &arguments) &&
          to_milliseconds(argument(&arguments, KEY_timeout), &timeout_ms)))
        return NULL;
    int ended = settle(request->agent, request->operation);
    if (!ended)
        ended = wait_in_slices(request, timeout_ms);
    if (!ended)
        return raise_text(-EINPROGRESS, "the request did not end within %d ms, and is still running",
                          timeout_ms);
    if (ended > 0 && request->agent->dropped_count)
        operations_reap(request->agent);
    return ended > 0 ? request->operation->result : NULL;
}

static PyObject *wait(Request *request, FAST_ARGUMENTS)
{
    Result *result = await_result(request, "wait", args, nargs, keywords);
    return result && result->raw.status ? raise_error(result_error(result)) : Py_XNewRef((PyObject *)result);
}

static PyObject *exception(Request *request, FAST_ARGUMENTS)
{
    Result *result = await_result(request, "exception", args, nargs, keywords);
    return !result ? NULL : result->raw.status ? result_error(result) : none();
}

static PyObject *done(Request *request, PyObject *unused)
{
    (void)unused;
    int ended = settle(request->agent, request->operation);
    return ended < 0 ? NULL : PyBool_FromLong(ended);
}

static PyObject *cancel(Request *request, PyObject *unused)
{
    (void)unused;
    bool pending = request->operation->handle && request->agent->state == AGENT_OPEN;
    int status = pending ? xfer_cancel(request->operation->handle) : 0;
    return none_or_raise(status == -EBADF ? 0 : status);
}

/* Returns whether the end is still to come, or None while the agent is closing and can queue nothing. */
static PyObject *enqueue(Request *request, PyObject *args)
{
    xfer_queue *queue;
    void *token;
    if (!PyArg_ParseTuple(args, "O&O&", to_handle, &queue, to_handle, &token))
        return NULL;
    if (!request->operation->handle || request->agent->state == AGENT_CLOSED)
        return PyBool_FromLong(false);
    if (request->agent->state != AGENT_OPEN)
        return none();
    int status = xfer_queue_add(queue, request->operation->handle, token);
    return status && status != -EALREADY && status != -EBADF ? raise_status(status)
                                                             : PyBool_FromLong(!status);
}

static PyObject *add_done_callback(Request *request, PyObject *callback)
{
    return PyObject_CallFunctionObjArgs(python.call_when_done, request, callback, NULL);
}

/* A short send or transfer has usually ended within its post, and then needs no queue and no future. */
static PyObject *await(Request *request)
{
    bool worth_a_look = request->operation->kind < OPERATION_RECEIVE || !request->operation->handle;
    int ended = worth_a_look ? settle(request->agent, request->operation) : 0;
    return ended < 0
               ? NULL
               : PyObject_CallFunctionObjArgs(python.awaiter, request, ended ? Py_True : Py_False, NULL);
}

static Py_ssize_t wait_for_handles(Agent *agent, PyObject *requests, xfer_request **handles, int timeout_ms)
{
    xfer_result raw = {.size = sizeof raw, .status = UNFILLED};
    size_t count = (size_t)PyTuple_Size(requests), index = count;
    int status = -EINPROGRESS;
    if (agent->state == AGENT_OPEN)
        WITHOUT_GIL(agent, status = xfer_wait_any(handles, count, timeout_ms, &index, &raw));
    else
        sleep_briefly();
    if (raw.status == UNFILLED)
        return status == -EINPROGRESS || status == -EBADF ? (Py_ssize_t)count : (raise_status(status), -1);
    struct operation *operation = ((Request *)PyTuple_GetItem(requests, (Py_ssize_t)index))->operation;
    if (!operation->handle) /* the agent's close has ended it meanwhile */
        free(raw.data);
    return !operation->handle || finish(agent, operation, &raw, xfer_error()) ? (Py_ssize_t)index : -1;
}

/* Returns the agent that all belong to. */
static Agent *check_requests(PyObject *requests)
{
    Agent *agent = NULL;
    for (Py_ssize_t i = 0; i < PyTuple_Size(requests); i++) {
        PyObject *request = PyTuple_GetItem(requests, i);
        if (!Py_IS_TYPE(request, types.request))
            return (Agent *)PyErr_Format(PyExc_TypeError, "element %zd is not a Request", i);
        if (i && ((Request *)request)->agent != agent)
            return raise_text(-EINVAL, "request %zd belongs to another agent than those before it", i);
        agent = ((Request *)request)->agent;
    }
    return agent ? agent : raise_text(-EINVAL, "there is no request to wait for");
}

/* One slice. Returns the index, or the number of requests if none has ended. */
PyObject *wait_any(PyObject *module, PyObject *args)
{
    (void)module;
    PyObject *requests;
    Agent *agent;
    int timeout_ms;
    if (!PyArg_ParseTuple(args, "O!i", &PyTuple_Type, &requests, &timeout_ms) ||
        !(agent = check_requests(requests)))
        return NULL;
    Py_ssize_t count = PyTuple_Size(requests), index = 0;
    xfer_request **handles = PyMem_Calloc((size_t)count, sizeof *handles);
    if (!handles)
        return raise_no_memory();
    while (agent->state != AGENT_CLOSED && index < count &&
           (handles[index] = ((Request *)PyTuple_GetItem(requests, index))->operation->handle))
        index++;
    if (index == count)
        index = wait_for_handles(agent, requests, handles, timeout_ms);
    PyMem_Free(handles);
    return index < 0 ? NULL : PyLong_FromSsize_t(index);
}

static PyMethodDef methods[] = {
    FAST_METHOD(
        "wait", wait,
        "wait($self, /, timeout=None)\n--\n\n"
        "Wait for the request to end, and return its Result or raise its error.\n\n"
        "At the timeout, raise Timeout and leave it running. Any thread may wait, any number of times."),
    FAST_METHOD("exception", exception,
                "exception($self, /, timeout=None)\n--\n\n"
                "Wait for the request to end, and return its error or None."),
    METHOD("done", done, METH_NOARGS,
           "done($self, /)\n--\n\nMake progress without waiting, and return whether the request has ended."),
    METHOD("cancel", cancel, METH_NOARGS,
           "cancel($self, /)\n--\n\nMake the request end soon, with Cancelled unless it finishes first."),
    METHOD("add_done_callback", add_done_callback, METH_O,
           "add_done_callback($self, callback, /)\n--\n\n"
           "Call callback(request) on the agent's callback thread at the end, or now if that has passed."),
    METHOD("_enqueue", enqueue, METH_VARARGS, NULL),
    {0},
};

static PyMemberDef members[] = {{"agent", T_OBJECT, offsetof(Request, agent), READONLY, NULL}, {0}};

PyType_Spec request_spec = {
    "xfer.Request", sizeof(Request), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_doc, "An operation that runs in the background. Wait for it, or await it.\n\n"
                                "It holds its buffers until it has ended, even if you drop it. A send or a\n"
                                "transfer that is dropped runs on, and a receive is cancelled."},
                    {Py_tp_dealloc, dealloc},
                    {Py_tp_methods, methods},
                    {Py_tp_members, members},
                    {Py_am_await, await},
                    {0}}};

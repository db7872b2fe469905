/* Agent, and its calls that need no more than a check and a conversion. A call that waits is one slice. */
#include "native.h"
#include <fcntl.h>
#include <structmember.h>

#define TAKEN_AT_ONCE 64

/* At exit, SystemExit ends a daemon thread without a traceback. */
void *agent_refuse(const Agent *agent)
{
    if (!agent->exiting || gettid() == getpid())
        return raise_text(-EBADF, "the agent has been closed");
    PyErr_SetNone(PyExc_SystemExit);
    return NULL;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    (void)args, (void)keywords;
    Agent *agent = allocate_object((PyObject *)type);
    if (!agent)
        return NULL;
    list_init(&agent->operations);
    list_init(&agent->leases);
    list_init(&agent->abandoned_leases);
    if (!(agent->peers = PyDict_New()) || !(agent->lost_failures = PyDict_New()))
        Py_CLEAR(agent);
    return (PyObject *)agent;
}

static int traverse(Agent *agent, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)agent));
    Py_VISIT(agent->peers);
    return 0;
}

/* If its finaliser could not close it, a peer may still reach its memory, and all that is left as it is. */
static void dealloc(Agent *agent)
{
    PyObject_GC_UnTrack(agent);
    if (agent->state == AGENT_CLOSED)
        notes_free(agent->notes);
    Py_XDECREF(agent->peers);
    Py_XDECREF(agent->lost_failures);
    free_object(agent);
}

static void reap(Agent *agent)
{
    operations_reap(agent);
    leases_reap(agent);
}

static PyObject *query(Agent *agent, PyObject *unused)
{
    (void)unused;
    xfer_agent_info info = {.size = sizeof info};
    reap(agent);
    if (!agent_is_open(agent))
        return NULL;
    int status = xfer_agent_query(agent->handle, &info);
    return status ? raise_status(status)
                  : Py_BuildValue("NNkkk", decode(info.name), decode(info.host), info.peers, info.regions,
                                  info.requests);
}

static PyObject *address(Agent *agent, PyObject *unused)
{
    (void)unused;
    char bytes[XFER_ADDRESS_SIZE];
    int status;
    if (!agent_is_open(agent))
        return NULL;
    WITHOUT_GIL(agent, status = xfer_agent_address(agent->handle, bytes));
    return status ? raise_status(status) : PyBytes_FromStringAndSize(bytes, sizeof bytes);
}

static PyObject *listen_at(Agent *agent, PyObject *args)
{
    const char *where;
    xfer_listener *listener;
    int status;
    if (!PyArg_ParseTuple(args, "s", &where) || !agent_is_open(agent))
        return NULL;
    WITHOUT_GIL(agent, status = xfer_listen(agent->handle, where, &listener));
    if (status || !agent_is_open(agent))
        return status ? raise_status(status) : NULL;
    return Py_BuildValue("kN", (uintptr_t)listener, decode(xfer_listener_address(listener)));
}

static PyObject *close_listener(Agent *agent, PyObject *number)
{
    xfer_listener *listener;
    if (!to_handle(number, &listener))
        return NULL;
    if (agent->state == AGENT_OPEN)
        WITHOUT_GIL(agent, xfer_listener_close(listener));
    return none();
}

static PyObject *start_connect(Agent *agent, PyObject *args)
{
    xfer_options options = {.size = sizeof options};
    const char *where, *address;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "zy#i", &where, &address, &length, &options.deadline_ms))
        return NULL;
    Request *request = request_new(agent, OPERATION_WAIT, 0);
    if (!request || !agent_is_open(agent))
        return request_abandon(request);
    xfer_request **handle = &request->operation->handle;
    return request_posted(request, where ? xfer_connect_start(agent->handle, where, &options, handle)
                                         : xfer_connect_address_start(agent->handle, address, (size_t)length,
                                                                      &options, handle));
}

static PyObject *connect_later(Agent *agent, PyObject *args)
{
    const char *address;
    Py_ssize_t length;
    xfer_peer *peer;
    if (!PyArg_ParseTuple(args, "y#", &address, &length) || !agent_is_open(agent))
        return NULL;
    int status = xfer_connect_address(agent->handle, address, (size_t)length, 0, &peer);
    return status ? raise_status(status) : peer_of(agent, peer);
}

static PyObject *find_peer(Agent *agent, PyObject *args)
{
    const char *name;
    xfer_peer *peer = NULL;
    int timeout_ms, status;
    if (!PyArg_ParseTuple(args, "zi", &name, &timeout_ms) || !agent_is_open(agent))
        return NULL;
    WITHOUT_GIL(agent, status = xfer_peer_find(agent->handle, name, timeout_ms, &peer));
    return status && status != -ENOENT ? raise_status(status) : peer_of(agent, peer);
}

static PyObject *flush(Agent *agent, PyObject *args)
{
    PyObject *peer;
    xfer_peer *handle;
    int timeout_ms, status;
    if (!PyArg_ParseTuple(args, "Oi", &peer, &timeout_ms) || !peer_handle(peer, &handle) ||
        !agent_is_open(agent))
        return NULL;
    WITHOUT_GIL(agent, status = xfer_flush(agent->handle, handle, timeout_ms));
    if (status && status != -EINPROGRESS)
        return raise_status(status);
    reap(agent);
    return PyBool_FromLong(!status);
}

static PyObject *progress(Agent *agent, PyObject *args)
{
    int timeout_ms, status;
    reap(agent);
    if (!PyArg_ParseTuple(args, "i", &timeout_ms) || !agent_is_open(agent))
        return NULL;
    WITHOUT_GIL(agent, status = xfer_progress(agent->handle, timeout_ms));
    return status < 0 ? raise_status(status) : PyBool_FromLong(status);
}

/* The fd is a duplicate, so that an event loop can stop watching it after the agent has closed. */
static PyObject *open_queue(Agent *agent, PyObject *unused)
{
    (void)unused;
    xfer_queue *queue;
    int fd;
    if (!agent_is_open(agent))
        return NULL;
    int status = xfer_queue_open(agent->handle, &fd, &queue);
    if (status)
        return raise_status(status);
    if ((fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) >= 0)
        return Py_BuildValue("ki", (uintptr_t)queue, fd);
    int cause = errno;
    xfer_queue_close(queue);
    return raise_text(-cause, "cannot open a completion queue: %s", strerror(cause));
}

static PyObject *take(Agent *agent, PyObject *number)
{
    void *tokens[TAKEN_AT_ONCE];
    xfer_queue *queue;
    int count = 0;
    if (!to_handle(number, &queue))
        return NULL;
    if (agent->state == AGENT_OPEN)
        WITHOUT_GIL(agent, count = xfer_queue_take(queue, 0, tokens, TAKEN_AT_ONCE));
    PyObject *list = count < 0 ? raise_status(count) : PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *token = PyLong_FromVoidPtr(tokens[i]);
        if (!token || PyList_SetItem(list, i, token))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *close_queue(Agent *agent, PyObject *number)
{
    xfer_queue *queue;
    if (!to_handle(number, &queue))
        return NULL;
    if (agent->state == AGENT_OPEN)
        xfer_queue_close(queue);
    return none();
}

static PyObject *known_peers(Agent *agent, PyObject *unused)
{
    (void)unused;
    return PyDict_Values(agent->peers);
}

static PyObject *get_closed(Agent *agent, void *unused)
{
    (void)unused;
    return PyBool_FromLong(agent->state == AGENT_CLOSED);
}

static PyObject *get_inherited(Agent *agent, void *unused)
{
    (void)unused;
    return PyBool_FromLong(agent->forks != forks);
}

static PyMethodDef methods[] = {
    FAST_METHOD("recv", agent_recv,
                "recv($self, /, into=None, tag=None, *, mask=None, channel=0, exact=False, keep_match=False,"
                " uncancellable=False, message=None, deadline=None)\n--\n\n"
                "Post a receive for a message from any peer, into one buffer or a list of them.\n\n"
                "With no buffer, the message may have any length, and is Result.data. With no tag, any tag\n"
                "matches, and with a mask only those bits count. With exact, a shorter message is an error\n"
                "too. message is the result of a probe that claimed one. See xfer_recv(3)."),
    METHOD("_open", agent_open, METH_VARARGS, NULL),
    METHOD("_close", agent_close, METH_VARARGS, NULL),
    METHOD("_take_notes", agent_take_notes, METH_NOARGS, NULL),
    METHOD("_query", query, METH_NOARGS, NULL),
    METHOD("_address", address, METH_NOARGS, NULL),
    METHOD("_listen", listen_at, METH_VARARGS, NULL),
    METHOD("_close_listener", close_listener, METH_O, NULL),
    METHOD("_start_connect", start_connect, METH_VARARGS, NULL),
    METHOD("_connect_later", connect_later, METH_VARARGS, NULL),
    METHOD("_find_peer", find_peer, METH_VARARGS, NULL),
    METHOD("_known_peers", known_peers, METH_NOARGS, NULL),
    METHOD("_probe", agent_probe, METH_VARARGS, NULL),
    METHOD("_register", agent_register, METH_VARARGS, NULL),
    METHOD("_allocate", agent_allocate, METH_VARARGS, NULL),
    METHOD("_flush", flush, METH_VARARGS, NULL),
    METHOD("_progress", progress, METH_VARARGS, NULL),
    METHOD("_counters", agent_counters, METH_O, NULL),
    METHOD("_team_call", team_call, METH_VARARGS, NULL),
    METHOD("_create_window", team_create_window, METH_VARARGS, NULL),
    METHOD("_start_collective", team_start, METH_VARARGS, NULL),
    METHOD("_open_queue", open_queue, METH_NOARGS, NULL),
    METHOD("_take", take, METH_O, NULL),
    METHOD("_close_queue", close_queue, METH_O, NULL),
    {0},
};

static PyMemberDef members[] = {{"_lost_failures", T_OBJECT, offsetof(Agent, lost_failures), READONLY, NULL},
                                {"_team", T_ULONG, offsetof(Agent, team), READONLY, NULL},
                                {0}};

static PyGetSetDef properties[] = {{"closed", (getter)get_closed, NULL, "Whether it has been closed.", NULL},
                                   {"_inherited", (getter)get_inherited, NULL, NULL, NULL},
                                   {0}};

PyType_Spec agent_spec = {"xfer._native.Agent", sizeof(Agent), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
                          (PyType_Slot[]){{Py_tp_new, create},
                                          {Py_tp_dealloc, dealloc},
                                          {Py_tp_traverse, traverse},
                                          {Py_tp_methods, methods},
                                          {Py_tp_members, members},
                                          {Py_tp_getset, properties},
                                          {0}}};

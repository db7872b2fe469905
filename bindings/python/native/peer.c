/* Peer. An agent keeps one for each connection, which results name, and Python makes owners from that one. */
#include "native.h"
#include <structmember.h>

#define FIRST_SWEEP 64

static Peer *peer_new(Agent *agent, xfer_peer *handle, Peer *connection)
{
    Peer *peer = allocate_object(python.peer_class);
    if (peer) {
        peer->agent = (Agent *)Py_NewRef((PyObject *)agent);
        peer->handle = handle;
        peer->connection = (Peer *)Py_XNewRef((PyObject *)connection);
    }
    return peer;
}

static bool has_ended(xfer_peer *handle)
{
    xfer_peer_info info = {.size = sizeof info};
    return xfer_peer_query(handle, &info) || (info.status && info.status != -EINPROGRESS);
}

/* Forgets the connections that have ended and that Python no longer names, or a server would grow for ever.
 * A close would drop the messages that they have left. */
static bool sweep(Agent *agent)
{
    PyObject *kept = PyDict_New(), *key, *peer;
    if (!kept || agent->state != AGENT_OPEN || notes_are_waiting(agent->notes)) {
        Py_XDECREF(kept);
        return kept;
    }
    for (Py_ssize_t at = 0; PyDict_Next(agent->peers, &at, &key, &peer);) {
        if (Py_REFCNT(peer) == 1 && has_ended(((Peer *)peer)->handle)) {
            xfer_peer_release(((Peer *)peer)->handle, XFER_FORCE);
        } else if (PyDict_SetItem(kept, key, peer)) {
            Py_DECREF(kept);
            return false;
        }
    }
    PyObject *old = agent->peers;
    agent->peers = kept;
    agent->last_peer = NULL;
    agent->sweep_at = 2 * PyDict_Size(kept);
    Py_DECREF(old);
    return true;
}

static PyObject *find_or_add(Agent *agent, xfer_peer *handle, PyObject *key)
{
    PyObject *known = PyDict_GetItem(agent->peers, key);
    if (known)
        return Py_NewRef(known);
    if (PyDict_Size(agent->peers) >= FIRST_SWEEP + agent->sweep_at && !sweep(agent))
        return NULL;
    PyObject *peer = (PyObject *)peer_new(agent, handle, NULL);
    /* Allocating may have run the garbage collector, and so other threads. */
    if (peer && !PyDict_GetItem(agent->peers, key) && PyDict_SetItem(agent->peers, key, peer))
        Py_CLEAR(peer);
    known = peer ? Py_XNewRef(PyDict_GetItem(agent->peers, key)) : NULL;
    Py_XDECREF(peer);
    return known;
}

PyObject *peer_of(Agent *agent, xfer_peer *handle)
{
    if (!handle)
        return none();
    if (agent->last_peer && agent->last_peer->handle == handle)
        return Py_NewRef((PyObject *)agent->last_peer);
    PyObject *key = PyLong_FromVoidPtr(handle), *peer = key ? find_or_add(agent, handle, key) : NULL;
    Py_XDECREF(key);
    agent->last_peer = (Peer *)peer;
    return peer;
}

bool peer_handle(PyObject *object, xfer_peer **handle)
{
    const Peer *peer = (Peer *)object;
    *handle = NULL;
    if (!object || object == Py_None)
        return true;
    if (!Py_IS_TYPE(object, (PyTypeObject *)python.peer_class))
        return PyErr_Format(PyExc_TypeError, "%R is not a Peer", object);
    *handle = peer->handle;
    return agent_is_open(peer->agent) && (!peer->closed || raise_text(-EBADF, "the peer has been closed"));
}

static int traverse(Peer *peer, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)peer));
    Py_VISIT(peer->agent);
    Py_VISIT(peer->connection);
    return 0;
}

static void dealloc(Peer *peer)
{
    PyObject_GC_UnTrack(peer);
    if (peer->agent->last_peer == peer)
        peer->agent->last_peer = NULL;
    Py_XDECREF((PyObject *)peer->connection);
    Py_DECREF(peer->agent);
    free_object(peer);
}

static PyObject *new_owner(Peer *peer, PyObject *unused)
{
    (void)unused;
    return (PyObject *)peer_new(peer->agent, peer->handle, peer);
}

/* Unlike the others, it works for an owner that has been closed. The strings are copied before Python code
 * can run. */
static PyObject *query(Peer *peer, PyObject *unused)
{
    (void)unused;
    xfer_peer_info info = {.size = sizeof info};
    if (!agent_is_open(peer->agent))
        return NULL;
    int status = xfer_peer_query(peer->handle, &info);
    if (status)
        return raise_status(status);
    return Py_BuildValue("iNNNNNNKKKKKKKKK", -info.status, decode(xfer_error()), decode(info.name),
                         decode(info.provider), decode(info.devices), decode(info.method),
                         decode(info.waiting), (uint64_t)info.native_handle, info.messages_sent,
                         info.messages_received, info.bytes_sent, info.bytes_received, info.bytes_read,
                         info.bytes_written, info.bytes_read_by_peer, info.bytes_written_by_peer);
}

static PyObject *close_after(Peer *peer, PyObject *args)
{
    PyObject *count;
    uint64_t receives;
    unsigned flags;
    if (!PyArg_ParseTuple(args, "OI", &count, &flags) ||
        !to_number(count, "receives", UINT64_MAX, &receives) || !agent_is_open(peer->agent))
        return NULL;
    return none_or_raise(xfer_peer_close_after(peer->handle, receives, flags));
}

/* C wants one close for each connect, and Python has done that counting already. */
static int close_all(xfer_peer *handle, unsigned flags, int timeout_ms)
{
    int status;
    do
        status = xfer_peer_close(handle, flags, timeout_ms);
    while (!status);
    return status == -EBADF ? 0 : status;
}

static PyObject *disconnect(Peer *peer, PyObject *args)
{
    unsigned flags;
    int timeout_ms, status = 0;
    if (!PyArg_ParseTuple(args, "Ii", &flags, &timeout_ms))
        return NULL;
    if (peer->agent->state == AGENT_OPEN && peer->agent->forks == forks)
        WITHOUT_GIL(peer->agent, status = close_all(peer->handle, flags, timeout_ms));
    return none_or_raise(status);
}

static PyObject *find_region(Peer *peer, PyObject *args)
{
    xfer_options options = {.size = sizeof options};
    const char *name;
    xfer_peer *handle;
    if (!PyArg_ParseTuple(args, "zi", &name, &options.deadline_ms))
        return NULL;
    Request *request = request_new(peer->agent, OPERATION_FIND, 0);
    if (!request || !peer_handle((PyObject *)peer, &handle))
        return request_abandon(request);
    struct operation *operation = request->operation;
    return request_posted(
        request, xfer_region_find_start(handle, name, &operation->found, &options, &operation->handle));
}

static PyObject *import_region(Peer *peer, PyObject *args)
{
    const char *key;
    Py_ssize_t length;
    xfer_peer *handle;
    xfer_region *region;
    if (!PyArg_ParseTuple(args, "y#", &key, &length) || !peer_handle((PyObject *)peer, &handle))
        return NULL;
    int status = xfer_region_import(handle, key, (size_t)length, &region);
    return status ? raise_status(status) : remote_region_of(peer->agent, region, false);
}

static PyMethodDef methods[] = {
    FAST_METHOD(
        "send", peer_send,
        "send($self, /, data, tag=0, *, channel=0, immediate=0, sync=False, more=False, deadline=None,"
        " event=None)\n--\n\n"
        "Post a message, from one buffer or gathered from a list of them.\n\n"
        "Leave the data unchanged until the request has ended. With sync, it ends only once a\n"
        "receive has matched. With more, it may wait for the next send, to share a packet.\n"
        "It starts after the GPU event, if there is one. See xfer_send(3)."),
    FAST_METHOD("recv", peer_recv,
                "recv($self, /, into=None, tag=None, *, mask=None, channel=0, exact=False, keep_match=False,"
                " uncancellable=False, message=None, deadline=None)\n--\n\n"
                "Post a receive for a message from this peer. The arguments are those of Agent.recv."),
    FAST_METHOD("batch", peer_batch,
                "batch($self, /, direction, local, local_offsets, remote, remote_offsets, lengths, *,"
                " local_index=None, remote_index=None, **options)\n--\n\n"
                "Post many gets (READ) or puts (WRITE) as one request, with one entry for each row.\n\n"
                "Offsets and lengths are integers, lists or arrays. local and remote are each a region or a\n"
                "list of them. A list has one for each row, unless its index picks from it.\n"
                "The options are those of RemoteRegion.put."),
    METHOD("_new_owner", new_owner, METH_NOARGS, NULL),
    METHOD("_query", query, METH_NOARGS, NULL),
    METHOD("_close_after", close_after, METH_VARARGS, NULL),
    METHOD("_disconnect", disconnect, METH_VARARGS, NULL),
    METHOD("_find_region", find_region, METH_VARARGS, NULL),
    METHOD("_import_region", import_region, METH_VARARGS, NULL),
    {0},
};

static PyMemberDef members[] = {
    {"agent", T_OBJECT, offsetof(Peer, agent), READONLY, "The agent that has this peer."},
    {"_handle", T_ULONG, offsetof(Peer, handle), READONLY, NULL},
    {"_owned", T_OBJECT, offsetof(Peer, connection), READONLY, NULL},
    {"_closed", T_BOOL, offsetof(Peer, closed), 0, NULL},
    {0},
};

PyType_Spec peer_spec = {"xfer._native.Peer", sizeof(Peer), 0, INNER_TYPE,
                         (PyType_Slot[]){{Py_tp_dealloc, dealloc},
                                         {Py_tp_traverse, traverse},
                                         {Py_tp_methods, methods},
                                         {Py_tp_members, members},
                                         {0}}};

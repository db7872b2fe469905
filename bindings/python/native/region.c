/* Region and RemoteRegion, and keeping a region's memory until no request and no peer can reach it. */
#include "native.h"
#include <structmember.h>
#include <sys/mman.h>

/* ---- Leases */

static struct lease *lease_new(void)
{
    struct lease *lease = PyMem_Calloc(1, sizeof *lease);
    if (!lease)
        return raise_no_memory();
    list_init(&lease->node);
    return lease;
}

static void lease_free(struct lease *lease)
{
    list_remove(&lease->node);
    hold_release(&lease->hold);
    PyMem_Free(lease);
}

void lease_abandon(Agent *agent, struct lease *lease)
{
    int status = !lease->handle || agent->state == AGENT_CLOSED ? 0
                 : agent->state == AGENT_OPEN                   ? xfer_region_close(lease->handle, 0)
                                                                : -EBUSY;
    list_remove(&lease->node);
    if (status && status != -EBADF)
        list_append(&agent->abandoned_leases, &lease->node);
    else
        lease_free(lease);
}

/* A few at a time, so that those which a stopped peer keeps cost little. */
void leases_reap(Agent *agent)
{
    for (int i = 0; i < 4 && !list_empty(&agent->abandoned_leases); i++)
        lease_abandon(agent, LIST_FIRST(&agent->abandoned_leases, struct lease, node));
}

void leases_release(Agent *agent)
{
    while (!list_empty(&agent->abandoned_leases))
        lease_free(LIST_FIRST(&agent->abandoned_leases, struct lease, node));
    while (!list_empty(&agent->leases)) {
        struct lease *lease = LIST_POP(&agent->leases, struct lease, node);
        struct hold hold = lease->hold; /* since letting go of the buffer may free its Region */
        lease->hold = (struct hold){0};
        hold_release(&hold);
    }
}

static bool lease_register(Agent *agent, struct lease *lease, xfer_access access)
{
    xfer_part part = lease->hold.part;
    int status;
    bool says_gpu = access.memory != XFER_MEMORY_HOST || access.flags & XFER_DMABUF;
    if (!(says_gpu || hold_check_reach(&lease->hold, agent)) || !agent_is_open(agent))
        return false;
    if (lease->hold.on_host)
        status = xfer_register(agent->handle, part.data, part.length, &access, &lease->handle);
    else /* a GPU's driver may block */
        WITHOUT_GIL(agent,
                    status = xfer_register(agent->handle, part.data, part.length, &access, &lease->handle));
    list_append(&agent->leases, &lease->node);
    return !status || raise_status(status);
}

static struct lease *lease_buffer(Agent *agent, PyObject *buffer, bool writable, xfer_access access)
{
    leases_reap(agent);
    struct lease *lease = lease_new();
    if (!lease)
        return NULL;
    bool held = hold_take(&lease->hold, buffer, writable);
    if (lease->hold.read_only && !(access.flags & XFER_LOCAL))
        access.flags |= XFER_READ; /* and so no longer the default, which is both rights */
    if (held && lease_register(agent, lease, access))
        return lease;
    lease_free(lease);
    return NULL;
}

struct lease *lease_open(Agent *agent, PyObject *buffer, bool writable)
{
    return lease_buffer(agent, buffer, writable, (xfer_access){sizeof(xfer_access), .flags = XFER_LOCAL});
}

/* ---- Making regions */

static Region *region_of(Agent *agent, struct lease *lease)
{
    Region *region = lease ? allocate_object(python.region_class) : NULL;
    if (!region) {
        if (lease)
            lease_abandon(agent, lease);
        return NULL;
    }
    region->agent = (Agent *)Py_NewRef((PyObject *)agent);
    region->handle = lease->handle;
    region->length = lease->hold.part.length;
    region->read_only = lease->hold.read_only;
    region->lease = lease;
    return region;
}

PyObject *agent_register(Agent *agent, PyObject *args)
{
    xfer_access access = {.size = sizeof access};
    PyObject *buffer;
    if (!PyArg_ParseTuple(args, "OzIiik", &buffer, &access.name, &access.flags, &access.memory,
                          &access.dmabuf_fd, &access.dmabuf_offset))
        return NULL;
    return (PyObject *)region_of(agent, lease_buffer(agent, buffer, access.flags & XFER_WRITE, access));
}

static int allocate(xfer_agent *agent, const xfer_access *access, struct lease *lease, xfer_allocation **kept)
{
    int status =
        xfer_allocate(agent, lease->hold.part.length, access, &lease->hold.part.data, &lease->handle);
    return status ? status : xfer_allocation_keep(lease->handle, kept);
}

/* Returns the region and its Memory. Neither needs the other, since C frees the memory after both. */
PyObject *agent_allocate(Agent *agent, PyObject *args)
{
    xfer_access access = {.size = sizeof access};
    xfer_allocation *kept;
    PyObject *length;
    int status;
    leases_reap(agent);
    struct lease *lease = lease_new();
    if (!lease)
        return NULL;
    if (!PyArg_ParseTuple(args, "OzIi", &length, &access.name, &access.flags, &access.memory) ||
        !to_number(length, "the length", INT64_MAX, &lease->hold.part.length) || !agent_is_open(agent)) {
        lease_free(lease);
        return NULL;
    }
    WITHOUT_GIL(agent, status = allocate(agent->handle, &access, lease, &kept));
    PyObject *memory = status ? raise_status(status)
                              : memory_of(kept, lease->hold.part, access.memory == XFER_MEMORY_HOST, false);
    if (!memory) {
        lease_abandon(agent, lease);
        return NULL;
    }
    return Py_BuildValue("NN", region_of(agent, lease), memory);
}

PyObject *remote_region_of(Agent *agent, xfer_region *handle, bool borrowed)
{
    xfer_region_info info = {.size = sizeof info};
    if (agent->state == AGENT_OPEN)
        xfer_region_query(handle, &info);
    Region *region = allocate_object(python.remote_region_class);
    if (!region)
        return NULL;
    region->agent = (Agent *)Py_NewRef((PyObject *)agent);
    region->handle = handle;
    region->length = info.length;
    region->borrowed = borrowed;
    if (!(region->peer = peer_of(agent, info.owner)))
        Py_CLEAR(region);
    return (PyObject *)region;
}

/* ---- Methods */

static int traverse(Region *region, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)region));
    Py_VISIT(region->agent);
    Py_VISIT(region->peer);
    return 0;
}

/* Other objects may have the same handle, so this one must close it only once, and then not use it. */
static void close_remote(Region *region)
{
    if (region->handle && !region->borrowed && region->agent->state == AGENT_OPEN)
        xfer_region_close(region->handle, 0);
    region->handle = NULL;
}

static void dealloc(Region *region)
{
    PyObject_GC_UnTrack(region);
    if (region->lease)
        lease_abandon(region->agent, region->lease);
    else
        close_remote(region);
    Py_XDECREF(region->peer);
    Py_DECREF(region->agent);
    free_object(region);
}

bool region_handle(PyObject *object, PyTypeObject *type, xfer_region **handle)
{
    if (!PyObject_TypeCheck(object, type))
        return PyErr_Format(PyExc_TypeError, "%R is not %s", object,
                            type == types.region ? "a Region of your own" : "a RemoteRegion");
    *handle = ((Region *)object)->handle;
    return agent_is_open(((Region *)object)->agent) &&
           (*handle || raise_text(-EBADF, "the region has been closed"));
}

static PyObject *query(Region *region, PyObject *unused)
{
    (void)unused;
    xfer_region_info info = {.size = sizeof info};
    xfer_region *handle;
    if (!region_handle((PyObject *)region, Py_TYPE((PyObject *)region), &handle))
        return NULL;
    int status = xfer_region_query(handle, &info);
    return status ? raise_status(status)
                  : Py_BuildValue("kIiy#", (uintptr_t)info.address, info.flags, info.memory, info.key,
                                  (Py_ssize_t)sizeof info.key);
}

/* One slice of a close, or with a negative timeout an abort. */
static PyObject *close_own(Region *region, PyObject *timeout)
{
    Agent *agent = region->agent;
    xfer_region *handle = region->handle;
    int timeout_ms = (int)PyLong_AsLong(timeout), status = 0;
    if (PyErr_Occurred())
        return NULL;
    if (handle && agent->state == AGENT_OPEN && agent->forks == forks)
        WITHOUT_GIL(agent, status = timeout_ms < 0 ? xfer_region_abort(handle)
                                                   : xfer_region_close(handle, timeout_ms));
    if (status && status != -EBADF)
        return raise_status(status);
    struct lease *lease = region->lease;
    region->lease = NULL;
    region->handle = NULL;
    if (lease)
        lease_abandon(agent, lease);
    return none();
}

/* One slice. Returns whether the registration has ended. */
static PyObject *prepare(Region *region, PyObject *args)
{
    PyObject *peer;
    xfer_region *handle;
    xfer_peer *to;
    int timeout_ms, status;
    if (!PyArg_ParseTuple(args, "Oi", &peer, &timeout_ms) || !peer_handle(peer, &to) ||
        !region_handle((PyObject *)region, types.region, &handle))
        return NULL;
    if (to && ((Peer *)peer)->agent != region->agent)
        return raise_text(-EINVAL, "the peer belongs to another agent");
    WITHOUT_GIL(region->agent, status = xfer_region_prepare(handle, to, timeout_ms));
    return status && status != -ETIMEDOUT ? raise_status(status) : PyBool_FromLong(!status);
}

static PyObject *gpu_flush(Region *region, PyObject *unused)
{
    (void)unused;
    xfer_region *handle;
    int status;
    if (!region_handle((PyObject *)region, types.region, &handle))
        return NULL;
    WITHOUT_GIL(region->agent, status = xfer_gpu_flush(handle));
    return none_or_raise(status);
}

static PyObject *close_peers(Region *region, PyObject *unused)
{
    (void)unused;
    close_remote(region);
    return none();
}

/* One slice. The pages are mapped once more, so that arrays can outlive C's mapping. */
static PyObject *map(Region *region, PyObject *args)
{
    xfer_region_info info = {.size = sizeof info};
    xfer_region *handle;
    void *address;
    int timeout_ms, status;
    if (!PyArg_ParseTuple(args, "i", &timeout_ms) ||
        !region_handle((PyObject *)region, types.remote_region, &handle))
        return NULL;
    WITHOUT_GIL(region->agent, status = xfer_region_map(handle, timeout_ms, &address));
    if (status)
        return none_or_raise(status == -EINPROGRESS ? 0 : status);
    if (!agent_is_open(region->agent))
        return NULL;
    if ((status = xfer_region_query(handle, &info))) /* another thread has closed it, and so unmapped it */
        return raise_status(status);
    address = mremap(address, 0, info.length, MREMAP_MAYMOVE);
    return address == MAP_FAILED
               ? raise_text(-errno, "cannot map the region: %s", strerror(errno))
               : memory_of(NULL, (xfer_part){address, info.length}, true, !(info.flags & XFER_WRITE));
}

static PyMethodDef own_methods[] = {
    FAST_METHOD("signal", region_signal,
                "signal($self, /, offset, value, *, peer=None, deadline=None)\n--\n\n"
                "Post a wait until the 64-bit word at offset is at least value, or until peer ends.\n\n"
                "Result.previous is the value that it saw. See xfer_signal_wait(3)."),
    METHOD("gpu_flush", gpu_flush, METH_NOARGS,
           "gpu_flush($self, /)\n--\n\nMake what NICs have written visible to kernels that are running "
           "already."),
    METHOD("_query", query, METH_NOARGS, NULL),
    METHOD("_prepare", prepare, METH_VARARGS, NULL),
    METHOD("_close", close_own, METH_O, NULL),
    {0},
};

static PyMethodDef remote_methods[] = {
    FAST_METHOD("put", region_put,
                "put($self, /, local, offset=0, length=None, *, local_offset=0, **options)\n--\n\n"
                "Post a write to this region, at offset, from a Region of yours or from any buffer.\n\n"
                "Offsets are in bytes, and the default length is the rest of local. The options are:\n"
                "  notice, tag, channel, immediate: a message that follows the data\n"
                "  signal, signal_offset, signal_value (1), signal_add: a word to update after the data\n"
                "  repeat, local_stride, remote_stride: move each entry that often, a stride apart\n"
                "  deadline, event, uncancellable\n"
                "See xfer_put(3)."),
    FAST_METHOD("get", region_get,
                "get($self, /, local, offset=0, length=None, *, local_offset=0, **options)\n--\n\n"
                "Post a read from this region, at offset, into local. The arguments are those of put."),
    METHOD("close", close_peers, METH_NOARGS,
           "close($self, /)\n--\n\nGive up the region. Requests and tables that use it keep working."),
    METHOD("_query", query, METH_NOARGS, NULL),
    METHOD("_map", map, METH_VARARGS, NULL),
    METHOD("_atomic", region_atomic, METH_VARARGS, NULL),
    {0},
};

static PyMemberDef members[] = {
    {"agent", T_OBJECT, offsetof(Region, agent), READONLY, "The agent through which you use it."},
    {"peer", T_OBJECT, offsetof(Region, peer), READONLY, "Its owner, or None if it is yours."},
    {"length", T_ULONG, offsetof(Region, length), READONLY, "Its length in bytes."},
    {"_handle", T_ULONG, offsetof(Region, handle), READONLY, NULL},
    {0},
};

PyType_Spec region_spec = {"xfer._native.Region", sizeof(Region), 0, INNER_TYPE,
                           (PyType_Slot[]){{Py_tp_dealloc, dealloc},
                                           {Py_tp_traverse, traverse},
                                           {Py_tp_methods, own_methods},
                                           {Py_tp_members, members},
                                           {0}}};

PyType_Spec remote_region_spec = {"xfer._native.RemoteRegion", sizeof(Region), 0, INNER_TYPE,
                                  (PyType_Slot[]){{Py_tp_dealloc, dealloc},
                                                  {Py_tp_traverse, traverse},
                                                  {Py_tp_methods, remote_methods},
                                                  {Py_tp_members, members},
                                                  {0}}};

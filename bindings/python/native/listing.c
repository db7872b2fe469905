/* Counters, devices and facts, each as a list of tuples. The visits run on the calling thread. */
#include "native.h"

struct listing {
    PyObject *list; /* NULL after a failure */
    PyThreadState *thread;
};

static bool begin_visit(struct listing *listing)
{
    if (listing->list)
        PyEval_RestoreThread(listing->thread);
    return listing->list;
}

static void end_visit(struct listing *listing, PyObject *row)
{
    if (!row || PyList_Append(listing->list, row))
        Py_CLEAR(listing->list);
    Py_XDECREF(row);
    listing->thread = PyEval_SaveThread();
}

static PyObject *end_listing(struct listing *listing, int status)
{
    PyEval_RestoreThread(listing->thread);
    if (!status || !listing->list)
        return listing->list;
    raise_status(status);
    Py_DECREF(listing->list);
    return NULL;
}

static void visit_device(void *listing, const xfer_device *device)
{
    if (begin_visit(listing))
        end_visit(listing, Py_BuildValue("ssssskkNNzzI", device->name, device->fabric, device->provider,
                                         device->pci, device->sysfs_path, device->speed_mbps, device->guid,
                                         PyBool_FromLong(device->rdma), PyBool_FromLong(device->gpu_direct),
                                         device->near, device->distance, device->tier));
}

static void visit_fact(void *listing, const xfer_fact *fact)
{
    if (begin_visit(listing))
        end_visit(listing, Py_BuildValue("sNNN", fact->kind, decode(fact->name), decode(fact->value),
                                         decode(fact->note)));
}

static PyObject *list(PyObject *settings, bool facts)
{
    xfer_config config;
    struct listing listing = {read_config(settings, &config) ? PyList_New(0) : NULL, NULL};
    if (!listing.list)
        return NULL;
    listing.thread = PyEval_SaveThread();
    return end_listing(&listing, facts ? xfer_list_facts(&config, NULL, visit_fact, &listing)
                                       : xfer_list_devices(&config, NULL, visit_device, &listing));
}

PyObject *list_devices(PyObject *module, PyObject *settings)
{
    (void)module;
    return list(settings, false);
}

PyObject *list_facts(PyObject *module, PyObject *settings)
{
    (void)module;
    return list(settings, true);
}

/* Counters are many and quick, so their visits keep the GIL. */
static void visit_counter(void *context, const xfer_counter *counter)
{
    PyObject **list = context;
    PyObject *row =
        *list ? Py_BuildValue("skkNksssssk", counter->name, counter->value, counter->peer_id,
                              decode(counter->peer), counter->link, counter->device, counter->operation,
                              counter->role, counter->method, counter->cause, counter->below_ns)
              : NULL;
    if (!row || PyList_Append(*list, row))
        Py_CLEAR(*list);
    Py_XDECREF(row);
}

/* C has copied all the values before the first visit, so Python code may close the agent during them. */
PyObject *agent_counters(Agent *agent, PyObject *peer)
{
    PyObject *list = PyList_New(0);
    xfer_peer *handle;
    int status = list && peer_handle(peer, &handle) && agent_is_open(agent)
                     ? xfer_list_counters(agent->handle, handle, visit_counter, &list)
                     : NOT_POSTED;
    if (status < 0)
        raise_status(status);
    if (status)
        Py_CLEAR(list);
    return list;
}

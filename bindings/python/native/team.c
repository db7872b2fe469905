/* Teams and windows, as methods of the team's agent. Python keeps their handles, and orders their calls. */
#include "native.h"

/* ---- Opening */

/* It runs on the thread that opens the team, and leaves its exception for that call to raise. */
static int allgather(void *function, const void *mine, void *all, size_t length)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *gathered = PyObject_CallFunction(function, "y#", mine, (Py_ssize_t)length);
    char *bytes;
    Py_ssize_t total;
    /* Python has checked that this has `length` bytes for each rank. */
    int status = gathered ? PyBytes_AsStringAndSize(gathered, &bytes, &total) : -1;
    if (!status)
        memcpy(all, bytes, (size_t)total);
    Py_XDECREF(gathered);
    PyGILState_Release(gil);
    return status;
}

int team_open(Agent *agent, const xfer_config *agent_config, PyObject *description)
{
    xfer_team_config config = {sizeof config, .agent_config = agent_config};
    xfer_team_info info = {.size = sizeof info};
    int timeout_ms;
    if (!PyArg_ParseTuple(description, "iizOi", &config.rank, &config.ranks, &config.meet_at, &config.context,
                          &timeout_ms))
        return -EINVAL;
    config.allgather = config.context == Py_None ? NULL : allgather;
    PyThreadState *thread = PyEval_SaveThread();
    int status = xfer_team_open(&config, timeout_ms, &agent->team);
    PyEval_RestoreThread(thread);
    if (!status && !(status = xfer_team_query(agent->team, &info)))
        agent->handle = info.agent;
    return status;
}

/* C's calls on a team take no lock of the agent's at first, and so would miss a fork. */
static bool is_usable(const Agent *agent)
{
    return agent_is_open(agent) &&
           (agent->forks == forks || raise_text(-ECHILD, "the team was inherited through fork"));
}

/* ---- Calls that take a handle and at most three numbers */

enum call { QUERY, PEER, SPLIT, ABORT, CLOSE, WINDOW_AT, WINDOW_FENCE, WINDOW_CLOSE, CALLS };
static const char *const call_names[CALLS] = {"query", "peer",      "split",        "abort",
                                              "close", "window_at", "window_fence", "window_close"};

static int call_blocking(enum call call, void *handle, const int *numbers, xfer_team **subteam)
{
    switch (call) {
    case SPLIT:
        return xfer_team_split(handle, numbers[0], numbers[1], numbers[2], subteam);
    case ABORT:
        return xfer_team_abort(handle);
    case CLOSE:
        return xfer_team_close(handle, (unsigned)numbers[0], numbers[1]);
    case WINDOW_FENCE:
        return xfer_window_fence(handle, numbers[0]);
    default:
        return xfer_window_close(handle, numbers[0]);
    }
}

PyObject *team_call(Agent *agent, PyObject *args)
{
    xfer_team_info info = {.size = sizeof info};
    const char *name;
    void *handle, *found = NULL;
    int numbers[3] = {0}, status;
    enum call call = QUERY;
    if (!PyArg_ParseTuple(args, "sO&|iii", &name, to_handle, &handle, numbers, numbers + 1, numbers + 2) ||
        !is_usable(agent))
        return NULL;
    while (call < CALLS && strcmp(name, call_names[call]) != 0)
        call++;
    switch (call) {
    case QUERY:
        status = xfer_team_query(handle, &info);
        return status ? raise_status(status) : Py_BuildValue("iii", info.rank, info.ranks, -info.status);
    case PEER:
        status = xfer_team_peer(handle, numbers[0], (xfer_peer **)&found);
        return status ? raise_status(status) : peer_of(agent, found);
    case WINDOW_AT:
        status = xfer_window_at(handle, numbers[0], (xfer_region **)&found);
        return status ? raise_status(status) : remote_region_of(agent, found, true);
    case CALLS:
        return PyErr_Format(PyExc_ValueError, "there is no call %s", name);
    default:
        WITHOUT_GIL(agent, status = call_blocking(call, handle, numbers, (xfer_team **)&found));
        return status ? raise_status(status) : PyLong_FromVoidPtr(found);
    }
}

PyObject *team_create_window(Agent *agent, PyObject *args)
{
    xfer_team *team;
    PyObject *region;
    xfer_region *mine = NULL;
    xfer_window *window;
    int timeout_ms, status;
    if (!PyArg_ParseTuple(args, "O&Oi", to_handle, &team, &region, &timeout_ms) ||
        (region != Py_None && !region_handle(region, types.region, &mine)) || !is_usable(agent))
        return NULL;
    if (mine && ((Region *)region)->agent != agent)
        return raise_text(-EINVAL, "the region does not belong to the team's agent");
    WITHOUT_GIL(agent, status = xfer_window_create(team, mine, timeout_ms, &window));
    return status ? raise_status(status) : PyLong_FromVoidPtr(window);
}

/* ---- Collectives. C knows no buffer's length, so every block is checked against it here. */

enum blocks { NO_BLOCK, ONE_BLOCK, ONE_AT_ROOT, ALL_BLOCKS, ALL_AT_ROOT };

/* Of `in` and `out`. Each kind that has blocks of different sizes is followed by its V kind. */
static const enum blocks shapes[][2] = {
    [XFER_BARRIER] = {NO_BLOCK, NO_BLOCK},      [XFER_BROADCAST] = {NO_BLOCK, ONE_BLOCK},
    [XFER_GATHER] = {ONE_BLOCK, ALL_AT_ROOT},   [XFER_GATHERV] = {ONE_BLOCK, ALL_AT_ROOT},
    [XFER_SCATTER] = {ALL_AT_ROOT, ONE_BLOCK},  [XFER_SCATTERV] = {ALL_AT_ROOT, ONE_BLOCK},
    [XFER_ALLGATHER] = {ONE_BLOCK, ALL_BLOCKS}, [XFER_ALLGATHERV] = {ONE_BLOCK, ALL_BLOCKS},
    [XFER_ALLTOALL] = {ALL_BLOCKS, ALL_BLOCKS}, [XFER_ALLTOALLV] = {ALL_BLOCKS, ALL_BLOCKS},
    [XFER_REDUCE] = {ONE_BLOCK, ONE_AT_ROOT},   [XFER_REDUCE_SCATTER] = {ALL_BLOCKS, ONE_BLOCK},
    [XFER_ALLREDUCE] = {ONE_BLOCK, ONE_BLOCK},  [XFER_REDUCE_SCATTERV] = {ALL_BLOCKS, ONE_BLOCK},
};

struct side {
    const char *name;
    PyObject *buffer, *given_counts, *given_offsets;
    enum blocks blocks; /* on this rank: none, one or all */
    uint64_t elements;
    struct column counts, offsets;
};

struct call_shape {
    const Agent *agent;
    int rank, ranks;
    uint64_t width; /* of an element */
    bool uneven;
};

static bool read_side(struct side *side, struct hold *hold, bool writable, const struct call_shape *shape)
{
    size_t rows = (size_t)shape->ranks;
    if (side->buffer == Py_None)
        return raise_text(-EINVAL, "rank %d needs a buffer as %s", shape->rank, side->name);
    if (!hold_take(hold, side->buffer, writable) || !hold_check_reach(hold, shape->agent))
        return false;
    side->elements = hold->part.length / shape->width;
    if (hold->part.length % shape->width)
        return raise_text(-EINVAL, "%s is not a whole number of elements", side->name);
    if (side->blocks != ALL_BLOCKS || !shape->uneven)
        return true;
    return column_read(&side->counts, side->given_counts, "the list of counts", &rows) &&
           column_read(&side->offsets, side->given_offsets, "the list of offsets", &rows) &&
           ((side->counts.values && side->offsets.given == (side->offsets.values != NULL)) ||
            raise_text(-EINVAL, "%s needs a count for each rank, and an offset for each or for none",
                       side->name));
}

static bool check_side(const struct side *side, uint64_t count, bool has_own_block,
                       const struct call_shape *shape)
{
    uint64_t blocks = side->blocks == ALL_BLOCKS ? (uint64_t)shape->ranks : 1, end = 0;
    if (!side->counts.values)
        return !side->blocks || (side->elements / blocks == count && side->elements % blocks == 0) ||
               raise_text(-EINVAL, "%s has %llu elements, and needs %llu blocks of %llu", side->name,
                          (unsigned long long)side->elements, (unsigned long long)blocks,
                          (unsigned long long)count);
    for (int rank = 0; rank < shape->ranks; rank++) {
        uint64_t start = side->offsets.values ? side->offsets.values[rank] : end;
        if (start > side->elements || side->counts.values[rank] > side->elements - start)
            return raise_text(-EINVAL, "the block of rank %d lies outside %s", rank, side->name);
        end = start + side->counts.values[rank];
    }
    return !has_own_block || side->counts.values[shape->rank] == count ||
           raise_text(-EINVAL, "the count of rank %d is not the size of its own buffer", shape->rank);
}

/* Data that is only moved goes as bytes. */
static const uint64_t *scale(const struct column *column, uint64_t unit)
{
    for (size_t i = 0; column->values && i < column->count; i++)
        column->values[i] *= unit;
    return column->values;
}

static bool describe(xfer_collective *collective, struct side *sides, struct hold *holds,
                     const struct call_shape *shape)
{
    bool at_root = shape->rank == collective->root;
    for (int i = 0; i < 2; i++) {
        enum blocks blocks = shapes[collective->kind][i];
        bool only_at_root = blocks == ONE_AT_ROOT || blocks == ALL_AT_ROOT;
        sides[i].blocks = !only_at_root ? blocks : at_root ? blocks - 1 : NO_BLOCK;
        bool written = i && !(collective->kind == XFER_BROADCAST && at_root);
        if (sides[i].blocks && !read_side(&sides[i], &holds[i], written, shape))
            return false;
    }
    const struct side *own = sides[0].blocks == ONE_BLOCK   ? &sides[0]
                             : sides[1].blocks == ONE_BLOCK ? &sides[1]
                                                            : NULL;
    uint64_t count = own ? own->elements : shape->uneven ? 0 : sides[0].elements / (uint64_t)shape->ranks;
    if (!check_side(&sides[0], count, own, shape) || !check_side(&sides[1], count, own, shape))
        return false;
    uint64_t unit = collective->op ? 1 : shape->width;
    collective->in = holds[0].part.data;
    collective->out = holds[1].part.data;
    collective->count = count * unit;
    collective->in_counts = scale(&sides[0].counts, unit);
    collective->in_offsets = scale(&sides[0].offsets, unit);
    collective->out_counts = scale(&sides[1].counts, unit);
    collective->out_offsets = scale(&sides[1].offsets, unit);
    return true;
}

PyObject *team_start(Agent *agent, PyObject *args)
{
    xfer_collective collective = {.size = sizeof collective};
    xfer_options options = {.size = sizeof options};
    xfer_team_info info = {.size = sizeof info};
    struct side sides[2] = {{.name = "data"}, {.name = "out"}};
    struct call_shape shape;
    xfer_team *team;
    PyObject *event;
    int uneven, status;
    if (!PyArg_ParseTuple(args, "O&ipiiik(OOO)(OOO)iOO&", to_handle, &team, &collective.kind, &uneven,
                          &collective.root, &collective.type, &collective.op, &shape.width, &sides[0].buffer,
                          &sides[0].given_counts, &sides[0].given_offsets, &sides[1].buffer,
                          &sides[1].given_counts, &sides[1].given_offsets, &options.deadline_ms, &event,
                          to_handle, &options.cuda_event) ||
        !is_usable(agent))
        return NULL;
    if ((status = xfer_team_query(team, &info)))
        return raise_status(status);
    collective.kind += uneven;
    shape = (struct call_shape){agent, info.rank, info.ranks, shape.width, uneven};
    Request *request = request_new(agent, OPERATION_SEND, 2);
    bool ready =
        request && describe(&collective, sides, request->operation->holds, &shape) && is_usable(agent);
    if (ready) {
        request->operation->kept = Py_NewRef(event);
        status = xfer_collective_start(team, &collective, &options, &request->operation->handle);
    }
    for (int i = 0; i < 2; i++) {
        column_free(&sides[i].counts);
        column_free(&sides[i].offsets);
    }
    return ready ? request_posted(request, status) : request_abandon(request);
}

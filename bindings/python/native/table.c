/* Table. The Python class keeps its regions alive. */
#include "native.h"
#include <structmember.h>

typedef struct Table {
    PyObject base;
    Agent *agent; /* NULL until it has been created or imported */
    xfer_table *handle;
    uint64_t blocks; /* 0 if it was imported */
    bool read_only;
} Table;

static bool is_open(const Table *table)
{
    return table->handle ? agent_is_open(table->agent)
                         : (bool)raise_text(-EBADF, "the table has been closed");
}

static PyObject *adopt(Table *table, Agent *agent, int status, xfer_table *handle)
{
    if (status)
        return raise_status(status);
    if (table->agent) {
        xfer_table_close(handle);
        return raise_text(-EINVAL, "a table can be made only once");
    }
    table->agent = (Agent *)Py_NewRef((PyObject *)agent);
    table->handle = handle;
    return none();
}

struct spans {
    struct regions regions;
    struct column lengths, offsets, counts, strides;
    size_t rows;
};

static bool fill_span(const struct spans *given, size_t row, xfer_span *span)
{
    const Region *region = regions_at(&given->regions, row);
    *span = (xfer_span){region->handle, column_at(&given->offsets, row), column_at(&given->lengths, row),
                        column_at(&given->counts, row), column_at(&given->strides, row)};
    uint64_t stride = span->stride ? span->stride : span->length;
    if (given->counts.given) /* to C, 0 means 1 */
        return span->count || raise_text(-EINVAL, "entry %zu: its count is 0", row);
    bool fits = stride && span->offset <= region->length && span->length <= region->length - span->offset;
    span->count = fits ? (region->length - span->offset - span->length) / stride + 1 : 1;
    return true;
}

static PyObject *create_from(Table *table, const struct spans *given)
{
    if (!given->rows)
        return raise_text(-EINVAL, "a table needs at least one span");
    Agent *agent = regions_at(&given->regions, 0)->agent;
    xfer_span *spans = PyMem_Malloc(given->rows * sizeof *spans);
    xfer_table *handle = NULL;
    PyObject *created = NULL;
    if (!spans)
        return raise_no_memory();
    bool filled = true, read_only = false;
    uint64_t blocks = 0;
    for (size_t row = 0; filled && row < given->rows; row++) {
        filled = fill_span(given, row, &spans[row]);
        blocks += spans[row].count;
        read_only |= regions_at(&given->regions, row)->read_only;
    }
    if (filled && agent_is_open(agent)) {
        int status = xfer_table_create(spans, given->rows, &handle);
        created = adopt(table, agent, status, handle);
    }
    if (created) {
        table->blocks = blocks;
        table->read_only = read_only;
    }
    PyMem_Free(spans);
    return created;
}

static PyObject *create(Table *table, PyObject *args)
{
    struct spans spans = {.rows = SIZE_MAX};
    PyObject *regions, *lengths, *offsets, *counts, *strides, *index, *created = NULL;
    int own;
    if (PyArg_ParseTuple(args, "OpOOOOO", &regions, &own, &lengths, &offsets, &counts, &strides, &index) &&
        column_read(&spans.lengths, lengths, "lengths", &spans.rows) &&
        column_read(&spans.offsets, offsets, "offsets", &spans.rows) &&
        column_read(&spans.counts, counts, "counts", &spans.rows) &&
        column_read(&spans.strides, strides, "strides", &spans.rows) &&
        regions_read(&spans.regions, regions, index, own ? types.region : types.remote_region, &spans.rows)) {
        spans.rows = spans.rows == SIZE_MAX ? 1 : spans.rows;
        created = create_from(table, &spans);
    }
    regions_free(&spans.regions);
    column_free(&spans.lengths);
    column_free(&spans.offsets);
    column_free(&spans.counts);
    column_free(&spans.strides);
    return created;
}

static PyObject *import(Table *table, PyObject *args)
{
    Peer *peer;
    const char *bytes;
    Py_ssize_t length;
    xfer_peer *owner;
    xfer_table *handle = NULL;
    if (!PyArg_ParseTuple(args, "O!y#", types.peer, &peer, &bytes, &length) ||
        !peer_handle((PyObject *)peer, &owner))
        return NULL;
    int status = xfer_table_import(owner, bytes, (size_t)length, &handle);
    return adopt(table, peer->agent, status, handle);
}

static PyObject *export(Table *table, PyObject *unused)
{
    (void)unused;
    void *bytes;
    size_t length;
    if (!is_open(table))
        return NULL;
    int status = xfer_table_export(table->handle, &bytes, &length);
    if (status)
        return raise_status(status);
    PyObject *exported = PyBytes_FromStringAndSize(bytes, (Py_ssize_t)length);
    free(bytes);
    return exported;
}

/* Narrows the column to C's indices, in place. An integer is one row. */
static bool read_indices(struct column *column, PyObject *given, const char *name, size_t *rows,
                         const uint32_t **indices)
{
    if (!column_read(column, given, name, rows))
        return false;
    size_t count = column->values ? column->count : column->given;
    if (column->given && *rows != count && *rows != SIZE_MAX)
        return raise_text(-EINVAL, "indices and local_indices differ in length");
    *rows = column->given ? count : *rows;
    uint64_t *wide = column->values ? column->values : &column->repeated;
    for (size_t i = 0; i < count; i++) {
        uint32_t narrow = (uint32_t)wide[i];
        if (narrow != wide[i])
            return raise_text(-ERANGE, "entry %zu: no table has a block %llu", i,
                              (unsigned long long)wide[i]);
        memcpy((char *)wide + i * sizeof narrow, &narrow, sizeof narrow);
    }
    *indices = column->given ? (void *)wide : NULL;
    return true;
}

static bool check_tables(PyObject *object, const Table *remote, unsigned direction)
{
    if (!PyObject_TypeCheck(object, types.table))
        return PyErr_Format(PyExc_TypeError, "local must be a Table, not %R", object);
    const Table *local = (Table *)object;
    return is_open(local) && is_open(remote) &&
           (local->agent == remote->agent || raise_text(-EINVAL, "the tables belong to different agents")) &&
           (direction == XFER_WRITE || !local->read_only || refuse_read_only());
}

static PyObject *move(Table *remote, unsigned direction, const struct signature *signature, FAST_ARGUMENTS)
{
    struct transfer transfer;
    const struct arguments *given = &transfer.arguments;
    struct column columns[2] = {0};
    const uint32_t *theirs, *ours;
    size_t rows = SIZE_MAX;
    int status = NOT_POSTED;
    if (!is_open(remote))
        return NULL;
    if (transfer_begin(&transfer, remote->agent, signature, args, nargs, keywords) &&
        read_indices(&columns[0], argument(given, KEY_indices), "indices", &rows, &theirs) &&
        read_indices(&columns[1], argument(given, KEY_local_indices), "local_indices", &rows, &ours) &&
        check_tables(given->values[KEY_local], remote, direction)) {
        const Table *local = (Table *)given->values[KEY_local];
        xfer_table *from = local->handle, *to = remote->handle;
        rows = rows == SIZE_MAX ? local->blocks : rows;
        POST_ROWS(remote->agent, rows,
                  status = xfer_table_batch(direction, from, ours, to, theirs, rows, &transfer.options,
                                            &transfer.request->operation->handle));
    }
    column_free(&columns[0]);
    column_free(&columns[1]);
    return transfer_end(&transfer, status);
}

static PyObject *put(Table *remote, FAST_ARGUMENTS)
{
    static const struct signature signature = {
        "put", 1, 3, {KEY_local, KEY_indices, KEY_local_indices, TRANSFER_KEYS}};
    return move(remote, XFER_WRITE, &signature, args, nargs, keywords);
}

static PyObject *get(Table *remote, FAST_ARGUMENTS)
{
    static const struct signature signature = {
        "get", 1, 3, {KEY_local, KEY_indices, KEY_local_indices, TRANSFER_KEYS}};
    return move(remote, XFER_READ, &signature, args, nargs, keywords);
}

static void close_handle(Table *table)
{
    if (table->handle && table->agent->state == AGENT_OPEN)
        xfer_table_close(table->handle);
    table->handle = NULL;
}

static PyObject *close_table(Table *table, PyObject *unused)
{
    (void)unused;
    close_handle(table);
    return none();
}

static int traverse(Table *table, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE((PyObject *)table));
    Py_VISIT(table->agent);
    return 0;
}

/* The subclass has dropped its regions by now, while C still counted them as used. */
static void dealloc(Table *table)
{
    PyObject_GC_UnTrack(table);
    close_handle(table);
    if (table->agent)
        leases_reap(table->agent);
    Py_XDECREF((PyObject *)table->agent);
    free_object(table);
}

static PyMethodDef methods[] = {
    FAST_METHOD(
        "put", put,
        "put($self, /, local, indices=None, local_indices=None, **options)\n--\n\n"
        "Post a write to this table, which is a peer's, from your table local.\n\n"
        "Entry i pairs the blocks indices[i] and local_indices[i]. None means 0, 1, 2 and so on, and\n"
        "with neither, all the blocks of local move. The options are those of RemoteRegion.put."),
    FAST_METHOD("get", get,
                "get($self, /, local, indices=None, local_indices=None, **options)\n--\n\n"
                "Post a read from this table into local. The arguments are those of put."),
    METHOD("export", export, METH_NOARGS,
           "export($self, /)\n--\n\nReturn the table and its regions' keys, for Peer.import_table."),
    METHOD("_create", create, METH_VARARGS, NULL),
    METHOD("_import", import, METH_VARARGS, NULL),
    METHOD("_close", close_table, METH_NOARGS, NULL),
    {0},
};

static PyMemberDef members[] = {{"_blocks", T_ULONG, offsetof(Table, blocks), READONLY, NULL}, {0}};

PyType_Spec table_spec = {"xfer._native.Table", sizeof(Table), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
                          (PyType_Slot[]){{Py_tp_new, PyType_GenericNew},
                                          {Py_tp_dealloc, dealloc},
                                          {Py_tp_traverse, traverse},
                                          {Py_tp_methods, methods},
                                          {Py_tp_members, members},
                                          {0}}};

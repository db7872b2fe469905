/* Puts, gets, batches, atomics and waits for signals. */
#include "native.h"

void *refuse_read_only(void)
{
    return raise_text(-EINVAL, "the local buffer is read-only, and a get would write it");
}

bool transfer_begin(struct transfer *transfer, Agent *agent, const struct signature *signature,
                    FAST_ARGUMENTS)
{
    const struct arguments *arguments = &transfer->arguments;
    transfer->notice.view.obj = transfer->notice.owner = NULL;
    transfer->request = NULL;
    if (!parse(signature, args, nargs, keywords, &transfer->arguments) ||
        !read_options(arguments, &transfer->options))
        return false;
    PyObject *notice = argument(arguments, KEY_notice), *signal = argument(arguments, KEY_signal);
    if (signal && !region_handle(signal, types.remote_region, &transfer->options.signal))
        return false;
    if (notice) {
        if (!hold_take(&transfer->notice, notice, false))
            return false;
        if (!transfer->notice.on_host)
            return raise_text(-EINVAL, "a notice must be in host memory");
        transfer->options.notice = transfer->notice.part.length ? transfer->notice.part.data : "";
        transfer->options.notice_length = transfer->notice.part.length;
    }
    if ((transfer->request = request_new(agent, OPERATION_ONE_SIDED, 0)))
        transfer->request->operation->kept = Py_XNewRef(argument(arguments, KEY_event));
    return transfer->request;
}

PyObject *transfer_end(struct transfer *transfer, int status)
{
    PyObject *request =
        status == NOT_POSTED ? request_abandon(transfer->request) : request_posted(transfer->request, status);
    hold_release(&transfer->notice);
    return request;
}

/* ---- One entry */

/* C finds the agent by the remote region, and refuses a local one of any other. */
static bool read_local(struct transfer *transfer, bool writable, xfer_entry *entry)
{
    PyObject *local = transfer->arguments.values[KEY_local];
    struct operation *operation = transfer->request->operation;
    uint64_t length;
    if (PyObject_TypeCheck(local, types.region)) {
        if (writable && ((Region *)local)->read_only)
            return refuse_read_only();
        if (!region_handle(local, types.region, &entry->local))
            return false;
        length = ((Region *)local)->length;
    } else {
        if (!(operation->lease = lease_open(transfer->request->agent, local, writable)))
            return false;
        entry->local = operation->lease->handle;
        length = operation->lease->hold.part.length;
    }
    if (!argument(&transfer->arguments, KEY_length) && entry->local_offset < length)
        entry->length = length - entry->local_offset;
    return true;
}

static PyObject *move(Region *remote, unsigned direction, const struct signature *signature, FAST_ARGUMENTS)
{
    struct transfer transfer;
    const struct arguments *arguments = &transfer.arguments;
    xfer_entry entry = {0};
    bool ready = transfer_begin(&transfer, remote->agent, signature, args, nargs, keywords) &&
                 read_number(arguments, KEY_offset, &entry.remote_offset) &&
                 read_number(arguments, KEY_local_offset, &entry.local_offset) &&
                 read_number(arguments, KEY_length, &entry.length) &&
                 read_local(&transfer, direction == XFER_READ, &entry) &&
                 region_handle((PyObject *)remote, Py_TYPE((PyObject *)remote), &entry.remote);
    return transfer_end(&transfer, ready ? xfer_batch(direction, &entry, 1, &transfer.options,
                                                      &transfer.request->operation->handle)
                                         : NOT_POSTED);
}

#define ENTRY_KEYS KEY_local, KEY_offset, KEY_length, KEY_local_offset, TRANSFER_KEYS

PyObject *region_put(Region *remote, FAST_ARGUMENTS)
{
    static const struct signature signature = {"put", 1, 3, {ENTRY_KEYS}};
    return move(remote, XFER_WRITE, &signature, args, nargs, keywords);
}

PyObject *region_get(Region *remote, FAST_ARGUMENTS)
{
    static const struct signature signature = {"get", 1, 3, {ENTRY_KEYS}};
    return move(remote, XFER_READ, &signature, args, nargs, keywords);
}

/* ---- Batches */

bool regions_read(struct regions *regions, PyObject *given, PyObject *index, PyTypeObject *type, size_t *rows)
{
    bool single = PyObject_TypeCheck(given, types.region) || PyObject_TypeCheck(given, types.remote_region);
    if (!(regions->tuple = single ? PyTuple_Pack(1, given) : PySequence_Tuple(given)) ||
        !column_read(&regions->index, index, "an index", rows))
        return false;
    size_t count = (size_t)PyTuple_Size(regions->tuple);
    regions->by_row = !single && !regions->index.given;
    if (regions->by_row && *rows != SIZE_MAX && *rows != count)
        return raise_text(-EINVAL, "there are %zu regions for %zu rows, and no index", count, *rows);
    *rows = regions->by_row ? count : *rows;
    if (!(regions->all = PyMem_Calloc(count, sizeof(Region *))))
        return raise_no_memory();
    for (size_t i = 0; i < count; i++) {
        xfer_region *handle;
        regions->all[i] = (Region *)PyTuple_GetItem(regions->tuple, (Py_ssize_t)i);
        if (!region_handle((PyObject *)regions->all[i], type, &handle))
            return false;
    }
    size_t picks = regions->index.values ? regions->index.count : regions->index.given;
    for (size_t i = 0; i < picks; i++)
        if (column_at(&regions->index, i) >= count)
            return raise_text(-ERANGE, "entry %zu: its index is beyond the %zu regions", i, count);
    return true;
}

void regions_free(struct regions *regions)
{
    PyMem_Free(regions->all);
    column_free(&regions->index);
    Py_XDECREF(regions->tuple);
}

struct batch {
    struct regions local, remote;
    struct column local_offsets, remote_offsets, lengths;
    uint64_t direction;
    size_t rows;
};

static bool read_batch(struct batch *batch, const struct arguments *given)
{
    size_t *rows = &batch->rows;
    if (!read_given_number(given, KEY_direction, UINT_MAX, &batch->direction) ||
        !column_read(&batch->local_offsets, given->values[KEY_local_offsets], "local_offsets", rows) ||
        !column_read(&batch->remote_offsets, given->values[KEY_remote_offsets], "remote_offsets", rows) ||
        !column_read(&batch->lengths, given->values[KEY_lengths], "lengths", rows) ||
        !regions_read(&batch->local, given->values[KEY_local], argument(given, KEY_local_index), types.region,
                      rows) ||
        !regions_read(&batch->remote, given->values[KEY_remote], argument(given, KEY_remote_index),
                      types.remote_region, rows))
        return false;
    *rows = *rows == SIZE_MAX ? 1 : *rows;
    return true;
}

static bool fill_entries(const struct batch *batch, const Peer *peer, xfer_entry *entries)
{
    const Peer *owner = batch->rows ? (Peer *)regions_at(&batch->remote, 0)->peer : peer;
    if ((PyObject *)owner == Py_None || owner->handle != peer->handle)
        return raise_text(-EINVAL, "entry 0: the remote region is not one of this peer");
    for (size_t row = 0; row < batch->rows; row++) {
        const Region *local = regions_at(&batch->local, row);
        if (local->read_only && batch->direction == XFER_READ)
            return refuse_read_only();
        entries[row] = (xfer_entry){local->handle, column_at(&batch->local_offsets, row),
                                    regions_at(&batch->remote, row)->handle,
                                    column_at(&batch->remote_offsets, row), column_at(&batch->lengths, row)};
    }
    return true;
}

static int post_batch(Peer *peer, const struct batch *batch, struct transfer *transfer)
{
    xfer_entry *entries = PyMem_Malloc(batch->rows * sizeof *entries);
    xfer_peer *handle;
    int status = NOT_POSTED;
    if (!entries)
        raise_no_memory();
    else if (peer_handle((PyObject *)peer, &handle) && fill_entries(batch, peer, entries))
        POST_ROWS(peer->agent, batch->rows,
                  status = xfer_batch((unsigned)batch->direction, entries, batch->rows, &transfer->options,
                                      &transfer->request->operation->handle));
    PyMem_Free(entries);
    return status;
}

PyObject *peer_batch(Peer *peer, FAST_ARGUMENTS)
{
    static const struct signature signature = {"batch",
                                               6,
                                               6,
                                               {KEY_direction, KEY_local, KEY_local_offsets, KEY_remote,
                                                KEY_remote_offsets, KEY_lengths, KEY_local_index,
                                                KEY_remote_index, TRANSFER_KEYS}};
    struct transfer transfer;
    struct batch batch = {.rows = SIZE_MAX};
    bool ready = transfer_begin(&transfer, peer->agent, &signature, args, nargs, keywords) &&
                 read_batch(&batch, &transfer.arguments);
    PyObject *request = transfer_end(&transfer, ready ? post_batch(peer, &batch, &transfer) : NOT_POSTED);
    regions_free(&batch.local);
    regions_free(&batch.remote);
    column_free(&batch.local_offsets);
    column_free(&batch.remote_offsets);
    column_free(&batch.lengths);
    return request;
}

/* ---- Words */

PyObject *region_atomic(Region *remote, PyObject *args)
{
    xfer_options options = {.size = sizeof options};
    uint64_t offset, operand, expected;
    PyObject *given;
    xfer_region *handle;
    int type, op;
    if (!PyArg_ParseTuple(args, "Oiikki", &given, &type, &op, &operand, &expected, &options.deadline_ms) ||
        !to_number(given, "offset", UINT64_MAX, &offset))
        return NULL;
    Request *request = request_new(remote->agent, OPERATION_ONE_SIDED, 0);
    if (!request || !region_handle((PyObject *)remote, types.remote_region, &handle))
        return request_abandon(request);
    return request_posted(request, xfer_atomic(handle, offset, type, op, operand, expected, &options,
                                               &request->operation->handle));
}

PyObject *region_signal(Region *region, FAST_ARGUMENTS)
{
    static const struct signature signature = {
        "signal", 2, 2, {KEY_offset, KEY_value, KEY_peer, KEY_deadline}};
    struct arguments arguments;
    xfer_options options;
    uint64_t offset = 0, value = 0;
    xfer_region *handle;
    xfer_peer *from;
    if (!parse(&signature, args, nargs, keywords, &arguments) || !read_options(&arguments, &options) ||
        !read_number(&arguments, KEY_offset, &offset) || !read_number(&arguments, KEY_value, &value))
        return NULL;
    Request *request = request_new(region->agent, OPERATION_WAIT, 0);
    if (!request || !peer_handle(argument(&arguments, KEY_peer), &from) ||
        !region_handle((PyObject *)region, types.region, &handle))
        return request_abandon(request);
    return request_posted(
        request, xfer_signal_wait_start(handle, offset, value, from, &options, &request->operation->handle));
}

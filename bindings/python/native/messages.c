/* Sending, receiving and probing. */
#include "native.h"

#define FEW_PARTS 8

/* A message's buffers: one, or a list of them. */
struct parts {
    xfer_part *all, few[FEW_PARTS];
    size_t count;
};

static void parts_free(struct parts *parts)
{
    if (parts->all != parts->few)
        PyMem_Free(parts->all);
}

/* Makes the request that holds them, and tells the options whether all are host memory. */
static Request *hold_parts(Agent *agent, enum operation_kind kind, PyObject *data, struct parts *parts,
                           xfer_options *options)
{
    bool many = data && (PyList_CheckExact(data) || PyTuple_CheckExact(data)), on_host = true;
    PyObject *list = many ? PySequence_Tuple(data) : NULL;
    parts->count = list ? (size_t)PyTuple_Size(list) : data != NULL;
    parts->all = parts->count <= FEW_PARTS ? parts->few : PyMem_Calloc(parts->count, sizeof *parts->all);
    Request *request = NULL;
    if (!parts->all)
        raise_no_memory();
    else if (list || !many)
        request = request_new(agent, kind, parts->count);
    for (size_t i = 0; request && i < parts->count; i++) {
        struct hold *hold = &request->operation->holds[i];
        if (!hold_take(hold, list ? PyTuple_GetItem(list, (Py_ssize_t)i) : data, kind == OPERATION_RECEIVE) ||
            !hold_check_reach(hold, agent)) {
            request = request_abandon(request);
            break;
        }
        parts->all[i] = hold->part;
        on_host &= hold->on_host;
    }
    Py_XDECREF(list);
    options->flags |= on_host ? XFER_HOST_MEMORY : 0;
    return request;
}

PyObject *peer_send(Peer *peer, FAST_ARGUMENTS)
{
    static const struct signature signature = {
        "send",
        1,
        2,
        {KEY_data, KEY_tag, KEY_channel, KEY_immediate, KEY_sync, KEY_more, KEY_deadline, KEY_event}};
    struct arguments arguments;
    struct parts parts;
    xfer_options options;
    xfer_peer *to;
    if (!parse(&signature, args, nargs, keywords, &arguments) || !read_options(&arguments, &options))
        return NULL;
    Request *request = hold_parts(peer->agent, OPERATION_SEND, arguments.values[KEY_data], &parts, &options);
    if (!request || !peer_handle((PyObject *)peer, &to)) {
        parts_free(&parts);
        return request_abandon(request);
    }
    struct operation *operation = request->operation;
    uint64_t tag = options.notice_tag;
    operation->kept = Py_XNewRef(argument(&arguments, KEY_event));
    int status = parts.count == 1
                     ? xfer_send(to, tag, parts.all->data, parts.all->length, &options, &operation->handle)
                     : xfer_sendv(to, tag, parts.all, parts.count, &options, &operation->handle);
    parts_free(&parts);
    return request_posted(request, status);
}

static bool read_claim(PyObject *claim, xfer_options *options)
{
    if (claim && (!Py_IS_TYPE(claim, types.result) || !((Result *)claim)->raw.message))
        return raise_text(-EINVAL,
                          "message must be the result of a probe with claim=True, and not yet received");
    options->message = claim ? ((Result *)claim)->raw.message : NULL;
    return true;
}

static PyObject *receive(Agent *agent, Peer *peer, FAST_ARGUMENTS)
{
    static const struct signature signature = {"recv",
                                               0,
                                               2,
                                               {KEY_into, KEY_tag, KEY_mask, KEY_channel, KEY_exact,
                                                KEY_keep_match, KEY_uncancellable, KEY_message,
                                                KEY_deadline}};
    struct arguments arguments;
    struct parts parts;
    xfer_options options;
    xfer_peer *from;
    if (!parse(&signature, args, nargs, keywords, &arguments) || !read_options(&arguments, &options))
        return NULL;
    PyObject *into = argument(&arguments, KEY_into), *claim = argument(&arguments, KEY_message);
    uint64_t mask = argument(&arguments, KEY_tag) ? XFER_EXACT_TAG : 0;
    options.flags |= into ? 0 : XFER_ANY_LENGTH;
    Request *request = hold_parts(agent, OPERATION_RECEIVE, into, &parts, &options);
    if (!request || !read_number(&arguments, KEY_mask, &mask) || !read_claim(claim, &options) ||
        !peer_handle((PyObject *)peer, &from) || !agent_is_open(agent)) {
        parts_free(&parts);
        return request_abandon(request);
    }
    request->operation->kept = Py_XNewRef(into);
    int status = xfer_recvv(agent->handle, from, options.notice_tag, mask, parts.all, parts.count, &options,
                            &request->operation->handle);
    if (claim && !status)
        ((Result *)claim)->raw.message = NULL;
    parts_free(&parts);
    return request_posted(request, status);
}

PyObject *peer_recv(Peer *peer, FAST_ARGUMENTS)
{
    return receive(peer->agent, peer, args, nargs, keywords);
}

PyObject *agent_recv(Agent *agent, FAST_ARGUMENTS)
{
    return receive(agent, NULL, args, nargs, keywords);
}

/* The parts belong to the message, which another thread's close of the agent could free. */
static void copy_lengths(xfer_result *raw, uint64_t *lengths)
{
    for (size_t i = 0; raw->message && i < raw->part_count; i++)
        lengths[i] = raw->parts[i].length;
    raw->parts = NULL;
}

static bool set_lengths(Result *result, const uint64_t *lengths)
{
    result->part_lengths = PyList_New((Py_ssize_t)result->raw.part_count);
    for (size_t i = 0; result->part_lengths && i < result->raw.part_count; i++) {
        PyObject *length = PyLong_FromUnsignedLong(lengths[i]);
        if (!length || PyList_SetItem(result->part_lengths, (Py_ssize_t)i, length))
            return false;
    }
    return result->part_lengths;
}

/* One slice. Returns None if there is no such message. */
PyObject *agent_probe(Agent *agent, PyObject *args)
{
    PyObject *peer, *given[3];
    uint64_t tag, mask, channel, lengths[XFER_MAX_PARTS];
    xfer_options options = {.size = sizeof options};
    xfer_result raw = {.size = sizeof raw};
    xfer_peer *from;
    int timeout_ms, status;
    if (!PyArg_ParseTuple(args, "OOOOIi", &peer, given, given + 1, given + 2, &options.flags, &timeout_ms) ||
        !to_number(given[0], "tag", UINT64_MAX, &tag) || !to_number(given[1], "mask", UINT64_MAX, &mask) ||
        !to_number(given[2], "channel", UINT32_MAX, &channel) || !peer_handle(peer, &from) ||
        !agent_is_open(agent))
        return NULL;
    options.channel = (uint32_t)channel;
    if (timeout_ms) {
        WITHOUT_GIL(agent, status = xfer_probe(agent->handle, from, tag, mask, &options, timeout_ms, &raw);
                    copy_lengths(&raw, lengths));
    } else {
        status = xfer_probe(agent->handle, from, tag, mask, &options, 0, &raw);
        copy_lengths(&raw, lengths);
    }
    if (status)
        return none_or_raise(status == -ENOMSG ? 0 : status);
    raw.data = NULL;
    Result *result = result_of(agent, &raw, "");
    if (result && (!result_find_peer(result) || (raw.message && !set_lengths(result, lengths))))
        Py_CLEAR(result);
    return (PyObject *)result;
}

/* Result: how a request ended, or what a probe found. */
#include "native.h"
#include <structmember.h>

Result *result_of(Agent *agent, const xfer_result *raw, const char *sentence)
{
    Result *result = PyObject_New(Result, types.result);
    if (!result) {
        free(raw->data);
        return NULL;
    }
    result->agent = (Agent *)Py_NewRef((PyObject *)agent);
    result->raw = *raw;
    result->peer = result->bytes = result->part_lengths = result->subject = NULL;
    result->sentence = raw->status ? decode(sentence) : NULL;
    if (raw->status && !result->sentence)
        Py_CLEAR(result);
    return result;
}

bool result_find_peer(Result *result)
{
    PyObject *peer = result->peer ? NULL : peer_of(result->agent, result->raw.peer);
    if (result->peer) /* another thread may have found it meanwhile */
        Py_XDECREF(peer);
    else
        result->peer = peer;
    return result->peer;
}

PyObject *result_error(Result *result)
{
    return PyObject_CallFunction(python.make_error, "iOO", -result->raw.status, result->sentence, result);
}

static void dealloc(Result *result)
{
    /* A claimed message that nobody receives would keep its sender waiting. */
    if (result->raw.message && result->agent->state == AGENT_OPEN)
        xfer_recv(result->agent->handle, NULL, 0, 0, NULL, 0,
                  &(xfer_options){sizeof(xfer_options), .message = result->raw.message}, NULL);
    if (result->raw.data)
        free(result->raw.data);
    Py_XDECREF(result->peer);
    Py_XDECREF(result->sentence);
    Py_XDECREF(result->bytes);
    Py_XDECREF(result->part_lengths);
    Py_XDECREF(result->subject);
    Py_DECREF(result->agent);
    PyObject_Free(result);
    Py_DECREF(types.result);
}

static bool has_data(const Result *result)
{
    return result->raw.data || raise_text(-EINVAL, "only a receive that was given no buffer has data");
}

static int get_buffer(Result *result, Py_buffer *view, int flags)
{
    view->obj = NULL;
    return has_data(result) ? PyBuffer_FillInfo(view, (PyObject *)result, result->raw.data,
                                                (Py_ssize_t)result->raw.length, false, flags)
                            : -1;
}

static PyObject *get_peer(Result *result, void *unused)
{
    (void)unused;
    return result_find_peer(result) ? Py_NewRef(result->peer) : NULL;
}

static PyObject *get_method(Result *result, void *unused)
{
    (void)unused;
    return decode(result->raw.method ? result->raw.method : "");
}

static PyObject *get_data(Result *result, void *unused)
{
    (void)unused;
    if (!result->bytes && has_data(result))
        result->bytes = PyBytes_FromStringAndSize(result->raw.data, (Py_ssize_t)result->raw.length);
    return Py_XNewRef(result->bytes);
}

static PyObject *get_view(Result *result, void *unused)
{
    (void)unused;
    return PyMemoryView_FromObject((PyObject *)result);
}

static PyObject *get_parts(Result *result, void *unused)
{
    PyObject *view = get_view(result, unused), *parts = view ? PyList_New(0) : NULL;
    for (size_t i = 0, at = 0; parts && i < result->raw.part_count; at += result->raw.parts[i++].length) {
        PyObject *part =
            PySequence_GetSlice(view, (Py_ssize_t)at, (Py_ssize_t)(at + result->raw.parts[i].length));
        if (!part || PyList_Append(parts, part))
            Py_CLEAR(parts);
        Py_XDECREF(part);
    }
    Py_XDECREF(view);
    return parts;
}

static PyObject *repr(Result *result)
{
    return PyUnicode_FromFormat("<xfer.Result tag=%llu length=%llu method='%s'>",
                                (unsigned long long)result->raw.tag, (unsigned long long)result->raw.length,
                                result->raw.method ? result->raw.method : "");
}

#define RAW(name, type, doc)                                                                                 \
    {                                                                                                        \
#name, type, offsetof(Result, raw.name), READONLY, doc                                               \
    }

static PyMemberDef members[] = {
    RAW(tag, T_ULONG, "The tag of the message or notice."),
    RAW(channel, T_UINT, "Its channel."),
    RAW(immediate, T_ULONG, "Its immediate data."),
    RAW(length, T_ULONG, "The bytes that moved."),
    RAW(sent_length, T_ULONG, "The message's full length, even if the buffer was too short."),
    RAW(nanoseconds, T_ULONG, "The time from posting a put, get or batch until its data had moved."),
    RAW(previous, T_ULONG, "The bits of an atomic's word before the update, or a signal's value."),
    {"_entry", T_ULONG, offsetof(Result, raw.entry), READONLY, NULL},
    {"_region", T_OBJECT, offsetof(Result, subject), READONLY, NULL},
    {"buffer", T_OBJECT, offsetof(Result, subject), READONLY, "What a receive was given to fill, or None."},
    {"part_lengths", T_OBJECT, offsetof(Result, part_lengths), READONLY,
     "The lengths of a claimed message's parts, or None."},
    {0},
};

static PyGetSetDef properties[] = {
    {"peer", (getter)get_peer, NULL, "The other side, or None.", NULL},
    {"method", (getter)get_method, NULL, "How the bytes moved, such as 'eager', 'mapped' or 'native'.", NULL},
    {"data", (getter)get_data, NULL, "The message of a receive that was given no buffer, as bytes.", NULL},
    {"view", (getter)get_view, NULL, "The same as a writable memoryview, which costs no copy.", NULL},
    {"parts", (getter)get_parts, NULL, "The same as one memoryview for each part that was sent.", NULL},
    {0},
};

PyType_Spec result_spec = {"xfer.Result", sizeof(Result), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                           (PyType_Slot[]){{Py_tp_doc, "How a request ended, or what a probe found."},
                                           {Py_tp_dealloc, dealloc},
                                           {Py_tp_repr, repr},
                                           {Py_tp_members, members},
                                           {Py_tp_getset, properties},
                                           {Py_bf_getbuffer, get_buffer},
                                           {0}}};

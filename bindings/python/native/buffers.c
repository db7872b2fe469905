/* Holding the memory of Python objects. The buffer protocol is handled here, and the rest in _buffers.py. */
#include "native.h"
#include <sys/syscall.h>

/* Bytes that are written over Python's own pointers would crash it. A field's name stands between colons. */
static bool has_objects(const char *format)
{
    for (bool in_name = false; format && *format; format++) {
        in_name ^= *format == ':';
        if (*format == 'O' && !in_name)
            return true;
    }
    return false;
}

static bool take_view(struct hold *hold)
{
    if (hold->view.strides && !PyBuffer_IsContiguous(&hold->view, 'C'))
        return raise_text(-EINVAL,
                          "the array is not C-contiguous: pass a contiguous copy, or its rows as a list");
    if (has_objects(hold->view.format))
        return raise_text(-EINVAL, "the array holds Python objects, which cannot be moved as bytes");
    hold->part = (xfer_part){hold->view.buf, (uint64_t)hold->view.len};
    hold->read_only = hold->view.readonly;
    hold->on_host = true;
    return true;
}

static bool take_described(struct hold *hold, PyObject *object)
{
    unsigned long long length;
    int read_only, on_host;
    PyObject *owner;
    /* The description has the owner in it. */
    hold->owner = PyObject_CallFunctionObjArgs(python.describe, object, NULL);
    if (!hold->owner || !PyArg_ParseTuple(hold->owner, "O&KppO", to_handle, &hold->part.data, &length,
                                          &read_only, &on_host, &owner))
        return false;
    hold->part.length = length;
    hold->read_only = read_only;
    hold->on_host = on_host;
    return true;
}

static bool take(struct hold *hold, PyObject *object)
{
    if (!PyObject_CheckBuffer(object))
        return take_described(hold, object);
    if (!PyObject_GetBuffer(object, &hold->view, PyBUF_RECORDS_RO))
        return take_view(hold);
    /* The protocol has no format for some types, such as bfloat16, and cannot describe GPU memory. */
    hold->view.obj = NULL;
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Clear();
    return take_described(hold, object);
}

bool hold_take(struct hold *hold, PyObject *object, bool writable)
{
    if (take(hold, object) && (!writable || !hold->read_only ||
                               raise_text(-EINVAL, "the buffer is read-only, and xfer would write it")))
        return true;
    hold_release(hold);
    return false;
}

/* The kernel reads the new signal mask before it refuses the unknown operation, so this changes nothing. */
static bool cpu_can_read(const void *address)
{
    uintptr_t word = (uintptr_t)address & -sizeof(uint64_t);
    return word && !(syscall(SYS_rt_sigprocmask, -1, word, NULL, sizeof(uint64_t)) && errno == EFAULT);
}

bool hold_check_reach(const struct hold *hold, const Agent *agent)
{
    xfer_memory memory = XFER_MEMORY_HOST;
    if (hold->on_host || !hold->part.length)
        return true;
    if (!agent_is_open(agent))
        return false;
    /* The call that uses the buffer reports a failure to locate it. */
    if (!agent->nic_only && xfer_locate(agent->handle, hold->part.data, hold->part.length, &memory))
        return true;
    return memory != XFER_MEMORY_HOST || cpu_can_read(hold->part.data) ||
           raise_text(-ENOTSUP, "the CPU cannot read the buffer at %p, and %s", hold->part.data,
                      agent->nic_only ? "with nic_only, GPU memory must be a region that names its memory"
                                      : "no GPU driver that this agent loaded knows it; see xfer_info");
}

void hold_release(struct hold *hold)
{
    if (hold->view.obj)
        PyBuffer_Release(&hold->view);
    Py_CLEAR(hold->owner);
}

/* The layouts that the DLPack standard fixes. */
struct dl_tensor {
    char *data;
    int32_t device_type, device_id, dimensions;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct dl_versioned {
    uint32_t major, minor;
    void *manager, (*deleter)(void *);
    uint64_t flags;
    struct dl_tensor tensor;
};

static PyObject *to_tuple(const int64_t *numbers, int32_t count)
{
    PyObject *tuple = numbers || !count ? PyTuple_New(count) : none();
    for (int32_t i = 0; tuple && numbers && i < count; i++) {
        PyObject *number = PyLong_FromLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number))
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* The capsule is not consumed, so it keeps the memory for as long as it lives. */
PyObject *read_dlpack(PyObject *module, PyObject *capsule)
{
    (void)module;
    const struct dl_tensor *tensor;
    uint64_t flags = 0;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const struct dl_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (versioned->major != 1)
            return raise_text(-ENOTSUP, "the tensor uses DLPack %u, and xfer knows 1", versioned->major);
        tensor = &versioned->tensor;
        flags = versioned->flags;
    } else if (!(tensor = PyCapsule_GetPointer(capsule, "dltensor"))) {
        return NULL;
    }
    return Py_BuildValue("KiiiNNK", (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset,
                         tensor->device_type, tensor->code, tensor->bits * tensor->lanes,
                         to_tuple(tensor->shape, tensor->dimensions),
                         to_tuple(tensor->strides, tensor->dimensions), (unsigned long long)flags);
}

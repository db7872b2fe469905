/* Memory: what xfer has allocated or mapped, for as long as any array views it. */
#include "native.h"
#include <structmember.h>
#include <sys/mman.h>

typedef struct Memory {
    PyObject base;
    xfer_allocation *allocation;
    xfer_part range;
    bool on_host, read_only;
} Memory;

/* Freeing GPU memory waits for the GPU's kernels, and unmapping much host memory takes long too. */
static void release(xfer_allocation *allocation, xfer_part range)
{
    PyThreadState *thread = PyEval_SaveThread();
    if (allocation)
        xfer_allocation_free(allocation);
    else
        munmap(range.data, range.length);
    PyEval_RestoreThread(thread);
}

PyObject *memory_of(xfer_allocation *allocation, xfer_part range, bool on_host, bool read_only)
{
    Memory *memory = PyObject_New(Memory, types.memory);
    if (memory)
        *memory = (Memory){memory->base, allocation, range, on_host, read_only};
    else
        release(allocation, range);
    return (PyObject *)memory;
}

static void dealloc(Memory *memory)
{
    release(memory->allocation, memory->range);
    free_object(memory);
}

static int get_buffer(Memory *memory, Py_buffer *view, int flags)
{
    if (memory->on_host)
        return PyBuffer_FillInfo(view, (PyObject *)memory, memory->range.data,
                                 (Py_ssize_t)memory->range.length, memory->read_only, flags);
    view->obj = NULL;
    PyErr_SetString(PyExc_BufferError, "the CPU cannot read GPU memory");
    return -1;
}

static PyMemberDef members[] = {
    {"address", T_ULONG, offsetof(Memory, range.data), READONLY, NULL},
    {"length", T_ULONG, offsetof(Memory, range.length), READONLY, NULL},
    {0},
};

PyType_Spec memory_spec = {
    "xfer._native.Memory", sizeof(Memory), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_dealloc, dealloc}, {Py_tp_members, members}, {Py_bf_getbuffer, get_buffer}, {0}}};

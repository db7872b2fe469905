/* The module, and how it raises errors. */
#include "native.h"
#include <pthread.h>

struct types types;
struct python python;
unsigned forks;

PyObject *decode(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

void *raise_error(PyObject *error)
{
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

static void *raise_sentence(int status, PyObject *sentence)
{
    return sentence ? raise_error(PyObject_CallFunction(python.make_error, "iN", -status, sentence)) : NULL;
}

void *raise_status(int status)
{
    return raise_sentence(status, decode(xfer_error()));
}

void *raise_text(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    PyObject *sentence = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    return raise_sentence(status, sentence);
}

PyObject *none_or_raise(int status)
{
    return status ? raise_status(status) : none();
}

void *allocate_object(PyObject *type)
{
    return PyType_GenericAlloc((PyTypeObject *)type, 0);
}

void free_object(void *object)
{
    PyTypeObject *type = Py_TYPE((PyObject *)object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

int to_handle(PyObject *number, void *handle)
{
    *(void **)handle = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

static PyObject *bind(PyObject *module, PyObject *args)
{
    (void)module;
    if (!PyArg_ParseTuple(args, "OOOOOOOOO", &python.peer_class, &python.region_class,
                          &python.remote_region_class, &python.make_error, &python.describe,
                          &python.to_column, &python.event_handle, &python.awaiter, &python.call_when_done))
        return NULL;
    Py_INCREF(args); /* for good, since objects may be finalised after the module */
    return none();
}

static void count_fork(void)
{
    forks++;
}

static PyMethodDef functions[] = {
    METHOD("bind", bind, METH_VARARGS, NULL),         METHOD("read_dlpack", read_dlpack, METH_O, NULL),
    METHOD("wait_any", wait_any, METH_VARARGS, NULL), METHOD("list_devices", list_devices, METH_O, NULL),
    METHOD("list_facts", list_facts, METH_O, NULL),   {0},
};

static bool add_types(PyObject *module)
{
    const struct {
        PyTypeObject **type;
        PyType_Spec *spec;
    } all[] = {{&types.agent, &agent_spec},     {&types.peer, &peer_spec},
               {&types.region, &region_spec},   {&types.remote_region, &remote_region_spec},
               {&types.table, &table_spec},     {&types.memory, &memory_spec},
               {&types.request, &request_spec}, {&types.result, &result_spec}};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (!(*all[i].type = (PyTypeObject *)PyType_FromSpec(all[i].spec)) ||
            PyModule_AddType(module, *all[i].type))
            return false;
    return true;
}

static bool add_constants(PyObject *module)
{
#define CONSTANT(name)                                                                                       \
    {                                                                                                        \
#name, XFER_##name                                                                                   \
    }
    static const struct {
        const char *name;
        long value;
    } all[] = {CONSTANT(MANUAL),   CONSTANT(ABORT), CONSTANT(FROM_START),  CONSTANT(READ),
               CONSTANT(WRITE),    CONSTANT(LOCAL), CONSTANT(BY_ADDRESS),  CONSTANT(DMABUF),
               CONSTANT(NIC_ONLY), CONSTANT(CLAIM), CONSTANT(HOST_MEMORY), {"SLICE_MS", SLICE_MS}};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (PyModule_AddIntConstant(module, all[i].name, all[i].value))
            return false;
    return !PyModule_AddStringConstant(module, "VERSION", xfer_version());
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "xfer._native", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (!module || !arguments_start() || !add_types(module) || !add_constants(module)) {
        Py_XDECREF(module);
        return NULL;
    }
    pthread_atfork(NULL, NULL, count_fork);
    return module;
}

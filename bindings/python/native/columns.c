/* Offsets, lengths and indices: an integer, a sequence of them, or an array of any integer type. */
#include "native.h"

static bool reserve(struct column *column, size_t count)
{
    column->count = count;
    column->values = count <= XFER_MAX_PIECES ? PyMem_Malloc(count * sizeof *column->values) : NULL;
    return column->values ||
           raise_text(count <= XFER_MAX_PIECES ? -ENOMEM : -E2BIG, "%zu rows are too many", count);
}

#define WIDEN(type)                                                                                          \
    for (size_t i = 0; i < column->count; i++, at += stride) {                                               \
        type value;                                                                                          \
        memcpy(&value, at, sizeof value);                                                                    \
        all |= column->values[i] = value;                                                                    \
    }                                                                                                        \
    break

static bool read_array(struct column *column, const Py_buffer *view, const char *name)
{
    const char *format = view->format ? view->format + strspn(view->format, "@=<") : "B", *at = view->buf;
    if (strlen(format) != 1 || !strchr("bhilqnBHILQN", *format))
        return PyErr_Format(PyExc_TypeError, "%s must be an array of native integers, and its format is '%s'",
                            name, view->format);
    if (view->ndim != 1)
        return raise_text(-EINVAL, "%s must have one dimension, not %d", name, view->ndim);
    if (!reserve(column, (size_t)view->shape[0]))
        return false;
    Py_ssize_t stride = view->strides ? view->strides[0] : view->itemsize;
    uint64_t all = 0;
    switch (view->itemsize) {
    case 1:
        WIDEN(uint8_t);
    case 2:
        WIDEN(uint16_t);
    case 4:
        WIDEN(uint32_t);
    default:
        WIDEN(uint64_t);
    }
    bool is_signed = *format >= 'a';
    return !(is_signed && all >> (8 * view->itemsize - 1)) ||
           raise_text(-EINVAL, "%s has a negative number", name);
}

static bool read_sequence(struct column *column, PyObject *sequence, const char *name)
{
    PyObject *items = PySequence_Tuple(sequence); /* which no __index__ can change */
    bool read = items && reserve(column, (size_t)PyTuple_Size(items));
    for (size_t i = 0; read && i < column->count; i++)
        read = to_number(PyTuple_GetItem(items, (Py_ssize_t)i), name, UINT64_MAX, &column->values[i]);
    Py_XDECREF(items);
    return read;
}

static bool read_plain(struct column *column, PyObject *object, const char *name)
{
    Py_buffer view;
    if (PyList_Check(object) || PyTuple_Check(object))
        return read_sequence(column, object, name);
    if (!PyObject_CheckBuffer(object))
        return to_number(object, name, UINT64_MAX, &column->repeated);
    if (PyObject_GetBuffer(object, &view, PyBUF_RECORDS_RO))
        return false;
    bool read =
        view.ndim ? read_array(column, &view, name) : to_number(object, name, UINT64_MAX, &column->repeated);
    PyBuffer_Release(&view);
    return read;
}

bool column_read(struct column *column, PyObject *object, const char *name, size_t *rows)
{
    if (!object || object == Py_None)
        return true;
    bool plain = PyLong_Check(object) || PyList_Check(object) || PyObject_CheckBuffer(object);
    PyObject *converted =
        plain ? Py_NewRef(object) : PyObject_CallFunctionObjArgs(python.to_column, object, NULL);
    column->given = converted && read_plain(column, converted, name);
    Py_XDECREF(converted);
    if (!column->given || !column->values)
        return column->given;
    if (*rows == SIZE_MAX)
        *rows = column->count;
    return *rows == column->count || raise_text(-EINVAL, "%s has %zu rows, and the arguments before it %zu",
                                                name, column->count, *rows);
}

void column_free(struct column *column)
{
    PyMem_Free(column->values);
}

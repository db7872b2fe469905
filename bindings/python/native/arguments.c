/* The arguments of the calls that post. Python's own parser needs a tuple and a dict, which would take longer
 * than a small send. */
#include "native.h"
#include <math.h>

#define AS_TEXT(name) #name,
static const char *const key_names[KEYS] = {"", EACH_KEY(AS_TEXT)};
static PyObject *key_objects[KEYS];

bool arguments_start(void)
{
    for (int key = 0; key < KEYS; key++)
        if (!(key_objects[key] = PyUnicode_InternFromString(key_names[key])))
            return false;
    return true;
}

static enum key find_key(const struct signature *signature, PyObject *name)
{
    for (const unsigned char *key = signature->keys; *key; key++)
        if (key_objects[*key] == name)
            return *key;
    for (const unsigned char *key = signature->keys; *key; key++)
        if (!PyUnicode_Compare(key_objects[*key], name))
            return *key;
    return KEY_END;
}

bool parse(const struct signature *signature, FAST_ARGUMENTS, struct arguments *arguments)
{
    Py_ssize_t count = nargs + (keywords ? PyTuple_Size(keywords) : 0);
    uint64_t seen = 0;
    arguments->given = 0;
    if (nargs > signature->positional)
        return PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments, not %zd",
                            signature->name, signature->positional, nargs);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *name = i < nargs ? NULL : PyTuple_GetItem(keywords, i - nargs);
        enum key key = name ? find_key(signature, name) : signature->keys[i];
        if (!key || seen >> key & 1)
            return PyErr_Format(PyExc_TypeError, "%s() got %s argument '%U'", signature->name,
                                key ? "two values for the" : "an unexpected keyword", name);
        seen |= (uint64_t)1 << key;
        arguments->given |= (uint64_t)(args[i] != Py_None) << key;
        arguments->values[key] = args[i];
    }
    for (int i = 0; i < signature->required; i++)
        if (!argument(arguments, signature->keys[i]))
            return PyErr_Format(PyExc_TypeError, "%s() needs the argument '%s'", signature->name,
                                key_names[signature->keys[i]]);
    return true;
}

bool to_number(PyObject *object, const char *name, uint64_t most, uint64_t *number)
{
    if (!PyLong_CheckExact(object) && !PyIndex_Check(object))
        return PyErr_Format(PyExc_TypeError, "%s must be an integer, not %R", name, object);
    PyObject *integer = PyLong_CheckExact(object) ? Py_NewRef(object) : PyNumber_Index(object);
    if (!integer)
        return false;
    *number = PyLong_AsUnsignedLong(integer);
    Py_DECREF(integer);
    if (*number <= most && (*number != UINT64_MAX || !PyErr_Occurred()))
        return true;
    PyErr_Clear();
    return raise_text(-EINVAL, "%s must be from 0 to %llu, not %R", name, (unsigned long long)most, object);
}

bool read_given_number(const struct arguments *arguments, enum key key, uint64_t most, uint64_t *number)
{
    return to_number(arguments->values[key], key_names[key], most, number);
}

bool to_milliseconds(PyObject *object, int *milliseconds)
{
    double wanted = object && object != Py_None ? PyFloat_AsDouble(object) * 1000 : INFINITY;
    if (wanted < 0 && PyErr_Occurred())
        return false;
    if (isnan(wanted))
        return raise_text(-EINVAL, "a time must be a number of seconds or None, not nan");
    *milliseconds = wanted >= INT_MAX ? XFER_FOREVER : wanted <= 0 ? 0 : (int)wanted + ((int)wanted < wanted);
    return true;
}

static bool read_flag(PyObject *value, unsigned flag, xfer_options *options)
{
    int set = PyObject_IsTrue(value);
    options->flags |= set > 0 ? flag : 0;
    return set >= 0;
}

static bool read_event(PyObject *event, xfer_options *options)
{
    PyObject *handle = PyObject_CallFunctionObjArgs(python.event_handle, event, NULL);
    bool read = handle && to_handle(handle, &options->cuda_event);
    Py_XDECREF(handle);
    return read;
}

static bool read_option(const struct arguments *arguments, enum key key, xfer_options *options)
{
    PyObject *value = arguments->values[key];
    uint64_t channel;
    switch (key) {
    case KEY_channel:
        if (!read_given_number(arguments, key, UINT32_MAX, &channel))
            return false;
        options->channel = (uint32_t)channel;
        return true;
    case KEY_deadline:
        if (!to_milliseconds(value, &options->deadline_ms))
            return false;
        options->deadline_ms += !options->deadline_ms; /* to C, 0 means none */
        return true;
    case KEY_event:
        return read_event(value, options);
    case KEY_tag:
        return read_number(arguments, key, &options->notice_tag);
    case KEY_immediate:
        return read_number(arguments, key, &options->immediate);
    case KEY_signal_offset:
        return read_number(arguments, key, &options->signal_offset);
    case KEY_signal_value:
        return read_number(arguments, key, &options->signal_value);
    case KEY_repeat:
        return read_number(arguments, key, &options->repeat) &&
               (options->repeat || raise_text(-EINVAL, "repeat must be at least 1"));
    case KEY_local_stride:
        return read_number(arguments, key, &options->local_stride);
    case KEY_remote_stride:
        return read_number(arguments, key, &options->remote_stride);
    case KEY_sync:
        return read_flag(value, XFER_SYNC, options);
    case KEY_more:
        return read_flag(value, XFER_MORE, options);
    case KEY_exact:
        return read_flag(value, XFER_EXACT_LENGTH, options);
    case KEY_keep_match:
        return read_flag(value, XFER_KEEP_MATCH, options);
    case KEY_uncancellable:
        return read_flag(value, XFER_UNCANCELLABLE, options);
    case KEY_signal_add:
        return read_flag(value, XFER_SIGNAL_ADD, options);
    default:
        return true;
    }
}

/* The tag is read as notice_tag, which a send or a receive ignores. */
bool read_options(const struct arguments *arguments, xfer_options *options)
{
    static const xfer_options blank = {.size = sizeof blank, .signal_value = 1};
    *options = blank;
    for (uint64_t left = arguments->given; left; left &= left - 1)
        if (!read_option(arguments, __builtin_ctzll(left), options))
            return false;
    return true;
}

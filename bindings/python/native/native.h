/* xfer._native: the part of the Python package that must be fast, or that keeps memory safe.
 *
 * The GIL guards everything here. No code of ours takes it on one of xfer's threads, so a call may hold it
 * while it waits for an agent's lock. Python code, which can close anything, runs whenever an argument is
 * converted or a reference dropped. So a call converts first, and checks its agent last. */
#pragma once
#define Py_LIMITED_API 0x030b0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/list.h"
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <xfer.h>

/* A wait is cut into slices of this length, between which it looks for Ctrl-C and for its agent's close. */
#define SLICE_MS 25

#define FAST_METHOD(name, function, doc)                                                                     \
    {                                                                                                        \
        name, (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS, doc                    \
    }
#define METHOD(name, function, flags, doc)                                                                   \
    {                                                                                                        \
        name, (PyCFunction)(void (*)(void))(function), flags, doc                                            \
    }
#define FAST_ARGUMENTS PyObject *const *args, Py_ssize_t nargs, PyObject *keywords
/* The base of a Python class, whose objects only C makes. */
#define INNER_TYPE                                                                                           \
    (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION)

/* ---- module.c */

extern struct types {
    PyTypeObject *agent, *peer, *region, *remote_region, *table, *memory, *request, *result;
} types;

/* What the Python part has given to bind(). */
extern struct python {
    PyObject *peer_class, *region_class, *remote_region_class;
    PyObject *make_error, *describe, *to_column, *event_handle, *awaiter, *call_when_done;
} python;

extern unsigned forks; /* between the first process and this one */

/* Not Py_RETURN_NONE, which in newer headers takes no reference, as Python 3.11 needs. */
static inline PyObject *none(void)
{
    return Py_NewRef(Py_None);
}

static inline void *raise_no_memory(void)
{
    PyErr_NoMemory();
    return NULL;
}

PyObject *decode(const char *text);
/* These raise xfer.Error, and return NULL. The first takes the sentence from xfer_error(). */
void *raise_status(int status);
void *raise_text(int status, const char *format, ...);
void *raise_error(PyObject *error);
PyObject *none_or_raise(int status);
void *allocate_object(PyObject *type);
void free_object(void *object);
/* A converter for "O&", of a handle that Python keeps as an int. */
int to_handle(PyObject *number, void *handle);

/* ---- arguments.c */

/* clang-format off */
#define EACH_KEY(X)                                                                                          \
    X(data) X(into) X(tag) X(mask) X(channel) X(immediate) X(sync) X(more) X(deadline) X(event) X(exact)     \
    X(keep_match) X(uncancellable) X(message) X(timeout) X(local) X(offset) X(length) X(local_offset)        \
    X(notice) X(signal) X(signal_offset) X(signal_value) X(signal_add) X(repeat) X(local_stride)             \
    X(remote_stride) X(direction) X(local_offsets) X(remote) X(remote_offsets) X(lengths) X(local_index)     \
    X(remote_index) X(indices) X(local_indices) X(value) X(peer)
/* clang-format on */
#define AS_ENUM(name) KEY_##name,
enum key { KEY_END, EACH_KEY(AS_ENUM) KEYS };

struct signature {
    const char *name;
    int required, positional;
    unsigned char keys[24]; /* ended by KEY_END */
};

struct arguments {
    uint64_t given; /* a bit for each key that has a value other than None */
    PyObject *values[KEYS];
};

static inline PyObject *argument(const struct arguments *arguments, enum key key)
{
    return arguments->given >> key & 1 ? arguments->values[key] : NULL;
}

/* All of these return false with an exception set. */
bool arguments_start(void);
bool parse(const struct signature *signature, FAST_ARGUMENTS, struct arguments *arguments);
bool to_number(PyObject *object, const char *name, uint64_t most, uint64_t *number);
bool read_given_number(const struct arguments *arguments, enum key key, uint64_t most, uint64_t *number);
/* Milliseconds, rounded up, or XFER_FOREVER for NULL and None. */
bool to_milliseconds(PyObject *seconds, int *milliseconds);
/* Reads whichever options were given, except a notice, a signal and a message. */
bool read_options(const struct arguments *arguments, xfer_options *options);

/* Leaves *number alone if the argument was not given. */
static inline bool read_number(const struct arguments *arguments, enum key key, uint64_t *number)
{
    return !argument(arguments, key) || read_given_number(arguments, key, UINT64_MAX, number);
}

/* ---- buffers.c */

/* Memory that stays where it is until hold_release. All zero holds nothing. */
struct hold {
    Py_buffer view;  /* of a buffer of the buffer protocol */
    PyObject *owner; /* of any other */
    xfer_part part;
    bool read_only, on_host;
};

struct Agent;

bool hold_take(struct hold *hold, PyObject *object, bool writable);
/* Refuses GPU memory that the agent would take for the host's, since the CPU would crash on it. */
bool hold_check_reach(const struct hold *hold, const struct Agent *agent);
void hold_release(struct hold *hold);
PyObject *read_dlpack(PyObject *module, PyObject *capsule);

/* ---- columns.c */

/* One number for each row, or the same for all. All zero is a column that was not given. */
struct column {
    uint64_t *values, repeated;
    size_t count;
    bool given;
};

/* `object` may be NULL or None. Sets *rows if it is SIZE_MAX, and otherwise must agree with it. */
bool column_read(struct column *column, PyObject *object, const char *name, size_t *rows);
void column_free(struct column *column);

static inline uint64_t column_at(const struct column *column, size_t row)
{
    return column->values ? column->values[row] : column->repeated;
}

/* ---- agent.c */

enum agent_state { AGENT_CLOSED, AGENT_OPEN, AGENT_CLOSING };

typedef struct Peer Peer;

typedef struct Agent {
    PyObject base;
    xfer_agent *handle;
    xfer_team *team; /* that owns it, or NULL */
    enum agent_state state;
    atomic_uint calls; /* that use it without the GIL. A close waits for them */
    unsigned forks;
    bool exiting; /* the interpreter's exit closed it */
    bool nic_only;

    PyObject *peers; /* by handle, the one Peer that results name */
    Peer *last_peer; /* borrowed */
    Py_ssize_t sweep_at;

    struct list operations; /* that have not ended */
    xfer_queue *dropped;    /* reports the end of those whose Request is gone */
    size_t dropped_count;
    PyObject *lost_failures; /* by peer's handle, the first of a dropped put, get or atomic */
    struct list leases, abandoned_leases;
    struct notes *notes;
} Agent;

extern PyType_Spec agent_spec;

void *agent_refuse(const Agent *agent);

static inline bool agent_is_open(const Agent *agent)
{
    return agent->state == AGENT_OPEN || agent_refuse(agent);
}

/* The agent must be open, and may be closed by the time that this has the GIL again. */
#define WITHOUT_GIL(agent, statement)                                                                        \
    do {                                                                                                     \
        (agent)->calls++;                                                                                    \
        PyThreadState *thread = PyEval_SaveThread();                                                         \
        statement;                                                                                           \
        (agent)->calls--;                                                                                    \
        PyEval_RestoreThread(thread);                                                                        \
    } while (0)

void sleep_briefly(void);

/* ---- lifecycle.c */

bool read_config(PyObject *settings, xfer_config *config);
PyObject *agent_open(Agent *agent, PyObject *args);
PyObject *agent_close(Agent *agent, PyObject *args);
PyObject *agent_take_notes(Agent *agent, PyObject *unused);
void notes_free(struct notes *notes);
bool notes_are_waiting(const struct notes *notes);

/* ---- team.c */

/* Returns C's status, and may leave an exception too. */
int team_open(Agent *agent, const xfer_config *agent_config, PyObject *description);
PyObject *team_call(Agent *agent, PyObject *args);
PyObject *team_create_window(Agent *agent, PyObject *args);
PyObject *team_start(Agent *agent, PyObject *args);

/* ---- listing.c */

PyObject *agent_counters(Agent *agent, PyObject *peer);
PyObject *list_devices(PyObject *module, PyObject *settings);
PyObject *list_facts(PyObject *module, PyObject *settings);

/* ---- peer.c */

struct Peer {
    PyObject base;
    Agent *agent;
    xfer_peer *handle;
    Peer *connection; /* of an owner: the Peer that results name. Otherwise NULL */
    bool closed;
};

extern PyType_Spec peer_spec;

/* A new reference to the Peer that results name, or to None for NULL. */
PyObject *peer_of(Agent *agent, xfer_peer *handle);
/* Takes a Peer, or None or NULL for any. */
bool peer_handle(PyObject *peer, xfer_peer **handle);

/* ---- messages.c */

PyObject *peer_send(Peer *peer, FAST_ARGUMENTS);
PyObject *peer_recv(Peer *peer, FAST_ARGUMENTS);
PyObject *agent_recv(Agent *agent, FAST_ARGUMENTS);
PyObject *agent_probe(Agent *agent, PyObject *args);

/* ---- region.c */

/* A region of our own, with the memory that it needs until C has closed it. */
struct lease {
    struct list node;
    xfer_region *handle;
    struct hold hold;
};

/* Our own or a peer's. */
typedef struct Region {
    PyObject base;
    Agent *agent;
    xfer_region *handle;
    uint64_t length;
    struct lease *lease; /* ours, until it is closed */
    bool read_only;
    PyObject *peer; /* a peer's */
    bool borrowed;  /* a window owns the handle */
} Region;

extern PyType_Spec region_spec, remote_region_spec;

/* Registers the buffer for one request. */
struct lease *lease_open(Agent *agent, PyObject *buffer, bool writable);
/* Closes it as soon as nothing uses it. */
void lease_abandon(Agent *agent, struct lease *lease);
void leases_reap(Agent *agent);
/* For an agent that C has closed. */
void leases_release(Agent *agent);
/* Takes over the handle, unless it is borrowed. */
PyObject *remote_region_of(Agent *agent, xfer_region *handle, bool borrowed);
PyObject *agent_register(Agent *agent, PyObject *args);
PyObject *agent_allocate(Agent *agent, PyObject *args);
/* Checks that the object is an open region of this type. */
bool region_handle(PyObject *object, PyTypeObject *type, xfer_region **handle);

/* ---- memory.c */

extern PyType_Spec memory_spec;

/* It frees the allocation, or else unmaps the range. */
PyObject *memory_of(xfer_allocation *allocation, xfer_part range, bool on_host, bool read_only);

/* ---- transfers.c and table.c */

#define TRANSFER_KEYS                                                                                        \
    KEY_notice, KEY_tag, KEY_channel, KEY_immediate, KEY_signal, KEY_signal_offset, KEY_signal_value,        \
        KEY_signal_add, KEY_repeat, KEY_local_stride, KEY_remote_stride, KEY_uncancellable, KEY_deadline,    \
        KEY_event
#define NOT_POSTED 1 /* in place of a status, with an exception set */

/* A short post keeps the GIL, since getting it back from a busy thread takes 5 ms. */
#define POST_ROWS(agent, rows, statement)                                                                    \
    do {                                                                                                     \
        if ((rows) > 1024)                                                                                   \
            WITHOUT_GIL(agent, statement);                                                                   \
        else                                                                                                 \
            (statement);                                                                                     \
    } while (0)

/* The post of a put, a get or a batch. Always end one that was begun. */
struct transfer {
    struct arguments arguments;
    xfer_options options;
    struct hold notice;
    struct Request *request;
};

/* The region of each row: the same one, one for each, or those that an index picks. */
struct regions {
    PyObject *tuple;
    Region **all;
    struct column index;
    bool by_row;
};

static inline Region *regions_at(const struct regions *regions, size_t row)
{
    return regions->all[regions->by_row ? row : column_at(&regions->index, row)];
}

extern PyType_Spec table_spec;

bool transfer_begin(struct transfer *transfer, Agent *agent, const struct signature *signature,
                    FAST_ARGUMENTS);
PyObject *transfer_end(struct transfer *transfer, int status);
bool regions_read(struct regions *regions, PyObject *given, PyObject *index, PyTypeObject *type,
                  size_t *rows);
void regions_free(struct regions *regions);
void *refuse_read_only(void);
PyObject *region_put(Region *remote, FAST_ARGUMENTS);
PyObject *region_get(Region *remote, FAST_ARGUMENTS);
PyObject *region_atomic(Region *remote, PyObject *args);
PyObject *region_signal(Region *region, FAST_ARGUMENTS);
PyObject *peer_batch(Peer *peer, FAST_ARGUMENTS);

/* ---- result.c */

typedef struct Result {
    PyObject base;
    Agent *agent;
    xfer_result raw; /* it owns `data` and `message` */
    PyObject *peer, *sentence, *bytes, *part_lengths;
    PyObject *subject; /* the buffer of a receive, or the region that was found */
} Result;

extern PyType_Spec result_spec;

/* Runs no Python code. If it fails, it has freed raw->data. */
Result *result_of(Agent *agent, const xfer_result *raw, const char *sentence);
/* Makes the peer known to the agent, which then releases it when it has ended. */
bool result_find_peer(Result *result);
PyObject *result_error(Result *result);

/* ---- request.c */

enum operation_kind {
    OPERATION_SEND,
    OPERATION_ONE_SIDED,
    OPERATION_RECEIVE, /* from here on, dropping the Request cancels it */
    OPERATION_FIND,
    OPERATION_WAIT,
};

/* What a request needs until it ends, which can be after its Request has gone. */
struct operation {
    struct list node;
    enum operation_kind kind;
    bool dropped;
    xfer_request *handle; /* NULL before the post, and after the end */
    Result *result;
    PyObject *kept; /* a GPU event, or a receive's buffer */
    struct lease *lease;
    xfer_region *found;
    size_t hold_count;
    struct hold holds[];
};

typedef struct Request {
    PyObject base;
    Agent *agent;
    struct operation *operation;
} Request;

extern PyType_Spec request_spec;

/* Follow it with request_posted, or drop it. */
Request *request_new(Agent *agent, enum operation_kind kind, size_t holds);
PyObject *request_posted(Request *request, int status);
void *request_abandon(Request *request);
void operations_reap(Agent *agent);
/* Before and after C closes the agent. */
void operations_collect(Agent *agent);
void operations_release(Agent *agent);
PyObject *wait_any(PyObject *module, PyObject *args);

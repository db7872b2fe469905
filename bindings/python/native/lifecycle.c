/* Opening and closing an agent, and carrying its events and log lines from xfer's threads to Python's. */
#include "native.h"
#include <sys/eventfd.h>
#include <sys/param.h>

#define LOG_BACKLOG 10000 /* lines; more are dropped until Python has caught up */
#define NOTE_OF_LOG (-1)
/* Other threads leave within a slice, unless they are in a close or a collective of their own. */
#define LEAVING_MS 2000

struct note {
    struct note *next;
    int type, status;
    xfer_peer *peer;
    xfer_listener *listener;
    char text[];
};

/* A stack with no lock, which a fork could leave taken. */
struct notes {
    _Atomic(struct note *) newest;
    atomic_uint lines;
    int fd; /* an eventfd, which Python keeps open until the agent has closed */
};

static void push(struct notes *notes, const struct note *head, const char *text)
{
    size_t length = strlen(text) + 1;
    struct note *note = malloc(sizeof *note + length);
    if (!note)
        return;
    *note = *head;
    memcpy(note->text, text, length);
    while (!atomic_compare_exchange_weak(&notes->newest, &note->next, note))
        continue;
    eventfd_write(notes->fd, 1);
}

static void note_event(void *notes, const xfer_event *event)
{
    push(notes, &(struct note){NULL, event->type, -event->status, event->peer, event->listener}, event->text);
}

static void note_line(void *context, xfer_log_level level, const char *line)
{
    struct notes *notes = context;
    if (notes->lines++ < LOG_BACKLOG)
        push(notes, &(struct note){.type = NOTE_OF_LOG, .status = level}, line);
}

bool notes_are_waiting(const struct notes *notes)
{
    return notes && notes->newest;
}

void notes_free(struct notes *notes)
{
    for (struct note *note = notes ? notes->newest : NULL, *next; note; note = next) {
        next = note->next;
        free(note);
    }
    free(notes);
}

/* Newest first. */
PyObject *agent_take_notes(Agent *agent, PyObject *unused)
{
    (void)unused;
    PyObject *list = PyList_New(0);
    if (!list || !agent->notes)
        return list;
    agent->notes->lines = 0;
    for (struct note *note = atomic_exchange(&agent->notes->newest, NULL), *next; note; note = next) {
        PyObject *peer = list ? peer_of(agent, note->peer) : NULL;
        PyObject *item = peer ? Py_BuildValue("iiNkN", note->type, note->status, peer,
                                              (uintptr_t)note->listener, decode(note->text))
                              : NULL;
        if (!item || PyList_Append(list, item))
            Py_CLEAR(list);
        Py_XDECREF(item);
        next = note->next;
        free(note);
    }
    return list;
}

/* The strings belong to `settings`, a dict that the caller keeps and does not change. */
bool read_config(PyObject *settings, xfer_config *config)
{
    static char *names[] = {"name",
                            "flags",
                            "peer_timeout",
                            "providers",
                            "devices",
                            "rma",
                            "key",
                            "log",
                            "directory",
                            "provider_options",
                            "require",
                            "ports",
                            "advertise",
                            "topology",
                            "workers",
                            "rendezvous_threshold",
                            "unexpected_limit",
                            NULL};
    *config = (xfer_config){.size = sizeof *config};
    if (!PyDict_Check(settings))
        return PyErr_Format(PyExc_TypeError, "the settings must be a dict");
    PyObject *empty = PyTuple_New(0);
    bool read =
        empty && PyArg_ParseTupleAndKeywords(
                     empty, settings, "|zIizzzzzzzzzzzzkk:Agent", names, &config->name, &config->flags,
                     &config->peer_timeout_ms, &config->providers, &config->devices, &config->rma,
                     &config->key, &config->log, &config->directory, &config->provider_options,
                     &config->require, &config->ports, &config->advertise, &config->topology,
                     &config->workers, &config->rendezvous_threshold, &config->unexpected_limit);
    Py_XDECREF(empty);
    return read;
}

static int open_alone(const xfer_config *config, xfer_agent **handle)
{
    PyThreadState *thread = PyEval_SaveThread();
    int status = xfer_agent_open(config, handle);
    PyEval_RestoreThread(thread);
    return status;
}

PyObject *agent_open(Agent *agent, PyObject *args)
{
    PyObject *settings, *team = NULL;
    xfer_config config;
    int fd, events, lines;
    if (!PyArg_ParseTuple(args, "Oipp|O", &settings, &fd, &events, &lines, &team) ||
        !read_config(settings, &config))
        return NULL;
    if (agent->notes)
        return raise_text(-EINVAL, "an agent can be opened only once");
    if (!(config.context = agent->notes = calloc(1, sizeof *agent->notes)))
        return raise_no_memory();
    agent->notes->fd = fd;
    agent->nic_only = config.flags & XFER_NIC_ONLY;
    config.on_event = events ? note_event : NULL;
    config.on_log = lines ? note_line : NULL;
    int status = team ? team_open(agent, &config, team) : open_alone(&config, &agent->handle);
    if (status)
        return PyErr_Occurred() ? NULL : raise_status(status);
    agent->state = AGENT_OPEN;
    agent->forks = forks;
    return none_or_raise(xfer_queue_open(agent->handle, NULL, &agent->dropped));
}

void sleep_briefly(void)
{
    PyThreadState *thread = PyEval_SaveThread();
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    PyEval_RestoreThread(thread);
}

static int close_in_c(Agent *agent, unsigned flags, int timeout_ms)
{
    for (int waited = 0; agent->calls; waited++) {
        if (waited > MAX(timeout_ms, LEAVING_MS) && timeout_ms != XFER_FOREVER)
            return raise_text(-EBUSY, "another thread is still in a call of this agent"), -EBUSY;
        sleep_briefly();
    }
    operations_collect(agent);
    PyThreadState *thread = PyEval_SaveThread();
    int status = agent->team ? xfer_team_close(agent->team, flags, timeout_ms)
                             : xfer_agent_close(agent->handle, flags | XFER_FORCE, timeout_ms);
    PyEval_RestoreThread(thread);
    if (status)
        raise_status(status);
    return status;
}

/* A child of fork has none of the agent's threads, and no peer reaches its copy of the memory. */
PyObject *agent_close(Agent *agent, PyObject *args)
{
    PyObject *type, *value, *traceback;
    unsigned flags;
    int timeout_ms, exiting;
    if (!PyArg_ParseTuple(args, "Iip", &flags, &timeout_ms, &exiting))
        return NULL;
    while (agent->state == AGENT_CLOSING && agent->forks == forks) {
        if (exiting) /* its memory stays held */
            return none();
        sleep_briefly();
        if (PyErr_CheckSignals())
            return NULL;
    }
    if (agent->state == AGENT_CLOSED)
        return none();
    agent->state = AGENT_CLOSING;
    agent->exiting = exiting;
    if (agent->forks == forks && close_in_c(agent, flags & XFER_ABORT, timeout_ms) == -EBUSY) {
        agent->state = AGENT_OPEN;
        return NULL;
    }
    agent->state = AGENT_CLOSED;
    PyErr_Fetch(&type, &value, &traceback);
    operations_release(agent);
    leases_release(agent);
    PyErr_Restore(type, value, traceback);
    return type ? NULL : none();
}

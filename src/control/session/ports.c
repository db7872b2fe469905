/* Loads providers and opens ports on a job's thread, and tells the rounds that wait for them. */
#include "control/session/ports.h"
#include "base/keepalive.h"
#include "control/handshake/export.h"
#include "control/io/job.h"
#include "module/loader.h"
#include "topology/topology.h"
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Enough to load a provider, open a port and connect it. */
#define PROVIDER_FDS 32

struct port_key {
    unsigned provider;
    struct provider_device device; /* with no name, to list the devices */
    struct ip ip;
};

/* A task that opened a port lives as long as the port, since the provider may keep pointers into its config.
 */
struct port_task {
    struct job job;
    struct control *control;
    struct port_key key;
    struct device_list *list;
    struct topo *topo;
    struct port port;
    struct provider_config config;
    char ip[INET6_ADDRSTRLEN];
    const char *options[];
};

static bool has_key(const struct port_task *task, const struct port_key *key)
{
    return task && task->key.provider == key->provider &&
           strcmp(task->key.device.name, key->device.name) == 0 &&
           memcmp(&task->key.ip, &key->ip, sizeof key->ip) == 0;
}

static int list_devices(struct job *job)
{
    struct port_task *task = CONTAINER(job, struct port_task, job);
    task->list = calloc(1, sizeof *task->list);
    return task->list ? policy_list_devices(task->key.provider, task->list) : fail_memory();
}

static int load_topology(struct job *job)
{
    struct port_task *task = CONTAINER(job, struct port_task, job);
    if (topo_load_here(task->control->settings, &task->topo) != 0)
        log_line(task->control->log, XFER_LOG_WARN, "NICs are not ranked: %s", xfer_error());
    return 0;
}

static int open_port(struct job *job)
{
    struct port_task *task = CONTAINER(job, struct port_task, job);
    struct signal_guard guard;
    signal_guard_enter(&guard);
    int status = task->port.provider->open(&task->config, &task->port.traits, &task->port.handle);
    signal_guard_leave(&guard);
    return status;
}

/* PORTS_MAX if there is none. */
static unsigned free_index(const struct port_set *ports)
{
    unsigned index = 0;
    while (index < PORTS_MAX && ports->opened[index] && !ports->opened[index]->port.closed)
        index++;
    return index;
}

static void keep_result(struct port_set *ports, struct port_task *task)
{
    if (task->job.run == open_port) {
        task->port.index = free_index(ports);
        task->port.holds = 1; /* until the waiters have taken theirs */
        free(ports->opened[task->port.index]);
        ports->opened[task->port.index] = task;
        log_line(task->control->log, XFER_LOG_DEBUG, "opened %s %s on %s", provider_name(task->key.provider),
                 task->port.traits.version, task->key.device.name);
    } else if (task->job.run == load_topology) {
        ports->topo = task->topo;
        ports->topo_tried = true;
        free(task);
    } else {
        ports->lists[task->key.provider] = task->list;
        free(task);
    }
}

static void end_task(struct job *job)
{
    struct port_task *task = CONTAINER(job, struct port_task, job);
    struct port_set *ports = &task->control->ports;
    struct port *opened = job->run == open_port && !job->status ? &task->port : NULL;
    ports->running = NULL;
    if (job->status)
        ports->failed = task;
    else
        keep_result(ports, task);

    struct list waiters;
    list_init(&waiters);
    list_splice(&waiters, &ports->waiters);
    while (!list_empty(&waiters)) {
        struct port_waiter *waiter = LIST_POP(&waiters, struct port_waiter, node);
        waiter->retry(waiter);
    }
    if (opened && !port_is_permanent(opened))
        port_release(opened);
    if (ports->failed)
        free(ports->failed->list);
    free(ports->failed);
    ports->failed = NULL;
}

static void configure(struct port_task *task)
{
    const struct control *control = task->control;
    const struct port_key *key = &task->key;
    const char *name = provider_name(key->provider), **next = task->options;
    for (char **option = control->settings->provider_options; option && *option; option++)
        if (strncmp(*option, name, strlen(name)) == 0 && (*option)[strlen(name)] == '.')
            *next++ = *option + strlen(name) + 1;
    task->port =
        (struct port){.provider = control->ports.lists[key->provider]->provider, .device = key->device};
    task->port.topo = control->ports.topo;
    task->port.nic = task->port.topo ? topo_find_nic(task->port.topo, key->device.name) : NULL;
    task->config = (struct provider_config){.device = key->device,
                                            .ip = key->ip.length ? ip_text(&key->ip, task->ip) : NULL,
                                            .options = task->options,
                                            .ports = control->settings->ports,
                                            .reserved_port = export_fixed_port(control->settings),
                                            .keepalive_seconds =
                                                keepalive_seconds(control->settings->peer_timeout_ms, 3),
                                            .log = control->log,
                                            .owner = control->config.owner,
                                            .received = control->config.received,
                                            .endpoint_failed = control->config.endpoint_failed};
}

static int start_task(struct control *control, const struct port_key *key, int (*run)(struct job *))
{
    size_t options = 0;
    for (char **option = control->settings->provider_options; option && *option; option++)
        options++;
    struct port_task *task = calloc(1, sizeof *task + (options + 1) * sizeof *task->options);
    if (!task)
        return fail_memory();
    task->job.run = run;
    task->job.ended = end_task;
    task->control = control;
    task->key = *key;
    if (run == open_port)
        configure(task);
    int status = job_start(&control->reactor, &task->job, "xfer-open");
    if (status)
        free(task);
    else
        control->ports.running = task;
    return status;
}

static int wait_for(struct control *control, const struct port_key *key, int (*run)(struct job *),
                    struct port_waiter *waiter)
{
    struct port_set *ports = &control->ports;
    if (has_key(ports->failed, key))
        return fail(ports->failed->job.status, "%s", ports->failed->job.text);
    int status = ports->running ? 0 : start_task(control, key, run);
    if (status)
        return status;
    if (!list_linked(&waiter->node))
        list_append(&ports->waiters, &waiter->node);
    return -EINPROGRESS;
}

int port_set_devices(struct control *control, unsigned provider, struct port_waiter *waiter,
                     const struct device_list **list)
{
    *list = control->ports.lists[provider];
    return *list ? 0 : wait_for(control, &(struct port_key){.provider = provider}, list_devices, waiter);
}

int port_set_topology(struct control *control, struct port_waiter *waiter)
{
    return control->ports.topo_tried
               ? 0
               : wait_for(control, &(struct port_key){.provider = PROVIDERS_MAX}, load_topology, waiter);
}

bool port_set_is_proven(const struct port_set *ports, unsigned provider, enum fabric fabric)
{
    for (unsigned i = 0; i < PORTS_MAX; i++) {
        const struct port_task *task = ports->opened[i];
        if (task && task->key.provider == provider && task->key.device.fabric == fabric && task->port.proven)
            return true;
    }
    return false;
}

int port_set_open(struct control *control, unsigned provider, const struct provider_device *device,
                  const struct ip *ip, struct port_waiter *waiter, struct port **port)
{
    struct port_set *ports = &control->ports;
    struct port_key key = {provider, *device, *ip};
    if (*port)
        return 0;
    for (unsigned i = 0; i < PORTS_MAX; i++) {
        if (has_key(ports->opened[i], &key) && port_try_hold(&ports->opened[i]->port)) {
            *port = &ports->opened[i]->port;
            return 0;
        }
    }
    if (free_index(ports) == PORTS_MAX)
        return fail(-ENOSPC, "the agent has opened %d devices, which is the limit", PORTS_MAX);
    return wait_for(control, &key, open_port, waiter);
}

void port_set_close(struct port_set *ports)
{
    for (unsigned i = 0; i < PORTS_MAX && ports->opened[i]; i++) {
        if (!ports->opened[i]->port.closed)
            port_close(&ports->opened[i]->port);
        free(ports->opened[i]);
    }
    for (unsigned provider = 0; provider < PROVIDERS_MAX; provider++)
        free(ports->lists[provider]);
    topo_free(ports->topo);
}

/* A provider that runs out of fds may abort the process, as UCX does, or stop accepting for good. */
int ports_check_spare_fds(const struct control *control, int streams)
{
    int fds[PROVIDER_FDS + STREAMS_MAX], count = 0, needed = PROVIDER_FDS + streams;
    while (count < needed && (fds[count] = fcntl(control->config.wake_fd, F_DUPFD_CLOEXEC, 0)) >= 0)
        count++;
    int status = count == needed
                     ? 0
                     : fail_errno("a network link needs %d spare file descriptors (ulimit -n)", needed);
    while (count)
        close(fds[--count]);
    return status;
}

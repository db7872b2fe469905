/* The workers' threads: how many there are, where they run, and when they sleep. */
#include "base/file.h"
#include "base/process.h"
#include "topology/nearness.h"
#include "transport/net/shared_port.h"
#include <stdlib.h>
#include <sys/param.h>

/* By default. The agent's own thread cannot cut up batches for more. */
#define USEFUL_WORKERS 8

struct worker {
    struct worker *next;
    pthread_t thread;
    atomic_bool asleep, stopping;
    struct lock lock;
    struct condition woken;
    atomic_uint port_count;
    struct shared_port *ports[PORTS_MAX];
};

/* What the program allows, and not what the progress thread has been narrowed to. */
static cpu_set_t allowed_cpus(const struct net_hub *hub)
{
    cpu_set_t cpus = hub->cpus_allowed;
    if (!CPU_COUNT(&cpus))
        sched_getaffinity(0, sizeof cpus, &cpus);
    return cpus;
}

/* A container that exceeds its quota is stopped as a whole. The file has "max" or the quota, and the period.
 */
static unsigned usable_cpus(const struct net_hub *hub)
{
    char text[64], *rest;
    cpu_set_t cpus = allowed_cpus(hub);
    unsigned long quota = strtoul(file_text(text, sizeof text, "/sys/fs/cgroup/cpu.max"), &rest, 10),
                  period = strtoul(rest, NULL, 10), count = (unsigned long)CPU_COUNT(&cpus);
    return (unsigned)(period ? MIN(count, quota / period) : count);
}

unsigned workers_allowed(const struct net_hub *hub)
{
    if (hub->worker_setting)
        return hub->worker_setting;
    unsigned half = usable_cpus(hub) / 2;
    return MIN(half, USEFUL_WORKERS);
}

void workers_place(const struct net_hub *hub, pthread_t thread, const struct port *port)
{
    cpu_set_t allowed = allowed_cpus(hub), near = cpus_near(&allowed, &port->nic, 1);
    pthread_setaffinity_np(thread, sizeof near, &near);
}

/* Beside the agent's own, which posts too. */
static unsigned most_threads(const struct net_hub *hub)
{
    unsigned allowed = workers_allowed(hub);
    return allowed ? allowed - 1 : 0;
}

bool workers_suit(const struct net *net)
{
    const struct net_hub *hub = net->hub;
    bool by_default = net->links->port->traits.hardware_rma && net_is_striped(net) && hub->loop->has_thread;
    return (hub->worker_setting || by_default) && most_threads(hub);
}

/* A wake-up that comes just before this is lost. The agent then takes the turns, until its next one. */
static void sleep_until_woken(struct worker *worker)
{
    lock_take(&worker->lock);
    for (worker->asleep = true; worker->asleep && !worker->stopping;)
        condition_wait(&worker->woken, &worker->lock, NEVER);
    lock_release(&worker->lock);
}

static void wake(struct worker *worker)
{
    lock_take(&worker->lock);
    worker->asleep = false;
    condition_broadcast(&worker->woken);
    lock_release(&worker->lock);
}

void worker_wake(struct worker *worker)
{
    if (atomic_load_explicit(&worker->asleep, memory_order_relaxed))
        wake(worker);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    uint64_t idle_since = 0;
    while (!worker->stopping) {
        bool worked = false;
        for (unsigned i = 0; i < worker->port_count; i++)
            worked |= shared_port_take_turn(worker->ports[i]);
        uint64_t now = worked ? 0 : clock_now();
        idle_since = worked || !idle_since ? now : idle_since;
        if (now - idle_since >= SPIN_TIME) {
            sleep_until_woken(worker);
            idle_since = 0;
        } else if (now - idle_since >= SPIN_BEFORE_YIELD) {
            sched_yield();
        }
    }
    return NULL;
}

static struct worker *start_worker(struct net_hub *hub, const struct port *port)
{
    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker || thread_start(&worker->thread, "xfer-worker", work, worker)) {
        free(worker);
        return NULL;
    }
    workers_place(hub, worker->thread, port);
    worker->next = hub->workers;
    return hub->workers = worker;
}

static int node_of(const struct port *port)
{
    return port->nic ? port->nic->node : -1;
}

/* Any worker on the NIC's own node is better than the least busy one elsewhere. */
static unsigned burden(const struct worker *worker, const struct port *port)
{
    return worker->port_count + (node_of(worker->ports[0]->port) == node_of(port) ? 0 : PORTS_MAX);
}

bool workers_adopt(struct net_hub *hub, struct shared_port *shared)
{
    unsigned count = 0;
    struct worker *best = NULL;
    for (struct worker *worker = hub->workers; worker; worker = worker->next, count++)
        if (!best || burden(worker, shared->port) < burden(best, shared->port))
            best = worker;
    struct worker *started = count < most_threads(hub) ? start_worker(hub, shared->port) : NULL;
    if (!(shared->worker = started ? started : best))
        return false;
    shared->worker->ports[shared->worker->port_count] = shared;
    shared->worker->port_count++;
    return true;
}

void workers_close(struct net_hub *hub)
{
    while (hub->workers) {
        struct worker *worker = hub->workers;
        hub->workers = worker->next;
        worker->stopping = true;
        wake(worker);
        pthread_join(worker->thread, NULL);
        for (unsigned i = 0; i < worker->port_count; i++)
            shared_port_free(worker->ports[i]);
        free(worker);
    }
}

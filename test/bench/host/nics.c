/* The simulated host's NICs. An operation takes its turn on the sender's wire and on the receiver's, first
 * come first served, and ends a latency later. Packets are delivered, but a native operation moves no bytes.
 * A use of memory or of a key that a real NIC would refuse aborts the process. */
#include "base/clock.h"
#include "base/list.h"
#include "module/provider.h"
#include "simulation.h"
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define PORTS 1024

struct simulation simulation;

/* The arrival of a packet, or the end of an operation. The second lies in the operation's scratch. */
struct event {
    struct list node;
    uint64_t at;
    struct provider_endpoint *native; /* or NULL */
    size_t length;                    /* of the packet that follows; 0 for an end */
};

struct provider_port {
    _Alignas(64) const struct provider_config *_Atomic config; /* NULL once it is closed */
    unsigned nic;
    struct wire out, in;
    struct list events; /* earliest first */
    /* Packets, which the sender's thread leaves for whichever thread polls this port. */
    pthread_mutex_t inbox_lock;
    struct list inbox;
    atomic_bool has_mail;
};

struct provider_endpoint {
    struct provider_port *from, *to;
    size_t keys;
    pthread_t thread;
};

struct provider_memory {
    const struct provider_port *port;
    uint64_t start, end;
};

struct provider_key {
    const struct provider_endpoint *endpoint;
    struct provider_memory memory;
};

/* Never reused, since an endpoint may outlive the port that it leads to. */
static struct provider_port ports[PORTS];
static atomic_uint port_count;

static void insist(bool ok, const char *rule)
{
    if (ok)
        return;
    fprintf(stderr, "simulated NIC: %s\n", rule);
    abort();
}

static int list_devices(struct provider_device *devices, size_t room)
{
    unsigned count = 0;
    for (; count < MIN(room, NICS); count++) {
        devices[count].fabric = FABRIC_INFINIBAND;
        snprintf(devices[count].name, sizeof devices->name, NIC_NAME, count);
    }
    return (int)count;
}

static int open_port(const struct provider_config *config, struct provider_traits *traits,
                     struct provider_port **opened)
{
    unsigned index = port_count++;
    if (index >= PORTS)
        return -ENOSPC;
    struct provider_port *port = *opened = &ports[index];
    port->nic = (unsigned)strtoul(strchr(config->device.name, '_') + 1, NULL, 10);
    if (simulation.unopenable >> port->nic & 1)
        return -EIO;
    simulation.ports++;
    list_init(&port->events);
    list_init(&port->inbox);
    pthread_mutex_init(&port->inbox_lock, NULL);
    port->config = config;
    *traits = (struct provider_traits){.version = "simulated",
                                       .fd = -1,
                                       .hardware_rma = true,
                                       .gpu_direct = true,
                                       .registers_concurrently = simulation.registers_concurrently,
                                       .packet_max = LARGE_PACKET,
                                       .rma_max = SIZE_MAX,
                                       .address_length = sizeof index};
    memcpy(traits->address, &index, sizeof index);
    return 0;
}

static void schedule(struct provider_port *port, struct event *event)
{
    struct list *before = port->events.prev;
    while (before != &port->events && CONTAINER(before, struct event, node)->at > event->at)
        before = before->prev;
    list_prepend(before, &event->node);
}

static void read_inbox(struct provider_port *port)
{
    pthread_mutex_lock(&port->inbox_lock);
    port->has_mail = false;
    while (!list_empty(&port->inbox))
        schedule(port, LIST_POP(&port->inbox, struct event, node));
    pthread_mutex_unlock(&port->inbox_lock);
}

static void close_port(struct provider_port *port)
{
    port->config = NULL;
    read_inbox(port);
    LIST_EACH (event, &port->events, struct event, node)
        if (event->length)
            free(event);
}

static void end(struct event *event, int status)
{
    struct provider_op *op = CONTAINER(event, struct provider_op, scratch);
    op->ended(op, status);
}

static bool progress(struct provider_port *port)
{
    if (port->has_mail)
        read_inbox(port);
    if (list_empty(&port->events))
        return false;
    uint64_t now = simulation.bytes_per_ns ? clock_now() : 0;
    bool worked = false;
    for (; !list_empty(&port->events) && LIST_FIRST(&port->events, struct event, node)->at <= now;
         worked = true) {
        struct event *event = LIST_POP(&port->events, struct event, node);
        if (event->length) {
            port->config->received(port->config->owner, event + 1, event->length);
            free(event);
        } else {
            end(event, 0);
        }
    }
    return worked;
}

static bool reaches(const struct provider_endpoint *endpoint)
{
    if (!endpoint->to->config)
        return false;
    unsigned from = endpoint->from->nic, to = endpoint->to->nic;
    return !(simulation.dead_rails & (1U << from | 1U << to)) && (from == to || !simulation.separate_rails);
}

/* Posts the bytes, which can leave after `delay`. Returns when they have arrived. */
static uint64_t transmit(struct wire *out, struct wire *in, size_t length, uint64_t delay)
{
    uint64_t now = simulation.bytes_per_ns || simulation.post_time ? clock_now() : 0;
    for (uint64_t posted = now + simulation.post_time; now < posted;)
        now = clock_now();
    if (!simulation.bytes_per_ns)
        return 0;
    double start = MAX((double)(now + delay), MAX(out->free_at, in->free_at));
    out->accepted += length;
    out->free_at = in->free_at = start + (double)length / simulation.bytes_per_ns;
    return (uint64_t)out->free_at + simulation.latency;
}

static int end_at(struct provider_port *port, struct provider_op *op, struct event event)
{
    schedule(port, memcpy(op->scratch, &event, sizeof event));
    return -EINPROGRESS;
}

static int send_packet(struct provider_endpoint *endpoint, struct provider_op *op)
{
    if (!reaches(endpoint))
        return end_at(endpoint->from, op, (struct event){.at = NEVER});
    struct event *arrival = malloc(sizeof *arrival + op->length);
    if (!arrival)
        return -ENOMEM;
    *arrival = (struct event){.at = transmit(&endpoint->from->out, &endpoint->to->in, op->length, 0),
                              .length = op->length};
    memcpy(arrival + 1, op->data, op->length);
    uint64_t acknowledged_at = arrival->at + simulation.latency;
    pthread_mutex_lock(&endpoint->to->inbox_lock);
    list_append(&endpoint->to->inbox, &arrival->node);
    endpoint->to->has_mail = true;
    pthread_mutex_unlock(&endpoint->to->inbox_lock);
    return end_at(endpoint->from, op, (struct event){.at = acknowledged_at});
}

static bool covers(const struct provider_memory *memory, const struct provider_port *port, uint64_t start,
                   size_t length)
{
    return memory->port == port && start >= memory->start && start + length <= memory->end;
}

static int start_rma(struct provider_endpoint *endpoint, struct provider_op *op)
{
    struct provider_port *from = endpoint->from, *to = endpoint->to;
    insist(covers(op->memory, from, (uintptr_t)op->data, op->length), "the memory is not this port's");
    insist(op->key->endpoint == endpoint && covers(&op->key->memory, to, op->remote_address, op->length),
           "the key is not this endpoint's");
    if (!reaches(endpoint))
        return end_at(from, op, (struct event){.at = NEVER, .native = endpoint});
    simulation.moved[from->nic][to->nic] += op->length;
    if (simulation.bytes_per_ns) {
        simulation.last_wire = op->write ? &from->out : &to->out;
        if (op->length == sizeof(uint64_t))
            simulation.before_word = simulation.last_wire->accepted;
    } else if (!pthread_equal(endpoint->thread, pthread_self()) && !simulation.posted_elsewhere) {
        simulation.posted_elsewhere = true;
    }
    /* A write waits for its acknowledgement, and a read for its request to arrive. */
    uint64_t at = op->write ? transmit(&from->out, &to->in, op->length, 0) + simulation.latency
                            : transmit(&to->out, &from->in, op->length, simulation.latency);
    return end_at(from, op, (struct event){.at = at, .native = endpoint});
}

static void abort_rma(struct provider_endpoint *endpoint)
{
    struct list aborted;
    list_init(&aborted);
    LIST_EACH (event, &endpoint->from->events, struct event, node) {
        if (event->native == endpoint) {
            list_remove(&event->node);
            list_append(&aborted, &event->node);
        }
    }
    while (!list_empty(&aborted))
        end(LIST_POP(&aborted, struct event, node), -ECANCELED);
}

static int connect_to(struct provider_port *port, const void *address, size_t length, void *owner,
                      struct provider_endpoint **endpoint)
{
    unsigned index;
    (void)owner;
    insist(length == sizeof index, "the address is no port's");
    memcpy(&index, address, sizeof index);
    if (!(*endpoint = malloc(sizeof **endpoint)))
        return -ENOMEM;
    **endpoint = (struct provider_endpoint){.from = port, .to = &ports[index], .thread = pthread_self()};
    simulation.endpoints++;
    return 0;
}

static void disconnect(struct provider_endpoint *endpoint)
{
    insist(!endpoint->keys, "an endpoint is closed with keys left");
    LIST_EACH (event, &endpoint->from->events, struct event, node)
        insist(event->native != endpoint, "an endpoint is closed with operations left");
    free(endpoint);
}

static void *native_handle(struct provider_endpoint *endpoint)
{
    return endpoint;
}

static int register_memory(struct provider_port *port, void *address, size_t length, unsigned rights,
                           xfer_memory kind, struct provider_memory **memory)
{
    unsigned gpu = kind == XFER_MEMORY_HOST ? 0 : 1U << gpu_at(address);
    (void)rights;
    for (simulation.stalled++; simulation.stalled_gpus & gpu;)
        usleep(100);
    simulation.stalled--;
    if (simulation.refused_gpus & gpu)
        return -EFAULT;
    if (!(*memory = malloc(sizeof **memory)))
        return -ENOMEM;
    **memory = (struct provider_memory){port, (uintptr_t)address, (uintptr_t)address + length};
    simulation.registrations++;
    if (kind == XFER_MEMORY_CUDA)
        simulation.registered_on[gpu_at(address)] |= 1U << port->nic;
    return 0;
}

static void deregister_memory(struct provider_port *port, struct provider_memory *memory)
{
    int gpu = gpu_at((void *)(uintptr_t)memory->start);
    if (gpu >= 0)
        simulation.registered_on[gpu] &= ~(1U << port->nic);
    free(memory);
}

static int export_key(struct provider_port *port, struct provider_memory *memory, void *bytes)
{
    (void)port;
    memcpy(bytes, memory, sizeof *memory);
    return sizeof *memory;
}

static int import_key(struct provider_endpoint *endpoint, const void *bytes, size_t length,
                      struct provider_key **key)
{
    insist(length == sizeof(*key)->memory, "the key is no port's");
    if (!(*key = malloc(sizeof **key)))
        return -ENOMEM;
    (*key)->endpoint = endpoint;
    memcpy(&(*key)->memory, bytes, length);
    endpoint->keys++;
    return 0;
}

static void release_key(struct provider_endpoint *endpoint, struct provider_key *key)
{
    insist(key->endpoint == endpoint, "a key is released on another endpoint");
    endpoint->keys--;
    free(key);
}

const struct provider xfer_module = {
    .module = {.abi = MODULE_ABI, .name = "ofi"},
    .devices = list_devices,
    .open = open_port,
    .close = close_port,
    .progress = progress,
    .connect = connect_to,
    .disconnect = disconnect,
    .native_handle = native_handle,
    .send = send_packet,
    .rma = start_rma,
    .register_memory = register_memory,
    .deregister_memory = deregister_memory,
    .export_key = export_key,
    .import_key = import_key,
    .release_key = release_key,
    .abort_rma = abort_rma,
};

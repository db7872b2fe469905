/* A provider that costs next to nothing, to show what the core costs. It is no model of a NIC: a native
 * operation moves no data, and ends at the next progress. Packets reach other ports of this process, and one
 * thread must drive them all. */
#include "base/list.h"
#include "module/provider.h"
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define PORTS 256

struct parcel {
    struct list node;
    size_t length;
    unsigned char bytes[];
};

struct provider_port {
    const struct provider_config *config; /* NULL once it is closed */
    struct list parcels;
    void *started, **last; /* linked through their scratch */
};

struct provider_memory {
    char *start, *end;
};

struct provider_endpoint {
    struct provider_port *from, *to;
};

/* Never reused, since an endpoint may outlive the port that it leads to. */
static struct provider_port ports[PORTS];
static atomic_uint port_count;

static int list_devices(struct provider_device *devices, size_t room)
{
    if (room)
        devices[0] = (struct provider_device){"lo", FABRIC_TCP};
    return room > 0;
}

static int open_port(const struct provider_config *config, struct provider_traits *traits,
                     struct provider_port **opened)
{
    unsigned index = port_count++;
    if (index >= PORTS)
        return -ENOSPC;
    struct provider_port *port = *opened = &ports[index];
    *port = (struct provider_port){.config = config, .last = &port->started};
    list_init(&port->parcels);
    *traits = (struct provider_traits){"stand-in",           .fd = -1,
                                       .hardware_rma = true, .packet_max = LARGE_PACKET,
                                       .rma_max = SIZE_MAX,  .address_length = sizeof index};
    memcpy(traits->address, &index, sizeof index);
    return 0;
}

static void close_port(struct provider_port *port)
{
    port->config = NULL;
    LIST_EACH (parcel, &port->parcels, struct parcel, node)
        free(parcel);
}

static bool end_started(struct provider_port *port)
{
    struct provider_op *first = port->started;
    port->started = NULL;
    port->last = &port->started;
    for (struct provider_op *op = first, *next; op; op = next) {
        next = op->scratch[0];
        op->ended(op, 0);
    }
    return first;
}

static bool progress(struct provider_port *port)
{
    bool worked = !list_empty(&port->parcels);
    while (!list_empty(&port->parcels)) {
        struct parcel *parcel = LIST_POP(&port->parcels, struct parcel, node);
        port->config->received(port->config->owner, parcel->bytes, parcel->length);
        free(parcel);
    }
    return end_started(port) || worked;
}

static int connect_to(struct provider_port *port, const void *address, size_t length, void *owner,
                      struct provider_endpoint **endpoint)
{
    unsigned index = PORTS;
    (void)owner;
    if (length == sizeof index)
        memcpy(&index, address, sizeof index);
    if (index >= PORTS)
        return -EINVAL;
    if (!(*endpoint = malloc(sizeof **endpoint)))
        return -ENOMEM;
    **endpoint = (struct provider_endpoint){port, &ports[index]};
    return 0;
}

static void disconnect(struct provider_endpoint *endpoint)
{
    free(endpoint);
}

static void *native_handle(struct provider_endpoint *endpoint)
{
    return endpoint;
}

static int start(struct provider_endpoint *endpoint, struct provider_op *op)
{
    op->scratch[0] = NULL;
    *endpoint->from->last = op;
    endpoint->from->last = &op->scratch[0];
    return -EINPROGRESS;
}

static int start_rma(struct provider_endpoint *endpoint, struct provider_op *op)
{
    char *data = op->data;
    return data >= op->memory->start && data + op->length <= op->memory->end ? start(endpoint, op) : -EFAULT;
}

/* It keeps the packet until the next progress, as real providers do. */
static int send_packet(struct provider_endpoint *endpoint, struct provider_op *op)
{
    if (!endpoint->to->config)
        return -ECONNRESET;
    struct parcel *parcel = malloc(sizeof *parcel + op->length);
    if (!parcel)
        return -ENOMEM;
    parcel->length = op->length;
    memcpy(parcel->bytes, op->data, op->length);
    list_append(&endpoint->to->parcels, &parcel->node);
    return start(endpoint, op);
}

static int register_memory(struct provider_port *port, void *address, size_t length, unsigned rights,
                           xfer_memory kind, struct provider_memory **memory)
{
    (void)port, (void)rights, (void)kind;
    if (!(*memory = malloc(sizeof **memory)))
        return -ENOMEM;
    **memory = (struct provider_memory){address, (char *)address + length};
    return 0;
}

static void deregister_memory(struct provider_port *port, struct provider_memory *memory)
{
    (void)port;
    free(memory);
}

static int export_key(struct provider_port *port, struct provider_memory *memory, void *bytes)
{
    (void)port, (void)memory;
    *(char *)bytes = 0;
    return 1;
}

static int import_key(struct provider_endpoint *endpoint, const void *bytes, size_t length,
                      struct provider_key **key)
{
    (void)bytes, (void)length;
    *key = (struct provider_key *)endpoint;
    return 0;
}

static void release_key(struct provider_endpoint *endpoint, struct provider_key *key)
{
    (void)endpoint, (void)key;
}

static void abort_rma(struct provider_endpoint *endpoint)
{
    end_started(endpoint->from);
}

const struct provider xfer_module = {
    .module = {MODULE_ABI, "ofi", NULL},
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

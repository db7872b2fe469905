/* A network provider: it carries packets, and optionally reads and writes registered memory.
 *
 * Order, matching, bounds, flow control and peer failure belong to the core. `devices` and `open` run on
 * a control thread; after that, calls on one port never overlap, though the thread may change.
 * No call blocks. Failures return a negative errno, through the `fail` service. */
#pragma once
#include "base/port_range.h"
#include "module/module.h"
#include <stdbool.h>
#include <sys/uio.h>

/* The packet that holds this much data, and the core's headers. */
#define PACKET_FOR(data) ((size_t)(data) + 256)
#define SMALLEST_PACKET PACKET_FOR(36 * 1024) /* a grant, with the longest key for each link */
/* The best size over TCP. It stays within 512 KiB, since spilling into one more socket buffer cost a tenth of
 * the rate. Half the size moved scattered reads at as little as half the rate. */
#define LARGE_CHUNK ((size_t)508 * 1024)
#define LARGE_PACKET PACKET_FOR(LARGE_CHUNK)
#define PROVIDER_ADDRESS_MAX 4096
#define PROVIDER_KEY_MAX 1024

/* Each provider defines these for itself. */
struct provider_port;     /* one device, opened by one agent */
struct provider_endpoint; /* from a port to one remote port */
struct provider_memory;   /* local memory, registered with a port */
struct provider_key;      /* remote memory, imported for an endpoint */

/* Beside the rights of a registration: its pages cannot be written, even locally. */
#define PAGES_READ_ONLY 0x100U
/* It is for one message, which can be copied instead, so it must not use up the locked memory. */
#define PAGES_OF_A_MESSAGE 0x200U

enum fabric { FABRIC_TCP, FABRIC_INFINIBAND, FABRIC_ROCE, FABRIC_EFA, FABRIC_SLINGSHOT };

struct provider_device {
    char name[64]; /* the RDMA name (mlx5_0), or for FABRIC_TCP the interface (lo) */
    enum fabric fabric;
};

/* A packet to send, or a native read or write. It belongs to the provider from an accepted post until
 * `ended` or the port's close, however late that is. */
struct provider_op {
    void *data;
    size_t length;
    struct provider_memory *memory; /* covers data; a packet may have none: see `packet_budget` */
    struct provider_key *key;
    uint64_t remote_address; /* in the owner's process */
    bool write;
    bool previous_arrived; /* the peer is known to have the last packet that this endpoint accepted */
    /* A packet has ended well once its delivery needs no further call here, a read once its data is here,
     * and a write once its data is visible at the target. Called from `progress` and `abort_rma` only. */
    void (*ended)(struct provider_op *op, int status);
    void *scratch[16]; /* the provider's own; room for struct fi_context2 and more */
};

struct provider_config {
    struct provider_device device;
    const char *ip;             /* FABRIC_TCP: the interface's address that peers will be given */
    const char *const *options; /* "NAME=value", those for this provider, NULL-terminated */
    struct port_range ports;    /* where it may listen */
    uint16_t reserved_port;     /* one of those that the agent needs for itself, or 0 */
    int keepalive_seconds;      /* FABRIC_TCP: for keepalive_enable, on one end of every connection */
    const struct log *log;
    void *owner;
    /* These are called from `progress` only, and may send. */
    /* Packets arrive whole and once, in any order, 8-byte aligned or not. `data` lasts for the call. */
    void (*received)(void *owner, const void *data, size_t length);
    void (*endpoint_failed)(void *endpoint_owner, const char *reason);
};

/* Two connected sockets, which the control side lends to a provider whose manifest has `on_streams`. Each
 * carries one direction: a process that exits with unread input on a socket loses what it had sent on it. */
struct provider_streams {
    int in, out;
};

struct provider_traits {
    char version[64];            /* such as "1.17 net"; ports can talk where it is equal, or see `can_talk` */
    int fd;                      /* readable after `arm` once there is work; -1 if it must be polled */
    bool hardware_rma;           /* a NIC serves native RMA, with no help from the target's CPU */
    bool reads_only;             /* that holds for reads alone */
    bool gpu_direct;             /* it can register GPU memory */
    bool registers_concurrently; /* its two calls that register may overlap any other call, and may block */
    size_t packet_max;           /* at least SMALLEST_PACKET, and equal on all ports that can talk */
    size_t packet_budget;        /* the bytes of packets to keep registered; `send` copies the others */
    size_t rma_max;              /* the longest native operation; 0 if there is none */
    size_t tail_max;             /* the longest for send_with_tail; 0 if there is no such call */
    size_t address_length;
    unsigned char address[PROVIDER_ADDRESS_MAX];
};

struct provider {
    struct module module;

    /* Returns how many it stored. Opens nothing that listens or sends. */
    int (*devices)(struct provider_device *devices, size_t room);
    /* Optional: whether ports of two unequal versions can talk. Both sides ask, and must get one answer. */
    bool (*can_talk)(const char *version, const char *other);
    /* `config`, and what it points to, last as long as the port. */
    int (*open)(const struct provider_config *config, struct provider_traits *traits,
                struct provider_port **port);
    /* Endpoints, keys and memory are closed first. Operations that have not ended are dropped silently. */
    void (*close)(struct provider_port *port);
    /* Returns whether anything happened. */
    bool (*progress)(struct provider_port *port);
    /* 0: sleep on the fd. -EAGAIN: progress first. -EBUSY: the fd will not tell, so poll with a back-off.
     * On an RDMA fabric, 0 is followed by one more `progress`, for what came too early to be signalled. */
    int (*arm)(struct provider_port *port);

    /* The address may be the port's own, and may be connected to more than once. */
    int (*connect)(struct provider_port *port, const void *address, size_t length, void *endpoint_owner,
                   struct provider_endpoint **endpoint);
    /* Never called from a callback, nor with native operations or keys left. Packets still end, late. */
    void (*disconnect)(struct provider_endpoint *endpoint);
    void *(*native_handle)(struct provider_endpoint *endpoint);
    /* Optional, once a packet has arrived from the peer: the TCP socket that carries the endpoint's packets,
     * or -1. The core only looks at it, and the provider may close it at any time. This may be slow, and is
     * never called from a callback. */
    int (*socket)(struct provider_endpoint *endpoint);
    /* Optional: the socket on which the peer's packets arrive, if that is another. It stays open. */
    int (*input_socket)(struct provider_endpoint *endpoint);
    /* 0: ended well already, and `ended` is not called. -EINPROGRESS: accepted. -EAGAIN: try later. */
    int (*send)(struct provider_endpoint *endpoint, struct provider_op *op);
    /* The same for a packet whose last bytes are at `tail`, and not in op->data. It reads them within the
     * call only. After -EAGAIN they are copied in, and `send` is tried. */
    int (*send_with_tail)(struct provider_endpoint *endpoint, struct provider_op *op, struct iovec tail);

    /* `rights` has XFER_READ and XFER_WRITE, for peers; local use is always allowed. */
    int (*register_memory)(struct provider_port *port, void *address, size_t length, unsigned rights,
                           xfer_memory kind, struct provider_memory **memory);
    /* Optional: the same for GPU memory that starts at `offset` of a dma-buf. */
    int (*register_dmabuf)(struct provider_port *port, void *address, size_t length, unsigned rights,
                           xfer_memory kind, int fd, uint64_t offset, struct provider_memory **memory);
    void (*deregister_memory)(struct provider_port *port, struct provider_memory *memory);
    /* Returns the key's length, at most PROVIDER_KEY_MAX. */
    int (*export_key)(struct provider_port *port, struct provider_memory *memory, void *bytes);
    /* The key stays usable after `abort_rma`. */
    int (*import_key)(struct provider_endpoint *endpoint, const void *bytes, size_t length,
                      struct provider_key **key);
    void (*release_key)(struct provider_endpoint *endpoint, struct provider_key *key);
    /* Returns as `send` does. It goes over a connection apart from the packets'. */
    int (*rma)(struct provider_endpoint *endpoint, struct provider_op *op);
    /* Ends every native operation of the endpoint before it returns, with -ECANCELED or its own status;
     * none touches local memory afterwards. It may end those of the port's other endpoints too.
     * Packets are unharmed, and `rma` works again. Never called from a callback; it may call them. */
    void (*abort_rma)(struct provider_endpoint *endpoint);
};

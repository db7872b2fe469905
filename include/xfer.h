/* xfer: tagged messages and one-sided reads and writes between processes and hosts. See xfer(7).
 *
 * Calls return 0 or a negative errno, and xfer_error() then names the cause.
 * A struct that starts with `size` can grow: set that to its sizeof. A zero field means the default,
 * and so does NULL in place of the struct. Timeouts are milliseconds; 0 does not wait.
 * A rejected post has no effect. An accepted one ends exactly once, and its buffers are then yours. */
#ifndef XFER_H
#define XFER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define XFER_FOREVER (-1)         /* a timeout */
#define XFER_EXACT_TAG UINT64_MAX /* a mask; 0 matches any tag */
#define XFER_ADDRESS_SIZE 64
#define XFER_REGION_KEY_SIZE 48
#define XFER_MAX_NAME 255
#define XFER_MAX_NOTICE (1 << 20)
#define XFER_MAX_PARTS 1024
#define XFER_MAX_PIECES (1 << 24)     /* in one request */
#define XFER_TEAM_CHANNEL 0x7465616dU /* on a team's agent, the one channel that is not yours */

typedef struct xfer_agent xfer_agent;
typedef struct xfer_listener xfer_listener;
typedef struct xfer_peer xfer_peer;
typedef struct xfer_region xfer_region;
typedef struct xfer_table xfer_table;
typedef struct xfer_request xfer_request;
typedef struct xfer_message xfer_message;
typedef struct xfer_team xfer_team;
typedef struct xfer_window xfer_window;

/* One set of flags. A call refuses those that are not its own. */
enum {
    XFER_MANUAL = 1 << 0,        /* config: no progress thread */
    XFER_SINGLE_THREAD = 1 << 1, /* config: XFER_MANUAL, and no locking */
    XFER_FORCE = 1 << 2,         /* agent close: close its live objects too */
    XFER_ABORT = 1 << 3,         /* peer, agent and team close: do not finish pending work */
    XFER_FROM_START = 1 << 4,    /* close after: count the receives that have already ended */
    XFER_SYNC = 1 << 5,          /* send: end only once a receive has matched */
    XFER_EXACT_LENGTH = 1 << 6,  /* receive: a shorter message is an error too */
    XFER_ANY_LENGTH = 1 << 7,    /* receive: any length, into result.data */
    XFER_CLAIM = 1 << 8,         /* probe: reserve the message, as result.message */
    XFER_UNCANCELLABLE = 1 << 9, /* request: a peer on this host may help to copy */
    XFER_READ = 1 << 10,         /* access: peers may read. As a direction: get */
    XFER_WRITE = 1 << 11,        /* access: peers may write. As a direction: put */
    XFER_LOCAL = 1 << 12,        /* access: peers may do neither */
    XFER_BY_ADDRESS = 1 << 13,   /* access: peers need no key, only the raw address */
    XFER_DMABUF = 1 << 14,       /* access: dmabuf_fd and dmabuf_offset are set */
    XFER_MORE = 1 << 15,         /* send: others follow, so wait for them until the next progress */
    XFER_SIGNAL_ADD = 1 << 16,   /* put, get, batch: add signal_value to the word, rather than store it */
    XFER_KEEP_MATCH = 1 << 17,   /* receive: once it has matched a message, xfer_cancel does nothing */
    XFER_KEEP_PEERS = 1 << 18,   /* config: only the agent's close closes its peers */
};

typedef enum xfer_memory { XFER_MEMORY_HOST, XFER_MEMORY_CUDA } xfer_memory;

const char *xfer_version(void);
const char *xfer_error(void); /* of this thread's last failed call, or of the result in a callback */

/* ---- Agents */

typedef enum xfer_event_type {
    XFER_EVENT_CONNECTED, /* on both sides */
    XFER_EVENT_CLOSED,    /* on both sides, once; status 0 after a graceful close */
    XFER_EVENT_REFUSED,   /* an agent that cannot work with this one tried to connect; no peer */
    XFER_EVENT_LINK_DOWN,
    XFER_EVENT_LINK_UP,
} xfer_event_type;

typedef struct xfer_event {
    size_t size;
    xfer_event_type type;
    int status;
    xfer_peer *peer;
    xfer_listener *listener; /* that the peer came through, if it is still open */
    const char *text;
} xfer_event;

typedef enum xfer_log_level {
    XFER_LOG_ERROR = 1,
    XFER_LOG_WARN,
    XFER_LOG_INFO,
    XFER_LOG_DEBUG
} xfer_log_level;

/* A field that is set wins over its variable. See xfer-settings(7). */
typedef struct xfer_config {
    size_t size;
    const char *name;
    unsigned flags;
    int peer_timeout_ms;           /* XFER_PEER_TIMEOUT: for a silent host */
    const char *providers;         /* XFER_PROVIDERS */
    const char *devices;           /* XFER_DEVICES */
    const char *rma;               /* XFER_RMA */
    const char *key;               /* XFER_KEY */
    const char *log;               /* XFER_LOG */
    const char *directory;         /* XFER_DIRECTORY: "etcd://host:port" */
    const char *provider_options;  /* XFER_PROVIDER_OPTIONS: "ucx.TLS=tcp;ofi.provider=tcp" */
    uint64_t rendezvous_threshold; /* XFER_RENDEZVOUS: messages this long wait for their receive */
    uint64_t unexpected_limit;     /* XFER_UNEXPECTED: bytes held per peer for receives not yet posted */
    void (*on_event)(void *context, const xfer_event *event);
    void (*on_log)(void *context, xfer_log_level level, const char *line); /* must not call xfer */
    void *context;
} xfer_config;

typedef struct xfer_agent_info {
    size_t size;
    const char *name;
    const char *host; /* the IP address at which other hosts are most likely to reach it */
    size_t peers, regions, requests;
} xfer_agent_info;

int xfer_agent_open(const xfer_config *config, xfer_agent **agent);
int xfer_agent_close(xfer_agent *agent, unsigned flags, int timeout_ms);
int xfer_agent_query(xfer_agent *agent, xfer_agent_info *info);
/* Whoever holds these bytes may connect. */
int xfer_agent_address(xfer_agent *agent, void *address /* [XFER_ADDRESS_SIZE] */);

/* Serves peers and runs callbacks, waiting for something to do. Returns 1 if there was, else 0. */
int xfer_progress(xfer_agent *agent, int timeout_ms);
/* XFER_MANUAL: returns the fd to poll before the next xfer_progress, or -EAGAIN if that is due now. */
int xfer_arm(xfer_agent *agent);

/* ---- Requests */

typedef struct xfer_part {
    void *data;
    uint64_t length;
} xfer_part;

typedef struct xfer_result {
    size_t size;
    int status;
    uint32_t channel;
    xfer_peer *peer;
    uint64_t tag, immediate;
    uint64_t length;        /* bytes moved */
    uint64_t sent_length;   /* of the message, whatever the receive had room for */
    void *data;             /* XFER_ANY_LENGTH: free() it, which frees `parts` too */
    const xfer_part *parts; /* XFER_ANY_LENGTH and handlers; after XFER_CLAIM, the lengths alone */
    size_t part_count;
    xfer_message *message; /* XFER_CLAIM */
    size_t entry;          /* the first entry of a batch that failed */
    uint64_t nanoseconds;  /* from posting a put, get or batch to its end */
    const char *method;    /* "eager", "ring", "cma", "mapped", "ipc", "served" or "native" */
    uint64_t previous;     /* what an atomic found in its word */
} xfer_result;

/* Runs with no lock held, one callback of an agent at a time. It may post, wait and close. */
typedef void xfer_callback(void *context, const xfer_result *result);

typedef struct xfer_options {
    size_t size;
    unsigned flags;
    int deadline_ms; /* cancel after this long, with -ETIMEDOUT */
    xfer_callback *on_end;
    void *context;
    /* Messages and notices */
    uint32_t channel;
    uint64_t immediate;
    xfer_message *message; /* receive this claimed message */
    /* Puts, gets and batches */
    const void *notice; /* copied, and sent as a message once the transfer has succeeded */
    size_t notice_length;
    uint64_t notice_tag;
    xfer_region *signal; /* the same peer's; a 64-bit word of it changes once the transfer has succeeded */
    uint64_t signal_offset, signal_value;
    uint64_t repeat, local_stride, remote_stride; /* move each entry `repeat` times, a stride apart */
    int *statuses;                                /* one for each entry, filled at the end */
    /* Sends, puts, gets and batches. See xfer-gpu(7). */
    void *cuda_event; /* a CUevent or cudaEvent_t to wait for; leave it alone until the request ends */
} xfer_options;

/* A post may pass NULL for its request, and learn of the end through on_end or not at all.
 * Waiting returns -EINPROGRESS at the timeout. Otherwise, unless it refuses its arguments, it returns the
 * status, and the handle is gone. */
int xfer_wait(xfer_request *request, int timeout_ms, xfer_result *result);
/* Skips NULL elements. Sets *index, and sets that element to NULL. */
int xfer_wait_any(xfer_request **requests, size_t count, int timeout_ms, size_t *index, xfer_result *result);
/* Ends the request soon, with -ECANCELED unless it finishes first. Still wait for it or release it. */
int xfer_cancel(xfer_request *request);
/* Gives up the handle; the request runs on. */
int xfer_release(xfer_request *request);

/* ---- Peers. A handle that a call, an event or a result gave you stays valid until you close it. */

typedef struct xfer_peer_info {
    size_t size;
    int status; /* 0, -EINPROGRESS while connecting, or why it ended */
    const char *name;
    const char *provider; /* "shm", "ucx" or "ofi" */
    const char *devices;  /* a comma list */
    const char *method;   /* of the last transfer */
    void *native_handle;  /* the first link's ucp_ep_h or struct fid_ep * */
    void *context;
    uint64_t messages_sent, messages_received, bytes_sent, bytes_received;
    uint64_t bytes_read, bytes_written; /* by this side's gets and puts */
} xfer_peer_info;

int xfer_listen(xfer_agent *agent, const char *host_and_port, xfer_listener **listener);
const char *xfer_listener_address(const xfer_listener *listener); /* "host:port", as bound */
int xfer_listener_close(xfer_listener *listener);

/* `where` is "host:port", or an agent's name in the directory. Connecting again to the same agent gives
 * the same peer; close it once for each connect. */
int xfer_connect(xfer_agent *agent, const char *where, int timeout_ms, xfer_peer **peer);
/* The same as a request, which gives result.peer. */
int xfer_connect_start(xfer_agent *agent, const char *where, const xfer_options *options,
                       xfer_request **request);
/* With a timeout of 0 it succeeds at once, and posts queue until the peer is connected. */
int xfer_connect_address(xfer_agent *agent, const void *address, size_t length, int timeout_ms,
                         xfer_peer **peer);
/* Waits for a connected peer of this name, or with NULL for one that you have not been given yet. */
int xfer_peer_find(xfer_agent *agent, const char *name, int timeout_ms, xfer_peer **peer);
int xfer_peer_query(xfer_peer *peer, xfer_peer_info *info);
int xfer_peer_set_context(xfer_peer *peer, void *context);
/* Ends the connection gracefully after this many more receives. The handle stays valid. */
int xfer_peer_close_after(xfer_peer *peer, uint64_t receives, unsigned flags);
/* The handle is gone, unless it returns -EBUSY: the peer may still reach your memory, so call again.
 * -ETIMEDOUT: a graceful close became an abort. */
int xfer_peer_close(xfer_peer *peer, unsigned flags, int timeout_ms);

/* ---- Messages. One matches where (its tag ^ tag) & mask is 0, on the same channel. */

int xfer_send(xfer_peer *peer, uint64_t tag, const void *data, uint64_t length, const xfer_options *options,
              xfer_request **request);
/* Delivers a short message to a peer on this host with no request, or returns -EAGAIN. */
int xfer_try_send(xfer_peer *peer, uint64_t tag, const void *data, uint64_t length,
                  const xfer_options *options);
/* One message of several parts. The array is copied. */
int xfer_sendv(xfer_peer *peer, uint64_t tag, const xfer_part *parts, size_t count,
               const xfer_options *options, xfer_request **request);
/* `from` may be NULL, for any peer. A longer message fills the buffer and ends with -EMSGSIZE. */
int xfer_recv(xfer_agent *agent, xfer_peer *from, uint64_t tag, uint64_t mask, void *data, uint64_t length,
              const xfer_options *options, xfer_request **request);
/* Fills the parts in order, wherever the sender's parts ended. */
int xfer_recvv(xfer_agent *agent, xfer_peer *from, uint64_t tag, uint64_t mask, const xfer_part *parts,
               size_t count, const xfer_options *options, xfer_request **request);
/* Describes the message that such a receive would get, or returns -ENOMSG at the timeout. */
int xfer_probe(xfer_agent *agent, xfer_peer *from, uint64_t tag, uint64_t mask, const xfer_options *options,
               int timeout_ms, xfer_result *result);

/* Active messages: every message of the channel goes to the handler, each peer's in order. result.data
 * lasts for the call. NULL removes the handler. */
int xfer_set_handler(xfer_agent *agent, uint32_t channel, xfer_callback *handler, void *context);
/* Places each rendezvous payload for a handler, by the kind of memory it was sent from. That buffer, of
 * message->length bytes, is result.data and stays yours, also when the handler gets a failure. NULL leaves
 * the choice to xfer. */
typedef void *xfer_allocator(void *context, const xfer_result *message);
int xfer_set_allocator(xfer_agent *agent, xfer_memory memory, xfer_allocator *allocator, void *context);

/* ---- Regions */

typedef struct xfer_access {
    size_t size;
    unsigned flags;     /* XFER_READ, XFER_WRITE (by default both) or XFER_LOCAL; XFER_BY_ADDRESS */
    xfer_memory memory; /* what xfer_allocate allocates; registered memory is detected */
    const char *name;   /* publishes the region to connected peers */
    int dmabuf_fd;      /* for a NIC to reach GPU memory through; it is duplicated */
    uint64_t dmabuf_offset;
} xfer_access;

typedef struct xfer_region_info {
    size_t size;
    void *address; /* in its owner's process */
    uint64_t length;
    unsigned flags;
    xfer_memory memory;
    xfer_peer *owner; /* NULL for your own */
    unsigned char key[XFER_REGION_KEY_SIZE];
} xfer_region_info;

int xfer_register(xfer_agent *agent, void *address, uint64_t length, const xfer_access *access,
                  xfer_region **region);
/* All or none. They cannot have a name. */
int xfer_register_many(xfer_agent *agent, const xfer_part *buffers, size_t count, const xfer_access *access,
                       xfer_region **regions);
/* Zeroed memory that peers on this host map, which is the fastest path. Closing the region frees it. */
int xfer_allocate(xfer_agent *agent, uint64_t length, const xfer_access *access, void **address,
                  xfer_region **region);
/* Waits for the peer to publish this name: -ENOENT if it has not, -ETIMEDOUT if it has not answered. With
 * NULL it gives the peer's XFER_BY_ADDRESS regions as one, in which an offset is a raw address. */
int xfer_region_find(xfer_peer *peer, const char *name, int timeout_ms, xfer_region **region);
int xfer_region_import(xfer_peer *peer, const void *key, size_t length, xfer_region **region);
int xfer_region_query(xfer_region *region, xfer_region_info *info);
/* Shows what NICs have written into your GPU region to kernels that are already running. */
int xfer_gpu_flush(xfer_region *region);
/* Drops a peer's region, or deregisters your own, whose memory is then safe from every peer.
 * -EBUSY: it is withdrawn but still in use, so call again. */
int xfer_region_close(xfer_region *region, int timeout_ms);

/* ---- One-sided transfers. A put that has ended well is visible at the target. */

int xfer_put(xfer_region *local, uint64_t local_offset, xfer_region *remote, uint64_t remote_offset,
             uint64_t length, const xfer_options *options, xfer_request **request);
int xfer_get(xfer_region *local, uint64_t local_offset, xfer_region *remote, uint64_t remote_offset,
             uint64_t length, const xfer_options *options, xfer_request **request);

typedef struct xfer_entry {
    xfer_region *local;
    uint64_t local_offset;
    xfer_region *remote; /* all of one peer */
    uint64_t remote_offset;
    uint64_t length;
} xfer_entry;

/* `direction` is XFER_READ or XFER_WRITE. The array is copied. */
int xfer_batch(unsigned direction, const xfer_entry *entries, size_t count, const xfer_options *options,
               xfer_request **request);

/* A table numbers the blocks of its spans from 0. All are your own, or all one peer's. */
typedef struct xfer_span {
    xfer_region *region;
    uint64_t offset, length; /* of the first block */
    uint64_t count, stride;  /* by default one block, and blocks that touch */
} xfer_span;

int xfer_table_create(const xfer_span *spans, size_t count, xfer_table **table);
/* The table with its keys, as bytes to free(). */
int xfer_table_export(xfer_table *table, void **bytes, size_t *length);
int xfer_table_import(xfer_peer *peer, const void *bytes, size_t length, xfer_table **table);
/* A batch whose entry i is two blocks of equal length. NULL indices count from 0. */
int xfer_table_batch(unsigned direction, xfer_table *local, const uint32_t *local_indices, xfer_table *remote,
                     const uint32_t *remote_indices, size_t count, const xfer_options *options,
                     xfer_request **request);
int xfer_table_close(xfer_table *table);

/* ---- Words. Atomics and signals on one word are atomic with each other, whichever path each takes. */

typedef enum xfer_op {
    XFER_SUM = 1,
    XFER_MIN, /* reductions only */
    XFER_MAX, /* reductions only */
    XFER_AND,
    XFER_OR,
    XFER_XOR,
    XFER_SWAP,         /* atomics only */
    XFER_COMPARE_SWAP, /* atomics only: swaps if the word holds `expected` */
} xfer_op;

typedef enum xfer_type {
    XFER_INT8 = 1,
    XFER_UINT8,
    XFER_INT16,
    XFER_UINT16,
    XFER_INT32,
    XFER_UINT32,
    XFER_INT64,
    XFER_UINT64,
    XFER_FLOAT,
    XFER_DOUBLE,
} xfer_type;

/* On an aligned integer of 32 or 64 bits in host memory. Gives result.previous. */
int xfer_atomic(xfer_region *remote, uint64_t offset, xfer_type type, xfer_op op, uint64_t operand,
                uint64_t expected, const xfer_options *options, xfer_request **request);
/* Waits until a 64-bit word of your own region is at least `value`, or `from` ends. `from` and `seen` may be
 * NULL. */
int xfer_signal_wait(xfer_region *region, uint64_t offset, uint64_t value, xfer_peer *from, int timeout_ms,
                     uint64_t *seen);
/* Waits for the puts, gets, batches and atomics posted so far, to one peer or with NULL to all. Reports the
 * first failure among those that were posted with no handle and no callback. */
int xfer_flush(xfer_agent *agent, xfer_peer *peer, int timeout_ms);

/* ---- Teams. All members make the calls that take a timeout, in the same order. Once one of those has failed
 * part way, by a death or a timeout (so 0 is no way to poll), the team is broken for every member and can
 * only be closed. */

/* With neither `allgather` nor `meet_at`, the launcher names the members: mpirun, srun or torchrun. */
typedef struct xfer_team_config {
    size_t size;
    const xfer_config *agent_config; /* a team opens an agent of its own */
    int rank, ranks;
    const char *meet_at; /* "host:port", where rank 0 listens for the others */
    /* Gives every member the `length` bytes of each, in the order of their ranks. Returns 0 if it did. */
    int (*allgather)(void *context, const void *mine, void *all, size_t length);
    void *context;
} xfer_team_config;

typedef struct xfer_team_info {
    size_t size;
    int rank, ranks;
    xfer_agent *agent; /* for your regions and messages */
    int status;        /* 0, or what broke the team */
} xfer_team_info;

int xfer_team_open(const xfer_team_config *config, int timeout_ms, xfer_team **team);
int xfer_team_query(xfer_team *team, xfer_team_info *info);
/* Connects on first use, without waiting. The handle stays the team's. */
int xfer_team_peer(xfer_team *team, int rank, xfer_peer **peer);
/* Waits for the others, unless XFER_ABORT, and closes the agent with all that it holds.
 * After -EBUSY, call again. */
int xfer_team_close(xfer_team *team, unsigned flags, int timeout_ms);

/* A window is one region of each member's. `mine` may be NULL, and stays yours to close. */
int xfer_window_create(xfer_team *team, xfer_region *mine, int timeout_ms, xfer_window **window);
/* Any member's region, for puts, gets, signals and atomics. The handle stays the window's. */
int xfer_window_at(xfer_window *window, int rank, xfer_region **remote);
/* Waits for the puts, gets, batches and atomics that any member posted before its own fence. */
int xfer_window_fence(xfer_window *window, int timeout_ms);
/* Fences first. The handle is gone, unless it returns -EDEADLK. */
int xfer_window_close(xfer_window *window, int timeout_ms);

/* Collectives, on host memory. `length` bytes or `count` elements are one member's block. */
int xfer_barrier(xfer_team *team, int timeout_ms);
int xfer_broadcast(xfer_team *team, void *data, uint64_t length, int root, int timeout_ms);
int xfer_allgather(xfer_team *team, const void *in, void *out, uint64_t length, int timeout_ms);
int xfer_alltoall(xfer_team *team, const void *in, void *out, uint64_t length, int timeout_ms);
int xfer_reduce_scatter(xfer_team *team, const void *in, void *out, uint64_t count, xfer_type type,
                        xfer_op op, int timeout_ms);
/* Every member gets the same bits. `in` may be `out`. */
int xfer_allreduce(xfer_team *team, const void *in, void *out, uint64_t count, xfer_type type, xfer_op op,
                   int timeout_ms);

/* ---- The machine. These need no agent, and may take a second to load modules. `topology` is an hwloc XML
 * file, or NULL for this machine. What a visitor is given lasts for the call. See xfer_list_devices(3). */

typedef struct xfer_device {
    size_t size;
    const char *name;             /* as XFER_DEVICES takes it */
    const char *fabric;           /* "TCP", "InfiniBand", "RoCE", "EFA" or "Slingshot" */
    const char *provider;         /* that would carry it */
    const char *pci, *sysfs_path; /* "0000:17:00.0", and its resolved folder; or empty */
    uint64_t speed_mbps, guid;    /* or 0 */
    int rdma, gpu_direct;         /* whether it moves host memory, and GPU memory, with no CPU */
    const char *near;             /* NULL, or whose ranking this is: a GPU's PCI address, or "node0" */
    const char *distance;         /* in a ranking: from "switch" to "cross-socket" */
    unsigned tier;                /* from 0; devices of one tier share the data */
} xfer_device;

/* Visits the usable devices, best class first, and then again for each GPU and NUMA node, best first. */
int xfer_list_devices(const xfer_config *config, const char *topology,
                      void (*visit)(void *context, const xfer_device *device), void *context);

typedef struct xfer_fact {
    size_t size;
    const char *kind; /* "gpu", "node", "unused" (a device), "module", "setting" or "limit" */
    const char *name, *value;
    const char *note; /* a reason, an origin or a remedy; or empty */
} xfer_fact;

int xfer_list_facts(const xfer_config *config, const char *topology,
                    void (*visit)(void *context, const xfer_fact *fact), void *context);

#ifdef __cplusplus
}
#endif
#endif

/* xfer: tagged messages and one-sided reads and writes between processes and hosts. xfer(7) defines the
 * terms and lists the promises, and every call has a manual page.
 *
 * Calls return 0 or a negative errno. After a failure, xfer_error() describes the cause.
 * Timeouts are in milliseconds, and 0 does not wait.
 * If a struct starts with `size`, set that to the struct's sizeof, so that later releases can add fields.
 * A field that is zero takes its default, and a NULL struct means all the defaults.
 * A handle that was closed, waited for or released is stale: calls refuse it with -EBADF, and it never stands
 * for another object. Only an agent's own handle must not be used after its close. */
#ifndef XFER_H
#define XFER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define XFER_FOREVER (-1)         /* a timeout with no limit */
#define XFER_EXACT_TAG UINT64_MAX /* a tag mask that compares all bits; 0 matches any tag */
#define XFER_ADDRESS_SIZE 64
#define XFER_REGION_KEY_SIZE 48
#define XFER_MAX_NAME 255
#define XFER_MAX_NOTICE (1 << 20)
#define XFER_MAX_PARTS 1024
#define XFER_MAX_PIECES (1 << 24)     /* the most pieces in one request */
#define XFER_TEAM_CHANNEL 0x7465616dU /* the channel that a team reserves on its agent */
#define XFER_NO_TEAM (-1)             /* the color of a member that joins no sub-team */
#define XFER_BY_HOST (-2)             /* a color that differs from host to host */

typedef struct xfer_agent xfer_agent;
typedef struct xfer_listener xfer_listener;
typedef struct xfer_peer xfer_peer;
typedef struct xfer_region xfer_region;
typedef struct xfer_table xfer_table;
typedef struct xfer_request xfer_request;
typedef struct xfer_queue xfer_queue;
typedef struct xfer_message xfer_message;
typedef struct xfer_allocation xfer_allocation;
typedef struct xfer_team xfer_team;
typedef struct xfer_window xfer_window;

/* Each flag's comment starts with where it applies. A call rejects flags that do not apply to it. */
enum {
    XFER_MANUAL = 1 << 0,        /* config: no progress thread */
    XFER_SINGLE_THREAD = 1 << 1, /* config: like XFER_MANUAL, and also no locking */
    XFER_FORCE = 1 << 2,         /* agent close, peer release: whatever is still open */
    XFER_ABORT = 1 << 3,         /* peer, agent and team close: do not finish pending work */
    XFER_FROM_START = 1 << 4,    /* xfer_peer_close_after: also count the receives that have ended */
    XFER_SYNC = 1 << 5,          /* send: end only once a receive has matched */
    XFER_EXACT_LENGTH = 1 << 6,  /* receive: a shorter message is an error too */
    XFER_ANY_LENGTH = 1 << 7,    /* receive: xfer allocates the buffer, as result.data */
    XFER_CLAIM = 1 << 8,         /* probe: reserve the message, and give it as result.message */
    XFER_UNCANCELLABLE = 1 << 9, /* put, get, batch: a peer on this host may copy through a mapping */
    XFER_READ = 1 << 10,         /* access: peers may read. As a direction: get */
    XFER_WRITE = 1 << 11,        /* access: peers may write. As a direction: put */
    XFER_LOCAL = 1 << 12,        /* access: peers may neither read nor write */
    XFER_BY_ADDRESS = 1 << 13,   /* access: peers need no key, only the raw address */
    XFER_DMABUF = 1 << 14,       /* access: dmabuf_fd and dmabuf_offset are set */
    XFER_MORE = 1 << 15,         /* send: more follow, so hold it until the next progress */
    XFER_SIGNAL_ADD = 1 << 16,   /* put, get, batch: add signal_value instead of storing it */
    XFER_KEEP_MATCH = 1 << 17,   /* receive: ignore xfer_cancel once a message has matched */
    XFER_KEEP_PEERS = 1 << 18,   /* config: peers can be closed only by closing the agent */
    XFER_NIC_ONLY = 1 << 24,     /* config: only NICs touch GPU memory; transfers never call the GPU driver */
    XFER_HOST_MEMORY = 1 << 25,  /* send, receive, config: the buffers are host memory, so ask no driver */
    XFER_RMA_ONLY = 1 << 28,     /* access: a message that lies in the region does not use it */
};

typedef enum xfer_memory { XFER_MEMORY_HOST, XFER_MEMORY_CUDA, XFER_MEMORY_ROCM } xfer_memory;

const char *xfer_version(void);
/* Describes this thread's last failed call or, inside a callback, the failed request. */
const char *xfer_error(void);

/* ---- Agents */

typedef enum xfer_event_type {
    XFER_EVENT_CONNECTED, /* a peer is ready; both agents get this */
    XFER_EVENT_CLOSED,    /* a peer has ended; status is 0 after a graceful close */
    XFER_EVENT_REFUSED,   /* an incompatible agent tried to connect; peer is NULL */
    XFER_EVENT_LINK_DOWN,
    XFER_EVENT_LINK_UP,
} xfer_event_type;

typedef struct xfer_event {
    size_t size;
    xfer_event_type type;
    int status;
    xfer_peer *peer;
    xfer_listener *listener; /* the listener that the peer came through, if it is still open */
    const char *text;
} xfer_event;

typedef enum xfer_log_level {
    XFER_LOG_ERROR = 1,
    XFER_LOG_WARN,
    XFER_LOG_INFO,
    XFER_LOG_DEBUG
} xfer_log_level;

/* A field that is set overrides the environment variable named beside it. See xfer-settings(7). */
typedef struct xfer_config {
    size_t size;
    const char *name;
    unsigned flags;
    int peer_timeout_ms;           /* XFER_PEER_TIMEOUT: how long a peer's host may be silent */
    const char *providers;         /* XFER_PROVIDERS */
    const char *devices;           /* XFER_DEVICES */
    const char *rma;               /* XFER_RMA */
    const char *key;               /* XFER_KEY */
    const char *log;               /* XFER_LOG */
    const char *directory;         /* XFER_DIRECTORY: "etcd://host:port" */
    const char *provider_options;  /* XFER_PROVIDER_OPTIONS: "ucx.TLS=tcp;ofi.provider=tcp" */
    uint64_t rendezvous_threshold; /* XFER_RENDEZVOUS: from this length, a send waits for its receive */
    uint64_t unexpected_limit;     /* XFER_UNEXPECTED: bytes of unmatched messages held per peer */
    void (*on_event)(void *context, const xfer_event *event);
    void (*on_log)(void *context, xfer_log_level level, const char *line); /* must not call xfer */
    void *context;
    const char *require;   /* XFER_REQUIRE: any of "rdma,gpudirect,key" */
    const char *ports;     /* XFER_PORTS: "LOW-HIGH", where the agent and its providers listen */
    const char *advertise; /* XFER_ADVERTISE: "host" or "host:port", as other hosts reach this one */
    const char *topology;  /* XFER_TOPOLOGY: a file that says where this host's GPUs and NICs are */
    const char *workers;   /* XFER_WORKERS: how many threads may move data at once */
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
/* Writes the address for xfer_connect_address. It is a secret: by default, whoever holds it may connect. */
int xfer_agent_address(xfer_agent *agent, void *address /* [XFER_ADDRESS_SIZE] */);

/* Does the agent's pending work and runs callbacks, waiting up to the timeout if there is none. Returns 1
 * if it found work, and otherwise 0. */
int xfer_progress(xfer_agent *agent, int timeout_ms);
/* For an agent with no progress thread. Returns an fd that becomes readable when xfer_progress should be
 * called, or -EAGAIN if it should be called now. */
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
    uint64_t length;      /* bytes moved */
    uint64_t sent_length; /* the message's full length, even if the buffer was too short */
    void *data;           /* XFER_ANY_LENGTH: the message; free() it, which frees `parts` too */
    /* The sender's parts, with XFER_ANY_LENGTH and in handlers. After XFER_CLAIM, only their lengths. */
    const xfer_part *parts;
    size_t part_count;
    xfer_message *message; /* XFER_CLAIM: the reserved message */
    size_t entry;          /* the index of the first entry of a batch that failed */
    uint64_t nanoseconds;  /* the time from posting a put, get or batch until its data had moved */
    const char *method;    /* "eager", "ring", "cma", "mapped", "ipc", "gather", "served" or "native" */
    uint64_t previous;     /* the value of an atomic's word before the update */
} xfer_result;

/* A callback runs with no lock held, so it may post, wait and close. An agent runs one at a time. */
typedef void xfer_callback(void *context, const xfer_result *result);

typedef struct xfer_options {
    size_t size;
    unsigned flags;
    int deadline_ms; /* cancel the request after this long, with -ETIMEDOUT */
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
    xfer_region *signal; /* the peer's region in which to update a 64-bit word after the transfer */
    uint64_t signal_offset, signal_value;
    uint64_t repeat, local_stride, remote_stride; /* move each entry `repeat` times, a stride apart */
    int *statuses;                                /* one per entry, filled when the request ends */
    /* Sends, puts, gets and batches. See xfer-gpu(7). */
    void *cuda_event; /* start after this CUevent or cudaEvent_t; leave it alone until the request ends */
} xfer_options;

/* A post is a call that starts a request. If it returns an error, it has had no effect. Otherwise the
 * request ends exactly once, and xfer then stops using its buffers. Pass NULL for `request` if you need no
 * handle; on_end still runs.
 *
 * xfer_wait returns the request's status and frees the handle. The handle stays valid if the wait times
 * out (-EINPROGRESS) or rejects its arguments. */
int xfer_wait(xfer_request *request, int timeout_ms, xfer_result *result);
/* Waits for any of the requests to end, stores its position in *index, and sets that element to NULL.
 * Skips NULL elements. */
int xfer_wait_any(xfer_request **requests, size_t count, int timeout_ms, size_t *index, xfer_result *result);
/* Like xfer_wait, but keeps the handle, so any number of threads may poll one request. */
int xfer_poll(xfer_request *request, int timeout_ms);
/* Makes the request end soon, with -ECANCELED unless it finishes first. You must still wait for it or
 * release it. Another thread may be waiting for it: if that wait has returned, this returns -EBADF. */
int xfer_cancel(xfer_request *request);
/* Frees the handle. The request keeps running. */
int xfer_release(xfer_request *request);

/* Posts a request that is made of others, its parts. xfer calls `step` within the post with a NULL result,
 * then as xfer_wait_any would return for each of `parts`, and with an index of `count` after a cancel. The
 * step may post more parts into the array, and must not block. It returns -EINPROGRESS, or the request's
 * final status. */
typedef int xfer_step(void *state, size_t index, const xfer_result *result);
int xfer_compose(xfer_agent *agent, xfer_request **parts, size_t count, xfer_step *step, void *state,
                 const xfer_options *options, xfer_request **request);

/* ---- Completion queues. They tell an event loop which requests have ended, with no callback. */

/* Unless `fd` is NULL, it gets an fd that is readable whenever you should call xfer_queue_take. */
int xfer_queue_open(xfer_agent *agent, int *fd, xfer_queue **queue);
/* Has the queue report `context` once the request has ended, or returns -EALREADY if it has. You keep the
 * request's handle. */
int xfer_queue_add(xfer_queue *queue, xfer_request *request, void *context);
/* Stores the contexts of up to `room` requests that have ended, and returns their number: 0 at the timeout.
 */
int xfer_queue_take(xfer_queue *queue, int timeout_ms, void **contexts, int room);
int xfer_queue_close(xfer_queue *queue);

/* ---- Peers. All calls, events and results give the same handle for one connection, so a close ends it for
 * the whole program. Close it once for each connect, or once if you did not connect, or else release it. */

typedef struct xfer_peer_info {
    size_t size;
    int status; /* 0, -EINPROGRESS while connecting, or the error that ended the peer */
    const char *name;
    const char *provider; /* "shm", "ucx", "ofi" or "tcp" */
    const char *devices;  /* the NICs in use, separated by commas */
    const char *method;   /* the method of the last transfer */
    void *native_handle;  /* the first link's ucp_ep_h or struct fid_ep * */
    void *context;
    uint64_t messages_sent, messages_received, bytes_sent, bytes_received;
    uint64_t bytes_read, bytes_written; /* by your gets and puts */
    const char *waiting;                /* "", or why requests that have moved their data are still pending */
    uint64_t bytes_read_by_peer, bytes_written_by_peer; /* only those that this agent's CPU served */
} xfer_peer_info;

int xfer_listen(xfer_agent *agent, const char *host_and_port, xfer_listener **listener);
/* "host:port", as bound; NULL for a stale handle. */
const char *xfer_listener_address(const xfer_listener *listener);
int xfer_listener_close(xfer_listener *listener);

/* `where` is "host:port", or an agent's name in the directory. Connecting again to the same agent returns
 * the same peer, which you must close once for each connect. */
int xfer_connect(xfer_agent *agent, const char *where, int timeout_ms, xfer_peer **peer);
/* Like xfer_connect, but posts a request. The peer is result.peer. */
int xfer_connect_start(xfer_agent *agent, const char *where, const xfer_options *options,
                       xfer_request **request);
/* With a timeout of 0, returns the peer at once. Requests are then queued until it is connected. */
int xfer_connect_address(xfer_agent *agent, const void *address, size_t length, int timeout_ms,
                         xfer_peer **peer);
int xfer_connect_address_start(xfer_agent *agent, const void *address, size_t length,
                               const xfer_options *options, xfer_request **request);
/* Waits for a connected peer with this name. With a NULL name, waits for any peer that xfer has not yet
 * given you. */
int xfer_peer_find(xfer_agent *agent, const char *name, int timeout_ms, xfer_peer **peer);
int xfer_peer_query(xfer_peer *peer, xfer_peer_info *info);
int xfer_peer_set_context(xfer_peer *peer, void *context);
/* Ends the connection gracefully after this many more receives. You must still close the handle. */
int xfer_peer_close_after(xfer_peer *peer, uint64_t receives, unsigned flags);
/* Frees the handle, unless it returns -EBUSY, which means that the peer may still reach your memory: call
 * again. -ETIMEDOUT means that a graceful close ran out of time and aborted the connection. */
int xfer_peer_close(xfer_peer *peer, unsigned flags, int timeout_ms);
/* Leaves the connection as it is, and lets xfer free the peer once it has ended. Unless XFER_FORCE is set,
 * this does nothing while a connect has not been closed. */
int xfer_peer_release(xfer_peer *peer, unsigned flags);

/* ---- Messages. A message matches a receive on the same channel if (its tag ^ tag) & mask is 0. */

int xfer_send(xfer_peer *peer, uint64_t tag, const void *data, uint64_t length, const xfer_options *options,
              xfer_request **request);
/* Delivers a short message to a peer on this host at once, without a request. If it returns -EAGAIN, use
 * xfer_send instead. */
int xfer_try_send(xfer_peer *peer, uint64_t tag, const void *data, uint64_t length,
                  const xfer_options *options);
/* Sends one message that is gathered from several parts. xfer copies the array, but not the data. */
int xfer_sendv(xfer_peer *peer, uint64_t tag, const xfer_part *parts, size_t count,
               const xfer_options *options, xfer_request **request);
/* A NULL `from` receives from any peer. If the message is too long, the buffer gets its first bytes and
 * the request ends with -EMSGSIZE. */
int xfer_recv(xfer_agent *agent, xfer_peer *from, uint64_t tag, uint64_t mask, void *data, uint64_t length,
              const xfer_options *options, xfer_request **request);
/* Fills the parts in order, regardless of how the sender divided the message. */
int xfer_recvv(xfer_agent *agent, xfer_peer *from, uint64_t tag, uint64_t mask, const xfer_part *parts,
               size_t count, const xfer_options *options, xfer_request **request);
/* Describes the message that a receive with these arguments would match, without receiving it. Returns
 * -ENOMSG at the timeout. */
int xfer_probe(xfer_agent *agent, xfer_peer *from, uint64_t tag, uint64_t mask, const xfer_options *options,
               int timeout_ms, xfer_result *result);

/* Active messages: xfer calls the handler for every message on the channel, in order for each peer.
 * result.data is valid until the handler returns. A NULL handler removes it. */
int xfer_set_handler(xfer_agent *agent, uint32_t channel, xfer_callback *handler, void *context);
/* Supplies a buffer of message->length bytes for a handler's rendezvous message, or returns NULL to let
 * xfer use its own. The handler gets the buffer as result.data, even after a failure, and you still own
 * it. Each allocator serves the messages that were sent from one kind of memory. */
typedef void *xfer_allocator(void *context, const xfer_result *message);
int xfer_set_allocator(xfer_agent *agent, xfer_memory memory, xfer_allocator *allocator, void *context);

/* ---- Regions */

typedef struct xfer_access {
    size_t size;
    unsigned flags;     /* XFER_READ, XFER_WRITE (by default both) or XFER_LOCAL; XFER_BY_ADDRESS */
    xfer_memory memory; /* the kind that xfer_allocate allocates; xfer_register detects it */
    const char *name;   /* publishes the region, so that peers can find it by name */
    int dmabuf_fd;      /* a dma-buf through which NICs reach GPU memory; xfer duplicates it */
    uint64_t dmabuf_offset;
} xfer_access;

typedef struct xfer_region_info {
    size_t size;
    void *address; /* in its owner's process */
    uint64_t length;
    unsigned flags;
    xfer_memory memory;
    xfer_peer *owner; /* NULL if the region is your own */
    unsigned char key[XFER_REGION_KEY_SIZE];
} xfer_region_info;

int xfer_register(xfer_agent *agent, void *address, uint64_t length, const xfer_access *access,
                  xfer_region **region);
/* Registers all the buffers, or none of them. These regions cannot have a name. */
int xfer_register_many(xfer_agent *agent, const xfer_part *buffers, size_t count, const xfer_access *access,
                       xfer_region **regions);
/* Allocates zeroed memory as a region. Peers on this host map it, which is the fastest path. Closing the
 * region frees the memory. */
int xfer_allocate(xfer_agent *agent, uint64_t length, const xfer_access *access, void **address,
                  xfer_region **region);
/* Keeps the memory of a region from xfer_allocate until the region is closed and the allocation is freed, in
 * either order. It can outlive the agent. */
int xfer_allocation_keep(xfer_region *region, xfer_allocation **allocation);
int xfer_allocation_free(xfer_allocation *allocation);
/* Waits for the peer to publish a region with this name. At the timeout, returns -ENOENT if the peer
 * answered and -ETIMEDOUT if it did not. A NULL name gives one handle for all the peer's XFER_BY_ADDRESS
 * regions, in which an offset is a raw address. */
int xfer_region_find(xfer_peer *peer, const char *name, int timeout_ms, xfer_region **region);
/* Like xfer_region_find, but posts a request, which sets *region if it succeeds. */
int xfer_region_find_start(xfer_peer *peer, const char *name, xfer_region **region,
                           const xfer_options *options, xfer_request **request);
int xfer_region_import(xfer_peer *peer, const void *key, size_t length, xfer_region **region);
int xfer_region_query(xfer_region *region, xfer_region_info *info);
/* Gives a pointer to a region that a peer on this host has from xfer_allocate, or returns -ENOTSUP. The
 * pointer is valid until you close the handle. */
int xfer_region_map(xfer_region *remote, int timeout_ms, void **address);
/* Tells which kind of memory a buffer is. */
int xfer_locate(xfer_agent *agent, const void *address, uint64_t length, xfer_memory *memory);
/* Registers your region with the NICs that reach the peer now, and not when a transfer first needs it. */
int xfer_region_prepare(xfer_region *region, xfer_peer *peer, int timeout_ms);
/* Makes the data that NICs have written to your GPU region visible to kernels that are already running. */
int xfer_gpu_flush(xfer_region *region);
/* Frees your handle to a peer's region, or deregisters your own region so that no peer can reach its
 * memory. -EBUSY means that your region is withdrawn but still in use: keep the memory, and call again. */
int xfer_region_close(xfer_region *region, int timeout_ms);
/* Closes your own region without waiting for peers that reach it through an RDMA NIC, which then refuses
 * them. */
int xfer_region_abort(xfer_region *region);

/* ---- One-sided transfers. Once a put has succeeded, its data is visible at the target. */

int xfer_put(xfer_region *local, uint64_t local_offset, xfer_region *remote, uint64_t remote_offset,
             uint64_t length, const xfer_options *options, xfer_request **request);
int xfer_get(xfer_region *local, uint64_t local_offset, xfer_region *remote, uint64_t remote_offset,
             uint64_t length, const xfer_options *options, xfer_request **request);

typedef struct xfer_entry {
    xfer_region *local;
    uint64_t local_offset;
    xfer_region *remote; /* in a batch, all must belong to one peer */
    uint64_t remote_offset;
    uint64_t length;
} xfer_entry;

/* Posts all the entries as one request. `direction` is XFER_READ or XFER_WRITE. xfer copies the array. */
int xfer_batch(unsigned direction, const xfer_entry *entries, size_t count, const xfer_options *options,
               xfer_request **request);

/* A span is `count` blocks in one region. A table numbers the blocks of its spans from 0. Its regions must
 * all be your own, or all belong to one peer. */
typedef struct xfer_span {
    xfer_region *region;
    uint64_t offset, length; /* of the first block */
    uint64_t count, stride;  /* by default count is 1, and stride equals length */
} xfer_span;

int xfer_table_create(const xfer_span *spans, size_t count, xfer_table **table);
/* Turns the table and its regions' keys into bytes for a peer to import. free() the bytes. */
int xfer_table_export(xfer_table *table, void **bytes, size_t *length);
int xfer_table_import(xfer_peer *peer, const void *bytes, size_t length, xfer_table **table);
/* Posts a batch whose entry i pairs the blocks local_indices[i] and remote_indices[i], which must have the
 * same length. A NULL array means 0, 1, 2 and so on. */
int xfer_table_batch(unsigned direction, xfer_table *local, const uint32_t *local_indices, xfer_table *remote,
                     const uint32_t *remote_indices, size_t count, const xfer_options *options,
                     xfer_request **request);
int xfer_table_close(xfer_table *table);

/* ---- Atomics and signals. All updates of one word are atomic with respect to each other, whichever
 * provider carries them. */

typedef enum xfer_op {
    XFER_SUM = 1,
    XFER_MIN, /* reductions only */
    XFER_MAX, /* reductions only */
    XFER_AND,
    XFER_OR,
    XFER_XOR,
    XFER_SWAP,         /* atomics only */
    XFER_COMPARE_SWAP, /* atomics only: swaps if the word equals `expected` */
    XFER_PRODUCT,      /* reductions only */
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
    XFER_FLOAT16,
    XFER_BFLOAT16,
} xfer_type;

/* Updates an aligned number of 32 or 64 bits in a peer's host memory. result.previous is its old value. A
 * float or a double is passed as its bits. */
int xfer_atomic(xfer_region *remote, uint64_t offset, xfer_type type, xfer_op op, uint64_t operand,
                uint64_t expected, const xfer_options *options, xfer_request **request);
/* Waits until a 64-bit word in your own region is at least `value`, or until the peer `from` ends. *seen
 * gets the last value read. `from` and `seen` may be NULL. */
int xfer_signal_wait(xfer_region *region, uint64_t offset, uint64_t value, xfer_peer *from, int timeout_ms,
                     uint64_t *seen);
/* Like xfer_signal_wait, but posts a request. result.previous is the last value read. */
int xfer_signal_wait_start(xfer_region *region, uint64_t offset, uint64_t value, xfer_peer *from,
                           const xfer_options *options, xfer_request **request);
/* Waits for the puts, gets, batches and atomics already posted to `peer`, or to all peers if that is NULL.
 * Returns the first failure of a request that had no handle and no callback to report it. */
int xfer_flush(xfer_agent *agent, xfer_peer *peer, int timeout_ms);

/* ---- Teams. Every call here that takes a timeout is collective: all members must make it, in the same
 * order. If one fails after it has started, because a member died or a timeout passed, the team is broken
 * for every member and can only be closed. So you cannot poll with a timeout of 0. */

/* If neither `allgather` nor `meet_at` is set, the launcher (mpirun, srun or torchrun) supplies the
 * members. */
typedef struct xfer_team_config {
    size_t size;
    const xfer_config *agent_config; /* configures the agent that the team opens */
    int rank, ranks;
    const char *meet_at; /* "host:port", where rank 0 listens for the others */
    /* Collects `length` bytes from each member into `all` on every member, in rank order. Returns 0 on
     * success. */
    int (*allgather)(void *context, const void *mine, void *all, size_t length);
    void *context;
} xfer_team_config;

typedef struct xfer_team_info {
    size_t size;
    int rank, ranks;
    xfer_agent *agent; /* you may use it for your own regions and messages */
    int status;        /* 0, or the error that broke the team */
} xfer_team_info;

int xfer_team_open(const xfer_team_config *config, int timeout_ms, xfer_team **team);
int xfer_team_query(xfer_team *team, xfer_team_info *info);
/* Gives the peer for a rank, and starts connecting if necessary. The team owns the handle: do not close
 * it. */
int xfer_team_peer(xfer_team *team, int rank, xfer_peer **peer);
/* Makes a sub-team of the members that give one color, ranked by key. It shares this team's agent. */
int xfer_team_split(xfer_team *team, int color, int key, int timeout_ms, xfer_team **subteam);
/* Breaks the team for every member, which ends a collective that another thread is in. */
int xfer_team_abort(xfer_team *team);
/* Waits for the other members, unless XFER_ABORT is set. A team that was opened, not split off, then closes
 * the agent and everything in it. If it returns -EBUSY, call again. */
int xfer_team_close(xfer_team *team, unsigned flags, int timeout_ms);

/* A window is one region from each member. `mine` may be NULL. You still own it, and must close it. */
int xfer_window_create(xfer_team *team, xfer_region *mine, int timeout_ms, xfer_window **window);
/* Gives a rank's region, for puts, gets, signals and atomics. The window owns the handle: do not close it. */
int xfer_window_at(xfer_window *window, int rank, xfer_region **remote);
/* Waits for the puts, gets, batches and atomics that any member posted before its own fence. */
int xfer_window_fence(xfer_window *window, int timeout_ms);
/* Does a fence and then frees the window, even if the fence fails, unless it returns -EDEADLK. */
int xfer_window_close(xfer_window *window, int timeout_ms);

/* The kinds that end in V take blocks of different sizes. */
typedef enum xfer_collective_kind {
    XFER_BARRIER = 1,
    XFER_BROADCAST,
    XFER_GATHER,
    XFER_GATHERV,
    XFER_SCATTER,
    XFER_SCATTERV,
    XFER_ALLGATHER,
    XFER_ALLGATHERV,
    XFER_ALLTOALL,
    XFER_ALLTOALLV,
    XFER_REDUCE,
    XFER_REDUCE_SCATTER,
    XFER_REDUCE_SCATTERV,
    XFER_ALLREDUCE,
} xfer_collective_kind;

typedef struct xfer_collective {
    size_t size;
    xfer_collective_kind kind;
    int root;
    const void *in;
    void *out;      /* a broadcast uses only this buffer */
    uint64_t count; /* of elements in one block */
    xfer_type type; /* by default bytes */
    xfer_op op;
    /* For a V kind's buffer that has a block for each rank, in elements. With no offsets, it has no gaps. */
    const uint64_t *in_counts, *in_offsets, *out_counts, *out_offsets;
} xfer_collective;

/* Posts any collective as a request. A team runs its collectives one after another, in the order of their
 * calls. xfer copies the arrays, but not the data. */
int xfer_collective_start(xfer_team *team, const xfer_collective *collective, const xfer_options *options,
                          xfer_request **request);

/* The commonest collectives, as blocking calls. `length` (in bytes) or `count` (in elements) is the size of
 * one member's block. */
int xfer_barrier(xfer_team *team, int timeout_ms);
int xfer_broadcast(xfer_team *team, void *data, uint64_t length, int root, int timeout_ms);
int xfer_allgather(xfer_team *team, const void *in, void *out, uint64_t length, int timeout_ms);
int xfer_alltoall(xfer_team *team, const void *in, void *out, uint64_t length, int timeout_ms);
int xfer_reduce_scatter(xfer_team *team, const void *in, void *out, uint64_t count, xfer_type type,
                        xfer_op op, int timeout_ms);
/* Every member gets a bit-for-bit identical result. `in` may be the same as `out`. */
int xfer_allreduce(xfer_team *team, const void *in, void *out, uint64_t count, xfer_type type, xfer_op op,
                   int timeout_ms);

/* ---- Counters. xfer_list_counters(3) has their names, and says what an owner cannot count. */

/* One value and its labels. A label that does not apply is "" or 0. */
typedef struct xfer_counter {
    size_t size;
    const char *name; /* such as "bytes", "errors" or "pinned_bytes" */
    uint64_t value;
    uint64_t peer_id;      /* numbers the agent's peers from 1; 0 in the agent's totals */
    const char *peer;      /* that peer's name */
    uint64_t link;         /* numbers that peer's links from 1 */
    const char *device;    /* that link's NIC */
    const char *operation; /* "send", "receive", "put", "get" or "atomic" */
    const char *role;      /* in the last three: "initiator" or "owner" */
    const char *method;    /* as in xfer_result, or on a link "packet" or "stream" */
    const char *cause;     /* an errno's name, such as "ECONNRESET", or "other" */
    uint64_t below_ns;     /* the bound of a latency bucket; UINT64_MAX in the last */
} xfer_counter;

/* Calls `visit` for each counter of the peer and its links. With a NULL peer, does so for the agent's totals
 * and then for every peer. All values are of one moment. `visit` runs with no lock held, and what it gets is
 * valid only until it returns. */
int xfer_list_counters(xfer_agent *agent, xfer_peer *peer,
                       void (*visit)(void *context, const xfer_counter *counter), void *context);

/* ---- Listing devices. These calls need no agent, and may take a second to load modules. `topology` is an
 * hwloc XML file, or NULL for this machine. What the callback gets is valid only until it returns. See
 * xfer_list_devices(3). */

typedef struct xfer_device {
    size_t size;
    const char *name;             /* the name to use in XFER_DEVICES */
    const char *fabric;           /* "TCP", "InfiniBand", "RoCE", "EFA" or "Slingshot" */
    const char *provider;         /* the provider that would use it */
    const char *pci, *sysfs_path; /* its PCI address ("0000:17:00.0") and sysfs folder, or empty */
    uint64_t speed_mbps, guid;    /* 0 if unknown */
    int rdma, gpu_direct;         /* whether it moves host memory, and GPU memory, without the CPU */
    const char *near;             /* in a ranking: the GPU's PCI address, or "node0"; otherwise NULL */
    const char *distance;         /* in a ranking: from "switch" to "cross-socket" */
    unsigned tier;                /* in a ranking: 0 is best; xfer stripes over the best tier */
} xfer_device;

/* Calls `visit` for each usable device, best class first. Then calls it for each device again in the
 * ranking of each GPU and NUMA node, best first. */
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

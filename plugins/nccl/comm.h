/* A comm is one end of a one-way NCCL connection: a pair of channels on a peer that other comms share.
 *
 * NCCL's tag is a message's tag, so xfer does the matching. On a one-sided device that message goes from the
 * receiver to the sender, and advertises a buffer. On any other it carries the data itself. */
#pragma once
#include "device_agent.h"

/* Our own tags lie above NCCL's 32 bits. */
#define TAG_HELLO (UINT64_C(1) << 60)
#define TAG_GOODBYE (UINT64_C(2) << 60)
/* Plus an advertisement's number. The immediate data is the length. */
#define TAG_WRITTEN (UINT64_C(3) << 60)

/* How one NIC reads a GPU buffer back. See flush.c. */
struct loopback {
    struct device_agent *owner;
    xfer_region *region; /* if the owner is not the registration's */
    xfer_region *view;
};

/* One registered range, shared by all the comms of a device that register it. */
struct registration {
    LIST_ENTRY(registration) node;
    xfer_region *region;
    char *data;
    size_t size, users;
    int kind;
    unsigned char key[XFER_REGION_KEY_SIZE];
    int loopback_count;
    struct loopback loopbacks[NCCL_MAX_FUSED];
};

/* What NCCL holds for one regMr. */
struct memory {
    LIST_ENTRY(memory) node;
    struct registration *registration;
};

/* Where the sender may write. */
struct advertisement {
    unsigned char key[XFER_REGION_KEY_SIZE];
    uint64_t offset, room, number;
};

/* What a buffer waits for. */
enum step { STEP_DONE, STEP_ADVERTISEMENT, STEP_NOTICE, STEP_DATA };

/* One buffer of a request. */
struct transfer {
    enum step step;
    xfer_request *pending;
    xfer_request *advertising; /* the send of `advertisement` */
    char *data;
    size_t room, length;
    struct memory *memory;
    struct import *import;
    struct advertisement advertisement;
};

struct request {
    TAILQ_ENTRY(request) node;
    struct comm *comm;
    int count;
    bool polled;
    struct bounce_buffer *bounce;
    struct transfer transfers[];
};

TAILQ_HEAD(request_list, request);

struct comm {
    LIST_ENTRY(comm) node; /* among those of its context */
    struct context *context;
    struct device_agent *owner;
    struct remote *remote; /* NULL in a listener */
    bool sends, one_sided;
    uint32_t channel_in, channel_out;
    xfer_request *hello, *goodbye;
    _Atomic int64_t goodbye_at; /* when the other end closed, or 0 */

    /* Needed because NCCL's service thread can deregister memory while its progress thread uses the comm. */
    pthread_mutex_t lock;
    nccl_result failure;
    struct request_list active, spare;
    size_t active_count;
    uint64_t advertised;
    LIST_HEAD(, memory) memories;
    TAILQ_HEAD(, import) imports;
};

/* ---- comm.c. A context stands for one NCCL communicator, and is NULL before plugin version 11. */

nccl_result context_open(void **context);
/* Also closes the comms that NCCL has left open, which happens when it aborts while connecting. */
nccl_result context_close(void *context);
nccl_result comm_listen(void *context, int device, void *handle, void **listener);
nccl_result comm_connect(void *context, int device, void *handle, void **comm, void **offload);
nccl_result comm_accept(void *listener, void **comm, void **offload);
/* Closes a sender, a receiver or a listener. */
nccl_result comm_close(void *comm);
const char *comm_peer_name(const struct comm *comm);
/* Cancels the request, which may be NULL, and waits for it. */
void stop(xfer_request *request);

/* ---- memory.c */

nccl_result memory_register(void *comm, void *data, size_t size, int kind, void **memory);
nccl_result memory_register_dmabuf(void *comm, void *data, size_t size, int kind, uint64_t offset, int fd,
                                   void **memory);
nccl_result memory_deregister(void *comm, void *memory);

/* Makes the region, unless *region is set. On a one-sided comm, a NIC that refuses it is an error. */
int memory_make_region(const struct comm *comm, void *data, size_t size, const xfer_access *access,
                       xfer_region **region, void *key);

/* ---- request.c */

nccl_result request_send(void *comm, void *data, size_t size, int tag, void *memory, void **request);
nccl_result request_receive(void *comm, int count, void **data, size_t *sizes, int *tags, void **memories,
                            void **request);
nccl_result request_flush(void *comm, int count, void **data, int *sizes, void **memories, void **request);
nccl_result request_test(void *request, int *done, int *sizes);
/* Ends the transfers that use `memory`, or all if it is NULL. If that cuts one short, the comm fails. */
void requests_abandon(struct comm *comm, const struct memory *memory);
void requests_free(struct comm *comm);

/* ---- write.c. Call these with the comm's lock held. They return 0 or a negative errno. */

/* With `more`, another follows at once. */
int advertise(struct request *request, struct transfer *transfer, uint64_t tag, bool more);
int await_advertisement(struct comm *comm, struct transfer *transfer, uint64_t tag);
int write_advertised(struct comm *comm, struct transfer *transfer);
void write_finish(struct transfer *transfer);
void imports_close(struct comm *comm);

/* ---- flush.c */

nccl_result loopbacks_open(struct device_agent *owner, struct registration *registration,
                           const xfer_access *access);
void loopbacks_close(struct registration *registration);
int loopback_read(const struct loopback *loopback, struct transfer *transfer);

/* ---- bounce.c */

nccl_result bounce_reserve(struct request *request, size_t size);
void bounce_deliver(const struct bounce_buffer *bounce, void *to, size_t length);
void bounce_free(struct request *request);

/* A comm is one end of a one-way NCCL connection: a pair of channels on a peer that other comms share.
 *
 * NCCL's tag is the message's tag, so xfer does the matching. A message normally carries the data itself. On
 * a one-sided device, a large or GPU buffer goes by rendezvous instead: the tagged message is empty, and its
 * immediate data is the number of a ready-to-send (RTS) message that tells the receiver where to read. */
#pragma once
#include "device_agent.h"

/* Our own tags lie above NCCL's 32 bits. */
#define TAG_HELLO (UINT64_C(1) << 60)
#define TAG_GOODBYE (UINT64_C(2) << 60)
#define TAG_RTS (UINT64_C(3) << 60)       /* plus its number */
#define TAG_READ_DONE (UINT64_C(4) << 60) /* plus the number of the RTS whose buffer has been read */

/* One registered range, shared by all the comms of a device that register it. */
struct registration {
    LIST_ENTRY(registration) node;
    xfer_region *region;
    char *data;
    size_t size, users;
    int kind;
    unsigned char key[XFER_REGION_KEY_SIZE];
};

/* What NCCL holds for one regMr. */
struct memory {
    LIST_ENTRY(memory) node;
    struct registration *registration;
};

/* Ready to send: where the receiver finds the sender's buffer. */
struct rts {
    unsigned char key[XFER_REGION_KEY_SIZE];
    uint64_t offset, length;
};

/* A receive that the GPU polls arrives in a bounce buffer first. See bounce.c. */
struct bounce_buffer {
    void *data;
    size_t size;
    xfer_region *region;
};

enum step { STEP_DONE, STEP_MESSAGE, STEP_RTS, STEP_READING };

/* One buffer of a request. */
struct transfer {
    enum step step;
    xfer_request *pending;
    xfer_request *rts_send; /* the send of `rts` */
    char *data;
    size_t room, length;
    struct memory *memory;
    struct import *import;
    uint64_t number;
    struct rts rts;
};

struct request {
    TAILQ_ENTRY(request) node;
    struct comm *comm;
    int count;
    bool polled;
    struct bounce_buffer bounce;
    struct transfer transfers[];
};

TAILQ_HEAD(request_list, request);

struct comm {
    LIST_ENTRY(comm) node; /* among those of its context */
    struct context *context;
    struct device_agent *owner;
    struct remote *remote; /* NULL in a listener */
    bool sends;
    uint32_t channel_in, channel_out;
    xfer_request *hello, *goodbye;
    _Atomic int64_t goodbye_at; /* when the other end closed, or 0 */

    /* Needed because NCCL's service thread can deregister memory while its progress thread uses the comm. */
    pthread_mutex_t lock;
    nccl_result failure;
    struct request_list active, spare;
    size_t request_count;
    uint64_t rts_count; /* rendezvous messages sent or received */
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

/* ---- memory.c */

nccl_result memory_register(void *comm, void *data, size_t size, int kind, void **memory);
nccl_result memory_register_dmabuf(void *comm, void *data, size_t size, int kind, uint64_t offset, int fd,
                                   void **memory);
nccl_result memory_flush(void *comm, int count, void **data, int *sizes, void **memories, void **request);
nccl_result memory_deregister(void *comm, void *memory);

/* ---- request.c */

nccl_result request_send(void *comm, void *data, size_t size, int tag, void *memory, void **request);
nccl_result request_receive(void *comm, int count, void **data, size_t *sizes, int *tags, void **memories,
                            void **request);
nccl_result request_test(void *request, int *done, int *sizes);
/* Ends the transfers that use `memory`, or all if it is NULL. If that cuts one short, the comm fails. */
void requests_abandon(struct comm *comm, const struct memory *memory);
void requests_free(struct comm *comm);

/* ---- rendezvous.c. Call these with the comm's lock held. They return 0 or a negative errno. */

bool rendezvous_suits(const struct comm *comm, const struct transfer *transfer);
int rendezvous_send(struct comm *comm, struct transfer *transfer, uint64_t tag);
/* The receiver's steps, called when the tagged message arrives, when the RTS does, and when the read ends. */
int rendezvous_receive_rts(struct comm *comm, struct transfer *transfer, uint64_t number);
int rendezvous_read(struct request *request, struct transfer *transfer);
void rendezvous_finish(struct transfer *transfer);
void imports_close(struct comm *comm);

/* ---- bounce.c */

bool bounce_reserve(struct bounce_buffer *bounce, size_t size);
void bounce_deliver(const struct bounce_buffer *bounce, void *to, size_t length);
void bounce_free(struct bounce_buffer *bounce);

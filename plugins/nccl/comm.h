/* A comm is one end of a one-way NCCL connection: a pair of channels on a peer that other comms share.
 *
 * NCCL's tag is the message's tag, so xfer does the matching. A message is normally the data itself. On a
 * one-sided device a long one is empty instead, and its immediate is the number of an invitation to read. */
#pragma once
#include "station.h"

/* Our own tags lie above NCCL's 32 bits. */
#define TAG_HELLO (UINT64_C(1) << 60)
#define TAG_GOODBYE (UINT64_C(2) << 60)
#define TAG_INVITATION (UINT64_C(3) << 60) /* plus its number */
#define TAG_READ (UINT64_C(4) << 60)       /* plus the number of the invitation that is done with */

/* Shared by all who register the same range on one station. */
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

struct invitation {
    unsigned char key[XFER_REGION_KEY_SIZE];
    uint64_t offset, length;
};

/* A receive that the GPU polls lands here first. */
struct landing {
    void *data;
    size_t size;
    xfer_region *region;
};

enum step { STEP_DONE, STEP_MESSAGE, STEP_INVITED, STEP_READING };

/* One buffer of a request. */
struct transfer {
    enum step step;
    xfer_request *pending;
    xfer_request *inviting; /* the send of `invitation` */
    char *data;
    size_t room, length;
    struct memory *memory;
    struct import *import;
    uint64_t number;
    struct invitation invitation;
};

struct request {
    TAILQ_ENTRY(request) node;
    struct comm *comm;
    int count;
    bool polled;
    struct landing landing;
    struct transfer transfers[];
};

TAILQ_HEAD(request_list, request);

struct comm {
    LIST_ENTRY(comm) node; /* among those of its context */
    struct context *context;
    struct station *station;
    struct remote *remote; /* NULL in a listener */
    bool sends;
    uint32_t channel_in, channel_out;
    xfer_request *hello, *goodbye;
    _Atomic int64_t goodbye_at; /* when the other end closed, or 0 */

    /* NCCL's service thread can deregister while its progress thread is on the same comm. */
    pthread_mutex_t lock;
    nccl_result failure;
    struct request_list active, spare;
    size_t request_count;
    uint64_t invitations; /* sent or received */
    LIST_HEAD(, memory) memories;
    TAILQ_HEAD(, import) imports;
};

/* ---- comm.c. A context is a communicator, or NULL before version 11. */

nccl_result context_open(void **context);
/* Closes what NCCL has left open, as it does when it aborts while connecting. */
nccl_result context_close(void *context);
nccl_result comm_listen(void *context, int device, void *handle, void **listener);
nccl_result comm_connect(void *context, int device, void *handle, void **comm, void **offload);
nccl_result comm_accept(void *listener, void **comm, void **offload);
/* Of any kind. */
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
/* Ends the transfers that use this memory, or with NULL all. That fails the comm, if any was under way. */
void requests_abandon(struct comm *comm, const struct memory *memory);
void requests_free(struct comm *comm);

/* ---- read.c. These need the comm's lock, and return as xfer does. */

bool read_suits(const struct comm *comm, const struct transfer *transfer);
int read_invite(struct comm *comm, struct transfer *transfer, uint64_t tag);
/* The receiver's steps: once the message has come, once the invitation has, and once the read has ended. */
int read_expect(struct comm *comm, struct transfer *transfer, uint64_t number);
int read_start(struct request *request, struct transfer *transfer);
void read_finish(struct transfer *transfer);
void imports_close(struct comm *comm);

/* ---- landing.c */

bool landing_reserve(struct landing *landing, size_t size);
void landing_deliver(const struct landing *landing, void *to, size_t length);
void landing_free(struct landing *landing);

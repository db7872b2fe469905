/* Posting sends and receives, and completing them. After its first failure, a comm fails every call. */
#include "comm.h"
#include "report.h"
#include <errno.h>
#include <stdlib.h>

/* How long to wait for the sends that are still pending when NCCL closes a comm. */
#define DRAIN_MS 100
/* How long after the other end's goodbye our provider may still report sends as completed. */
#define GOODBYE_GRACE_MS 100

static nccl_result fail(struct comm *comm, int status)
{
    return comm->failure = report_failure(status, "%s %s failed",
                                          comm->sends ? "a send to" : "a receive from", comm_peer_name(comm));
}

static nccl_result check_buffer(const char *data, size_t size, const struct memory *memory)
{
    const struct registration *within = memory ? memory->registration : NULL;
    if (size > INT_MAX)
        return report_error(NCCL_INVALID_ARGUMENT, "a buffer of %zu bytes is over the limit of %d", size,
                            INT_MAX);
    if (size &&
        (!within || size > within->size || (uintptr_t)data - (uintptr_t)within->data > within->size - size))
        return report_error(NCCL_INVALID_ARGUMENT, "a buffer of %zu bytes lies outside its registration",
                            size);
    return NCCL_SUCCESS;
}

static size_t transfers_of_a_request(const struct comm *comm)
{
    return comm->sends ? 1 : GROUP_MAX;
}

static nccl_result request_take(struct comm *comm, struct request **taken)
{
    struct request *request = TAILQ_FIRST(&comm->spare);
    *taken = NULL;
    if (comm->failure)
        return comm->failure;
    if (request)
        TAILQ_REMOVE(&comm->spare, request, node);
    else if (!(request =
                   calloc(1, sizeof *request + transfers_of_a_request(comm) * sizeof *request->transfers)))
        return report_no_memory();
    request->comm = comm;
    request->count = 0;
    request->polled = false;
    TAILQ_INSERT_TAIL(&comm->active, request, node);
    comm->active_count++;
    *taken = request;
    return NCCL_SUCCESS;
}

/* Sets *taken to NULL if the comm already has its maximum of requests. */
static nccl_result request_take_if_room(struct comm *comm, struct request **taken)
{
    if (comm->failure || comm->active_count < NCCL_MAX_REQUESTS * GROUP_MAX / transfers_of_a_request(comm))
        return request_take(comm, taken);
    /* NCCL may call nothing else until there is room, so progress has to be made here. */
    xfer_progress(comm->owner->agent, 0);
    *taken = NULL;
    return NCCL_SUCCESS;
}

static struct transfer *add_transfer(struct request *request, void *data, size_t size, struct memory *memory)
{
    struct transfer *transfer = &request->transfers[request->count++];
    transfer->step = STEP_DATA;
    transfer->data = data;
    transfer->room = transfer->length = size;
    transfer->memory = memory;
    return transfer;
}

static void conclude(struct request *request, struct transfer *transfer, const xfer_result *last)
{
    struct comm *comm = request->comm;
    uint64_t length = transfer->step == STEP_NOTICE ? last->immediate : last->length;
    transfer->step = STEP_DONE;
    write_finish(transfer);
    if (comm->sends)
        return;
    if (length > transfer->room) {
        comm->failure = report_error(NCCL_INVALID_USAGE, "%s sent %llu bytes to a receive of %zu",
                                     comm_peer_name(comm), (unsigned long long)length, transfer->room);
        return;
    }
    transfer->length = length;
    if (request->polled)
        bounce_deliver(request->bounce, transfer->data, length);
}

/* Returns false if the buffer still waits for the same thing. */
static bool take_step(struct request *request, struct transfer *transfer, int timeout_ms)
{
    xfer_result result;
    result.size = sizeof result;
    int status = xfer_wait(transfer->pending, timeout_ms, &result);
    if (status == -EINPROGRESS)
        return false;
    transfer->pending = NULL;
    if (!status && transfer->step == STEP_ADVERTISEMENT) {
        transfer->step = STEP_DATA;
        status = write_advertised(request->comm, transfer);
    } else if (!status) {
        conclude(request, transfer, &result);
    }
    if (status)
        fail(request->comm, status);
    return true;
}

/* Returns whether the send no longer waits for its advertisement. */
static bool start_writing(struct request *send)
{
    return !send->comm->failure &&
           (send->transfers->step != STEP_ADVERTISEMENT || take_step(send, send->transfers, 0));
}

static nccl_result post_send(struct request *request, void *data, size_t size, uint64_t tag, void *memory)
{
    struct comm *comm = request->comm;
    struct transfer *transfer = add_transfer(request, data, size, memory);
    /* A send behind another may wait to share a packet: NCCL will soon test the first, which sends both. */
    const xfer_options options = {.size = sizeof options,
                                  .flags = request == TAILQ_FIRST(&comm->active) ? 0 : XFER_MORE,
                                  .channel = comm->channel_out};
    if (comm->one_sided)
        transfer->step = STEP_ADVERTISEMENT;
    int status = comm->one_sided
                     ? await_advertisement(comm, transfer, tag)
                     : xfer_send(comm->remote->peer, tag, data, size, &options, &transfer->pending);
    if (status)
        return fail(comm, status);
    start_writing(request);
    return comm->failure;
}

static nccl_result closed_by_peer(struct comm *comm)
{
    return comm->failure =
               report_error(NCCL_REMOTE_ERROR, "%s closed its end of the connection", comm_peer_name(comm));
}

nccl_result request_send(void *sender, void *data, size_t size, int tag, void *memory, void **posted)
{
    struct comm *comm = sender;
    struct request *request = NULL;
    nccl_result result = check_buffer(data, size, memory);
    pthread_mutex_lock(&comm->lock);
    if (!result && !comm->failure && comm->goodbye_at)
        result = closed_by_peer(comm);
    if (!result && !(result = request_take_if_room(comm, &request)) && request)
        result = post_send(request, data, size, (uint32_t)tag, memory);
    pthread_mutex_unlock(&comm->lock);
    *posted = result ? NULL : request;
    return result;
}

static nccl_result post_receive(struct request *request, struct transfer *transfer, uint64_t tag, bool more)
{
    struct comm *comm = request->comm;
    const xfer_options options = {.size = sizeof options, .channel = comm->channel_in};
    if (request->polled && (comm->failure = bounce_reserve(request, transfer->room)))
        return comm->failure;
    if (comm->one_sided)
        transfer->step = STEP_NOTICE;
    int status = comm->one_sided ? advertise(request, transfer, tag, more)
                                 : xfer_recv(comm->owner->agent, comm->remote->peer, tag, XFER_EXACT_TAG,
                                             request->polled ? request->bounce->data : transfer->data,
                                             transfer->room, &options, &transfer->pending);
    return status ? fail(comm, status) : NCCL_SUCCESS;
}

static bool needs_bounce(const void *data, size_t size, const struct memory *memory)
{
    return size && memory->registration->kind == NCCL_POINTER_HOST && (uintptr_t)data % sizeof(uint64_t) == 0;
}

nccl_result request_receive(void *receiver, int count, void **data, size_t *sizes, int *tags, void **memories,
                            void **posted)
{
    struct comm *comm = receiver;
    struct request *request;
    bool polled = (*posted == NCCL_POLLED_RECEIVE || comm->owner->device->orders_all) && count == 1;
    nccl_result result = NCCL_SUCCESS;
    *posted = NULL;
    if (count < 1 || count > GROUP_MAX)
        return report_error(NCCL_INVALID_ARGUMENT, "a receive has 1 to %d buffers, not %d", GROUP_MAX, count);
    for (int i = 0; i < count; i++)
        if ((result = check_buffer(data[i], sizes[i], memories[i])))
            return result;
    pthread_mutex_lock(&comm->lock);
    result = request_take_if_room(comm, &request);
    if (request)
        request->polled = polled && needs_bounce(*data, *sizes, *memories);
    for (int i = 0; request && !result && i < count; i++)
        result = post_receive(request, add_transfer(request, data[i], sizes[i], memories[i]),
                              (uint32_t)tags[i], i + 1 < count);
    pthread_mutex_unlock(&comm->lock);
    *posted = result ? NULL : request;
    return result;
}

_Static_assert(NCCL_MAX_FUSED <= GROUP_MAX, "a flush has a transfer for each NIC");

/* The buffers of a receive are all on one GPU, so one read for each NIC covers them. */
nccl_result request_flush(void *receiver, int count, void **data, int *sizes, void **memories, void **posted)
{
    struct comm *comm = receiver;
    struct request *request;
    int last = count - 1;
    *posted = NULL;
    while (last >= 0 &&
           !(sizes[last] && ((struct memory *)memories[last])->registration->kind == NCCL_POINTER_CUDA))
        last--;
    if (last < 0)
        return NCCL_SUCCESS;
    struct memory *memory = memories[last];
    const struct registration *registration = memory->registration;
    pthread_mutex_lock(&comm->lock);
    nccl_result result = request_take(comm, &request);
    for (int i = 0; request && !result && i < registration->loopback_count; i++) {
        int status =
            loopback_read(&registration->loopbacks[i], add_transfer(request, data[last], FLUSH_SIZE, memory));
        if (status)
            result = fail(comm, status);
    }
    pthread_mutex_unlock(&comm->lock);
    *posted = result ? NULL : request;
    return result;
}

static bool advance(struct request *request)
{
    struct comm *comm = request->comm;
    for (struct transfer *transfer = request->transfers; transfer < request->transfers + request->count;
         transfer++)
        while (!comm->failure && transfer->step != STEP_DONE)
            if (!take_step(request, transfer, 0))
                return false;
    return !comm->failure;
}

static bool has_ended(struct request *request)
{
    struct comm *comm = request->comm;
    bool too_late = comm->goodbye_at && now_ms() - comm->goodbye_at > GOODBYE_GRACE_MS;
    if (advance(request))
        return true;
    /* NCCL tests only its oldest request. Start the writes of the later ones too, so that they overlap. */
    if (comm->one_sided && comm->sends)
        while ((request = TAILQ_NEXT(request, node)) && start_writing(request))
            ;
    if (too_late && !comm->failure)
        closed_by_peer(comm);
    return false;
}

nccl_result request_test(void *tested, int *done, int *sizes)
{
    struct request *request = tested;
    struct comm *comm = request->comm;
    pthread_mutex_lock(&comm->lock);
    *done = has_ended(request);
    if (*done) {
        for (int i = 0; sizes && i < request->count; i++)
            sizes[i] = (int)request->transfers[i].length;
        TAILQ_REMOVE(&comm->active, request, node);
        comm->active_count--;
        TAILQ_INSERT_HEAD(&comm->spare, request, node);
    }
    nccl_result result = comm->failure;
    pthread_mutex_unlock(&comm->lock);
    return result;
}

static void abandon(struct request *request, struct transfer *transfer, int64_t deadline)
{
    struct comm *comm = request->comm;
    for (bool moved = true;
         moved && transfer->pending && comm->sends && !comm->failure && !comm->goodbye_at;) {
        int64_t left = deadline - now_ms();
        moved = take_step(request, transfer, left > 0 ? (int)left : 0);
    }
    if (transfer->step == STEP_DONE)
        return;
    stop(transfer->pending);
    device_agent_fail_fast(comm->owner);
    comm->failure = comm->failure ? comm->failure : NCCL_INVALID_USAGE;
    transfer->pending = NULL;
    transfer->step = STEP_DONE;
    write_finish(transfer);
}

void requests_abandon(struct comm *comm, const struct memory *memory)
{
    int64_t deadline = now_ms() + device_agent_timeout(comm->owner, DRAIN_MS);
    pthread_mutex_lock(&comm->lock);
    for (struct request *request = TAILQ_FIRST(&comm->active); request; request = TAILQ_NEXT(request, node))
        for (struct transfer *transfer = request->transfers; transfer < request->transfers + request->count;
             transfer++)
            if (transfer->step != STEP_DONE && (!memory || transfer->memory == memory))
                abandon(request, transfer, deadline);
    pthread_mutex_unlock(&comm->lock);
}

void requests_free(struct comm *comm)
{
    TAILQ_CONCAT(&comm->spare, &comm->active, node);
    for (struct request *request = TAILQ_FIRST(&comm->spare), *next; request; request = next) {
        next = TAILQ_NEXT(request, node);
        bounce_free(request);
        free(request);
    }
}

/* Making and closing comms. Nothing here waits for the other end, except closing a device's last comm. */
#include "comm.h"
#include "report.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define HANDLE_MARK "xfer/2"

struct handle {
    char mark[8];
    unsigned char address[XFER_ADDRESS_SIZE];
    uint32_t channel; /* even, and leads to the listener; channel + 1 leads back */
    bool one_sided;
    struct comm *connecting;
};

_Static_assert(sizeof(struct handle) <= NCCL_HANDLE_SIZE, "NCCL carries no more");

struct context {
    pthread_mutex_t lock;
    LIST_HEAD(, comm) comms;
};

nccl_result context_open(void **opened)
{
    struct context *context = malloc(sizeof *context);
    if (!context)
        return report_no_memory();
    *context = (struct context){.lock = PTHREAD_MUTEX_INITIALIZER};
    *opened = context;
    return NCCL_SUCCESS;
}

nccl_result context_close(void *closing)
{
    struct context *context = closing;
    while (context && !LIST_EMPTY(&context->comms))
        comm_close(LIST_FIRST(&context->comms));
    free(context);
    return NCCL_SUCCESS;
}

static nccl_result comm_create(struct context *context, int device, struct comm **created)
{
    struct comm *comm = malloc(sizeof *comm);
    if (!comm)
        return report_no_memory();
    *comm = (struct comm){.context = context, .lock = PTHREAD_MUTEX_INITIALIZER};
    nccl_result result = device_agent_get(device, &comm->owner);
    if (result) {
        free(comm);
        return result;
    }
    TAILQ_INIT(&comm->active);
    TAILQ_INIT(&comm->spare);
    TAILQ_INIT(&comm->imports);
    if (context) {
        pthread_mutex_lock(&context->lock);
        LIST_INSERT_HEAD(&context->comms, comm, node);
        pthread_mutex_unlock(&context->lock);
    }
    *created = comm;
    return NCCL_SUCCESS;
}

const char *comm_peer_name(const struct comm *comm)
{
    xfer_peer_info info = {.size = sizeof info};
    return xfer_peer_query(comm->remote->peer, &info) || !*info.name ? "a peer" : info.name;
}

static void on_goodbye(void *comm, const xfer_result *result)
{
    if (!result->status)
        ((struct comm *)comm)->goodbye_at = now_ms();
}

/* A failure to post is ignored: it means that the peer has ended, which the comm's first request reports. */
static void await_goodbye(struct comm *comm)
{
    const xfer_options options = {
        .size = sizeof options, .channel = comm->channel_in, .on_end = on_goodbye, .context = comm};
    xfer_recv(comm->owner->agent, comm->remote->peer, TAG_GOODBYE, XFER_EXACT_TAG, NULL, 0, &options,
              &comm->goodbye);
}

static void announce(const struct comm *comm)
{
    xfer_peer_info info = {.size = sizeof info};
    if (!xfer_peer_query(comm->remote->peer, &info))
        report_info("%s %s %s by %s%s%s", comm->owner->device->name,
                    comm->sends ? "sends to" : "receives from", info.name, info.provider,
                    *info.devices ? " over " : "", info.devices);
}

nccl_result comm_listen(void *context, int device, void *bytes, void **listening)
{
    struct comm *listener;
    struct handle handle = {.mark = HANDLE_MARK};
    *listening = NULL;
    nccl_result result = comm_create(context, device, &listener);
    if (result)
        return result;
    struct device_agent *owner = listener->owner;
    handle.channel = listener->channel_in = 2 * owner->listeners_made++;
    listener->channel_out = handle.channel + 1;
    handle.one_sided = owner->device->one_sided;
    const xfer_options options = {.size = sizeof options, .channel = handle.channel};
    int status = xfer_agent_address(owner->agent, handle.address);
    if (!status)
        status =
            xfer_recv(owner->agent, NULL, TAG_HELLO, XFER_EXACT_TAG, NULL, 0, &options, &listener->hello);
    if (status) {
        result = report_failure(status, "cannot listen on %s", owner->device->name);
        comm_close(listener);
        return result;
    }
    memcpy(bytes, &handle, sizeof handle);
    *listening = listener;
    return NCCL_SUCCESS;
}

static nccl_result start_connecting(void *context, int device, struct handle *handle)
{
    nccl_result result = comm_create(context, device, &handle->connecting);
    if (result)
        return result;
    struct comm *comm = handle->connecting;
    comm->sends = true;
    comm->one_sided = handle->one_sided;
    comm->channel_out = handle->channel;
    comm->channel_in = handle->channel + 1;
    if ((result = remote_dial(comm->owner, handle->address, &comm->remote)))
        return result;
    await_goodbye(comm);
    const xfer_options options = {.size = sizeof options, .channel = comm->channel_out};
    int status = xfer_send(comm->remote->peer, TAG_HELLO, NULL, 0, &options, &comm->hello);
    return status ? report_failure(status, "cannot connect to %s", comm_peer_name(comm)) : NCCL_SUCCESS;
}

static nccl_result keep_connecting(struct comm *comm)
{
    int status = xfer_wait(comm->hello, 0, NULL);
    if (status == -EINPROGRESS)
        return NCCL_SUCCESS;
    comm->hello = NULL;
    if (status)
        return report_failure(status, "cannot connect from %s", comm->owner->device->name);
    announce(comm);
    return NCCL_SUCCESS;
}

nccl_result comm_connect(void *context, int device, void *bytes, void **connected, void **offload)
{
    struct handle handle;
    (void)offload;
    *connected = NULL;
    memcpy(&handle, bytes, sizeof handle);
    if (memcmp(handle.mark, HANDLE_MARK, sizeof HANDLE_MARK) != 0)
        return report_error(NCCL_INVALID_USAGE,
                            "the peer uses another net plugin, or another version of xfer");
    nccl_result result = handle.connecting ? NCCL_SUCCESS : start_connecting(context, device, &handle);
    if (result || (result = keep_connecting(handle.connecting))) {
        comm_close(handle.connecting);
        handle.connecting = NULL;
    } else if (!handle.connecting->hello) {
        *connected = handle.connecting;
        handle.connecting = NULL;
    }
    memcpy(bytes, &handle, sizeof handle);
    return result;
}

nccl_result comm_accept(void *listening, void **accepted, void **offload)
{
    struct comm *listener = listening, *comm;
    struct remote *remote;
    (void)offload;
    *accepted = NULL;
    if (!listener->hello)
        return report_error(NCCL_INVALID_USAGE, "a listener accepts only once");
    nccl_result result = remote_accept(listener->owner, &listener->hello, &remote);
    if (result || !remote)
        return result;
    if ((result = comm_create(listener->context, listener->owner->index, &comm))) {
        listener->remote = remote;
        return result;
    }
    comm->remote = remote;
    comm->one_sided = comm->owner->device->one_sided;
    comm->channel_in = listener->channel_in;
    comm->channel_out = listener->channel_out;
    await_goodbye(comm);
    announce(comm);
    *accepted = comm;
    return NCCL_SUCCESS;
}

static void discard_next(xfer_agent *agent, xfer_peer *peer, uint32_t channel);

static void on_discarded(void *agent, const xfer_result *result)
{
    if ((!result->status || result->status == -EMSGSIZE) && result->tag != TAG_GOODBYE)
        discard_next(agent, result->peer, result->channel);
}

/* Drops messages for a closed comm. Left unreceived, they would use up the flow-control credit that it shares
 * with the peer's other comms. */
static void discard_next(xfer_agent *agent, xfer_peer *peer, uint32_t channel)
{
    const xfer_options options = {
        .size = sizeof options, .channel = channel, .on_end = on_discarded, .context = agent};
    xfer_recv(agent, peer, 0, 0, NULL, 0, &options, NULL);
}

void stop(xfer_request *request)
{
    if (request) {
        xfer_cancel(request);
        xfer_wait(request, XFER_FOREVER, NULL);
    }
}

static void say_goodbye(struct comm *comm)
{
    const xfer_options options = {.size = sizeof options, .channel = comm->channel_out};
    xfer_agent *agent = comm->owner->agent;
    xfer_peer *peer = comm->remote->peer;
    stop(comm->goodbye);
    xfer_send(peer, TAG_GOODBYE, NULL, 0, &options, NULL);
    if (!comm->goodbye_at) {
        discard_next(agent, peer, comm->channel_in);
    } else {
        const xfer_options in = {.size = sizeof in, .channel = comm->channel_in};
        while (!xfer_probe(agent, peer, 0, 0, &in, 0, NULL) &&
               !xfer_recv(agent, peer, 0, 0, NULL, 0, &in, NULL))
            ;
    }
    remote_put(comm->owner, comm->remote);
}

nccl_result comm_close(void *closing)
{
    struct comm *comm = closing;
    if (!comm)
        return NCCL_SUCCESS;
    /* A sender may have connected without being accepted. Accept it now, so that it gets the goodbye. */
    if (comm->hello && !comm->sends)
        remote_accept(comm->owner, &comm->hello, &comm->remote);
    if (comm->hello && comm->sends)
        device_agent_fail_fast(comm->owner);
    stop(comm->hello);
    requests_abandon(comm, NULL);
    while (!LIST_EMPTY(&comm->memories))
        memory_deregister(comm, LIST_FIRST(&comm->memories));
    requests_free(comm);
    imports_close(comm);
    if (comm->remote)
        say_goodbye(comm);
    if (comm->context) {
        pthread_mutex_lock(&comm->context->lock);
        LIST_REMOVE(comm, node);
        pthread_mutex_unlock(&comm->context->lock);
    }
    device_agent_put(comm->owner);
    free(comm);
    return NCCL_SUCCESS;
}

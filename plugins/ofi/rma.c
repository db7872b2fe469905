/* Keys, and native reads and writes. */
#include "base/clock.h"
#include "ofi.h"
#include <endian.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#define DRAIN_TIME (20 * MILLISECOND)
/* Connecting takes two round trips, and a few passes on each side. */
#define REFUSALS_MAX 8
#define PROBE_PAUSE (20 * MILLISECOND)
#define RENEWAL_PAUSE SECOND
#define WORTH_A_QUEUE_PAIR ((size_t)16 * 1024) /* shorter operations are bound by the CPU */

struct provider_key {
    uint64_t key, base;
};

int ofi_export_key(struct provider_port *port, struct provider_memory *memory, void *bytes)
{
    (void)port;
    uint64_t key = memory->key;
    if (key == FI_KEY_NOTAVAIL)
        return ofi_fail(-FI_ENOKEY, "give a key");
    struct provider_key packed = {htole64(key), htole64(memory->base)};
    memcpy(bytes, &packed, sizeof packed);
    return sizeof packed;
}

int ofi_import_key(struct provider_endpoint *endpoint, const void *bytes, size_t length,
                   struct provider_key **imported)
{
    (void)endpoint;
    struct provider_key packed;
    if (length != sizeof packed)
        return ofi_services->fail(-EINVAL, "a libfabric key cannot have %zu bytes", length);
    struct provider_key *key = malloc(sizeof *key);
    if (!key)
        return ofi_fail(-FI_ENOMEM, "import a key");
    memcpy(&packed, bytes, sizeof packed);
    *key = (struct provider_key){le64toh(packed.key), le64toh(packed.base)};
    *imported = key;
    return 0;
}

void ofi_release_key(struct provider_endpoint *endpoint, struct provider_key *key)
{
    (void)endpoint;
    free(key);
}

/* Over TCP, a target that has missed the reset of our connection rejects every new one from the same address,
 * and libfabric only says to try again. So does it for a target that is busy, but that one answers no probes
 * either. A new lane has a new address. If others are using this one, the operation fails instead. */
static int await_connection(struct remote *remote)
{
    struct provider_port *port = remote->port;
    uint64_t now = clock_now();
    if (remote->room.probing || now < remote->probe_at || ofi_prepare_lane(remote, port->sender))
        return -EAGAIN;
    if (remote->rma_refusals < REFUSALS_MAX) {
        ofi_probe(remote);
        remote->rma_refusals += remote->room.probing;
        remote->probe_at = now + PROBE_PAUSE;
        return -EAGAIN;
    }
    if (port->lanes[LANE_RMA].count || now < port->renew_at)
        return ofi_fail(-FI_ECONNREFUSED, "reach remote memory");
    ofi_close_lane(port, LANE_RMA);
    port->renew_at = now + RENEWAL_PAUSE;
    return -EAGAIN;
}

/* The least busy of the connections that are up. A further one is dialled only while long operations queue on
 * all of those, and nothing waits for it. An operation is never split, so its bytes land in order. */
static enum lane_kind choose_lane(struct remote *remote, size_t length)
{
    enum lane_kind best = LANE_RMA;
    for (unsigned kind = LANE_RMA + 1; kind < LANE_RMA + remote->port->queue_pairs && remote->in_lane[best];
         kind++) {
        if (!remote->eps[kind] && length >= WORTH_A_QUEUE_PAIR)
            ofi_dial(remote, kind);
        if (!remote->eps[kind])
            break;
        if (remote->in_lane[kind] < remote->in_lane[best])
            best = kind;
    }
    return best;
}

int ofi_rma(struct provider_endpoint *endpoint, struct provider_op *op)
{
    struct remote *remote = endpoint->remote;
    if (endpoint->failure)
        return ofi_fail(endpoint->failure, "reach remote memory");
    enum lane_kind lane = choose_lane(remote, op->length);
    int status = op->memory->mr ? 0 : ofi_register_for_local_use(remote->port, op->memory);
    if (!status)
        status = ofi_prepare_post(remote, lane);
    if (status)
        return status;

    struct post *post = post_of(op);
    *post = (struct post){.kind = POST_RMA, .lane = lane, .remote = remote};
    struct fi_msg_rma message = {
        .msg_iov = &(struct iovec){op->data, op->length},
        .desc = &op->memory->descriptor,
        .iov_count = 1,
        .addr = remote->addresses[lane],
        .rma_iov = &(struct fi_rma_iov){op->remote_address - op->key->base, op->length, op->key->key},
        .rma_iov_count = 1,
        .context = post,
    };
    struct fid_ep *ep = remote->eps[lane];
    status = ofi_track(post, op->write ? fi_writemsg(ep, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE)
                                       : fi_readmsg(ep, &message, FI_COMPLETION));
    if (status == -EAGAIN && remote->port->kind == FABRIC_TCP && !remote->in_lane[LANE_RMA])
        return await_connection(remote);
    remote->rma_refusals = 0;
    return status;
}

static void abort_connections(struct remote *remote)
{
    bool hung_up = false;
    for (int kind = LANE_RMA; kind < LANES; kind++) {
        if (remote->in_lane[kind]) {
            ofi_hang_up(remote, kind);
            hung_up = true;
        }
    }
    if (!hung_up)
        return;
    LIST_EACH (post, &remote->port->ended, struct post, node)
        if (post->remote == remote && post->kind == POST_RMA && post->status)
            post->status = -ECANCELED;
}

/* Closing the lane cuts every peer off, so the others get a moment to finish. */
static void abort_lane(struct remote *remote)
{
    struct provider_port *port = remote->port;
    const size_t *own = &remote->in_lane[LANE_RMA];
    uint64_t deadline = clock_now() + DRAIN_TIME;
    while (*own && port->lanes[LANE_RMA].count > *own && clock_now() < deadline)
        ofi_collect(port, &port->lanes[LANE_RMA]);
    if (*own)
        ofi_close_lane(port, LANE_RMA);
}

void ofi_abort_rma(struct provider_endpoint *endpoint)
{
    struct remote *remote = endpoint->remote;
    (remote->port->connected ? abort_connections : abort_lane)(remote);
    ofi_report_ended(remote->port);
}

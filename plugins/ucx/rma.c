/* Native reads and writes. A put completes once its source is free, so a write also waits for a flush.
 * One flush is in flight at a time, and the next covers every write posted meanwhile. */
#include "ucx.h"

#define ABORT_TIME (500 * MILLISECOND)

void ucx_review_rma(struct remote *remote)
{
    if (!list_linked(&remote->review_node))
        list_append(&remote->port->to_review, &remote->review_node);
}

static void rma_ep_failed(void *argument, ucp_ep_h ep, ucs_status_t status)
{
    (void)ep, (void)status;
    struct remote *remote = argument;
    remote->rma_broken = true;
    ucx_review_rma(remote);
}

static void end(struct op_state *state)
{
    list_remove(&state->node);
    list_append(&state->port->ended, &state->node);
    state->port->native_ops--;
}

/* One of the things that an operation waits for has come. */
static void advance(struct op_state *state, ucs_status_t status)
{
    if (status != UCS_OK && !state->status)
        state->status = state->remote->abort_status ? state->remote->abort_status : ucx_errno(status);
    if (--state->awaited)
        return;
    end(state);
    if (!list_empty(&state->remote->queued))
        ucx_review_rma(state->remote);
}

static void completed(void *request, ucs_status_t status, void *op)
{
    struct remote *remote = state_of(op)->remote;
    ucp_request_free(request);
    if (!remote->rma_connected && !remote->abort_status) {
        remote->rma_connected = true;
        ucx_review_rma(remote);
    }
    advance(state_of(op), status);
}

static void advance_writes(struct remote *remote, struct list *writes, ucs_status_t status)
{
    while (!list_empty(writes)) {
        struct op_state *state = LIST_POP(writes, struct op_state, node);
        list_append(&remote->rest, &state->node);
        advance(state, status);
    }
}

static void flushed(void *request, ucs_status_t status, void *argument)
{
    struct remote *remote = argument;
    ucp_request_free(request);
    remote->flush_posted = false;
    /* When UCX drops an ep, it counts that ep's emulated puts as acknowledged. So only progress, which by
     * then knows whether the ep failed, may believe this flush. */
    remote->flush_status = status;
    ucx_review_rma(remote);
}

/* UCX 1.22 resumes a flush that waited for the connection one pass after that is made, and crashes if the ep
 * was closed in between. So none is posted until then. */
static void flush(struct remote *remote)
{
    if (remote->flush_posted || !remote->rma_connected)
        return;
    advance_writes(remote, &remote->flushing, remote->flush_status);
    if (list_empty(&remote->unflushed))
        return;

    list_splice(&remote->flushing, &remote->unflushed);
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = flushed,
                                 .user_data = remote};
    ucs_status_ptr_t request = ucp_ep_flush_nbx(remote->rma_ep, &param);
    remote->flush_posted = UCS_PTR_IS_PTR(request);
    if (!remote->flush_posted) {
        remote->flush_status = UCS_PTR_STATUS(request);
        ucx_review_rma(remote);
    }
}

int ucx_create_rma_ep(struct remote *remote)
{
    return ucx_create_ep(remote, remote->port->initiator, rma_ep_failed, &remote->rma_ep);
}

bool ucx_has_rma_in_flight(const struct remote *remote)
{
    return !list_empty(&remote->unflushed) || !list_empty(&remote->flushing) || !list_empty(&remote->rest);
}

static bool must_queue(struct remote *remote)
{
    const struct network *network = remote->port->network;
    return network->rma_must_wait && network->rma_must_wait(remote);
}

/* Returns as `rma` does. */
static int post(struct remote *remote, struct provider_op *op)
{
    ucp_rkey_h rkey = NULL;
    int status = ucx_unpack_key(remote, op->key, &rkey);
    if (status)
        return status;

    /* A handle holds for one context only, and TCP needs none. */
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                        (remote->port->initiator_context ? 0 : UCP_OP_ATTR_FIELD_MEMH),
        .cb.send = completed,
        .user_data = op,
        .memh = op->memory->handle,
        .memory_type = op->memory->type,
    };
    ucs_status_ptr_t request =
        op->write ? ucp_put_nbx(remote->rma_ep, op->data, op->length, op->remote_address, rkey, &param)
                  : ucp_get_nbx(remote->rma_ep, op->data, op->length, op->remote_address, rkey, &param);
    if (UCS_PTR_IS_ERR(request))
        return ucx_fail(UCS_PTR_STATUS(request), op->write ? "write" : "read");
    remote->rma_connected |= !request;
    if (!request && !op->write)
        return 0;

    state_of(op)->awaited = (request != NULL) + op->write;
    list_append(op->write ? &remote->unflushed : &remote->rest, &state_of(op)->node);
    if (op->write && !remote->flush_posted)
        ucx_review_rma(remote);
    return -EINPROGRESS;
}

static void post_queued(struct remote *remote)
{
    while (!list_empty(&remote->queued) && !must_queue(remote)) {
        struct op_state *state = LIST_POP(&remote->queued, struct op_state, node);
        int status = post(remote, CONTAINER(state, struct provider_op, scratch));
        if (status != -EINPROGRESS) {
            state->status = status;
            end(state);
        }
    }
}

int ucx_rma(struct provider_endpoint *endpoint, struct provider_op *op)
{
    struct remote *remote = endpoint->remote;
    if (remote->failure != UCS_OK)
        return ucx_fail(remote->failure, "reach remote memory");
    if (remote->rma_broken)
        return -EAGAIN;
    int status = remote->rma_ep ? 0 : remote->port->network->connect_rma(remote);
    if (status)
        return status;

    *state_of(op) = (struct op_state){.port = remote->port, .remote = remote};
    if (must_queue(remote) || !list_empty(&remote->queued)) {
        list_append(&remote->queued, &state_of(op)->node);
        status = -EINPROGRESS;
    } else {
        status = post(remote, op);
    }
    remote->port->native_ops += status == -EINPROGRESS;
    return status;
}

static void begin_abort(struct remote *remote, int status)
{
    remote->abort_status = status;
    if (remote->rma_ep)
        ucx_close_ep(&remote->rma_ep);
    advance_writes(remote, &remote->flushing, UCS_ERR_CANCELED);
    advance_writes(remote, &remote->unflushed, UCS_ERR_CANCELED);
}

static void finish_abort(struct remote *remote)
{
    list_splice(&remote->rest, &remote->queued);
    LIST_EACH (state, &remote->rest, struct op_state, node) {
        state->status = remote->abort_status;
        end(state);
    }
    list_remove(&remote->review_node);
    if (remote->port->network->rma_closed)
        remote->port->network->rma_closed(remote, remote->abort_status);
    remote->flush_posted = remote->rma_broken = remote->rma_connected = false;
    remote->abort_status = 0;
}

void ucx_destroy_initiator(struct provider_port *port)
{
    if (!port->initiator)
        return;
    struct list *lists[] = {&port->remotes, &port->failed};
    for (size_t i = 0; i < 2; i++) {
        LIST_EACH (remote, lists[i], struct remote, node) {
            begin_abort(remote, remote->abort_status ? remote->abort_status : -ECANCELED);
            ucx_forget_keys(remote);
        }
    }
    ucp_worker_destroy(port->initiator);
    if (port->initiator_context)
        ucp_cleanup(port->initiator_context);
    port->initiator = NULL;
    port->initiator_context = NULL;
    for (size_t i = 0; i < 2; i++)
        LIST_EACH (remote, lists[i], struct remote, node)
            finish_abort(remote);
}

static void let_network_progress(struct provider_port *port)
{
    if (port->network->progress_rma)
        port->network->progress_rma(port);
}

void ucx_close_rma(struct remote *remote, int status)
{
    struct provider_port *port = remote->port;
    if (!remote->rma_ep)
        return;
    port->initiator_due = true;
    if (remote->flush_posted) /* it may be about to resume for another reason */
        ucp_worker_progress(port->initiator);
    begin_abort(remote, status);

    /* This waits for no peer, only for UCX and the NIC to give the requests back. */
    uint64_t deadline = clock_now() + ABORT_TIME;
    while (remote->flush_posted || !list_empty(&remote->rest)) {
        if (clock_now() > deadline) {
            ucx_destroy_initiator(port);
            return;
        }
        ucp_worker_progress(port->initiator);
    }
    ucx_forget_keys(remote);
    finish_abort(remote);
}

void ucx_abort_rma(struct provider_endpoint *endpoint)
{
    struct remote *remote = endpoint->remote;
    if (ucx_has_rma_in_flight(remote) || !list_empty(&remote->queued))
        ucx_close_rma(remote, -ECANCELED);
    let_network_progress(remote->port);
    ucx_report_ended(remote->port);
}

int ucx_progress_rma(struct provider_port *port)
{
    int events = (int)ucp_worker_progress(port->initiator);
    for (; !list_empty(&port->to_review); events++) {
        struct remote *remote = LIST_POP(&port->to_review, struct remote, review_node);
        if (remote->rma_broken) {
            ucx_close_rma(remote, -ECONNRESET);
        } else {
            flush(remote);
            post_queued(remote);
        }
    }
    port->initiator_due = events != 0;
    let_network_progress(port);
    return events;
}

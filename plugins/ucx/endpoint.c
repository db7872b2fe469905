/* Endpoints, and the connections that they share. */
#include "../common/locked.h"
#include "ucx.h"
#include <stdlib.h>
#include <string.h>

/* About what a NIC pins for one. */
#define QUEUE_PAIR_BYTES ((size_t)128 * 1024)

int ucx_create_ep(struct remote *remote, ucp_worker_h worker, ucp_err_handler_cb_t failed, ucp_ep_h *ep)
{
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = (const ucp_address_t *)remote->address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {.cb = failed, .arg = remote},
    };
    ucp_ep_h created;
    ucs_status_t status = ucp_ep_create(worker, &params, &created);
    if (status != UCS_OK && remote->port->network->pins_memory &&
        locked_check(ucx_services, QUEUE_PAIR_BYTES, "a connection"))
        return -ENOMEM;
    if (status != UCS_OK)
        return ucx_fail(status, "connect");
    *ep = created;
    return 0;
}

void ucx_close_ep(ucp_ep_h *ep)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
    ucs_status_ptr_t request = ucp_ep_close_nbx(*ep, &param);
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    *ep = NULL;
}

void ucx_fail_remote(struct remote *remote, ucs_status_t status)
{
    remote->failure = status;
    list_remove(&remote->node);
    list_append(&remote->port->failed, &remote->node);
}

static void ep_failed(void *remote, ucp_ep_h ep, ucs_status_t status)
{
    (void)ep;
    ucx_fail_remote(remote, status);
}

void ucx_fail_all(struct provider_port *port, ucs_status_t status)
{
    LIST_EACH (remote, &port->remotes, struct remote, node)
        ucx_fail_remote(remote, status);
}

void ucx_free_if_unused(struct remote *remote)
{
    if (!list_linked(&remote->node) && list_empty(&remote->endpoints))
        free(remote);
}

void ucx_retire(struct remote *remote)
{
    ucx_close_rma(remote, -ECONNRESET);
    ucx_close_ep(&remote->ep);
    if (remote->port->network->remote_failed)
        remote->port->network->remote_failed(remote);
    list_remove(&remote->node);
    LIST_EACH (endpoint, &remote->endpoints, struct provider_endpoint, node)
        remote->port->endpoint_failed(endpoint->owner, ucs_status_string(remote->failure));
    ucx_free_if_unused(remote);
}

int ucx_find_remote(struct provider_port *port, const void *address, size_t length, struct remote **found)
{
    LIST_EACH (known, &port->remotes, struct remote, node) {
        if (known->address_length == length && memcmp(known->address, address, length) == 0) {
            *found = known;
            return 0;
        }
    }

    struct remote *remote = calloc(1, port->network->remote_size + length);
    if (!remote)
        return ucx_fail(UCS_ERR_NO_MEMORY, "connect");
    remote->port = port;
    remote->address_length = length;
    remote->address = memcpy((char *)remote + port->network->remote_size, address, length);
    list_init(&remote->endpoints);
    list_init(&remote->review_node);
    list_init(&remote->keys);
    list_init(&remote->unflushed);
    list_init(&remote->flushing);
    list_init(&remote->rest);
    list_init(&remote->queued);
    list_append(&port->remotes, &remote->node);
    if (port->network->init_remote)
        port->network->init_remote(remote);

    int status = ucx_create_ep(remote, port->worker, ep_failed, &remote->ep);
    if (status) {
        list_remove(&remote->node);
        free(remote);
        return status;
    }
    *found = remote;
    return 0;
}

int ucx_connect(struct provider_port *port, const void *address, size_t length, void *owner,
                struct provider_endpoint **connected)
{
    if (length == 0 || length > PROVIDER_ADDRESS_MAX)
        return ucx_services->fail(-EINVAL, "a UCX address cannot have %zu bytes", length);
    struct provider_endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return ucx_fail(UCS_ERR_NO_MEMORY, "connect");
    int status = ucx_find_remote(port, address, length, &endpoint->remote);
    if (!endpoint->remote) {
        free(endpoint);
        return status;
    }
    endpoint->owner = owner;
    list_append(&endpoint->remote->endpoints, &endpoint->node);
    *connected = endpoint;
    return 0;
}

void ucx_disconnect(struct provider_endpoint *endpoint)
{
    struct remote *remote = endpoint->remote;
    list_remove(&endpoint->node);
    free(endpoint);
    ucx_free_if_unused(remote);
}

void *ucx_native_handle(struct provider_endpoint *endpoint)
{
    return endpoint->remote->ep;
}

int ucx_socket(struct provider_endpoint *endpoint)
{
    struct remote *remote = endpoint->remote;
    const struct network *network = remote->port->network;
    return network->socket && remote->failure == UCS_OK ? network->socket(remote) : -1;
}

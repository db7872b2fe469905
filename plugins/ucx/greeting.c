/* Before native RMA over TCP, the initiator greets the target, which connects back and answers.
 *
 * RMA needs UCX's handshake. A target that has no connection yet queues its part of that, and UCX 1.13 aborts
 * the process if the initiator dies meanwhile. One that is connected already sends it at once.
 *
 * A greeting does not say which peer it is from. So without the memory to answer one, every connection fails,
 * or that peer would wait for ever. */
#include "ucx.h"
#include <stdlib.h>
#include <string.h>

struct greeting {
    uint64_t number;
    unsigned char address[PROVIDER_ADDRESS_MAX];
};

struct heard {
    struct list node;
    size_t address_length;
    struct greeting greeting;
};

/* The answer goes to `worker`. Sets *number only if the greeting has left. */
static int greet_from(struct provider_port *port, ucp_worker_h worker, ucp_ep_h ep, uint64_t *number)
{
    struct greeting greeting = {.number = ++port->greetings};
    size_t length;
    int status = ucx_get_address(worker, greeting.address, &length);
    if (!status && ucx_send_now(ep, AM_GREETING, &greeting, sizeof greeting.number + length) == UCS_OK)
        *number = greeting.number;
    return status;
}

void ucx_greet(struct remote *remote)
{
    struct provider_port *port = remote->port;
    port->new_sockets = true;
    if (greet_from(port, port->initiator, remote->rma_ep, &remote->greeting_sent)) {
        remote->rma_broken = true;
        ucx_attend_to(remote);
    }
}

/* A greeting behind packets confirms them. A flush would too, but UCX 1.13 aborts the process if a send
 * fails while a flush's acknowledgement is unread. */
void ucx_probe(struct remote *remote)
{
    remote->probe = 0;
    remote->probed = remote->room.sent;
    greet_from(remote->port, remote->port->worker, remote->ep, &remote->probe);
    remote->room.probing = remote->probe != 0;
}

static void probe_answered(struct provider_port *port, const void *answer)
{
    LIST_EACH (remote, &port->remotes, struct remote, node) {
        if (remote->room.probing && memcmp(&remote->probe, answer, sizeof remote->probe) == 0) {
            room_confirm(&remote->room, remote->probed);
            remote->room.probing = false;
            return;
        }
    }
}

/* It cannot connect from here: that would take over the socket that UCX is still reading. */
ucs_status_t ucx_greeted(void *argument, const void *header, size_t header_length, void *data, size_t length,
                         const ucp_am_recv_param_t *about)
{
    (void)header, (void)header_length;
    struct provider_port *port = argument;
    if (length < sizeof(uint64_t) || length > sizeof(struct greeting) ||
        (about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) || port->closing)
        return UCS_OK;
    if (length == sizeof(uint64_t)) {
        probe_answered(port, data);
        return UCS_OK;
    }
    struct heard *heard = calloc(1, sizeof *heard);
    if (heard) {
        heard->address_length = length - sizeof(uint64_t);
        memcpy(&heard->greeting, data, length);
        list_append(&port->heard, &heard->node);
    } else {
        ucx_fail_all(port, UCS_ERR_NO_MEMORY);
    }
    return UCS_OK;
}

void ucx_connect_back(struct provider_port *port)
{
    LIST_EACH (heard, &port->heard, struct heard, node) {
        struct remote *remote = NULL;
        if (ucx_find_remote(port, heard->greeting.address, heard->address_length, &remote) == -ENOMEM)
            ucx_fail_all(port, UCS_ERR_NO_MEMORY);
        if (remote) {
            remote->greeting_owed = heard->greeting.number;
            ucx_want_to_send(remote);
        }
        free(heard);
    }
    list_init(&port->heard);
}

bool ucx_answer_greeting(struct remote *remote)
{
    if (remote->greeting_owed && ucx_send_now(remote->ep, AM_GREETING, &remote->greeting_owed,
                                              sizeof remote->greeting_owed) == UCS_OK) {
        remote->greeting_owed = 0;
        remote->port->new_sockets |= !remote->room.sent;
    }
    return !remote->greeting_owed;
}

ucs_status_t ucx_greeting_answered(void *argument, const void *header, size_t header_length, void *data,
                                   size_t length, const ucp_am_recv_param_t *about)
{
    (void)header, (void)header_length;
    struct provider_port *port = argument;
    uint64_t number;
    if (length != sizeof number || (about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV))
        return UCS_OK;
    memcpy(&number, data, sizeof number);
    LIST_EACH (remote, &port->greeting, struct remote, greeting_node) {
        if (remote->greeting_sent == number) {
            list_remove(&remote->greeting_node);
            ucx_attend_to(remote);
        }
    }
    return UCS_OK;
}

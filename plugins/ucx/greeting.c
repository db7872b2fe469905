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

void ucx_greet(struct remote *remote)
{
    struct provider_port *port = remote->port;
    struct greeting greeting = {.number = ++port->greetings};
    size_t length;
    if (ucx_get_address(port->initiator, greeting.address, &length)) {
        remote->rma_broken = true;
        ucx_attend_to(remote);
    } else if (ucx_send_now(remote->rma_ep, AM_GREETING, &greeting, sizeof greeting.number + length) ==
               UCS_OK) {
        remote->greeting_sent = greeting.number;
        port->new_sockets = true;
    }
}

/* It cannot connect from here: that would take over the socket that UCX is still reading. */
ucs_status_t ucx_greeted(void *argument, const void *header, size_t header_length, void *data, size_t length,
                         const ucp_am_recv_param_t *about)
{
    (void)header, (void)header_length;
    struct provider_port *port = argument;
    if (length <= sizeof(uint64_t) || length > sizeof(struct greeting) ||
        (about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) || port->closing)
        return UCS_OK;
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
        remote->port->new_sockets = true;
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

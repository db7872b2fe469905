/* UCX over TCP. Its TCP transport can abort the process when a peer dies, and completes a send that it still
 * holds. The files in this folder keep it away from those paths. */
#pragma once
#include "../../common/socket_room.h"
#include "../ucx.h"

#define TCP_RMA_MAX ((size_t)256 * 1024) /* within one segment; rma.c says why */

struct tcp_port {
    struct provider_port base;
    bool receiving;       /* within the handler of a packet */
    bool sends_due;       /* `sending` has grown since the last pass */
    bool new_sockets;     /* they have yet to be marked close-on-exec */
    bool initiator_stale; /* it holds the socket of an ep that was closed by force */
    unsigned unmarked_passes;
    uint64_t idle_at;      /* when a pass last found nothing to read */
    uint64_t initiators;   /* how many there have been */
    uint64_t departed[64]; /* a bit for the hash of each address that it had an ep to, and that has failed */
    uint64_t pings;        /* how many have been sent */
    struct list sending;   /* remotes with something to send */
    struct list handshaking;  /* remotes whose RMA waits for a pong */
    struct list pings_heard;  /* in this pass */
    struct list kept_to_last; /* while the port closes, remotes whose eps stay open */
};

struct tcp_remote {
    struct remote base;
    struct list sending_node, handshake_node;
    struct list waiting;     /* packets that UCX has yet to take */
    struct list unconfirmed; /* packets that may not be wholly in the socket */
    int socket;              /* of its packets, or -1 while that is unknown */
    struct socket_room room;
    uint64_t probe, probed;             /* the number of that ping, and room.sent when it left */
    uint64_t handshake_ping, pong_owed; /* their numbers, or 0 */
    unsigned handshake_probes;          /* sent while the handshake has gone unanswered */
    uint64_t probe_at;
    uint64_t initiator; /* the last that had an ep to it */
};

static inline struct tcp_port *tcp_port_of(struct provider_port *port)
{
    return CONTAINER(port, struct tcp_port, base);
}

static inline struct tcp_remote *tcp_remote_of(struct remote *remote)
{
    return CONTAINER(remote, struct tcp_remote, base);
}

/* port.c */
/* After a worker has been created. */
void tcp_close_listeners_on_exec(void);

/* send.c */
int tcp_send(struct provider_endpoint *endpoint, struct provider_op *op, struct iovec tail);
int tcp_socket(struct remote *base);
bool tcp_must_read_first(const struct tcp_remote *remote);
void tcp_want_to_send(struct tcp_remote *remote);
void tcp_progress_sends(struct tcp_port *port);
void tcp_fail_packets(struct remote *failed);
/* Gives UCS_ERR_NO_RESOURCE rather than queue the message. */
ucs_status_t tcp_send_now(ucp_ep_h ep, unsigned id, const void *data, size_t length);

/* ping.c */
void tcp_start_handshake(struct tcp_remote *remote);
void tcp_probe(struct tcp_remote *remote);
void tcp_connect_back(struct tcp_port *port);
/* False if a pong is still owed. */
bool tcp_send_pong(struct tcp_remote *remote);
/* For the port's worker, and for its initiator. */
message_handler tcp_ping_or_pong_arrived, tcp_handshake_answered;

/* rma.c */
int tcp_connect_rma(struct remote *base);
void tcp_note_departure(const struct tcp_remote *remote);
bool tcp_rma_must_wait(struct remote *base);
void tcp_rma_closed(struct remote *base, int status);
/* Whether a handshake needs a pass that no event will bring. */
bool tcp_awaits_probe_time(struct tcp_port *port);
void tcp_progress_rma(struct provider_port *base);

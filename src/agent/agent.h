/* The top of the library: agents, and the life of their peers from connect to close. */
#pragma once
#include "message/message.h"

struct xfer_listener {
    xfer_agent *agent;
    struct handle_slot *slot;
    struct list node;
    uint64_t id;
    char address[LISTENER_ADDRESS_MAX];
};

struct xfer_queue {
    xfer_agent *agent;
    struct handle_slot *slot;
    struct list node, pending, ended;
    int fd, ready_fd; /* the first is an epoll of the second and of the agent's; -1 if it has none */
    bool signalled;   /* ready_fd is readable */
    bool listening;   /* to the agent's fd */
    unsigned takers;  /* threads in xfer_queue_take, which need no signal */
};

/* Hands a transport's frames and reports to its peer. */
extern const struct transport_user peer_transport_user;

/* A peer in PEER_CONNECTING, with no session yet. NULL if there is no memory. */
xfer_peer *peer_create(xfer_agent *agent, uint64_t incarnation);
/* The oldest that is open or awaits a session. */
xfer_peer *peer_of_incarnation(const xfer_agent *agent, uint64_t incarnation);
void peer_dial(xfer_peer *peer);
/* Gives it a transport, in place of any that it has. With NULL it has none. */
void peer_set_transport(xfer_peer *peer, struct transport *transport);
/* Its transport has come up. */
void peer_connected(xfer_peer *peer);
/* Its process or its link is gone. It breaks once what it had already sent has been read. */
void peer_lose(xfer_peer *peer, int status, const char *reason);
void peer_begin_close(xfer_peer *peer);
/* Breaks it as a success. */
void peer_finish(xfer_peer *peer, enum peer_outcome outcome);
/* These two do not wait for the next pass, so a provider's callback must not call them. The first is for a
 * peer that is broken already. */
void peer_end_now(xfer_peer *peer);
void peer_abort(xfer_peer *peer, int status, const char *reason);
/* For one that has ended. */
bool peer_awaits_gpus(const xfer_peer *peer);
/* Stops waiting for proof that it can no longer touch our memory. */
void peer_become_quiet(xfer_peer *peer);
/* Closes the user's handle. */
void peer_release(xfer_peer *peer);
void peer_forget_name(xfer_peer *peer);

bool control_events_poll(struct source *source);
int control_events_arm(struct source *source);

void connects_resolved(xfer_agent *agent, const struct control_event *event);
void connects_end(xfer_peer *peer);
/* Moves the pending connects of a peer that is closing or broken to a new one. */
void connects_start_over(xfer_peer *closed);
void listener_destroy(xfer_listener *listener);
void queue_destroy(xfer_queue *queue);

/* For XFER_EVENT_CONNECTED and XFER_EVENT_CLOSED, which need no memory. */
void event_of_peer(xfer_peer *peer, xfer_event_type type);
/* For the others. `peer` may be NULL. */
void event_post(xfer_agent *agent, xfer_event_type type, xfer_peer *peer, int status, const char *text);

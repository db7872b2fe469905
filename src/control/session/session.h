/* A session with one peer: its states, and the ways in which it connects and ends. */
#pragma once
#include "control/liveness/control_sockets.h"
#include "control/session/events.h"

/* session.c has the table of transitions. A session is "live" in the states before SESSION_CLOSING. */
enum session_state {
    SESSION_NEW,             /* the hellos have been exchanged */
    SESSION_PASSING_FDS,     /* on one host: it waits for the peer's CTL_FDS */
    SESSION_CHECKING_ROUTES, /* between hosts: the dialer tries each pair of interfaces */
    SESSION_LINKING,         /* the transport's setup is finding the first links */
    SESSION_CONNECTED,       /* the current links have been posted to the data side */
    SESSION_RELINKING,       /* those links never came up, and the setup is finding others */
    SESSION_CLOSING,         /* this side has hung up, and waits for the peer to do the same */
    SESSION_GONE,            /* CONTROL_GONE has been posted */
    SESSION_CLOSED,          /* its sockets are closed: it is being freed, or the control side has stopped */
};

struct control_session;

/* How a session gets the links of one transport. `start`, `receive`, `relink` and `stalled` may end in
 * session_post_links, session_fail or session_abort. Members marked "optional" may be NULL. */
struct transport_setup {
    /* Optional: adds the fds that a peer on this host needs. */
    int (*give_fds)(struct control_session *session, struct passed_fds *fds);
    /* Optional: says where to store the fds that the peer gives, and returns how many are due. */
    size_t (*expect_fds)(struct control_session *session, int *places[PASSED_FDS_MAX]);
    void (*start)(struct control_session *session);
    /* Handles a message that arrived after `start`, while the session is live. */
    void (*receive)(struct control_session *session, const struct control_message *message);
    /* Gives up the current links, for the reason in this thread's error. */
    void (*relink)(struct control_session *session, int status);
    /* Optional: serves CTL_STREAM, and takes the connection if it succeeds. */
    int (*admit)(struct control_session *session, struct connection *connection,
                 const struct ctl_join *request);
    /* Optional: see control_stalled. */
    void (*stalled)(struct control_session *session);
    /* Optional: see control_open_link. */
    void (*open_link)(struct control_session *session, size_t link);
    /* Optional: the session is no longer live, so abandon any work in progress. */
    void (*stop)(struct control_session *session);
    void (*release)(struct control_session *session);
};

extern const struct transport_setup shm_setup, network_setup;

struct control_session {
    struct session base; /* what the data side sees */
    struct control *control;
    struct list node;
    struct map_node by_incarnation; /* while it is live */
    enum session_state state;
    bool fell_silent; /* that is why it is gone */

    /* A session with the agent itself has neither of these two. */
    struct connection *connection;   /* the unix socket, or the TCP socket until `sockets` takes it */
    struct control_sockets *sockets; /* between hosts */
    struct agent_address peer;       /* if this side dialed */
    struct watch process;            /* the peer's pidfd, or -1 */

    const struct transport_setup *setup;
    void *setup_data;
    unsigned links_posted, links_taken; /* counts of CONTROL_CONNECTED and CONTROL_RELINKED events */
    struct control_event *final_event;  /* allocated ahead, so that reporting the end cannot fail */
};

/* Takes the connection, unless it returns NULL for lack of memory. The caller sets `setup` next. */
struct control_session *session_create(struct control *control, struct connection *connection,
                                       const struct ctl_hello *theirs, bool dialed);
void session_set_state(struct control_session *session, enum session_state next);
bool session_is_live(const struct control_session *session);
/* The live session with that agent, or NULL. */
struct control_session *session_find(struct control *control, uint64_t incarnation);
/* Whether the data side has been told of it. */
bool session_has_connected(const struct control_session *session);
/* Does nothing in a session with the agent itself. */
void session_send_message(struct control_session *session, const struct control_message *message);

/* Posts the event as CONTROL_CONNECTED or CONTROL_RELINKED. */
void session_post_links(struct control_session *session, struct control_event *event);
/* Ends the session with this thread's error, and frees it if it never connected. */
void session_fail(struct control_session *session, int status);
/* The same, but first tells the peer why. */
void session_abort(struct control_session *session, int status);
/* Moves it to SESSION_CLOSED. The data side may still use it. */
void session_close_sockets(struct control_session *session);
/* Frees it without reporting anything. */
void session_destroy(struct control_session *session);

/* The control side of an agent: listeners, handshakes, path selection and liveness, on its own thread.
 *
 * It shares no state with the data side, which may run with no lock. The calls below are thread-safe and
 * never wait for the network; results come back as events. */
#pragma once
#include "base/error.h"
#include "base/list.h"
#include "base/settings.h"
#include "topology/ip.h"
#include "topology/port.h"
#include <stdatomic.h>
#include <sys/types.h>

/* Covers the handshake, the frames and the layout of shared memory. */
#define WIRE_VERSION 5
#define LINKS_MAX 32
#define STREAMS_MAX 16
#define STALL_REPORT_MS 250
#define LISTENER_ADDRESS_MAX 80

struct control;

struct control_config {
    const struct settings *settings;
    int wake_fd;                     /* an eventfd, written after `has_control_events` is set */
    atomic_bool *has_control_events; /* set while the queue has events */
    int doorbell_fds[2];             /* handed to each shm peer */
    /* For provider_config. */
    void *owner;
    void (*received)(void *owner, const void *data, size_t length);
    void (*endpoint_failed)(void *endpoint_owner, const char *reason);
};

/* The peer's listener that gave us its address, or all zero. */
struct remote_listener {
    uint64_t id;
    struct ip ip; /* as this side reached it */
    uint16_t port;
};

/* A late link has only its device and its NIC at first. See control_open_link. */
struct link_plan {
    struct port *port;                  /* NULL for a late link */
    uint64_t local_token, remote_token; /* random. A packet starts with its receiver's token */
    size_t address_length;
    unsigned char *address; /* of the remote port */
    bool standby; /* it carries data only while no other link is usable. Only the last link can be one */
    const struct provider_device *device; /* of a late link. It lasts as long as the agent */
    const struct topo_nic *nic;           /* of a late link, or NULL */
};

static inline const struct provider_device *link_plan_device(const struct link_plan *plan)
{
    return plan->port ? &plan->port->device : plan->device;
}

/* A peer that passed the handshake. Constant, except as noted, from CONTROL_CONNECTED to control_release. */
struct session {
    uint64_t incarnation;
    char name[XFER_MAX_NAME + 1];
    uint64_t unexpected_limit; /* the peer's */
    enum rma_mode rma;         /* the peer's; never the opposite of ours */
    uint64_t listener;         /* the id of our listener through which it found us, or 0 */
    bool dialed;               /* by this side */
    bool self;                 /* the agent itself: one session, and no socket */
    atomic_bool exited;        /* set at once when the process is known to have ended */
    void *owner;               /* the data side's */

    bool shm;
    pid_t pid;           /* as this process sees it, or 0 */
    int link_fd;         /* an empty memfd that both sides hold */
    int doorbell_fds[2]; /* the peer's. The data side closes these three, with close(2) */
};

struct stream_offer {
    uint64_t token; /* never 0 */
    uint16_t port, count;
};

enum control_event_type {
    CONTROL_RESOLVED,       /* ticket, status; if 0, address and via */
    CONTROL_DIAL_FAILED,    /* incarnation, status */
    CONTROL_CONNECTED,      /* session, and unless it is shm its links */
    CONTROL_RELINKED,       /* session, links: they replace links that never came up */
    CONTROL_LINK_OPENED,    /* session, ticket: a late link's index. Then its plan, or a status */
    CONTROL_STREAMS_DIALED, /* session, status, ticket: the token of the offer */
    CONTROL_NUDGED,         /* session: the peer gets no response to its packets */
    CONTROL_GONE,           /* session, status: it exited, hung up or fell silent. Posted at most once */
    CONTROL_REFUSED,        /* status: an agent that authenticated cannot work with this one */
};

struct control_event {
    struct list node;
    enum control_event_type type;
    int status;
    char text[ERROR_MAX];
    uint64_t ticket, incarnation, listener;
    unsigned char address[XFER_ADDRESS_SIZE];
    struct remote_listener via;
    struct session *session;
    size_t link_count; /* both sides list the links in the same order */
    struct link_plan links[LINKS_MAX];
};

/* Loads no provider. Checks XFER_PROVIDERS and XFER_DEVICES as far as that allows, and publishes a named
 * agent in its directory. */
int control_open(const struct control_config *config, struct control **opened);
/* Stops the thread and closes every socket, so that no more events come. Its time is bounded. */
void control_stop(struct control *control);
/* After control_stop. Frees sessions and untaken events, and closes the ports. */
void control_close(struct control *control);

/* While the agent is full of messages that ended peers left behind, incoming dials are refused. */
void control_set_full(struct control *control, bool full);

uint64_t control_incarnation(const struct control *control);
const char *control_host(struct control *control);
/* Listens on the allowed devices from the first call on. */
int control_export(struct control *control, void *address);
/* Verifies an address, and reads whose it is. */
int control_identify(const void *address, size_t length, uint64_t *incarnation);

int control_listen(struct control *control, const char *where, uint64_t id, char bound[LISTENER_ADDRESS_MAX]);
/* The port is free when it returns. */
void control_unlisten(struct control *control, uint64_t id);

/* Turns "host:port" or a directory name into an address. Bad syntax fails at once; otherwise one
 * CONTROL_RESOLVED follows by the deadline, unless control_forget comes first. */
int control_resolve(struct control *control, const char *where, uint64_t ticket, uint64_t deadline);
void control_forget(struct control *control, uint64_t ticket);
/* Leads to CONTROL_CONNECTED for that incarnation, whichever side's dial wins, or by the deadline to
 * CONTROL_DIAL_FAILED. There is one live session for an incarnation: a dial does nothing while there is one
 * that is neither gone nor hung up, and a second dial only extends the deadline of the first. `via` may be
 * NULL. */
int control_dial(struct control *control, const void *address, const struct remote_listener *via,
                 uint64_t deadline);
void control_stop_dialing(struct control *control, uint64_t incarnation);

/* Reports that the links never came up. Both sides get CONTROL_RELINKED with the links of the next choice,
 * or CONTROL_GONE if there is none. */
void control_relink(struct control *control, struct session *session, const char *reason);
/* Reports that this side has polled for another STALL_REPORT_MS, and still no link is up. If the peer keeps
 * reporting the same, the links are given up as by control_relink. */
void control_stalled(struct control *control, struct session *session);
/* Has both sides open their ports for a late link. Each then gets one CONTROL_LINK_OPENED for it. */
void control_open_link(struct control *control, struct session *session, size_t link);
/* Parallel streams are further sockets along a session's first link, which must be over TCP. The acceptor
 * expects them, which fills in the token and the port, and the dialer dials them. That leads to
 * CONTROL_STREAMS_DIALED, unless memory is short. Each side must then take them, before it starts on others:
 * it gets the first `count`, which may be 0, and the rest are closed. */
int control_expect_streams(struct control *control, struct session *session, struct stream_offer *offer);
int control_dial_streams(struct control *control, struct session *session, const struct stream_offer *offer);
int control_take_streams(struct control *control, struct session *session, int *fds, size_t count);
/* The peer gets CONTROL_NUDGED, unless it is short of memory or its host has fallen silent. */
void control_nudge(struct control *control, struct session *session);
/* The peer gets CONTROL_GONE. This side gets it too, once the peer has hung up or released, or has died. */
void control_hang_up(struct control *control, struct session *session);
/* Closes the session's sockets and frees it. Its untaken events are dropped. */
void control_release(struct control *control, struct session *session);

/* The oldest event, or NULL. Events that end a session or a dial are allocated ahead, so none is lost. */
struct control_event *control_take_event(struct control *control);
void control_event_free(struct control_event *event);

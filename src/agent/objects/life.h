/* The agent layer's part of a peer: its state, from the connect to the close. xfer-internals(7) has the table
 * of states. */
#pragma once
#include "base/loop/loop.h"
#include "base/map.h"
#include "control/control.h"
#include <xfer.h>

/* In order: a peer only ever moves down this list. */
enum peer_state {
    PEER_CONNECTING,     /* its transport is not up yet, so posts queue */
    PEER_OPEN,           /* posts go out */
    PEER_CLOSING,        /* posts are refused, and those that are pending run on */
    PEER_FINISHING,      /* nothing is pending, and FRAME_FINISH is on its way */
    PEER_LOST,           /* its process or its link is gone, and what it had sent is still being read */
    PEER_LOST_FINISHING, /* the same after FRAME_FINISH, which may be why its link went */
    PEER_BROKEN,         /* it has its final status. Frames are ignored, and the next review ends it */
    PEER_ENDED,          /* its requests have failed, but it may still be touching our memory */
    PEER_QUIET,          /* it can no longer touch our memory */
};

enum peer_outcome { PEER_FAILED, PEER_CLOSED_BY_US, PEER_CLOSED_BY_ITSELF };

/* Whether the user has a handle to it. */
enum peer_handle { HANDLE_NOT_GIVEN, HANDLE_HELD, HANDLE_CLOSED };

struct peer_life {
    enum peer_state state;
    enum peer_outcome outcome; /* from PEER_BROKEN on */
    enum peer_handle handle;
    size_t connects; /* the user closes it once for each */

    bool was_connected; /* its transport came up, which can still happen once it is closing or lost */
    bool hung_up;       /* its control socket has ended */
    bool owes_hang_up;  /* it has ended, but one of our GPUs may still reach its memory */
    bool owes_event;    /* it has ended, but a GPU has still to land one of its messages */
    bool fell_silent;   /* it was the timeout that ended that */
    int lost_status;    /* the status that it will break with, once it is lost */

    struct task review; /* takes it to its next state, outside any provider's callback */
    struct timer timer;
    struct task connected_event, closed_event;
    void (*destroy)(xfer_peer *peer);

    struct session *session;
    uint64_t our_listener; /* that it came through, or 0 */
    struct {
        unsigned char address[XFER_ADDRESS_SIZE];
        struct remote_listener via;
        uint64_t deadline;
    } dial;

    struct list node, unseen_node;
    struct map_node incarnation_node, name_node;
    bool by_incarnation, by_name; /* it is in those maps */
    char *devices;
};

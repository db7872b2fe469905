/* One round of a negotiation: the attempt to get links from one provider on one fabric.
 *
 * Each side proposes its candidate devices. Both pair the two proposals in the same way, open their ports,
 * and send an address for each link that is not late. A side that cannot do its part sends CTL_REJECT
 * instead. */
#pragma once
#include "control/session/ports.h"
#include "control/session/session.h"
#include "control/session/streams.h"

enum round_outcome { ROUND_WAITING, ROUND_AGREED, ROUND_FAILED };

/* What the rounds of one session share. It is the session's setup_data. */
struct negotiation {
    struct control_session *session;
    struct choices choices;
    unsigned current;    /* the choice that is in use, or being tried */
    struct round *round; /* in SESSION_LINKING and SESSION_RELINKING */
    struct port_waiter
        waiter; /* resumes a round that waits for a provider to load, a port to open, or streams */
    char reasons[ERROR_MAX];      /* why earlier choices were given up */
    struct list addresses;        /* the memory behind every link_plan.address */
    struct late_links *late;      /* of the current choice, or NULL */
    struct streams streams;       /* for the tcp provider */
    struct provider_streams lent; /* the address of its link */
    uint8_t route;      /* the number of the control socket's route that the first link shares, or 0 */
    struct ip their_ip; /* of that link */
    struct {
        struct streams streams;
        uint64_t token;
        struct port_waiter waiter;
    } parallel;
    uint64_t posted_at;  /* when the current links were posted */
    unsigned stalls;     /* how many CTL_STALLED this side has sent for the current choice */
    bool awaiting_stall; /* it is the peer's turn to send one */
};

struct kept_address {
    struct list node;
    unsigned char bytes[];
};

/* Stores the peer's end of a link in its plan. */
int negotiation_keep_link(struct negotiation *negotiation, const struct ctl_link *link,
                          struct link_plan *plan);
/* For the dialer: a connector that is aimed along the first link. On one host it goes to this port. */
struct connector negotiation_aim(const struct negotiation *negotiation, uint16_t port);
/* Makes negotiation->round, for the current choice. */
int round_begin(struct negotiation *negotiation);
/* Records a message from the peer, or fails if it is out of turn. round_advance should follow. */
int round_receive(struct round *round, const struct control_message *message);
/* Goes as far as it can without waiting. */
enum round_outcome round_advance(struct round *round);
/* After ROUND_AGREED: ends the round, and returns the event that has its links. */
struct control_event *round_finish(struct negotiation *negotiation);
/* Frees negotiation->round, if there is one. */
void round_end(struct negotiation *negotiation);
/* Logs why the current choice is given up, and adds that to the reasons. `side` says where it failed. */
void round_note_failure(struct negotiation *negotiation, const char *side, const char *text);

/* One round of a negotiation: the attempt to get links from one provider on one fabric.
 *
 * Each side proposes its candidate devices. Both pair the two proposals in the same way, open their ports,
 * and send an address for each link. A side that cannot do its part sends CTL_REJECT instead. */
#pragma once
#include "control/session/session.h"

enum round_outcome { ROUND_WAITING, ROUND_AGREED, ROUND_FAILED };

/* What the rounds of one session leave behind. */
struct round_history {
    char reasons[ERROR_MAX]; /* why earlier choices were given up */
    struct list addresses;   /* the memory behind every link_plan.address */
};

struct round;

/* Returns NULL if it is out of memory. `resume` is called when a round that was waiting for a provider to
 * load, or for a port to open, should be advanced again. */
struct round *round_new(struct control_session *session, struct choice choice, struct round_history *history,
                        void (*resume)(struct control_session *session));
/* Records a message from the peer, or fails if it is out of turn. round_advance should follow. */
int round_receive(struct round *round, const struct control_message *message);
/* Goes as far as it can without waiting. */
enum round_outcome round_advance(struct round *round);
/* After ROUND_AGREED: frees the round, and returns the event that has its links. */
struct control_event *round_finish(struct round *round);
/* NULL is allowed. */
void round_free(struct round *round);

/* Logs why a choice is given up, and adds that to the history. `side` is ", here", ", there" or "". */
void round_note_failure(const struct control_session *session, struct choice choice,
                        struct round_history *history, const char *side, const char *text);
void round_history_free(struct round_history *history);

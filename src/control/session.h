/* A session, from the exchange of hellos to its release. */
#pragma once
#include "control/connection.h"
#include "control/state.h"

struct session_state {
    struct session session;
    struct list node;
    struct map_node by_incarnation; /* while it is live */
    struct control *control;
    struct connection *connection; /* to send on; NULL for oneself, and after control_stop */
    struct lifelines *lifelines;   /* between hosts */
    struct watch process;          /* the peer's pidfd, or -1 */
    unsigned providers, fabrics;   /* the peer's */
    bool live;                     /* neither gone nor hung up */
    bool awaits_handles;
    unsigned plans_posted, plans_taken; /* CONTROL_CONNECTED and CONTROL_RELINKED */
    struct control_event *gone;         /* until it is posted */

    unsigned choice;     /* of the policy: the one in use or being tried */
    struct round *round; /* while one is being tried */
    unsigned stalls;     /* STEP_STALLED that this side has sent for that choice */
    bool stall_unanswered;
    char reasons[ERROR_MAX]; /* why earlier ones gave way */
    struct list addresses;   /* of its link plans */
};

static inline struct session_state *session_state_of(struct session *session)
{
    return CONTAINER(session, struct session_state, session);
}

/* These three count only a session that is neither gone nor hung up. A live one may still be under way. */
struct session_state *session_find_live(struct control *control, uint64_t incarnation);
bool session_is_live(struct control *control, uint64_t incarnation);
bool session_is_connected(struct control *control, uint64_t incarnation);

struct step session_hello(const struct control *control, const struct connection *connection,
                          uint64_t listener);
/* Takes the connection, which is NULL for oneself. It ends in dial_succeed or dial_set_back, maybe at once.
 */
void session_begin(struct control *control, struct connection *connection, const struct step_hello *theirs,
                   bool dialed);
/* The session reads its steps from this connection too. */
void session_read_from(struct session_state *state, struct connection *connection);
/* Drops a session that this side dialed, if it is still under way. */
void session_call_off(struct control *control, uint64_t incarnation);

/* Posts CONTROL_CONNECTED or CONTROL_RELINKED. */
void session_post_plan(struct session_state *state, struct control_event *event);
/* Both end it with this thread's sentence, and may free it. The second tells the peer why. */
void session_fail(struct session_state *state, int status);
void session_abort(struct session_state *state, int status);

void session_stop_all(struct control *control);
void session_free_all(struct control *control);

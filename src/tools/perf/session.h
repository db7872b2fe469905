/* One side of one run: its peer, its pool, and how it waits. */
#pragma once
#include "failure.h"
#include "plan.h"
#include <stdatomic.h>
#include <xfer.h>

#define ACTIVE_CHANNEL 1
#define SWAP_MAX 256
#define NAP_MS 10

enum tag { TAG_CONTROL, TAG_DATA };

/* What the driving side tells the serving side to do next. */
struct order {
    enum { ORDER_SIZE, ORDER_ROUNDS, ORDER_VERIFY, ORDER_END } what;
    uint32_t unused;
    uint64_t number;
};

/* The serving side's answer to the plan, ORDER_SIZE and ORDER_VERIFY. */
struct reply {
    unsigned char pool_key[XFER_REGION_KEY_SIZE];
    char failure[CAUSE_SIZE], mismatch[CAUSE_SIZE];
};

/* Whatever a request may touch is in here, since a failed run leaves requests to end after their caller. */
struct session {
    xfer_agent *agent;
    xfer_peer *peer;
    const xfer_config *config; /* of the agent */
    xfer_team *team;           /* the launcher's, or one that the two sides form for an allreduce */
    xfer_team_info member;
    bool drives;
    double timeout;
    xfer_options post;
    struct plan plan;
    struct order order;
    struct reply reply;
    unsigned char swapped[2][SWAP_MAX]; /* this side's, and the other's */

    enum memory memory; /* of this side */
    char *pool;
    char *image; /* where the CPU reads and writes the pool: itself, or a copy if it is on a GPU */
    xfer_region *local, *remote;
    uint64_t size;             /* being measured */
    char mismatch[CAUSE_SIZE]; /* what --verify found wrong on this side */

    /* Message tests */
    xfer_request **requests;
    atomic_uint_fast64_t arrived; /* active messages; the progress thread may count them */
    atomic_bool checks_arrivals;
    uint64_t awaited; /* also counts signals and atomics */
    /* One-sided tests */
    uint32_t *driver_slots, *server_slots;
    xfer_entry *entries;
    xfer_table *local_table, *remote_table;
    xfer_region *word, *remote_word;
};

/* Tells a polling loop when to give up, and reads the clock too seldom to slow it. */
struct patience {
    unsigned passes;
    double deadline;
};

double now(void);
int milliseconds(double seconds);

/* Takes over the peer, even if it fails. */
struct session *session_open(xfer_agent *agent, xfer_peer *peer, const xfer_config *config, bool drives,
                             double timeout);
/* The same for a launcher's team, in which rank 0 drives and all the others serve. */
struct session *session_open_on_team(xfer_team *team, double timeout);
/* Checks session->plan, and allocates its pool. */
int session_adopt_plan(struct session *session);
/* Returns `status`, or -1 if closing fails. */
int session_close(struct session *session, int status);

/* These bring the start of the pool and of its image into line. */
int session_store(struct session *session, uint64_t length);
int session_load(struct session *session, uint64_t length);

/* The timeout for one pass of a polling loop. */
static inline int session_nap_ms(const struct session *session)
{
    return session->plan.one_cpu ? NAP_MS : 0;
}

/* Fails after the timeout. */
int session_keep_waiting(struct session *session, struct patience *patience);
/* The handle is gone, whatever it returns. */
int session_wait(struct session *session, xfer_request *request, xfer_result *result);
int session_tell(struct session *session, const void *data, size_t length);
int session_hear(struct session *session, void *data, size_t length);
/* Both sides call it, to fill in the other's part of `swapped`. */
int session_swap(struct session *session, size_t length);
/* Every side calls these two. The first gives the driving side's data to the rest. The second gives the
 * driving side the worst of the others' replies. */
int session_announce(struct session *session, void *data, size_t length);
int session_pass_reply(struct session *session);
/* Keeps the first. */
void session_note_mismatch(struct session *session, const char *what, uint64_t index, uint64_t byte);

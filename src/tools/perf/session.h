/* One side of one run: its peer, its pool, and how it waits. */
#pragma once
#include "protocol.h"
#include <stdatomic.h>
#include <xfer.h>

#define ACTIVE_CHANNEL 1
#define SWAP_MAX 256
#define NAP_MS 10

/* Holds all memory that a request may touch, since after a failure requests can outlive the call that posted
 * them. */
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
    struct command command;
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
struct watchdog {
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

/* For a pool on a GPU, these copy `length` bytes from the image to the pool, and back. */
int session_store(struct session *session, uint64_t length);
int session_load(struct session *session, uint64_t length);

/* The timeout for one pass of a polling loop. */
static inline int session_nap_ms(const struct session *session)
{
    return session->plan.one_cpu ? NAP_MS : 0;
}

/* Call it on each pass of a polling loop. It fails once the session's timeout has passed. */
int session_keep_waiting(struct session *session, struct watchdog *watchdog);
/* Waits for the request, and releases it even on failure. */
int session_wait(struct session *session, xfer_request *request, xfer_result *result);
int session_send(struct session *session, const void *data, size_t length);
int session_receive(struct session *session, void *data, size_t length);
/* Both sides call it, to fill in the other's part of `swapped`. */
int session_swap(struct session *session, size_t length);
/* Every side calls these two. The first gives the driving side's data to the rest. The second gives the
 * driving side the worst of the others' replies. */
int session_broadcast(struct session *session, void *data, size_t length);
int session_pass_reply(struct session *session);
/* Records a verification error. Only the first is kept. */
void session_note_mismatch(struct session *session, const char *what, uint64_t index, uint64_t byte);

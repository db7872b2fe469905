/* The engine, which runs a plan. It never waits: it posts requests, its parts, and its driver tells it of the
 * end of each. A blocking call drives it with xfer_wait_any, and a posted collective with xfer_compose. */
#pragma once
#include "team/plan.h"

/* A send takes one part. A receive takes its head, and then its body or the two ends of a copy to the GPU.
 * The rest are for one more copy, and for the abort message. */
#define PARTS_MAX (4 * ROUND_MAX + 4)

struct run {
    xfer_team *team;
    struct plan plan;
    uint64_t signature; /* the driver sets it, from the plan's */
    void *event;        /* a GPU event to wait for first, or NULL */
    bool in_background; /* so its thread has other requests to serve */
    enum { RUN_QUEUED, RUN_GOING, RUN_FAILING } state;
    size_t next;     /* of the actions */
    uint64_t copied; /* of the next action, if that is a copy in slices */
    size_t used, pending;
    xfer_options sending, receiving;
    /* The driver waits for the first `used` + 1. All are NULL before a run and after it. */
    xfer_request *parts[PARTS_MAX];
    struct part {
        const struct action *action; /* NULL unless it is a message between two members */
        const void *head;            /* where it arrives, if it is a head */
    } about[PARTS_MAX];
};

void run_init(struct run *run, xfer_team *team);

/* These return -EINPROGRESS while there are parts to wait for, and then the collective's status. Any failure
 * breaks the team. */

/* `gate` is NULL, or a request that ends when it is this collective's turn. */
int run_start(struct run *run, xfer_request *gate);
int run_resume(struct run *run, size_t index, const xfer_result *result);
/* Takes the cause from xfer_error(). */
int run_abandon(struct run *run, int status);
int run_time_out(struct run *run, int timeout_ms);

/* Frees a team's buffers for heads. With `cancel`, first ends their receives. */
void inboxes_free(xfer_team *team, bool cancel);

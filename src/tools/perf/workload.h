/* A test, as each side performs it. */
#pragma once
#include "session.h"

/* What a sampled round learns about the driving side's post. */
struct probe {
    double posted_at; /* 0 for a call that blocks */
    xfer_result result;
};

struct workload {
    unsigned trips; /* in a round; the figures are for one */
    /* May be NULL. It must not wait for the other side, which may have refused the plan. */
    int (*start)(struct session *session);
    /* Gets ready for session->size. */
    int (*resize)(struct session *session);
    /* The probe is NULL unless the round is sampled. */
    int (*drive)(struct session *session, struct probe *probe);
    /* NULL where the serving side only has to poll. */
    int (*serve)(struct session *session);
    /* Wrong data is no failure of this call: it goes to session_note_mismatch. */
    int (*verify)(struct session *session);
};

extern const struct workload round_trips, windows, active_messages, batches, prepared_batches, fetch_adds,
    signalled_puts, allreduces;

static inline const struct workload *workload_of(const struct plan *plan)
{
    static const struct workload *const by_test[TEST_COUNT] = {
        [TEST_LAT] = &round_trips,      [TEST_BW] = &windows,
        [TEST_AM] = &active_messages,   [TEST_GET] = &batches,
        [TEST_PUT] = &batches,          [TEST_PREPARED] = &prepared_batches,
        [TEST_ATOMIC] = &fetch_adds,    [TEST_SIGNAL] = &signalled_puts,
        [TEST_ALLREDUCE] = &allreduces,
    };
    return by_test[plan->test];
}

/* Waits for a request that the round has just posted. */
static inline int await_posted(struct session *session, xfer_request *request, struct probe *probe)
{
    if (probe)
        probe->posted_at = now();
    return session_wait(session, request, probe ? &probe->result : NULL);
}

static inline int workload_start(struct session *session)
{
    const struct workload *workload = workload_of(&session->plan);
    return workload->start ? workload->start(session) : 0;
}

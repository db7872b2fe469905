/* The traffic that faults interrupt. */
#pragma once
#include "ends.h"
#include <pthread.h>

/* Each moves the whole area. */
enum work { WORK_GET, WORK_PUT, WORK_GATHER, WORK_SCATTER, WORK_SEND, WORKS };
/* Those before it are one-sided. */
#define RMA_WORKS WORK_SEND

int work_try_post(const struct end *end, enum work work, const xfer_options *options, xfer_request **request);
xfer_request *work_post(const struct end *end, enum work work, const xfer_options *options);
/* Returns the status. A read that ends well must have brought the pattern. */
int work_try(const struct end *end, enum work work, int timeout_ms);
int work_try_all(const struct end *end, int timeout_ms);
void work_all(const struct end *end);
errand errand_work_all;

/* Dials, does every work and closes. Returns the first failure, whose sentence is then in `why`. */
struct trial {
    int status;
    char why[512];
};
struct trial run_trial(struct end *end, const struct card *card, int timeout_ms);
struct trial other_run_trial(struct other *other, const struct end *end, int timeout_ms);

/* A thread that repeats one work until it fails or is stopped. */
struct stream {
    const struct end *end;
    enum work work;
    pthread_t thread;
    atomic_uint rounds;
    atomic_bool stopping;
    int status;
    int64_t ended_at;
};

void stream_start(struct stream *stream, const struct end *end, enum work work);
/* Waits until a whole round has passed since this call. */
void stream_await_round(struct stream *stream);
/* These return the status of its last round. */
int stream_join(struct stream *stream);
int stream_stop(struct stream *stream);

/* The same in a child. errand_wait gives the status that ended it. */
void other_stream(struct other *other, enum work work);

/* A different moment of what is going on, each time. */
void sleep_a_little(void);

/* Everything that could wait for a peer, with the ends counted. */
#define PENDING_SENDS 300 /* more than a ring holds */
#define PENDING_REQUESTS (WORKS + 2 + PENDING_SENDS)
struct pending {
    xfer_request *requests[PENDING_REQUESTS];
    atomic_uint ends[PENDING_REQUESTS];
    unsigned char received[8];
};

void pending_post(struct pending *pending, const struct end *end);
/* Each must have ended exactly once by the deadline. Those that need the peer must have this status, and
 * the others this or 0. */
void pending_expect(struct pending *pending, int status, int64_t deadline);

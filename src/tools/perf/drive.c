/* The driving side: it runs the plan at each size, times it and reports the figures. */
#include "report.h"
#include "sides.h"
#include "workload.h"
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

/* Rounds run in laps: each lap costs one command to the serving side and one clock read. The commands also
 * show the serving side that this one is alive. */
#define LAP_SECONDS 0.01
#define SAMPLES_MAX 100000
#define SAMPLED_SHARE 0.25 /* of the rounds that gave the mean */

struct timing {
    uint64_t rounds, lap;
};

static int send_command(struct session *session, int what, uint64_t number)
{
    session->command = (struct command){what, .number = number};
    return session_broadcast(session, &session->command, sizeof session->command);
}

static int receive_reply(struct session *session)
{
    struct reply *reply = &session->reply;
    if (session_pass_reply(session))
        return -1;
    reply->failure[CAUSE_SIZE - 1] = reply->mismatch[CAUSE_SIZE - 1] = '\0';
    return *reply->failure ? fail("the other side failed: %s", reply->failure) : 0;
}

static int run_lap(struct session *session, uint64_t rounds)
{
    const struct workload *workload = workload_of(&session->plan);
    int status = send_command(session, COMMAND_ROUNDS, rounds);
    for (uint64_t i = 0; status == 0 && i < rounds; i++)
        status = workload->drive(session, NULL);
    return status;
}

static double trip_us(const struct session *session, double round_seconds)
{
    return round_seconds * 1e6 / workload_of(&session->plan)->trips;
}

static int time_mean(struct session *session, double seconds, struct timing *timing, struct figures *figures)
{
    clock_t cpu_start = clock();
    double start = now(), end = start;
    *timing = (struct timing){.lap = 1};
    do {
        double lap_start = end;
        if (run_lap(session, timing->lap))
            return -1;
        end = now();
        timing->rounds += timing->lap;
        if (end - lap_start < LAP_SECONDS / 2)
            timing->lap *= 2;
    } while (end - start < seconds);
    figures->cpu_percent = 100 * (double)(clock() - cpu_start) / CLOCKS_PER_SEC / (end - start);
    figures->mean_us = trip_us(session, (end - start) / (double)timing->rounds);
    return 0;
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Percentiles are measured in a separate pass, since reading the clock costs as much as a small message. */
static int time_samples(struct session *session, const struct timing *timing, struct figures *figures)
{
    static double samples[SAMPLES_MAX];
    struct probe probe = {.result.size = sizeof probe.result};
    uint64_t count = (uint64_t)((double)timing->rounds * SAMPLED_SHARE) + 1;
    double posting = 0;
    count = count < SAMPLES_MAX ? count : SAMPLES_MAX;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t lap = count - i < timing->lap ? count - i : timing->lap;
        if (i % timing->lap == 0 && send_command(session, COMMAND_ROUNDS, lap))
            return -1;
        double start = now();
        if (workload_of(&session->plan)->drive(session, &probe))
            return -1;
        samples[i] = now() - start;
        posting += probe.posted_at ? probe.posted_at - start : 0;
    }
    qsort(samples, count, sizeof *samples, ascending);
    figures->p50_us = trip_us(session, samples[count / 2]);
    figures->p99_us = trip_us(session, samples[count * 99 / 100]);
    figures->post_us = posting * 1e6 / (double)count;
    figures->method = probe.result.method ? probe.result.method : "";
    return 0;
}

static int measure(struct session *session, const struct options *options)
{
    const struct workload *workload = workload_of(&session->plan);
    struct figures figures = {.size = session->size, .ranks = session->member.ranks};
    xfer_peer_info peer = {.size = sizeof peer};
    struct timing timing;
    if (send_command(session, COMMAND_SIZE, session->size) || workload->resize(session) ||
        receive_reply(session))
        return -1;
    if (run_lap(session, 1) /* to warm up */ || time_mean(session, options->seconds, &timing, &figures) ||
        time_samples(session, &timing, &figures))
        return -1;
    if (session->plan.verify &&
        (send_command(session, COMMAND_VERIFY, 0) || workload->verify(session) || receive_reply(session)))
        return -1;
    const char *mismatch = *session->mismatch ? session->mismatch : session->reply.mismatch;
    if (checked(xfer_peer_query(session->peer, &peer)))
        return -1;
    figures.provider = peer.provider;
    figures.devices = peer.devices ? peer.devices : "";
    figures.verified = session->plan.verify && !*mismatch;
    if (report(options, &figures))
        return -1;
    return *mismatch ? fail("verification failed at size %" PRIu64 ": %s", session->size, mismatch) : 0;
}

int drive(struct session *session, const struct options *options)
{
    struct plan *plan = &session->plan;
    session->plan = options->plan;
    if (session_adopt_plan(session) || session_broadcast(session, plan, sizeof *plan) ||
        workload_start(session) || receive_reply(session))
        return -1;
    if ((plan_is_batched(plan) || plan->test == TEST_ATOMIC) &&
        checked(xfer_region_import(session->peer, session->reply.pool_key, XFER_REGION_KEY_SIZE,
                                   &session->remote)))
        return -1;
    for (uint64_t size = plan->min_size; session->size < plan->max_size; size *= 2) {
        session->size = size < plan->max_size ? size : plan->max_size;
        if (measure(session, options))
            return -1;
    }
    return send_command(session, COMMAND_END, 0);
}

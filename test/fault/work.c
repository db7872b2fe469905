#include "work.h"
#include <stdio.h>
#include <string.h>
#include <time.h>

#define SMALL_PIECE 512
/* Where a provider emulates native RMA, each piece costs a round trip. */
#define EMULATED_PIECES 16
/* Checking every byte would leave a stream mostly outside its transfers. */
#define SAMPLE_STRIDE (16 * KIB + 1)
#define UNANSWERED_TAG 0xdead

static bool is_read(enum work work)
{
    return work == WORK_GET || work == WORK_GATHER;
}

int work_try_post(const struct end *end, enum work work, const xfer_options *given, xfer_request **request)
{
    xfer_options options = given ? *given : *OPTIONS();
    unsigned direction = is_read(work) ? XFER_READ : XFER_WRITE;
    uint64_t length = end->setup.length;
    options.flags |= end->setup.request_flags;
    if (work == WORK_SEND) {
        options.channel = SINK_CHANNEL;
        return xfer_send(end->peer, 0, end->data, length, &options, request);
    }
    if (work == WORK_GET || work == WORK_PUT)
        return xfer_batch(direction, &(xfer_entry){end->region, 0, end->remote, 0, length}, 1, &options,
                          request);
    bool emulated = testing_native_network() && !testing_rdma();
    uint64_t piece = emulated ? length / EMULATED_PIECES : SMALL_PIECE;
    /* The even pieces and then the odd ones, so that none merge. */
    xfer_entry halves[] = {{end->region, 0, end->remote, 0, piece},
                           {end->region, piece, end->remote, piece, piece}};
    options.local_stride = options.remote_stride = 2 * piece;
    options.repeat = length / (2 * piece);
    return xfer_batch(direction, halves, COUNT_OF(halves), &options, request);
}

xfer_request *work_post(const struct end *end, enum work work, const xfer_options *options)
{
    xfer_request *request = NULL;
    assert_ok(work_try_post(end, work, options, &request));
    return request;
}

int work_try(const struct end *end, enum work work, int timeout_ms)
{
    uint64_t sampled = is_read(work) ? end->setup.length : 0;
    xfer_request *request;
    end_synchronise(end);
    for (uint64_t at = 0; at < sampled; at += SAMPLE_STRIDE)
        end->data[at] = BLANK_BYTE;
    int status = work_try_post(end, work, OPTIONS(.deadline_ms = timeout_ms), &request);
    if (!status)
        status = xfer_wait(request, XFER_FOREVER, NULL);
    if (status)
        pattern_fill(end->data, sampled, AREA_SEED, 0);
    for (uint64_t at = 0; at < sampled; at += SAMPLE_STRIDE)
        assert_pattern(end->data + at, 1, AREA_SEED, at);
    end_synchronise(end);
    return status;
}

int work_try_all(const struct end *end, int timeout_ms)
{
    int status = 0;
    for (enum work work = 0; work < WORKS && !status; work++)
        status = work_try(end, work, timeout_ms);
    return status;
}

void work_all(const struct end *end)
{
    assert_ok(work_try_all(end, PATIENCE_MS));
    assert_pattern(end->data, end->setup.length, AREA_SEED, 0);
    end_synchronise(end);
}

int64_t errand_work_all(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    work_all(end);
    return 0;
}

struct trial run_trial(struct end *end, const struct card *card, int timeout_ms)
{
    struct trial made = {.status = end_try_dial(end, card, timeout_ms)};
    if (!made.status)
        made.status = work_try_all(end, timeout_ms);
    if (made.status)
        snprintf(made.why, sizeof made.why, "%s", xfer_error());
    if (end->remote)
        assert_ok(xfer_region_close(end->remote, 0));
    if (end->peer)
        assert_ok(xfer_peer_close(end->peer, made.status ? XFER_ABORT : 0, PATIENCE_MS));
    return made;
}

static int64_t run_trial_on_parent(struct end *end, struct process *parent, int64_t timeout_ms)
{
    struct card card;
    hear(parent, &card, sizeof card);
    struct trial made = run_trial(end, &card, (int)timeout_ms);
    tell(parent, &made, sizeof made);
    return 0;
}

struct trial other_run_trial(struct other *other, const struct end *end, int timeout_ms)
{
    struct trial made;
    errand_start(other, run_trial_on_parent, timeout_ms);
    tell(other->process, &end->card, sizeof end->card);
    hear(other->process, &made, sizeof made);
    errand_wait(other);
    return made;
}

static void *run_stream(void *argument)
{
    struct stream *stream = argument;
    while (!stream->stopping && !(stream->status = work_try(stream->end, stream->work, PATIENCE_MS)))
        stream->rounds++;
    stream->ended_at = now_ms();
    return NULL;
}

void stream_start(struct stream *stream, const struct end *end, enum work work)
{
    *stream = (struct stream){.end = end, .work = work};
    assert_int_equal(pthread_create(&stream->thread, NULL, run_stream, stream), 0);
    assert_soon(stream->rounds);
}

void stream_await_round(struct stream *stream)
{
    unsigned before = stream->rounds;
    assert_soon(stream->rounds >= before + 2);
}

int stream_join(struct stream *stream)
{
    assert_int_equal(pthread_join(stream->thread, NULL), 0);
    return stream->status;
}

int stream_stop(struct stream *stream)
{
    stream->stopping = true;
    return stream_join(stream);
}

static int64_t stream_until_failure(struct end *end, struct process *parent, int64_t work)
{
    struct stream stream;
    struct end beside = end_beside(end); /* since the parent may be using the first area */
    stream_start(&stream, &beside, (enum work)work);
    barrier(parent);
    int status = stream_join(&stream);
    area_close(&beside);
    return status;
}

void other_stream(struct other *other, enum work work)
{
    errand_start(other, stream_until_failure, work);
    barrier(other->process);
}

void sleep_a_little(void)
{
    static uint64_t state;
    state = state ? state : test_seed();
    nanosleep(&(struct timespec){.tv_nsec = (long)random_below(&state, 3 * MILLISECOND)}, NULL);
}

static void count_end(void *ends, const xfer_result *result)
{
    (void)result;
    ++*(atomic_uint *)ends;
}

void pending_post(struct pending *pending, const struct end *end)
{
    memset(pending, 0, sizeof *pending);
    for (size_t i = 0; i < PENDING_REQUESTS; i++) {
        xfer_options *options = OPTIONS(.on_end = count_end, .context = &pending->ends[i]);
        xfer_request **request = &pending->requests[i];
        options->flags = i == 1 ? XFER_SYNC : 0;
        if (i == 0)
            assert_ok(xfer_recv(end->agent, end->peer, UNANSWERED_TAG, XFER_EXACT_TAG, pending->received,
                                sizeof pending->received, options, request));
        else if (i >= 2 && i < 2 + WORKS)
            *request = work_post(end, (enum work)(i - 2), options);
        else
            *request = post_send(end->peer, UNANSWERED_TAG + 1, end->data, 4 * KIB, options);
    }
}

void pending_expect(struct pending *pending, int status, int64_t deadline)
{
    for (size_t i = 0; i < PENDING_REQUESTS; i++) {
        int ended = xfer_wait(pending->requests[i], ms_until(deadline), NULL);
        if (ended || i < 2)
            assert_status(ended, status);
        assert_int_equal(pending->ends[i], 1);
    }
}

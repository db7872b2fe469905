/* Packets and frames from a network peer, to an agent that has regions, receives and requests pending.
 *
 * Whatever the peer sends, each request ends once, memory is reached only within its rights, and closing
 * frees everything. Buffers are freed as soon as they are given back, so the sanitizer sees a late touch. */
#include "fuzz/frames.h"
#include <stdlib.h>
#include <string.h>

#define JOBS_MAX 24
/* A peer may offer a message of any length, and an allocation that fails is one of the things to test. */
#define MALLOC_MAX MIB

struct job {
    char *buffer;
    xfer_region *local;
    xfer_request *request;
    int statuses[2];
    bool ended;
};

static xfer_agent *agent;
static _Atomic uint64_t time_now = SECOND;
static _Thread_local unsigned mallocs_until_failure;

static struct {
    xfer_peer *peer;
    xfer_region *own[OWN_REGIONS], *theirs, *addressed;
    char *memory[OWN_REGIONS];
    struct job jobs[JOBS_MAX];
    size_t job_count;
    void *placed; /* by the allocator, until the handler gets it */
} run;

/* Time passes only when the input says so, which makes a run repeatable. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    (void)clock;
    *now = clock_timespec(atomic_fetch_add(&time_now, MICROSECOND));
    return 0;
}

void *__real_malloc(size_t length);

void *__wrap_malloc(size_t length)
{
    bool fails = length > MALLOC_MAX || (mallocs_until_failure && !--mallocs_until_failure);
    return fails ? NULL : __real_malloc(length);
}

void fuzz_start(void)
{
    xfer_config config = {.size = sizeof config,
                          .flags = XFER_SINGLE_THREAD,
                          .providers = "shm",
                          .devices = "lo",
                          .rma = "auto",
                          .unexpected_limit = UNEXPECTED_LIMIT_MIN};
    require(!xfer_agent_open(&config, &agent));
}

static void read_parts(const xfer_result *result)
{
    uint64_t length = 0;
    for (size_t i = 0; i < result->part_count; length += result->parts[i++].length)
        if (result->parts[i].length)
            free(exact_copy(result->parts[i].data, result->parts[i].length));
    require(length == result->length);
}

static void job_ended(void *context, const xfer_result *result)
{
    struct job *job = context;
    require(!job->ended);
    job->ended = true;
    if (succeeded(result->status) && result->data)
        read_parts(result);
    require(result->data || result->length <= BUFFER_LENGTH || result->status);
    free(result->data);
    require(!job->local || !xfer_region_close(job->local, 0));
    free(job->buffer);
}

static void *place(void *context, const xfer_result *message)
{
    (void)context;
    require(!run.placed);
    return run.placed = malloc(message->length);
}

static void handle(void *context, const xfer_result *result)
{
    (void)context;
    if (!result->status)
        read_parts(result);
    require(!run.placed || run.placed == result->data);
    free(run.placed);
    run.placed = NULL;
}

static int post_transfer(struct job *job, enum post kind, xfer_options *options)
{
    const xfer_access local = {.size = sizeof local, .flags = XFER_LOCAL};
    const uint64_t half = BUFFER_LENGTH / 2;
    int status = xfer_register(agent, job->buffer, BUFFER_LENGTH, &local, &job->local);
    if (status)
        return status;
    if (kind == POST_GET_BY_ADDRESS)
        return xfer_get(job->local, 0, run.addressed, THEIR_REGION.address, BUFFER_LENGTH, options,
                        &job->request);
    if (kind == POST_PUT)
        return xfer_put(job->local, 0, run.theirs, 8, BUFFER_LENGTH, options, &job->request);
    xfer_entry entries[] = {{job->local, half, run.theirs, 0, half}, {job->local, 0, run.theirs, 500, half}};
    options->statuses = job->statuses;
    options->notice = kind == POST_PUT_NOTICE ? "notice" : NULL;
    options->notice_length = options->notice ? strlen(options->notice) : 0;
    return xfer_batch(kind == POST_GET ? XFER_READ : XFER_WRITE, entries, 2, options, &job->request);
}

static int post_job(struct job *job, enum post kind, xfer_options *options)
{
    const xfer_part parts[] = {{job->buffer + 32, BUFFER_LENGTH - 32}, {NULL, 0}, {job->buffer, 32}};
    options->flags = kind == POST_SEND_SYNC || kind == POST_SEND_PARTS ? XFER_SYNC
                     : kind == POST_RECV_ALLOCATE                      ? XFER_ANY_LENGTH
                                                                       : 0;
    switch (kind) {
    case POST_SEND:
    case POST_SEND_SYNC:
        return xfer_send(run.peer, 1, job->buffer, BUFFER_LENGTH, options, &job->request);
    case POST_SEND_PARTS:
        return xfer_sendv(run.peer, 1, parts, 3, options, &job->request);
    case POST_RECV:
        return xfer_recv(agent, run.peer, 1, XFER_EXACT_TAG, job->buffer, BUFFER_LENGTH, options,
                         &job->request);
    case POST_RECV_ANY:
        return xfer_recvv(agent, NULL, 2, 2, parts, 3, options, &job->request);
    case POST_RECV_ALLOCATE:
        return xfer_recv(agent, run.peer, 0, 0, NULL, 0, options, &job->request);
    default:
        return post_transfer(job, kind, options);
    }
}

static void post(enum post kind, int deadline_ms, xfer_message *claimed)
{
    struct job *job = &run.jobs[run.job_count++];
    *job = (struct job){.buffer = calloc(1, BUFFER_LENGTH)};
    xfer_options options = {.size = sizeof options,
                            .deadline_ms = deadline_ms,
                            .on_end = job_ended,
                            .context = job,
                            .message = claimed};
    int status = post_job(job, kind, &options);
    if (!succeeded(status))
        job_ended(job, &(xfer_result){.status = status});
}

static void probe(void)
{
    const xfer_options claim = {.size = sizeof claim, .flags = XFER_CLAIM};
    xfer_result result = {.size = sizeof result};
    if (succeeded(xfer_probe(agent, NULL, 0, 0, &claim, 0, &result)))
        require(((xfer_message *)handle_object(result.message))->place == MESSAGE_CLAIMED);
}

static xfer_message *oldest_claimed(void)
{
    return list_empty(&agent->messages.claimed)
               ? NULL
               : handle_of(LIST_FIRST(&agent->messages.claimed, xfer_message, node)->slot);
}

static bool may_be_read(enum own_region which)
{
    return which < OWN_WRITE_ONLY;
}

static void deregister(enum own_region which)
{
    if (!run.own[which] || !succeeded(xfer_region_close(run.own[which], 0)))
        return;
    for (size_t at = 0; at < REGION_LENGTH && (which == OWN_READ_ONLY || which == OWN_LOCAL); at++)
        require(run.memory[which][at] == (may_be_read(which) ? 0 : SECRET[at % strlen(SECRET)]));
    free(run.memory[which]);
    run.own[which] = NULL;
}

static void find(void)
{
    xfer_region *region;
    if (succeeded(xfer_region_find(run.peer, "theirs", 0, &region)))
        require(!xfer_region_close(region, 0));
}

static void act(const struct record *record)
{
    unsigned argument = record->argument;
    enum post kind = argument % POSTS;
    switch (record->kind) {
    case SET_PACE:
        network_set_pace(argument % PACES);
        break;
    case PASS_TIME:
        time_now += argument * 10 * MILLISECOND;
        break;
    case FAIL_MALLOC:
        mallocs_until_failure = argument % 8;
        return;
    case POST:
        if (run.job_count < JOBS_MAX)
            post(kind, argument & 128 ? 50 : 0,
                 kind >= POST_RECV && kind < POST_GET ? oldest_claimed() : NULL);
        return;
    case CANCEL:
        if (run.job_count && run.jobs[argument % run.job_count].request)
            require(!xfer_cancel(run.jobs[argument % run.job_count].request));
        return;
    case DEREGISTER:
        deregister(argument % OWN_REGIONS);
        return;
    case FIND:
        find();
        return;
    case PROBE:
        probe();
        return;
    case SET_HANDLER:
        succeeded(xfer_set_handler(agent, argument / 2 % 2, argument % 2 ? handle : NULL, NULL));
        return;
    default:
        succeeded(xfer_peer_close_after(run.peer, argument % 4, 0));
    }
    xfer_progress(agent, 0);
}

static void open_regions(void)
{
    static const unsigned flags[OWN_REGIONS] = {RIGHTS, RIGHTS | XFER_BY_ADDRESS, XFER_READ, XFER_WRITE,
                                                XFER_LOCAL};
    for (enum own_region which = 0; which < OWN_REGIONS; which++) {
        xfer_access access = {.size = sizeof access, .flags = flags[which], .name = which ? NULL : "ours"};
        run.memory[which] = calloc(1, REGION_LENGTH);
        for (size_t at = 0; at < REGION_LENGTH && !may_be_read(which); at += strlen(SECRET))
            memcpy(run.memory[which] + at, SECRET, sizeof SECRET - 1);
        require(!xfer_register(agent, run.memory[which], REGION_LENGTH, &access, &run.own[which]));
        aliases[which] = ((xfer_region *)handle_object(run.own[which]))->id;
    }
    aliases[ALIAS_ADDRESS] = (uintptr_t)run.memory[OWN_ADDRESSABLE];
    xfer_region *theirs;
    require(!region_of_peer(handle_object(run.peer), &THEIR_REGION, &theirs));
    require(!region_open_remote(theirs, &run.theirs));
    require(!xfer_region_find(run.peer, NULL, 0, &run.addressed));
}

static void pass_time(void)
{
    for (int pass = 0; pass < 1000 && xfer_progress(agent, 0); pass++)
        continue;
    time_now += SECOND;
    xfer_progress(agent, 0);
}

static void close_everything(void)
{
    xfer_peer *peer = handle_object(run.peer);
    mallocs_until_failure = 0;
    peer->life.hung_up = true;
    peer_lose(peer, -ECONNRESET, "the input has ended");
    for (int turns = 0; peer->life.state != PEER_QUIET; turns++) {
        require(turns < 8);
        pass_time();
    }
    for (xfer_message *message; (message = oldest_claimed());) {
        xfer_options options = {.size = sizeof options, .message = message};
        require(!xfer_recv(agent, NULL, 0, 0, NULL, 0, &options, NULL));
    }
    pass_time();
    for (struct job *job = run.jobs; job < run.jobs + run.job_count; job++) {
        /* Only a receive from any peer outlives this one. */
        require(job->ended || !((xfer_request *)handle_object(job->request))->result.peer);
        require(!job->request ||
                (!xfer_cancel(job->request) && xfer_wait(job->request, 0, NULL) != -EINPROGRESS));
        require(job->ended);
    }
    require(!xfer_region_close(run.theirs, 0) && !xfer_region_close(run.addressed, 0));
    require(!xfer_peer_close(run.peer, XFER_ABORT, 0));
    for (enum own_region which = 0; which < OWN_REGIONS; which++)
        deregister(which);
    network_finish();
    require(!agent->requests && !run.placed && list_empty(&agent->peers) && list_empty(&agent->regions.own));
    timer_clear(&agent->loop.timers,
                &agent->transports.net.spare_review); /* the one that outlives the peers */
    require(!agent->transports.net.packets_used && !agent->loop.timers.first);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    if (!length)
        return 0;
    struct input input = {data + 1, length - 1};
    memset(&run, 0, sizeof run);
    run.peer = handle_of(network_connect(agent, data[0], &input)->slot);
    open_regions();
    require(!xfer_set_handler(agent, 0, NULL, NULL) &&
            !xfer_set_handler(agent, HANDLER_CHANNEL, handle, NULL));
    require(!xfer_set_allocator(agent, XFER_MEMORY_HOST, data[0] & WITH_ALLOCATOR ? place : NULL, NULL));
    for (;;) {
        struct input rest = input;
        struct record record;
        if (!input_take(&rest, KINDS, &record))
            break;
        if (record.kind <= BREAK_LINK) {
            xfer_progress(agent, 0);
        } else {
            input = rest;
            act(&record);
        }
    }
    close_everything();
    return 0;
}

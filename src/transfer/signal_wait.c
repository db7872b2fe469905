/* Waiting for a word of our own. A peer on this host changes it without sending a frame, so the loop polls
 * it. */
#include "transfer/gpu_word.h"
#include <stdlib.h>

#define FIRST_READ_MS 100

struct watch {
    struct source source;
    xfer_region *region;
    xfer_peer *from;
    const _Atomic uint64_t *word;
    struct gpu_word *on_gpu; /* which `word` then points into */
    uint64_t last_read;      /* the number of the first that began once there was no hope, or 0 */
    uint64_t value, seen;
    bool told;
    xfer_request *request; /* NULL for a call that blocks */
    struct task end;       /* a source cannot remove itself while it is being polled */
};

/* A last signal counts, so it takes a fresh read to give up. */
static bool is_over_on_gpu(struct watch *watch, bool hopeless)
{
    const struct gpu_word *word = watch->on_gpu;
    if (hopeless && !watch->last_read)
        watch->last_read = word->reads_begun + 1;
    return word->status || (word->reads_ended && watch->seen >= watch->value) ||
           (hopeless && word->reads_ended >= watch->last_read);
}

static bool has_read_gpu(void *argument)
{
    const struct gpu_word *word = argument;
    return word->reads_ended || word->status;
}

static bool is_over(void *argument)
{
    struct watch *watch = argument;
    bool hopeless = watch->region->withdrawn || (watch->from && watch->from->status);
    watch->seen = *watch->word;
    return watch->on_gpu ? is_over_on_gpu(watch, hopeless) : watch->seen >= watch->value || hopeless;
}

/* The change counts as work, so that another thread that drives the loop wakes the one that waits. */
static bool poll_word(struct source *source)
{
    struct watch *watch = CONTAINER(source, struct watch, source);
    bool was_told = watch->told;
    watch->told = (was_told && watch->request) || is_over(watch);
    if (watch->told && watch->request)
        task_queue(&watch->region->agent->loop.deferred, &watch->end);
    return watch->told && !was_told;
}

static int arm_word(struct source *source)
{
    struct watch *watch = CONTAINER(source, struct watch, source);
    return !watch->told && is_over(watch) ? -EAGAIN : 0;
}

static int outcome(const struct watch *watch)
{
    if (watch->seen >= watch->value)
        return 0;
    if (watch->on_gpu && watch->on_gpu->status)
        return fail(watch->on_gpu->status, "GPU %s could not read the signal word",
                    device_pci(watch->region->device));
    if (watch->region->withdrawn)
        return fail(-ESTALE, "the region of the signal word is being closed");
    if (watch->from && watch->from->status)
        return peer_refuse(watch->from);
    error_set_constant("the signal word has not reached that value yet");
    return -EINPROGRESS;
}

static int check(const xfer_region *region, uint64_t offset)
{
    if (region->peer)
        return fail(-EINVAL, "the signal word to wait for must be in a region of your own");
    if (!region_covers(region, offset, sizeof(uint64_t)))
        return fail(-ERANGE, "the signal word, at offset %llu, lies outside the region",
                    (unsigned long long)offset);
    if (region->device && leaves_gpus_to_nics(region->agent))
        return fail(-ENOTSUP, "the signal word is GPU memory, which XFER_NIC_ONLY leaves to NICs");
    if ((region->address + offset) % sizeof(uint64_t))
        return fail(-EINVAL, "the address of the signal word is not a multiple of 8");
    return 0;
}

static int begin(struct watch *watch, xfer_region *region, uint64_t offset, uint64_t value,
                 const xfer_peer *from_handle)
{
    xfer_peer *from;
    int status = peer_or_any(region->agent, from_handle, &from);
    if (status || (status = check(region, offset)))
        return status;
    struct gpu_word *on_gpu = region->device ? gpu_word_open(region, offset, value) : NULL;
    if (region->device && !on_gpu)
        return fail_memory();
    *watch = (struct watch){.source = {.poll = poll_word, .arm = arm_word},
                            .region = region,
                            .from = from ? peer_get(from) : NULL,
                            .word = on_gpu ? &on_gpu->value
                                           : (const _Atomic uint64_t *)(uintptr_t)(region->address + offset),
                            .on_gpu = on_gpu,
                            .value = value};
    region->uses++;
    /* Last, so that it looks at the word only after each peer has been told to ring our doorbell. */
    list_append(&region->agent->loop.sources, &watch->source.node);
    return 0;
}

static void finish(struct watch *watch)
{
    list_remove(&watch->source.node);
    if (watch->on_gpu)
        gpu_word_close(watch->on_gpu);
    region_put(watch->region);
    if (watch->from)
        peer_put(watch->from);
}

int xfer_signal_wait(xfer_region *handle, uint64_t offset, uint64_t value, xfer_peer *from, int timeout_ms,
                     uint64_t *seen)
{
    xfer_region *region;
    struct watch watch;
    int status = handle_enter(handle, "the region of the signal word", &region);
    if (status)
        return status;
    xfer_agent *agent = region->agent;
    if ((status = begin(&watch, region, offset, value, from)))
        return agent_leave(agent, status);
    /* Or a caller that polls would never see the word. */
    if (!loop_wait(&agent->loop, is_over, &watch, timeout_ms) && watch.on_gpu &&
        loop_wait(&agent->loop, has_read_gpu, watch.on_gpu, FIRST_READ_MS))
        is_over(&watch);
    status = outcome(&watch);
    if (seen)
        *seen = watch.seen;
    finish(&watch);
    return agent_leave(agent, status);
}

static void finish_request(xfer_request *request)
{
    request->result.previous = request->watch->seen;
    list_remove(&request->watch->end.node);
    finish(request->watch);
    free(request->watch);
}

static const struct stage watching = {NULL, finish_request};

static void end_request(struct task *task)
{
    struct watch *watch = CONTAINER(task, struct watch, end);
    int status = outcome(watch);
    if (status)
        request_fail(watch->request, status);
    else
        request_end(watch->request);
}

/* The request has no peer, so that a graceful close does not wait for it, and a last signal still counts. */
int xfer_signal_wait_start(xfer_region *handle, uint64_t offset, uint64_t value, xfer_peer *from,
                           const xfer_options *options, xfer_request **posted)
{
    xfer_options copy;
    xfer_region *region;
    int status = options_read(&options, &copy, 0, __func__);
    if (status || (status = handle_enter(handle, "the region of the signal word", &region)))
        return status;
    xfer_agent *agent = region->agent;
    if (agent->closing)
        return agent_leave(agent, fail(-ESHUTDOWN, "the agent is being closed"));
    struct watch *watch = malloc(sizeof *watch);
    status = watch ? begin(watch, region, offset, value, from) : fail_memory();
    if (!status && !(watch->request = request_create(agent, NULL, &watching))) {
        finish(watch);
        status = -ENOMEM;
    }
    if (status) {
        free(watch);
        return agent_leave(agent, status);
    }
    task_init(&watch->end, end_request);
    watch->request->watch = watch;
    request_accept(watch->request, options, posted);
    agent->loop.stirred = true; /* a thread that sleeps has not armed this source */
    if (is_over(watch))
        end_request(&watch->end);
    return agent_leave(agent, 0);
}

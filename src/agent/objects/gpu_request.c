#include "agent/objects/gpu_request.h"
#include <stdlib.h>

/* Long enough that a GPU which is only busy causes no warning. */
#define OVERDUE_WARNING_TIME SECOND

static void copy_ended(struct copy_group *group, int status)
{
    xfer_request *request = CONTAINER(group, xfer_request, gpu.copies);
    if (copy_group_is_idle(group))
        request->gpu.is_all_that_is_left = false;
    if (request->result.status) {
        if (!request->ops_in_flight)
            request_end(request);
    } else if (status && status != -ECANCELED) {
        request_fail(request, status);
    } else {
        request->gpu.resume(request);
    }
}

void request_init_gpu(xfer_request *request)
{
    copy_group_init(&request->gpu.copies, &request->ops_in_flight, copy_ended);
    list_init(&request->gpu.parked);
    list_init(&request->gpu.event_node);
}

void request_explain_copies(const xfer_request *request)
{
    const struct gpu_copy *copy = LIST_FIRST(&request->gpu.copies.running, struct gpu_copy, group_node);
    if (!request->result.status)
        error_set_constant("the request has not ended yet: a GPU has not finished a copy for it");
    else
        error_set("%s, but it cannot end until GPU %s has finished a copy that uses its buffer",
                  request->error ? request->error : "the request has failed", device_pci(copy->device));
}

static void warn_overdue(struct timer *timer)
{
    const xfer_request *request = CONTAINER(timer, xfer_request, timer);
    if (copy_group_is_idle(&request->gpu.copies))
        return;
    request_explain_copies(request);
    log_line(&request->agent->settings.log, XFER_LOG_WARN, "%s", xfer_error());
}

void request_stop_gpu_work(xfer_request *request)
{
    list_remove(&request->gpu.event_node);
    if (copy_group_is_idle(&request->gpu.copies))
        return;
    copy_group_recall(&request->gpu.copies);
    timer_set(&request->agent->loop.timers, &request->timer, clock_now() + OVERDUE_WARNING_TIME,
              warn_overdue);
}

void request_refuse_staging(xfer_request *request, const char *why)
{
    request_fail(
        request,
        fail(-ENOTSUP,
             "XFER_REQUIRE=gpudirect forbids copying GPU memory through the host, and with peer %s %s",
             request->result.peer->name, why));
}

void request_set_devices(xfer_request *request, const uint8_t *devices)
{
    for (size_t i = 0; i < request->piece_count; i++) {
        request->pieces[i].device = devices[i];
        request->flags |= devices[i] ? ON_GPU : 0;
    }
}

xfer_memory request_memory(const xfer_request *request)
{
    return request->flags & ON_GPU
               ? device_memory(cursor_device(cursor_over(request->pieces, request->piece_count)))
               : XFER_MEMORY_HOST;
}

int request_open_staging(xfer_request *request, struct staging_window *window)
{
    struct staging *staging = request->gpu.staging = malloc(sizeof *staging);
    if (!staging)
        return fail_memory();
    staging_init(staging, &request->agent->gpus, &request->gpu.copies, window);
    staging_read_from(staging, request->cursor, UINT64_MAX, NULL);
    return 0;
}

void request_close_staging(xfer_request *request)
{
    if (request->gpu.staging)
        staging_clear(request->gpu.staging);
    free(request->gpu.staging);
    request->gpu.staging = NULL;
}

static int query_event(const xfer_request *request)
{
    return kind_driver(request->gpu.event_kind)->query_event(request->gpu.event);
}

static int query_as(xfer_request *request, xfer_memory kind)
{
    int status = gpus_require(&request->agent->gpus, kind);
    request->gpu.event_kind = kind;
    return status ? status : query_event(request);
}

/* With host buffers, the event belongs to the first driver that the program has started. */
static int query_as_any(xfer_request *request)
{
    unsigned kinds = request->agent->gpus.kinds ? request->agent->gpus.kinds : 1U << XFER_MEMORY_CUDA;
    int status = -ENODEV;
    for (; kinds && status == -ENODEV; kinds &= kinds - 1)
        status = query_as(request, (xfer_memory)__builtin_ctz(kinds));
    return status;
}

int gpu_event_check(xfer_request *request, void *event, xfer_memory memory, bool *waits)
{
    request->gpu.event = event;
    int status = memory == XFER_MEMORY_HOST ? query_as_any(request) : query_as(request, memory);
    *waits = status == -EINPROGRESS;
    return *waits ? 0 : status;
}

/* Events are polled. One of our streams could wait for them, but that would take a slot for as long. */
static bool poll_events(struct source *source)
{
    xfer_agent *agent = CONTAINER(source, xfer_agent, gpu_events);
    bool started = false;
    LIST_EACH (request, &agent->awaiting_gpu, xfer_request, gpu.event_node) {
        int status = query_event(request);
        if (status == -EINPROGRESS)
            continue;
        list_remove(&request->gpu.event_node);
        started = true;
        if (status)
            request_fail(request, status);
        else
            request->gpu.resume(request);
    }
    return started;
}

static int arm_events(struct source *source)
{
    return list_empty(&CONTAINER(source, xfer_agent, gpu_events)->awaiting_gpu) ? 0 : -EBUSY;
}

void gpu_event_await(xfer_request *request, void (*start)(xfer_request *))
{
    xfer_agent *agent = request->agent;
    request->gpu.resume = start;
    list_append(&agent->awaiting_gpu, &request->gpu.event_node);
    if (!agent->gpu_events.poll) {
        agent->gpu_events = (struct source){.poll = poll_events, .arm = arm_events};
        list_append(&agent->loop.sources, &agent->gpu_events.node);
    }
    agent->loop.stirred = true;
}

#include "memory/kind/gpu.h"
#include "memory/kind/copier.h"
#include <stdio.h>

static void run_call(struct offload *offload)
{
    struct gpu_call *call = CONTAINER(offload, struct gpu_call, offload);
    if ((call->status = call->run(call)))
        snprintf(call->reason, sizeof call->reason, "%s", xfer_error());
}

static void end_call(struct offload *offload)
{
    struct gpu_call *call = CONTAINER(offload, struct gpu_call, offload);
    call->gpus->calls--;
    call->ended(call, call->status ? fail(call->status, "%s", call->reason) : 0);
}

void gpus_call(struct gpus *gpus, struct gpu_call *call)
{
    call->offload = (struct offload){.run = run_call, .ended = end_call, .urgent = !call->only_tidies};
    call->gpus = gpus;
    gpus->calls++;
    if (!offload_start(&gpus->offloads, &call->offload))
        return;
    run_call(&call->offload);
    gpus_join_loop(gpus);
    list_append(&gpus->calls_made, &call->offload.node);
    gpus->any_ended = gpus->loop->stirred = true;
}

static bool report_ended(struct source *source)
{
    struct gpus *gpus = CONTAINER(source, struct gpus, source);
    struct list copies;
    list_init(&copies);
    lock_take(&gpus->lock);
    list_splice(&copies, &gpus->ended_copies);
    gpus->any_ended = false;
    lock_release(&gpus->lock);
    while (!list_empty(&copies))
        gpu_copy_report(LIST_POP(&copies, struct gpu_copy, queue_node));
    while (!list_empty(&gpus->calls_made))
        end_call(LIST_POP(&gpus->calls_made, struct offload, node));
    return true;
}

static int arm(struct source *source)
{
    return CONTAINER(source, struct gpus, source)->any_ended ? -EAGAIN : 0;
}

void gpus_join_loop(struct gpus *gpus)
{
    if (!list_linked(&gpus->source.node))
        list_append(&gpus->loop->sources, &gpus->source.node);
}

void gpus_open(struct gpus *gpus, struct loop *loop, unsigned allowed)
{
    *gpus = (struct gpus){
        .allowed = allowed, .loop = loop, .source = {.only_if = &gpus->any_ended, report_ended, arm}};
    list_init(&gpus->source.node);
    list_init(&gpus->calls_made);
    list_init(&gpus->copies);
    list_init(&gpus->ended_copies);
    offloads_init(&gpus->offloads, loop);
    for (xfer_memory kind = XFER_MEMORY_HOST + 1; kind < MEMORY_KINDS; kind++)
        if (allowed & 1U << kind && !kind_load(kind))
            gpus->kinds |= 1U << kind;
}

void gpus_close(struct gpus *gpus)
{
    while (gpus->calls) {
        offloads_finish(&gpus->offloads);
        report_ended(&gpus->source);
    }
    offloads_finish(&gpus->offloads);
    copiers_close(gpus);
}

int gpus_require(const struct gpus *gpus, xfer_memory kind)
{
    if (gpus->kinds & 1U << kind)
        return 0;
    if (!(gpus->allowed & 1U << kind))
        return fail(-ENOTSUP, "this agent takes no %s memory: see XFER_MEMORY_KINDS and XFER_HOST_MEMORY",
                    memory_kinds[kind].title);
    int status = kind_load(kind);
    return status ? status
                  : fail(-ENODEV, "the %s driver could not be loaded when this agent was opened",
                         memory_kinds[kind].title);
}

int gpus_locate(const struct gpus *gpus, const void *address, uint64_t length, unsigned *device)
{
    *device = 0;
    for (xfer_memory kind = XFER_MEMORY_HOST + 1; kind < MEMORY_KINDS && !*device; kind++) {
        unsigned number = 0;
        int status = gpus->kinds & 1U << kind ? kind_driver(kind)->locate(address, length, &number) : 0;
        if (status)
            return status;
        *device = number ? device_make(kind, number) : 0;
    }
    return 0;
}

int gpus_refuse_close(const struct gpus *gpus)
{
    if (list_empty(&gpus->copies))
        return fail(-EBUSY, "a call into a GPU's driver has not returned");
    return fail(-EBUSY, "GPU %s has not finished a copy, which cannot be stopped",
                device_pci(LIST_FIRST(&gpus->copies, struct gpu_copy, agent_node)->device));
}

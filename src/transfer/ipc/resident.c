#include "transfer/ipc/indexed.h"
#include "transfer/ipc/ipc.h"
#include <stdlib.h>

static size_t bytes_of(const struct resident *resident)
{
    return resident->table.count * sizeof *resident->spans;
}

static int free_spans(struct gpu_call *call)
{
    const struct resident *resident = CONTAINER(call, struct resident, call);
    device_driver(resident->device)
        ->free(device_number(resident->device), (void *)(uintptr_t)resident->table.spans);
    return 0;
}

static void freed(struct gpu_call *call, int status)
{
    (void)status;
    free(CONTAINER(call, struct resident, call));
}

static void destroy(struct resident *resident)
{
    resident->call = (struct gpu_call){.run = free_spans, .ended = freed, .only_tidies = true};
    if (resident->table.spans)
        gpus_call(resident->gpus, &resident->call);
    else
        free(resident);
}

static void end_upload(struct resident *resident)
{
    resident->state = resident->staging.status ? RESIDENT_FAILED : RESIDENT_READY;
    /* The transfers may be to several peers. */
    while (!list_empty(&resident->waiting)) {
        struct outgoing *outgoing = LIST_POP(&resident->waiting, struct outgoing, node);
        outbox_add(request_of(outgoing)->result.peer, QUEUE_TRANSFERS, outgoing, false);
    }
    if (resident->dropped)
        destroy(resident);
}

static void note_outcome(struct resident *resident, int status)
{
    if (status && !resident->staging.status) {
        resident->staging.status = status;
        log_line(&CONTAINER(resident->gpus, xfer_agent, gpus)->settings.log, XFER_LOG_WARN,
                 "a table stays on the host, so its batches take longer to post: %s", xfer_error());
    }
    if (copy_group_is_idle(&resident->copies))
        end_upload(resident);
}

static void uploaded(struct copy_group *group, int status)
{
    note_outcome(CONTAINER(group, struct resident, copies), status);
}

static int allocate(struct gpu_call *call)
{
    struct resident *resident = CONTAINER(call, struct resident, call);
    void *memory;
    int status = device_driver(resident->device)
                     ->allocate(device_number(resident->device), bytes_of(resident), &memory);
    resident->table.spans = status ? 0 : (uintptr_t)memory;
    return status;
}

static void upload(struct gpu_call *call, int status)
{
    struct resident *resident = CONTAINER(call, struct resident, call);
    struct piece to = {(char *)(uintptr_t)resident->table.spans, bytes_of(resident),
                       .device = resident->device};
    struct cursor cursor = cursor_over(&to, 1);
    if (!status)
        status = staging_scatter(&resident->staging, &cursor, resident->spans, to.length);
    free(resident->spans);
    note_outcome(resident, status);
}

struct resident *resident_find(const xfer_table *table, unsigned device)
{
    struct resident *resident = table->residents;
    while (resident && resident->device != device)
        resident = resident->next;
    return resident;
}

struct resident *resident_create(xfer_table *table, unsigned device)
{
    struct resident *resident = malloc(sizeof *resident);
    struct memory_span *spans = resident ? reallocarray(NULL, table->count, sizeof *spans) : NULL;
    if (!spans) {
        free(resident);
        return NULL;
    }
    for (size_t i = 0; i < table->count; i++) {
        const struct span *span = &table->spans[i];
        uint64_t base = table->peer ? region_view(span->region, device)->address : span->region->address;
        spans[i] =
            (struct memory_span){base + span->offset, span->stride, span->length, span->first, span->count};
    }
    *resident = (struct resident){.next = table->residents,
                                  .gpus = &table->agent->gpus,
                                  .device = device,
                                  .table = {0, (uint32_t)table->count, table->blocks_per_span},
                                  .spans = spans,
                                  .call = {.run = allocate, .ended = upload}};
    list_init(&resident->waiting);
    copy_group_init(&resident->copies, &resident->pending, uploaded);
    staging_init(&resident->staging, resident->gpus, &resident->copies, NULL);
    gpus_call(resident->gpus, &resident->call);
    return table->residents = resident;
}

void residents_drop(xfer_table *table)
{
    while (table->residents) {
        struct resident *resident = table->residents;
        table->residents = resident->next;
        resident->dropped = true;
        if (resident->state != RESIDENT_UPLOADING)
            destroy(resident);
    }
}

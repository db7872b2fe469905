#include "transfer/ipc/indexed.h"
#include "transfer/fence.h"
#include "transfer/ipc/ipc.h"
#include <stdlib.h>

struct indexed_batch {
    xfer_table *local, *remote;
    unsigned device;
    size_t copy_count; /* that are built, and have not been started */
    struct ipc_copy *copies[];
};

static bool has_failed(const xfer_table *table, unsigned device)
{
    const struct resident *resident = resident_find(table, device);
    return resident && resident->state == RESIDENT_FAILED;
}

static bool suits_a_kernel(xfer_table *table, unsigned device)
{
    return table->shortest && table->longest <= INDEXED_BLOCK_MAX && table->count <= INDEXED_SPANS_MAX &&
           !has_failed(table, device) && table_list_regions(table);
}

static bool local_regions_suit(const xfer_table *table, unsigned device)
{
    for (size_t i = 0; i < table->region_count; i++)
        if (table->regions[i]->device != device || table->regions[i]->withdrawn)
            return false;
    return true;
}

/* Few peers on other hosts can be mapped, so there it must be known already. */
static bool remote_regions_suit(const xfer_table *table, unsigned device, unsigned right)
{
    bool on_this_host = as_shm(table->peer->transport);
    for (size_t i = 0; i < table->region_count; i++) {
        const xfer_region *region = table->regions[i];
        const struct view *view = region_find_view(region, device);
        if (!(region->flags & right) || !region_may_be_viewed(region, device) ||
            !(on_this_host || region->grant.views) || (view && view->state == VIEW_OPEN && view->foreign))
            return false;
    }
    return true;
}

static uint32_t index_at(const struct table_pick *pick, uint32_t entry)
{
    return pick->indices ? pick->indices[entry] : entry;
}

/* Returns false if an index lies outside its table. */
static bool copy_indices(struct memory_pair *pairs, struct table_pick to, struct table_pick from,
                         uint32_t first, uint32_t count)
{
    uint32_t highest_to = 0, highest_from = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct memory_pair pair = {index_at(&to, first + i), index_at(&from, first + i)};
        highest_to = MAX(highest_to, pair.to);
        highest_from = MAX(highest_from, pair.from);
        pairs[i] = pair;
    }
    return highest_to < to.table->blocks && highest_from < from.table->blocks;
}

/* Returns false if the blocks of a pair differ in length. */
static bool measure(struct gpu_copy *copy, const xfer_table *to, const xfer_table *from)
{
    struct memory_submission *submission = &copy->submission;
    const struct span *target = to->spans, *source = from->spans;
    if (to->shortest == to->longest && from->shortest == from->longest && to->longest == from->longest) {
        submission->longest = to->longest;
        submission->length = submission->count * to->longest;
        return true;
    }
    for (size_t i = 0; i < submission->count; i++) {
        target = table_span_of(to, copy->pairs[i].to, target);
        source = table_span_of(from, copy->pairs[i].from, source);
        if (target->length != source->length)
            return false;
        submission->length += target->length;
        submission->longest = MAX(submission->longest, target->length);
    }
    return true;
}

static bool build_copies(struct batch *batch, const struct table_pick *to, const struct table_pick *from,
                         uint32_t count)
{
    struct indexed_batch *indexed = batch->request->transfer.indexed;
    for (uint32_t first = 0; first < count; first += SLOT_PAIRS) {
        uint32_t pairs = MIN(count - first, SLOT_PAIRS);
        struct ipc_copy *copy =
            ipc_copy_create(batch->request, indexed->device, howmany(pairs, SLOT_PAIRS / SLOT_COPIES),
                            indexed->remote->region_count);
        if (!copy)
            return false;
        indexed->copies[indexed->copy_count++] = copy;
        copy->copy.submission.count = pairs;
        if (!copy_indices(copy->copy.pairs, *to, *from, first, pairs) ||
            !measure(&copy->copy, to->table, from->table))
            return false;
        batch->length += copy->copy.submission.length;
    }
    return true;
}

bool indexed_take(struct batch *batch, const struct table_pick *local, const struct table_pick *remote,
                  uint32_t count)
{
    xfer_request *request = batch->request;
    xfer_region *first = local->table->spans->region;
    unsigned device = first->device;
    if (count < INDEXED_ENTRIES_MIN || !device || batch->options->repeat > 1 ||
        !request->result.peer->transport || request->result.peer->transfers.methods[0] != &ipc_method ||
        !gpus_have_kernels(&request->agent->gpus, device) || !suits_a_kernel(local->table, device) ||
        !suits_a_kernel(remote->table, device) || !local_regions_suit(local->table, device) ||
        !remote_regions_suit(remote->table, device, batch->right))
        return false;
    struct indexed_batch *indexed =
        malloc(sizeof *indexed + howmany(count, SLOT_PAIRS) * sizeof(struct ipc_copy *));
    if (!indexed)
        return false;
    *indexed = (struct indexed_batch){table_get(local->table), table_get(remote->table), .device = device};
    request->transfer.indexed = indexed;
    bool write = batch->right == XFER_WRITE;
    if (!build_copies(batch, write ? remote : local, write ? local : remote, count)) {
        indexed_drop(request);
        batch->length = 0;
        return false;
    }
    request->flags |= ON_GPU;
    batch->local = first;
    return true;
}

void indexed_drop(xfer_request *request)
{
    struct indexed_batch *indexed = request->transfer.indexed;
    if (!indexed)
        return;
    while (indexed->copy_count)
        ipc_copy_free(indexed->copies[--indexed->copy_count]);
    table_put(indexed->local);
    table_put(indexed->remote);
    free(indexed);
    request->transfer.indexed = NULL;
}

/* Makes the pieces after all, so that any method can move them, or say why it cannot. */
static int make_pieces(xfer_request *request)
{
    const struct indexed_batch *indexed = request->transfer.indexed;
    uint32_t count = (uint32_t)request->batch.entries;
    bool write = request->transfer.write;
    uint32_t *to = reallocarray(NULL, count, 2 * sizeof *to), *from = to + count;
    if (!to)
        return fail_memory();
    for (uint32_t i = 0; i < count; i++) {
        struct memory_pair pair = indexed->copies[i / SLOT_PAIRS]->copy.pairs[i % SLOT_PAIRS];
        to[i] = pair.to;
        from[i] = pair.from;
    }
    struct batch batch = {request, &default_options, .next = request->pieces,
                          .right = write ? XFER_WRITE : XFER_READ};
    request->agent->transfers.begun++;
    int status = table_add_blocks(&batch, &(struct table_pick){indexed->local, write ? from : to},
                                  &(struct table_pick){indexed->remote, write ? to : from}, count);
    request->piece_count = (size_t)(batch.next - request->pieces);
    free(to);
    return status;
}

static enum step fall_back(xfer_request *request)
{
    int status = make_pieces(request);
    indexed_drop(request);
    if (status)
        request_fail(request, status);
    else
        transfer_start(request);
    return STEP_DONE;
}

/* These two return whether it can go on, and set *park_on if it must first wait. */
static bool open_views(const xfer_table *table, unsigned device, struct list **park_on)
{
    for (size_t i = 0; i < table->region_count; i++) {
        xfer_region *region = table->regions[i];
        grant_request(region);
        struct view *view = region->grant.state == GRANT_HELD ? region_view(region, device) : NULL;
        if (region->grant.state == GRANT_REQUESTED)
            *park_on = &region->grant.waiting;
        else if (view && view->state == VIEW_OPENING)
            *park_on = &view->waiting;
        else if (!view || view->foreign)
            return false;
    }
    return true;
}

static bool make_resident(xfer_table *table, unsigned device, struct list **park_on)
{
    struct resident *resident = resident_find(table, device);
    if (!resident && !(resident = resident_create(table, device)))
        return false;
    if (resident->state == RESIDENT_UPLOADING)
        *park_on = &resident->waiting;
    return resident->state != RESIDENT_FAILED;
}

static void start_copies(xfer_request *request)
{
    struct indexed_batch *indexed = request->transfer.indexed;
    struct memory_table ours = resident_find(indexed->local, indexed->device)->table,
                        theirs = resident_find(indexed->remote, indexed->device)->table;
    for (size_t i = 0; i < indexed->copy_count; i++) {
        struct ipc_copy *copy = indexed->copies[i];
        copy->copy.submission.to = request->transfer.write ? theirs : ours;
        copy->copy.submission.from = request->transfer.write ? ours : theirs;
        for (size_t j = 0; j < indexed->remote->region_count; j++)
            ipc_copy_hold(copy, indexed->remote->regions[j]->grant.views);
        ipc_copy_start(copy);
    }
    indexed->copy_count = 0;
    request->transfer.method = request->result.peer->transfers.methods;
    request->transfer.issued = true;
    request->result.method = ipc_method.name;
}

static enum step step(xfer_peer *peer, struct outgoing *outgoing)
{
    xfer_request *request = request_of(outgoing);
    const struct indexed_batch *indexed = request->transfer.indexed;
    struct list *park_on = NULL;
    if (request->transfer.write && (fence_is_pending(peer) || peer->transfers.gpus.holds_writes))
        return fall_back(request);
    bool goes_on = gpu_access_begin(peer) && open_views(indexed->remote, indexed->device, &park_on) &&
                   (park_on || (make_resident(indexed->local, indexed->device, &park_on) &&
                                make_resident(indexed->remote, indexed->device, &park_on)));
    if (goes_on)
        ipc_prepare_signal(request, indexed->device);
    if (goes_on && !park_on)
        start_copies(request);
    gpu_access_end(peer);
    return !goes_on ? fall_back(request) : park_on ? outbox_park(park_on, outgoing) : STEP_DONE;
}

void indexed_start(xfer_request *request)
{
    request->outgoing.step = step;
    outbox_add(request->result.peer, QUEUE_TRANSFERS, &request->outgoing, true);
}

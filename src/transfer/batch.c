/* Puts, gets and batches, from the post to the notice. */
#include "transfer/batch.h"
#include "transfer/atomic.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static void report_entries(xfer_request *request)
{
    const struct piece *failed = request->transfer.failed;
    int status = request->result.status;
    size_t first_failed = failed ? failed->entry : status ? 0 : request->batch.entries;
    request->result.entry = failed ? first_failed : 0;
    for (size_t i = 0; request->batch.statuses && i < request->batch.entries; i++)
        request->batch.statuses[i] = i < first_failed               ? 0
                                     : i == first_failed || !failed ? status
                                                                    : -ECANCELED;
    if (!status)
        return;
    request->result.length = 0;
    for (const struct piece *piece = request->pieces; failed && piece < failed; piece++)
        request->result.length += piece->length;
}

static void close_transfer(xfer_request *request)
{
    report_entries(request);
    if (request->batch.began)
        request->result.nanoseconds = clock_now() - request->batch.began;
    transfer_finish(request);
}

static void finish_signalling(xfer_request *request)
{
    if (request->atomic.region)
        atomic_drop(request);
    flush_forget(request);
    if (request->batch.notice)
        free(request->batch.notice);
}

static void finish_moving(xfer_request *request)
{
    close_transfer(request);
    finish_signalling(request);
}

static const struct stage moving = {transfer_abandon, finish_moving};
static const struct stage signalling = {NULL, finish_signalling};

NOT_INLINED static void send_notice(xfer_request *request)
{
    xfer_part notice = {request->batch.notice, request->batch.notice_length};
    request->batch.notice = NULL;
    finish_signalling(request);
    request_drop_pieces(request);
    request->agent->transfers.notices->send(request, notice);
}

static void notify(xfer_request *request)
{
    if (request->batch.notice)
        send_notice(request);
    else
        request_end(request);
}

ON_HOT_PATH static void moved(xfer_request *request)
{
    const xfer_result *result = &request->result;
    close_transfer(request);
    struct peer_counters *counters = &result->peer->counters;
    enum activity activity = request->transfer.write ? COUNT_PUT : COUNT_GET;
    count_moved(counters, activity, result->method, result->length);
    if (request->batch.began)
        count_latency(counters, activity, result->nanoseconds);
    request->stage = &signalling;
    if (request->atomic.region && !request->transfer.signalled)
        atomic_start(request, notify);
    else
        notify(request);
}

static int check_signal(xfer_request *request, const xfer_options *options)
{
    request->atomic.wire = (struct wire_atomic){.offset = options->signal_offset,
                                                .operand = options->signal_value,
                                                .op = options->flags & XFER_SIGNAL_ADD ? XFER_SUM : XFER_SWAP,
                                                .width = sizeof(uint64_t)};
    xfer_region *region = handle_object_of(request->agent, options->signal);
    return region ? atomic_check(request, region, XFER_WRITE)
                  : handle_refuse(request->agent, options->signal, "options.signal");
}

static int check(xfer_peer *peer, unsigned direction, size_t count, const xfer_options *options)
{
    if (direction != XFER_READ && direction != XFER_WRITE)
        return fail(-EINVAL, "the direction is %#x: it must be XFER_READ or XFER_WRITE", direction);
    if (count > XFER_MAX_PIECES || options->repeat > XFER_MAX_PIECES ||
        count * options->repeat > XFER_MAX_PIECES)
        return fail(-E2BIG, "%zu entries, each %llu times, are over the limit of %d pieces", count,
                    (unsigned long long)MAX(options->repeat, 1), XFER_MAX_PIECES);
    if (options->notice_length > XFER_MAX_NOTICE)
        return fail(-E2BIG, "the notice has %zu bytes, and the limit is %d", options->notice_length,
                    XFER_MAX_NOTICE);
    if (options->notice_length && !options->notice)
        return fail(-EINVAL, "the notice is NULL, with a length of %zu", options->notice_length);
    if (peer->refusal)
        return peer_refuse(peer);
    return options->notice ? peer->agent->transfers.notices->check_room(peer, options->channel) : 0;
}

int batch_begin(struct batch *batch, xfer_peer *peer, unsigned direction, size_t count,
                const xfer_options *options, xfer_request **handle)
{
    int status = check(peer, direction, count, options);
    if (status)
        return status;
    xfer_request *request = request_create(peer->agent, peer, &moving);
    if (!request)
        return -ENOMEM;
    memset(&request->batch, 0, sizeof request->batch);
    request->batch.began = handle || options->on_end ? clock_now() : 0; /* only if someone will see it */
    request->batch.entries = count;
    transfer_init(request, direction == XFER_WRITE, moved);
    flush_track(request);
    size_t pieces = count * MAX(options->repeat, 1);
    status = pieces > 1 ? request_reserve_pieces(request, pieces) : 0;
    if (!status && options->signal)
        status = check_signal(request, options);
    if (!status && options->notice && !(request->batch.notice = malloc(options->notice_length + 1)))
        status = fail_memory();
    if (status) {
        request_reject(request, status);
        return status;
    }
    *batch =
        (struct batch){.request = request, .options = options, .next = request->pieces, .right = direction};
    return 0;
}

NOT_INLINED static int check_event(const struct batch *batch, bool *waits)
{
    return gpu_event_check(batch->request, batch->options->cuda_event,
                           batch->local ? batch->local->memory : XFER_MEMORY_HOST, waits);
}

int batch_end(struct batch *batch, int status, void (*start)(xfer_request *), xfer_request **handle)
{
    xfer_request *request = batch->request;
    const xfer_options *options = batch->options;
    bool waits = false;
    if (status || (options->cuda_event && (status = check_event(batch, &waits))))
        return request_reject(request, status);
    if (options->notice)
        memcpy(request->batch.notice, options->notice, options->notice_length);
    request->batch.notice_length = options->notice_length;
    request->batch.statuses = options->statuses;
    request->piece_count = (size_t)(batch->next - request->pieces);
    request->result.length = batch->length;
    request->result.channel = options->channel;
    request->result.tag = options->notice_tag;
    request->result.immediate = options->immediate;
    request_accept(request, options, handle);
    if (waits)
        gpu_event_await(request, start);
    else
        start(request);
    return 0;
}

int batch_use_regions(struct batch *batch, uint32_t index, xfer_region *local, xfer_region *remote)
{
    xfer_request *request = batch->request;
    if (local->peer)
        return fail(-EINVAL, "entry %u: the local region is not one of this agent's own", index);
    if (remote->peer != request->result.peer)
        return fail(-EINVAL, "entry %u: the remote region is not one of peer %s", index,
                    request->result.peer->name);
    if (local->withdrawn)
        return fail(-ESTALE, "entry %u: the local region is being closed", index);
    if (batch->right == XFER_READ && !region_is_writable(local))
        return fail(-EACCES, "entry %u: the local region has read-only pages", index);
    if (!(remote->flags & batch->right))
        return fail(-EACCES, "entry %u: the region of peer %s may not be %s", index, remote->peer->name,
                    batch->right == XFER_READ ? "read" : "written");
    request->flags |= local->device ? ON_GPU : 0;
    batch->local = local;
    batch->remote = remote;
    batch->mergeable = false;
    int status = transfer_add_region(request, local);
    if (!status && local->place && !batch->local_places) {
        batch->local_places = request->transfer.local_places =
            calloc(request->batch.entries, sizeof(uint32_t));
        status = batch->local_places ? 0 : fail_memory();
    }
    return status ? status : transfer_add_region(request, remote);
}

int batch_out_of_range(const struct batch *batch, uint32_t index, const xfer_entry *entry)
{
    bool local = !region_covers(batch->local, entry->local_offset, entry->length);
    return fail(-ERANGE, "entry %u: %llu bytes at offset %llu lie outside the %s region of %llu bytes", index,
                (unsigned long long)entry->length,
                (unsigned long long)(local ? entry->local_offset : entry->remote_offset),
                local ? "local" : "remote",
                (unsigned long long)(local ? batch->local : batch->remote)->length);
}

int batch_add_repeated(struct batch *batch, uint32_t index, xfer_entry entry)
{
    const xfer_options *options = batch->options;
    uint64_t local_stride = options->local_stride ? options->local_stride : entry.length;
    uint64_t remote_stride = options->remote_stride ? options->remote_stride : entry.length;
    int status = batch_add_once(batch, index, &entry);
    for (uint64_t i = 1; i < options->repeat && !status; i++) {
        if (__builtin_add_overflow(entry.local_offset, local_stride, &entry.local_offset) ||
            __builtin_add_overflow(entry.remote_offset, remote_stride, &entry.remote_offset))
            return fail(-ERANGE, "entry %u: its stride wraps around", index);
        status = batch_add_once(batch, index, &entry);
    }
    return status;
}

/* `remote` is the entry's, if it has been looked up already. */
static int use_handles(struct batch *batch, uint32_t index, const xfer_entry *entry, xfer_region *remote)
{
    const xfer_agent *agent = batch->request->agent;
    xfer_region *local = handle_object_of(agent, entry->local);
    if (usually(local && (remote || (remote = handle_object_of(agent, entry->remote)))))
        return batch_use_regions(batch, index, local, remote);
    int status = local ? handle_refuse(agent, entry->remote, "the remote region")
                       : handle_refuse(agent, entry->local, "the local region");
    return fail(status, "entry %u: %s", index, xfer_error());
}

static int add_entries(struct batch *batch, const xfer_entry *entries, size_t count,
                       xfer_region *first_remote)
{
    int status = use_handles(batch, 0, entries, first_remote);
    for (uint32_t i = 0; i < count && !status; i++) {
        if (i && (entries[i].local != entries[i - 1].local || entries[i].remote != entries[i - 1].remote))
            status = use_handles(batch, i, &entries[i], NULL);
        if (!status)
            status = batch_add(batch, i, &entries[i]);
    }
    return status;
}

int xfer_batch(unsigned direction, const xfer_entry *entries, size_t count, const xfer_options *options,
               xfer_request **request)
{
    xfer_options copy;
    struct batch batch;
    if (!entries || !count)
        return fail(-EINVAL, "the batch has no entries");
    xfer_region *remote;
    int status = options_read(&options, &copy, BATCH_FLAGS, "a put or get");
    if (status || (status = handle_enter(entries->remote, "entry 0: the remote region", &remote)))
        return status;
    xfer_agent *agent = remote->agent;
    if (!remote->peer)
        return agent_leave(agent, fail(-EINVAL, "entry 0: the remote region is not a peer's"));
    status = batch_begin(&batch, remote->peer, direction, count, options, request);
    if (!status)
        status = batch_end(&batch, add_entries(&batch, entries, count, remote), transfer_start, request);
    return agent_leave(agent, status);
}

ON_HOT_PATH int xfer_put(xfer_region *local, uint64_t local_offset, xfer_region *remote,
                         uint64_t remote_offset, uint64_t length, const xfer_options *options,
                         xfer_request **request)
{
    return xfer_batch(XFER_WRITE, &(xfer_entry){local, local_offset, remote, remote_offset, length}, 1,
                      options, request);
}

ON_HOT_PATH int xfer_get(xfer_region *local, uint64_t local_offset, xfer_region *remote,
                         uint64_t remote_offset, uint64_t length, const xfer_options *options,
                         xfer_request **request)
{
    return xfer_batch(XFER_READ, &(xfer_entry){local, local_offset, remote, remote_offset, length}, 1,
                      options, request);
}

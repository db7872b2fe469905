#include "transfer/table.h"
#include "transfer/ipc/indexed.h"
#include <stdlib.h>

int table_add(xfer_table *table, xfer_region *region, const xfer_span *given)
{
    size_t index = table->count;
    uint64_t count = given->count ? given->count : 1, stride = given->stride ? given->stride : given->length,
             last;
    if (region->peer != table->peer)
        return fail(-EINVAL, "entry %zu: its region has another owner than that of entry 0", index);
    if (count > UINT32_MAX - table->blocks)
        return fail(-E2BIG, "entry %zu: a table has at most %u blocks", index, UINT32_MAX);
    if (__builtin_mul_overflow(count - 1, stride, &last) ||
        __builtin_add_overflow(last, given->offset, &last) || !region_covers(region, last, given->length))
        return fail(-ERANGE, "entry %zu: its blocks reach outside the region of %llu bytes", index,
                    (unsigned long long)region->length);
    table->spans[table->count++] =
        (struct span){region, given->offset, given->length, stride, table->blocks, (uint32_t)count};
    table->blocks += (uint32_t)count;
    table->blocks_per_span = !index || table->blocks_per_span == count ? (uint32_t)count : 0;
    table->shortest = MIN(table->shortest, given->length);
    table->longest = MAX(table->longest, given->length);
    region->uses++;
    return 0;
}

void table_put(xfer_table *table)
{
    if (--table->users)
        return;
    residents_drop(table);
    for (size_t i = 0; i < table->count; i++)
        region_put(table->spans[i].region);
    free(table->regions);
    free(table);
}

void table_destroy(xfer_table *table)
{
    list_remove(&table->node);
    handle_close(table->slot);
    table_put(table);
}

bool table_list_regions(xfer_table *table)
{
    if (table->regions || !(table->regions = reallocarray(NULL, table->count, sizeof(xfer_region *))))
        return table->regions;
    uint64_t stamp = ++table->agent->transfers.begun;
    for (const struct span *span = table->spans; span < table->spans + table->count; span++) {
        if (span->region->stamp != stamp)
            table->regions[table->region_count++] = span->region;
        span->region->stamp = stamp;
    }
    table->agent->transfers.begun++; /* a transfer that is being posted must not take the stamp for its own */
    return true;
}

xfer_table *table_begin(xfer_agent *agent, xfer_peer *peer, size_t count)
{
    xfer_table *table = malloc(sizeof *table + count * sizeof *table->spans);
    struct handle_slot *slot = table ? handle_open(agent, table) : NULL;
    if (!slot) {
        free(table);
        return fail(NULL, "out of memory");
    }
    *table = (xfer_table){.agent = agent, .slot = slot, .peer = peer, .shortest = UINT64_MAX, .users = 1};
    list_append(&agent->transfers.tables, &table->node);
    return table;
}

int table_end(xfer_table *table, int status, xfer_table **handle)
{
    if (status)
        table_destroy(table);
    else
        *handle = handle_of(table->slot);
    return status;
}

static int add_spans(xfer_table *table, const xfer_span *spans, size_t count)
{
    int status = 0;
    for (size_t i = 0; i < count && !status; i++) {
        xfer_region *region = handle_object_of(table->agent, spans[i].region);
        status = region ? table_add(table, region, &spans[i])
                        : handle_refuse(table->agent, spans[i].region, "its region");
        if (!region)
            error_set("entry %zu: %s", i, xfer_error());
    }
    return status;
}

int xfer_table_create(const xfer_span *spans, size_t count, xfer_table **created)
{
    xfer_region *first;
    if (!spans || !count || !created)
        return fail(-EINVAL, "a table needs at least one span, and a place for its handle");
    if (count > XFER_MAX_PIECES)
        return fail(-E2BIG, "a table has at most %d spans, not %zu", XFER_MAX_PIECES, count);
    int status = handle_enter(spans->region, "entry 0: its region", &first);
    if (status)
        return status;
    xfer_agent *agent = first->agent;
    xfer_table *table = table_begin(agent, first->peer, count);
    return agent_leave(agent, table ? table_end(table, add_spans(table, spans, count), created) : -ENOMEM);
}

int xfer_table_close(xfer_table *handle)
{
    xfer_table *table;
    int status = handle_enter(handle, "the table", &table);
    if (status)
        return status;
    xfer_agent *agent = table->agent;
    table_destroy(table);
    return agent_leave(agent, 0);
}

int table_add_blocks(struct batch *batch, const struct table_pick *local_pick,
                     const struct table_pick *remote_pick, uint32_t count)
{
    const xfer_table *local = local_pick->table, *remote = remote_pick->table;
    const uint32_t *local_indices = local_pick->indices, *remote_indices = remote_pick->indices;
    const struct span *ours = local->spans, *theirs = remote->spans;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t here = local_indices ? local_indices[i] : i, there = remote_indices ? remote_indices[i] : i;
        if (here >= local->blocks || there >= remote->blocks)
            return fail(-ERANGE, "entry %u: it picks blocks %u and %u of tables that have %u and %u", i, here,
                        there, local->blocks, remote->blocks);
        ours = table_span_of(local, here, ours);
        theirs = table_span_of(remote, there, theirs);
        if (ours->length != theirs->length)
            return fail(-EINVAL, "entry %u: the local block has %llu bytes, and the remote one %llu", i,
                        (unsigned long long)ours->length, (unsigned long long)theirs->length);
        xfer_entry entry = {ours->region, ours->offset + (here - ours->first) * ours->stride, theirs->region,
                            theirs->offset + (there - theirs->first) * theirs->stride, ours->length};
        int status = entry.local == batch->local && entry.remote == batch->remote
                         ? 0
                         : batch_use_regions(batch, i, entry.local, entry.remote);
        if (status || (status = batch_add(batch, i, &entry)))
            return status;
    }
    return 0;
}

int xfer_table_batch(unsigned direction, xfer_table *local_handle, const uint32_t *local_indices,
                     xfer_table *remote_handle, const uint32_t *remote_indices, size_t count,
                     const xfer_options *options, xfer_request **request)
{
    xfer_options copy;
    struct batch batch;
    xfer_table *local;
    int status = options_read(&options, &copy, BATCH_FLAGS, "a put or get");
    if (status || (status = handle_enter(local_handle, "the local table", &local)))
        return status;
    xfer_agent *agent = local->agent;
    xfer_table *remote = handle_object_of(agent, remote_handle);
    if (!remote)
        return agent_leave(agent, handle_refuse(agent, remote_handle, "the remote table"));
    if (local->peer || !remote->peer)
        return agent_leave(
            agent, fail(-EINVAL, "a batch needs a table of this agent's own regions, and one of a peer's"));
    status = batch_begin(&batch, remote->peer, direction, count, options, request);
    if (status)
        return agent_leave(agent, status);
    const struct table_pick ours = {local, local_indices}, theirs = {remote, remote_indices};
    if (indexed_take(&batch, &ours, &theirs, (uint32_t)count))
        return agent_leave(agent, batch_end(&batch, 0, indexed_start, request));
    status =
        batch_end(&batch, table_add_blocks(&batch, &ours, &theirs, (uint32_t)count), transfer_start, request);
    return agent_leave(agent, status);
}

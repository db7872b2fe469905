/* A table as bytes: a header, the key of each region once, and the spans. */
#include "base/blob.h"
#include "transfer/table.h"
#include <stdlib.h>

#define TABLE_VERSION 1

struct WIRE table_header {
    struct blob_header header;
    uint32_t keys, spans;
};

struct WIRE wire_span {
    uint64_t offset, length, stride;
    uint32_t count, key;
};

static size_t blob_length(size_t keys, size_t spans)
{
    return sizeof(struct table_header) + keys * XFER_REGION_KEY_SIZE + spans * sizeof(struct wire_span);
}

static int export(const xfer_table *table, void **bytes, size_t *length)
{
    uint64_t stamp = ++table->agent->transfers.begun;
    uint32_t keys = 0;
    for (const struct span *span = table->spans; span < table->spans + table->count; span++)
        if (span->region->stamp != stamp) {
            span->region->stamp = stamp;
            span->region->place = keys++;
        }
    struct table_header *header = malloc(blob_length(keys, table->count));
    if (!header)
        return fail_memory();
    *header = (struct table_header){.keys = keys, .spans = (uint32_t)table->count};
    struct wire_span *wire = (void *)((char *)header + blob_length(keys, 0));
    keys = 0;
    for (const struct span *span = table->spans; span < table->spans + table->count; span++) {
        if (span->region->place == keys)
            region_make_key(span->region, (char *)header + blob_length(keys++, 0));
        *wire++ =
            (struct wire_span){span->offset, span->length, span->stride, span->count, span->region->place};
    }
    *length = blob_length(keys, table->count);
    *bytes = header;
    blob_seal(header, *length, BLOB_TABLE, TABLE_VERSION);
    return 0;
}

int xfer_table_export(xfer_table *handle, void **bytes, size_t *length)
{
    xfer_table *table;
    int status =
        bytes && length ? handle_enter(handle, "the table", &table) : fail_null("a place for the result");
    return status ? status : agent_leave(table->agent, export(table, bytes, length));
}

static int import_spans(xfer_peer *peer, const struct table_header *header, xfer_region **regions,
                        xfer_table **handle)
{
    const struct wire_span *wire = (const void *)((const char *)header + blob_length(header->keys, 0));
    xfer_table *table = table_begin(peer->agent, peer, header->spans);
    int status = 0;
    if (!table)
        return -ENOMEM;
    for (size_t i = 0; i < header->spans && !status; i++) {
        xfer_span span = {NULL, wire[i].offset, wire[i].length, wire[i].count, wire[i].stride};
        status = wire[i].key < header->keys ? table_add(table, regions[wire[i].key], &span)
                                            : fail(-EINVAL, "the table is malformed");
    }
    return table_end(table, status, handle);
}

static int import(xfer_peer *peer, const struct table_header *header, xfer_table **table)
{
    xfer_region **regions = calloc(header->keys, sizeof(xfer_region *));
    int status = regions ? 0 : fail_memory();
    for (size_t i = 0; i < header->keys && !status; i++)
        status = region_from_key(peer, (const char *)header + blob_length(i, 0), XFER_REGION_KEY_SIZE,
                                 &regions[i]);
    if (!status)
        status = import_spans(peer, header, regions, table);
    for (size_t i = 0; regions && i < header->keys && regions[i]; i++)
        region_put(regions[i]);
    free(regions);
    return status;
}

int xfer_table_import(xfer_peer *handle, const void *bytes, size_t length, xfer_table **table)
{
    const struct table_header *header = bytes;
    xfer_peer *peer;
    if (!table)
        return fail_null("the place for the table");
    int status = blob_verify(bytes, length, BLOB_TABLE, TABLE_VERSION);
    if (!status && (length < sizeof *header || !header->keys || !header->spans ||
                    length != blob_length(header->keys, header->spans)))
        status = fail(-EINVAL, "the table is malformed");
    if (status || (status = peer_enter(handle, &peer)))
        return status;
    return agent_leave(peer->agent, import(peer, header, table));
}

/* Gets and puts of whole cells, alone or in batches, and with or without a notice. */
#include "model/node.h"
#include <stdlib.h>

#define NOTICE_BITS 15

static void shuffle(struct worker *worker, uint8_t *order, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        order[i] = (uint8_t)i;
    /* Few swaps leave runs, which the library merges. */
    for (unsigned swaps = one_in(worker, 2) ? count : below(worker, 3); swaps; swaps--) {
        unsigned a = below(worker, count), b = below(worker, count);
        uint8_t kept = order[a];
        order[a] = order[b];
        order[b] = kept;
    }
}

static xfer_region *import(struct worker *worker, const struct link *link, const struct record *record,
                           unsigned slot)
{
    xfer_region *remote, **kept = &worker->kept[link - node.links][slot];
    int status = xfer_region_import(link->peer, record->key, sizeof record->key, &remote);
    assert_status(status, record->life == link->life ? 0 : -ESTALE);
    if (status)
        return NULL;
    if (*kept)
        assert_ok(xfer_region_close(*kept, 0));
    return *kept = remote;
}

static void plan_put(struct worker *worker, struct op *op)
{
    uint64_t length = op->record->cell_length;
    op->zone->unknown = true;
    for (size_t i = 0; i < op->count; i++) {
        uint64_t seed = op->zone->seeds[op->cells[i]] = random_next(&worker->random);
        pattern_fill(op->loan.data + op->places[i] * length, length, seed, 0);
    }
}

/* Returns its bytes, to free. */
static void *plan_notice(struct worker *worker, struct op *op)
{
    size_t length = any_length(worker, NOTICE_BITS);
    struct letter *letter = &board->letters[letter_write(worker, op, length)];
    void *notice = malloc(length + 1);
    assert_non_null(notice);
    pattern_fill(notice, length, op->letter, 0);
    op->options.notice = notice;
    op->options.notice_length = length;
    op->options.notice_tag = letter->tag;
    if (op->kind == OP_PUT) {
        letter->record = (unsigned)(op->record - board->records);
        letter->zone = (unsigned)(op->zone - op->record->zones);
        letter->zone_known = op->zone_known;
        op->zone->leases++;
    }
    return notice;
}

static int post_entries(struct worker *worker, struct op *op, xfer_region *remote)
{
    const struct record *record = op->record;
    uint64_t length = record->cell_length,
             start = (uint64_t)(op->zone - record->zones) * record->cells * length;
    unsigned direction = op->kind == OP_GET ? XFER_READ : XFER_WRITE;
    xfer_entry entries[CELLS];
    uint32_t places[CELLS], cells[CELLS];
    for (size_t i = 0; i < op->count; i++) {
        places[i] = op->places[i];
        cells[i] = op->cells[i];
        entries[i] =
            (xfer_entry){op->loan.region, places[i] * length, remote, start + cells[i] * length, length};
    }
    op->options.statuses = op->statuses;
    if (!one_in(worker, 4))
        return xfer_batch(direction, entries, op->count, &op->options, op_handle(worker, op));
    xfer_table *ours, *theirs;
    assert_ok(xfer_table_create(&(xfer_span){op->loan.region, 0, length, op->count, 0}, 1, &ours));
    assert_ok(xfer_table_create(&(xfer_span){remote, start, length, record->cells, 0}, 1, &theirs));
    int status = xfer_table_batch(direction, ours, places, theirs, cells, op->count, &op->options,
                                  op_handle(worker, op));
    assert_ok(xfer_table_close(ours));
    assert_ok(xfer_table_close(theirs));
    return status;
}

static void post(struct worker *worker, const struct link *link, struct record *record, struct zone *zone,
                 xfer_region *remote)
{
    struct op *op = op_make(worker, one_in(worker, 2) ? OP_GET : OP_PUT, link);
    op->record = record;
    op->zone = zone;
    op->zone_known = !zone->unknown;
    op->must_fail = record->closed;
    op->count = one_in(worker, 4) ? 1 : 1 + below(worker, record->cells);
    op->loan = loan_register(worker, op->count * record->cell_length, XFER_LOCAL);
    shuffle(worker, op->places, (unsigned)op->count);
    shuffle(worker, op->cells, record->cells);
    if (op->kind == OP_PUT)
        plan_put(worker, op);
    void *notice = one_in(worker, 3) ? plan_notice(worker, op) : NULL;
    int status = post_entries(worker, op, remote);
    if (notice)
        buffer_blank(notice, op->options.notice_length);
    free(notice);
    op_posted(worker, op, status);
}

void transfer_post(struct worker *worker)
{
    int peer = any_peer(worker);
    unsigned slot = below(worker, REGIONS), number = board->record_of[peer][slot];
    struct record *record = &board->records[number];
    struct zone *zone = &record->zones[below(worker, ZONES)];
    struct link *link = number ? link_enter(peer) : NULL;
    if (!link)
        return;
    xfer_region *remote = import(worker, link, record, slot);
    if (remote && atomic_compare_exchange_strong(&zone->leases, &(int){0}, 1))
        post(worker, link, record, zone, remote);
    link_leave(link);
}

void transfer_judge(const struct op *op)
{
    uint64_t length = op->record->cell_length;
    if (!op->result.status && op->must_fail)
        op_fail(op, "reached a region that had been closed");
    if (!op->result.status)
        assert_int_equal(op->result.length, op->loan.length);
    for (size_t i = 0; i < op->count && !op->result.status; i++) {
        assert_int_equal(op->statuses[i], 0);
        if (op->kind == OP_GET && op->zone_known)
            assert_pattern(op->loan.data + op->places[i] * length, length, op->zone->seeds[op->cells[i]], 0);
    }
    if (op->kind == OP_PUT && !op->result.status && op->zone_known)
        op->zone->unknown = false;
    op->zone->leases--;
}

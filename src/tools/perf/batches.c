/* The one-sided tests: get, put and prepared. */
#include "pattern.h"
#include "workload.h"
#include <stdlib.h>
#include <string.h>

static unsigned direction(const struct session *session)
{
    return session->plan.test == TEST_PUT ? XFER_WRITE : XFER_READ;
}

static bool is_destination(const struct session *session)
{
    return session->drives == (direction(session) == XFER_READ);
}

/* Table indices have 32 bits. */
static uint32_t slot_count(const struct session *session)
{
    uint64_t fit = session->plan.pool / session->size;
    return fit < UINT32_MAX ? fit : UINT32_MAX;
}

static int fill_pool(struct session *session)
{
    if (is_destination(session))
        memset(session->image, BLANK, session->plan.pool);
    else
        pattern_fill(session->image, session->plan.pool, 0);
    return session_store(session, session->plan.pool);
}

static int start_batches(struct session *session)
{
    if (session->drives && !(session->entries = calloc(session->plan.count, sizeof *session->entries)))
        return fail("out of memory");
    return fill_pool(session);
}

/* Both sides draw the same slots, so that either can verify. */
static int draw_slots(struct session *session)
{
    free(session->driver_slots);
    free(session->server_slots);
    session->driver_slots = random_slots(session->plan.count, slot_count(session), 1);
    session->server_slots = random_slots(session->plan.count, slot_count(session), 2);
    return session->driver_slots && session->server_slots ? 0 : fail("out of memory");
}

/* The list is built afresh each round, as by a caller whose pieces change. */
static int drive_batch(struct session *session, struct probe *probe)
{
    const uint32_t *mine = session->driver_slots, *theirs = session->server_slots;
    xfer_region *local = session->local, *remote = session->remote;
    xfer_entry *entries = session->entries;
    uint64_t size = session->size, count = session->plan.count;
    xfer_request *request;
    for (uint64_t i = 0; i < count; i++)
        entries[i] = (xfer_entry){local, mine[i] * size, remote, theirs[i] * size, size};
    if (checked(xfer_batch(direction(session), entries, count, &session->post, &request)))
        return -1;
    return await_posted(session, request, probe);
}

/* Checks what the timed rounds wrote and that they wrote nowhere else, and leaves the pool blank. */
static int verify_pool(struct session *session)
{
    const uint32_t *to = session->drives ? session->driver_slots : session->server_slots;
    const uint32_t *from = session->drives ? session->server_slots : session->driver_slots;
    uint64_t size = session->size;
    if (!is_destination(session))
        return 0;
    if (session_load(session, session->plan.pool))
        return -1;
    for (uint32_t i = 0; i < session->plan.count; i++) {
        char *piece = session->image + to[i] * size;
        uint64_t right = pattern_span(piece, size, from[i] * size);
        if (right < size)
            session_note_mismatch(session, "piece", i, right);
        memset(piece, BLANK, size);
    }
    uint64_t blank = blank_span(session->image, session->plan.pool);
    if (blank < session->plan.pool)
        session_note_mismatch(session, "unused slot", blank / size, blank % size);
    return session_store(session, session->plan.pool);
}

const struct workload batches = {1, start_batches, draw_slots, drive_batch, NULL, verify_pool};

static int replace_table(struct session *session, xfer_region *region, xfer_table **table)
{
    xfer_span slots = {region, .length = session->size, .count = slot_count(session)};
    if (*table && checked(xfer_table_close(*table)))
        return -1;
    *table = NULL;
    return checked(xfer_table_create(&slots, 1, table));
}

static int prepare_tables(struct session *session)
{
    if (session->drives && (replace_table(session, session->local, &session->local_table) ||
                            replace_table(session, session->remote, &session->remote_table)))
        return -1;
    return draw_slots(session);
}

static int drive_prepared(struct session *session, struct probe *probe)
{
    xfer_request *request;
    if (checked(xfer_table_batch(direction(session), session->local_table, session->driver_slots,
                                 session->remote_table, session->server_slots, session->plan.count,
                                 &session->post, &request)))
        return -1;
    return await_posted(session, request, probe);
}

const struct workload prepared_batches = {1, fill_pool, prepare_tables, drive_prepared, NULL, verify_pool};

/* The regions that a node offers, which it checks against the board and replaces under its peers' feet. */
#include "model/node.h"
#include <string.h>
#include <sys/param.h>

#define ZONE_LENGTH_MAX (768 * KIB)

static struct offer {
    struct record *record; /* NULL while it is being replaced */
    struct loan loan;
} offers[REGIONS];
static atomic_bool replacing[REGIONS];
static pthread_mutex_t offers_lock = PTHREAD_MUTEX_INITIALIZER;

static unsigned char *cell_of(const struct offer *offer, unsigned zone, unsigned cell)
{
    return offer->loan.data + (zone * offer->record->cells + cell) * offer->record->cell_length;
}

static void check_zone(const struct offer *offer, unsigned zone)
{
    const struct record *record = offer->record;
    agent_synchronise(node.agent);
    for (unsigned cell = 0; cell < record->cells; cell++)
        assert_pattern(cell_of(offer, zone, cell), record->cell_length, record->zones[zone].seeds[cell], 0);
    agent_synchronise(node.agent);
}

static void check_zone_if_free(const struct offer *offer, unsigned index)
{
    struct zone *zone = &offer->record->zones[index];
    if (!atomic_compare_exchange_strong(&zone->leases, &(int){0}, 1))
        return;
    if (!zone->unknown)
        check_zone(offer, index);
    zone->leases--;
}

static struct offer make_offer(struct worker *worker)
{
    unsigned number = ++board->record_count;
    assert_true(number < RECORDS_MAX);
    struct record *record = &board->records[number];
    record->life = node.life;
    record->cell_length = 1 + any_length(worker, 18);
    record->cells = 1 + below(worker, MIN(CELLS, ZONE_LENGTH_MAX / record->cell_length));
    struct offer offer = {record, loan_register(worker, ZONES * record->cells * record->cell_length, 0)};
    for (unsigned zone = 0; zone < ZONES; zone++)
        for (unsigned cell = 0; cell < record->cells; cell++) {
            record->zones[zone].seeds[cell] = random_next(&worker->random);
            pattern_fill(cell_of(&offer, zone, cell), record->cell_length, record->zones[zone].seeds[cell],
                         0);
        }
    memcpy(record->key, region_info(offer.loan.region).key, sizeof record->key);
    return offer;
}

static void retire(struct worker *worker, struct offer offer)
{
    int64_t give_up = now_ms() + patience_ms();
    int status;
    offer.record->withdrawn = true;
    do
        status = xfer_region_close(offer.loan.region, (int)below(worker, 3));
    while (status == -EBUSY && now_ms() < give_up);
    assert_ok(status);
    offer.record->closed = true;
    board->tallies[DEREGISTRATIONS]++;

    struct op *op = op_make(worker, OP_REGION, NULL);
    op->loan = offer.loan;
    op->loan.region = NULL;
    if (!op->loan.allocated && memchr(op->loan.data, BLANK_BYTE, op->loan.length))
        op_fail(op, "holds bytes that a put read after it had ended");
    if (!op->loan.allocated && one_in(worker, 2))
        check_zone_if_free(&offer, below(worker, ZONES));
    op_rest(worker, op);
}

static struct offer exchange(unsigned slot, struct offer offer)
{
    pthread_mutex_lock(&offers_lock);
    struct offer old = offers[slot];
    offers[slot] = offer;
    pthread_mutex_unlock(&offers_lock);
    return old;
}

/* Peers go on using the old key until the new one is ready. */
void region_replace(struct worker *worker, unsigned slot)
{
    if (atomic_exchange(&replacing[slot], true))
        return;
    struct offer offer = exchange(slot, (struct offer){0});
    if (offer.record)
        retire(worker, offer);
    offer = make_offer(worker);
    exchange(slot, offer);
    board->record_of[node.index][slot] = (unsigned)(offer.record - board->records);
    replacing[slot] = false;
}

void region_inspect(struct worker *worker)
{
    const struct offer *offer = &offers[below(worker, REGIONS)];
    pthread_mutex_lock(&offers_lock);
    if (offer->record)
        check_zone_if_free(offer, below(worker, ZONES));
    pthread_mutex_unlock(&offers_lock);
}

void region_notice(const struct letter *letter, bool arrived)
{
    struct record *record = &board->records[letter->record];
    pthread_mutex_lock(&offers_lock);
    for (const struct offer *offer = offers; offer < offers + REGIONS; offer++)
        if (offer->record == record && arrived && letter->zone_known) {
            check_zone(offer, letter->zone);
            board->tallies[NOTICES]++;
        }
    pthread_mutex_unlock(&offers_lock);
    record->zones[letter->zone].leases--;
}

void regions_verify(void)
{
    pthread_mutex_lock(&offers_lock);
    for (const struct offer *offer = offers; offer < offers + REGIONS; offer++)
        for (unsigned zone = 0; zone < ZONES; zone++)
            if (!offer->record->zones[zone].unknown)
                check_zone(offer, zone);
    pthread_mutex_unlock(&offers_lock);
}

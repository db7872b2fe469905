/* The life of 100,000 regions on each side, used in random order. */
#include "growth.h"

#define REGIONS 100000
#define LENGTH 64

enum phase { REGISTER, IMPORT, FIRST_GET, GET, BATCH, CLOSE, PHASES };

static char pools[2][REGIONS][LENGTH];
static xfer_region *owned[2][REGIONS], *imported[REGIONS];
static xfer_entry entries[REGIONS];

static void get_each(const struct duo *duo, uint32_t count)
{
    for (const xfer_entry *entry = entries; entry < entries + count; entry++) {
        xfer_request *request;
        check(xfer_get(entry->local, 0, entry->remote, 0, LENGTH, NULL, &request));
        duo_wait(duo, request, NULL);
    }
}

static void close_all(const struct duo *duo, uint32_t count)
{
    xfer_request *request;
    for (uint32_t i = 0; i < count; i++)
        check(xfer_region_close(imported[i], 0));
    /* Once this has arrived, the owner knows that they are released. */
    check(xfer_send(duo->peers[0], 0, NULL, 0, NULL, NULL));
    check(xfer_recv(duo->agents[1], duo->peers[1], 0, XFER_EXACT_TAG, NULL, 0, NULL, &request));
    duo_wait(duo, request, NULL);
    for (int side = 0; side < 2; side++)
        for (uint32_t i = 0; i < count; i++)
            check(xfer_region_close(owned[side][i], TIMEOUT_MS));
}

static void run_phase(const struct duo *duo, enum phase phase, uint32_t count, const uint32_t *order)
{
    xfer_request *request;
    if (phase == REGISTER) {
        for (int side = 0; side < 2; side++)
            for (uint32_t i = 0; i < count; i++)
                check(xfer_register(duo->agents[side], pools[side][i], LENGTH, NULL, &owned[side][i]));
    } else if (phase == IMPORT) {
        for (uint32_t i = 0; i < count; i++) {
            imported[i] = duo_import(duo, owned[1][i]);
            entries[order[i]] = (xfer_entry){owned[0][i], 0, imported[i], 0, LENGTH};
        }
    } else if (phase == BATCH) {
        check(xfer_batch(XFER_READ, entries, count, NULL, &request));
        duo_wait(duo, request, NULL);
    } else if (phase == CLOSE) {
        close_all(duo, count);
    } else {
        get_each(duo, count);
    }
}

void measure_regions(const char *provider)
{
    static const char *const names[PHASES] = {
        "100,000 regions, registered", "100,000 regions, imported",          "100,000 regions, first read",
        "100,000 regions, read again", "100,000 regions, read as one batch", "100,000 regions, closed"};
    struct duo duos[SIZES] = {duo_open(provider, 0), duo_open(provider, 0)};
    struct costs costs[PHASES];
    for (int i = 0; i < SAMPLES; i++)
        for (enum size size = 0; size < SIZES; size++) {
            uint32_t count = items_at(size, REGIONS), *order = shuffled(count, 1);
            memset(pools[0], 0, sizeof pools[0]);
            memset(pools[1], 1, sizeof pools[1]);
            for (enum phase phase = 0; phase < PHASES; phase++) {
                double start = now();
                run_phase(&duos[size], phase, count, order);
                costs[phase].of[size][i] = (now() - start) / count;
            }
            require(memcmp(pools[0], pools[1], (size_t)count * LENGTH) == 0, "checking the regions");
            free(order);
        }
    for (enum phase phase = 0; phase < PHASES; phase++)
        report_growth(provider, names[phase], &costs[phase]);
}

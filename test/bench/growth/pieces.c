/* A million pieces between random slots: as one batch, and as ten. */
#include "growth.h"

#define PIECES 1000000
#define PIECE 128

static double move_all(const struct duo *duo, unsigned direction, const xfer_entry *entries, uint32_t count)
{
    double start = now();
    for (uint32_t at = 0; at < PIECES; at += count) {
        xfer_request *request;
        check(xfer_batch(direction, entries + at, count, NULL, &request));
        duo_wait(duo, request, NULL);
    }
    return (now() - start) / PIECES;
}

void measure_pieces(const char *provider)
{
    struct duo duo = duo_open(provider, 0);
    xfer_entry *entries = zeroed(PIECES, sizeof *entries);
    uint32_t *slots[2] = {shuffled(PIECES, 1), shuffled(PIECES, 2)};
    uint32_t(*pools[2])[PIECE / sizeof(uint32_t)] = {zeroed(PIECES, PIECE), zeroed(PIECES, PIECE)};
    xfer_region *regions[2];
    struct costs gets, puts;
    for (int i = 0; i < 2; i++)
        check(xfer_register(duo.agents[i], pools[i], (uint64_t)PIECES * PIECE, NULL, &regions[i]));
    regions[1] = duo_import(&duo, regions[1]);
    for (uint32_t i = 0; i < PIECES; i++) {
        entries[i] = (xfer_entry){regions[0], slots[0][i] * PIECE, regions[1], slots[1][i] * PIECE, PIECE};
        pools[1][slots[1][i]][0] = i;
    }
    for (int i = 0; i < SAMPLES; i++)
        for (enum size size = 0; size < SIZES; size++) {
            gets.of[size][i] = move_all(&duo, XFER_READ, entries, items_at(size, PIECES));
            puts.of[size][i] = move_all(&duo, XFER_WRITE, entries, items_at(size, PIECES));
        }
    for (uint32_t i = 0; i < PIECES; i++)
        require(pools[0][slots[0][i]][0] == i && pools[1][slots[1][i]][0] == i, "checking the pieces");
    report_growth(provider, "1 million pieces, read", &gets);
    report_growth(provider, "1 million pieces, written", &puts);
    duo_close(&duo);
    for (int i = 0; i < 2; i++) {
        free(slots[i]);
        free(pools[i]);
    }
    free(entries);
}

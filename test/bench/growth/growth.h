/* Benchmarks of growth: the cost of one item among many, divided by its cost among a tenth as many. */
#pragma once
#include "../rig.h"

#define SAMPLES 5

enum size { TENTH, WHOLE, SIZES };

/* Seconds for one item. The two sizes take turns, so that the machine's drift affects both alike. */
struct costs {
    double of[SIZES][SAMPLES];
};

static inline uint32_t items_at(enum size size, uint32_t whole)
{
    return size == WHOLE ? whole : whole / 10;
}

void report_growth(const char *provider, const char *what, struct costs *costs);

void measure_peers(const char *provider);
void measure_pieces(const char *provider);
void measure_regions(const char *provider);
void measure_receives(const char *provider);

/* The model: what every node has done and may expect, in memory that they share outside xfer.
 *
 * A supervisor takes the nodes through storms of random work and faults. After each storm they settle, so
 * that nothing which hangs is rescued by a later fault, and what must have happened by then is checked. */
#pragma once
#include "support/harness.h"
#include <stdatomic.h>

#define NODES 3
#define THREADS 3 /* of a node. Each sends and receives on the channel of its number */
#define HANDLER_CHANNEL THREADS
#define REGIONS 3 /* that a node offers at a time */
#define ZONES 4
#define CELLS 64

/* A round ends before it needs half of any of these. */
#define LIVES_MAX 256
#define RECORDS_MAX (1 << 16)
#define LETTERS_MAX (1 << 21)

enum step {
    STORM,
    HUSH,   /* nobody starts anything more */
    SETTLE, /* what can end has ended, and what was sent has arrived */
    MEND,   /* all are connected again */
    CLEAR,  /* receives are cancelled */
    VERIFY, /* memory is as the model says, and no request is left */
    STEPS
};

enum fate {
    SENT = 1,        /* its request ended well */
    CANCELLABLE = 2, /* its sender has cancelled it, or set a deadline */
    REFUSED = 4,     /* it must never arrive */
    TAKEN = 8,
};

/* A message or a notice. Its number is its immediate data, and the seed of its bytes. */
struct letter {
    int from, to;
    unsigned thread, channel, storm;
    uint64_t wire; /* the sender's connection */
    uint64_t tag, length;
    bool notice;
    unsigned record, zone; /* of a put's notice, which holds a lease on that zone */
    bool zone_known;
    atomic_uint fate;
};

/* A part of a region that one request at a time may use. */
struct zone {
    atomic_int leases;
    bool unknown; /* a put is under way, or has failed and may land at any time */
    uint64_t seeds[CELLS];
};

/* A region, from its registration on. */
struct record {
    unsigned life;
    unsigned cells; /* in each zone */
    uint64_t cell_length;
    unsigned char key[XFER_REGION_KEY_SIZE];
    atomic_bool withdrawn, closed;
    struct zone zones[ZONES];
};

/* One process. */
struct life {
    unsigned char address[XFER_ADDRESS_SIZE];
    atomic_bool killed;
};

enum tally {
    SENDS,
    RECEIVES,
    GETS,
    PUTS,
    NOTICES,
    FAILURES,
    DEREGISTRATIONS,
    CLOSES,
    KILLS,
    FREEZES,
    TALLIES
};

/* Lives, records and letters are numbered from 1. */
struct board {
    atomic_uint step; /* counts on: STEPS for each storm */
    atomic_bool over;
    atomic_uint reached[NODES][THREADS];
    atomic_uint life_of[NODES], record_of[NODES][REGIONS];
    /* Since the last verification. The first excuses errors between two nodes, and the second a letter that
     * is lost.
     */
    atomic_bool disturbed[NODES][NODES], lossy[NODES][NODES];
    _Atomic uint64_t tallies[TALLIES], wires;
    atomic_uint record_count, letter_count;
    struct life lives[LIVES_MAX];
    struct record records[RECORDS_MAX];
    struct letter letters[LETTERS_MAX];
};

extern struct board *board;

/* What a node is told when it starts. */
struct birth {
    int board_fd, node;
    unsigned life;
    uint64_t seed;
};

/* After which something hangs. A long run allows more, since it meets the worst moments of a busy machine. */
int patience_ms(void);
void board_map(int fd);
void node_main(struct process *supervisor);

/* Agents with an area of memory to transfer, in this process and in children that run errands. */
#pragma once
#include "support/harness.h"
#include <stdatomic.h>

/* Every area holds this pattern, so a transfer that is right changes nothing. */
#define AREA_SEED 1
#define LARGE_AREA (2 * MIB)
#define SMALL_AREA (256 * KIB)
/* Messages on this channel go to a handler that checks and counts them. */
#define SINK_CHANNEL 7
/* How soon the requests of a killed peer end. */
#define DEATH_MS slowed(1000)

struct setup {
    uint64_t length; /* of the area; LARGE_AREA by default */
    bool allocated;
    unsigned request_flags, agent_flags;
    int peer_timeout_ms;
    bool closes_peers; /* as soon as they end, as a server does */
    char name[16];
};

/* What it takes to reach an end. */
struct card {
    unsigned char address[XFER_ADDRESS_SIZE], key[XFER_REGION_KEY_SIZE];
};

struct end {
    struct setup setup;
    xfer_agent *agent;
    unsigned char *data;
    xfer_region *region;
    struct card card;
    xfer_peer *peer;
    xfer_region *remote; /* the peer's area */
};

/* The plain one, and those that take another path on the provider and RMA mode under test. */
size_t setup_count(void);
struct setup setup_number(size_t number);
#define EACH_SETUP(setup)                                                                                    \
    for (size_t setup##_index = 0; setup##_index < setup_count(); setup##_index++)                           \
        for (struct setup setup = setup_number(setup##_index), *once = &(setup); once; once = NULL)

/* The calls that return a status assert nothing. After a failure, end_close frees what was opened. */
int end_try_open(struct end *end, struct setup setup);
struct end end_open(struct setup setup);
/* The same agent and peer, with another area. */
struct end end_beside(const struct end *end);
int end_try_dial(struct end *end, const struct card *card, int timeout_ms);
void end_dial(struct end *end, const struct card *card);
/* Orders this thread with the progress thread's use of the area. Word from another process does so too, but
 * ThreadSanitizer cannot see that. */
void end_synchronise(const struct end *end);
void end_close(struct end *end);
void area_open(struct end *end);
void area_close(struct end *end);
/* Once its region, or the agent, is closed. */
void area_free(struct end *end);

/* Of all this process's ends. */
unsigned messages_sunk(void);
bool was_warned(const char *part);

/* A child with an end of its own. */
struct other {
    struct process *process;
    struct card card;
};

struct other other_start(struct setup setup);
/* For a child that has something to do first, and then calls other_serve. */
struct other other_adopt(struct process *child, struct setup setup);
void other_serve(struct process *parent);
/* Has it dial that end, which may have dialled it already. */
void other_dial(struct other *other, const struct end *end);
void other_finish(struct other *other);
/* Leaves it unreaped, for child_kill. Returns the time by which its requests must have ended. */
int64_t other_kill(struct other *other);

/* Runs in the child, which can tell and hear its parent meanwhile. */
typedef int64_t errand(struct end *end, struct process *parent, int64_t argument);
void errand_start(struct other *other, errand *run, int64_t argument);
int64_t errand_wait(struct other *other);
int64_t errand_run(struct other *other, errand *run, int64_t argument);
/* Hears a card, dials it and sends an empty message, which a manual end can wait for. */
errand errand_dial_and_greet;

/* Both ends, each with the other's area. */
struct duo {
    struct end end;
    struct other other;
};

struct duo duo_open(struct setup setup);
void duo_close(struct duo *duo);

/* XFER_TEST_THOROUGH=1 raises the counts that would take long. */
bool is_thorough(void);
int ms_until(int64_t deadline);

/* A node: one agent, and threads that use it at random and judge each outcome by the board. */
#pragma once
#include "model/board.h"
#include <inttypes.h>
#include <pthread.h>

#define OPS_MAX 32
#define RESTING_MAX 48
#define MATCHES_KEPT 64
#define TAGS 4

/* Memory that is lent to xfer. Once it is back it is blanked and watched, or made to fault. */
struct loan {
    unsigned char *data;
    uint64_t length;
    xfer_region *region;
    bool allocated, watched;
};

enum op_kind { OP_SEND, OP_RECEIVE, OP_GET, OP_PUT, OP_REGION /* only a loan that has come back */ };

struct op {
    enum op_kind kind;
    int peer;      /* the node, or -1 for any */
    unsigned life; /* of that node */
    uint64_t wire;
    struct loan loan;
    unsigned letter;
    xfer_options options;
    bool cancelled, accepted;
    atomic_int callbacks;
    atomic_bool called; /* `result` and `error` are set */
    xfer_result result;
    char error[200];

    /* A receive. */
    uint64_t tag, mask, order;

    /* A get or a put. Entry i is the local cell places[i] and the remote cell cells[i]. */
    struct record *record;
    struct zone *zone;
    bool zone_known, must_fail;
    size_t count;
    uint8_t places[CELLS], cells[CELLS];
    int statuses[CELLS];
};

struct match {
    uint64_t order, tag, mask;
    unsigned letter;
};

struct worker {
    unsigned index;
    uint64_t random;
    pthread_t thread;
    struct op *ops[OPS_MAX];
    xfer_request *requests[OPS_MAX];
    size_t op_count;
    struct op *resting[RESTING_MAX]; /* have ended */
    size_t rested;
    struct match matches[MATCHES_KEPT];
    uint64_t match_count, receives_posted;
    xfer_region *kept[NODES][REGIONS]; /* so that grants outlive requests */
    unsigned proven[NODES];            /* the step in which that node last took a letter */
};

/* The connection to another node. Posts share the lock, so that the handle is not closed under them. */
struct link {
    pthread_rwlock_t lock;
    xfer_peer *peer;
    unsigned life;
    _Atomic uint64_t wire;
};

extern struct node {
    int index;
    unsigned life;
    xfer_agent *agent;
    struct link links[NODES];
} node;

static inline unsigned below(struct worker *worker, uint64_t limit)
{
    return (unsigned)random_below(&worker->random, limit);
}

static inline bool one_in(struct worker *worker, unsigned chances)
{
    return !below(worker, chances);
}

/* Each power of two is as likely as the next. */
static inline uint64_t any_length(struct worker *worker, unsigned bits)
{
    return below(worker, (uint64_t)2 << below(worker, bits));
}

static inline int any_peer(struct worker *worker)
{
    return (node.index + 1 + (int)below(worker, NODES - 1)) % NODES;
}

/* links.c. The first returns NULL if there is no handle now. */
struct link *link_enter(int peer);
void link_leave(struct link *link);
void link_mend(struct worker *worker, int peer);
void link_close(struct worker *worker, int peer);

/* ops.c */
struct loan loan_make(uint64_t length);
struct loan loan_register(struct worker *worker, uint64_t length, unsigned flags);
/* `link` may be NULL. Set the rest, post with op_handle, and give the status to op_posted. */
struct op *op_make(struct worker *worker, enum op_kind kind, const struct link *link);
xfer_request **op_handle(struct worker *worker, struct op *op);
void op_posted(struct worker *worker, struct op *op, int status);
void op_cancel(struct worker *worker, size_t slot);
void op_await(struct worker *worker, size_t slot);
void op_rest(struct worker *worker, struct op *op);
_Noreturn void op_fail(const struct op *op, const char *why);
void ops_collect(struct worker *worker, int timeout_ms);
void ops_check_resting(struct worker *worker);

/* messages.c */
unsigned letter_write(struct worker *worker, struct op *op, uint64_t length);
void send_post(struct worker *worker, int peer, bool as_proof);
void receive_post(struct worker *worker, bool anything);
void receive_judge(struct worker *worker, const struct op *op);
void receive_leftovers(xfer_peer *peer);
void receive_by_handler(void *context, const xfer_result *result);

/* transfers.c */
void transfer_post(struct worker *worker);
void transfer_judge(const struct op *op);

/* regions.c */
void region_replace(struct worker *worker, unsigned slot);
void region_inspect(struct worker *worker);
void region_notice(const struct letter *letter, bool arrived);
void regions_verify(void);

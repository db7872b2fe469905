/* xfer_info --check: trying each provider and device against a listening xfer_perf. */
#pragma once
#include <jansson.h>
#include <stdbool.h>

#define EXIT_USAGE 2
#define EXIT_SOME_FAIL 3

struct target {
    const char *address;
    int timeout_ms; /* for each attempt */
};

enum stage { STAGE_OPEN, STAGE_CONNECT, STAGE_MESSAGES, STAGE_PUT, STAGE_GET, STAGE_DONE };

/* It holds no pointers, since another process fills it in. */
struct attempt {
    char provider[16], devices[1024]; /* empty to let xfer choose; once connected, those in use */
    bool rdma;                        /* the one device that it was given is */
    char method[16];
    enum stage stage; /* that it reached */
    int status;
    char error[1024];
};

struct diagnosis {
    enum verdict {
        WORKS,
        SKIPPED,       /* it is not meant to work */
        FAILS,         /* another path may work */
        FAILS_FOR_ALL, /* the cause lies before the choice of a path */
    } verdict;
    const char *remedy;
};

/* Connects, exchanges messages, and puts and gets some data. */
void attempt_run(const struct target *target, struct attempt *attempt);
struct diagnosis diagnose(const struct attempt *attempt);

/* Sets *report to the object that --json prints, or to NULL if memory ran out. Gives `show`, which may be
 * NULL, each row once it is known. Returns the exit status. */
int check(const struct target *target, void (*show)(const char *title, const json_t *row), json_t **report);

/* What the topics of the conformance suite share, beyond the harness. */
#pragma once
#include "support/harness.h"
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TEXT_MAX 512

/* A message of the first length is eager on every path, and one of the second is a rendezvous. */
#define SHORT_LENGTH ((uint64_t)100)
#define LONG_LENGTH (MIB + 3)
#define EACH_PROTOCOL(length)                                                                                \
    for (uint64_t length = SHORT_LENGTH; (length) <= LONG_LENGTH; (length) += LONG_LENGTH - SHORT_LENGTH)
#define EACH_DIRECTION(direction)                                                                            \
    for (unsigned direction = XFER_READ; (direction) <= XFER_WRITE; (direction) <<= 1)

/* 0, 1, and a byte either side of every length at which some path changes its protocol. Ascending. */
size_t edge_lengths(const uint64_t **lengths);

bool uses_native_network(void);
/* For a message of this length, from a buffer that lies in no region. */
void assert_rendezvous_method(const char *method, uint64_t length);
/* The status of a post if it was rejected, and otherwise that of its request. */
int outcome(int posted, xfer_request **request);
/* Waits for the message to arrive, and leaves it there. */
xfer_result await_message(struct side side, uint64_t tag, const xfer_options *options);
void assert_no_message(struct side side, uint32_t channel);
void send_pattern(xfer_peer *peer, uint64_t tag, uint64_t length);
/* Receives what send_pattern sent with that tag. */
void expect_pattern(struct side side, uint64_t tag, uint64_t length);
void assert_error_names_number(const char *prefix, uint64_t number);

/* The context of record_event. The rest is the latest of each type, once its count has risen. */
struct events {
    struct {
        atomic_int count;
        xfer_event event;
        char text[TEXT_MAX];
    } of[XFER_EVENT_LINK_UP + 1];
};
void record_event(void *context, const xfer_event *event);
#define RECORDING(events, ...) CONFIG(.on_event = record_event, .context = (events), __VA_ARGS__)

/* The context of record_end. */
struct ending {
    atomic_int count;
    xfer_result result;
    char error[TEXT_MAX];
};
void record_end(void *context, const xfer_result *result);
#define NOTING(ending, ...) OPTIONS(.on_end = record_end, .context = (ending), __VA_ARGS__)

/* Two agents in this process, each with a buffer. `a` reaches b's through `remote`. */
#define NEAR_SEED 101
#define FAR_SEED 202
struct arena {
    struct pair pair;
    uint64_t length;
    unsigned char *near, *far; /* a's and b's */
    xfer_region *local, *target, *remote;
};
struct arena arena_open(uint64_t length, const xfer_access *access);
struct arena arena_of(struct pair pair, uint64_t length, const xfer_access *access);
/* Fills the buffer that such a transfer reads with its pattern, and blanks the other. */
void arena_prepare(struct arena *arena, unsigned direction);
xfer_entry arena_entry(const struct arena *arena, uint64_t local_offset, uint64_t remote_offset,
                       uint64_t length);
unsigned char *arena_destination(const struct arena *arena, unsigned direction);
/* Asserts that the piece moved, and blanks it, so that what is left shows what else was written. */
void arena_take(struct arena *arena, unsigned direction, xfer_entry entry);
void assert_nothing_else_moved(struct arena *arena, unsigned direction);

xfer_request *post_batch(unsigned direction, const xfer_entry *entries, size_t count,
                         const xfer_options *options);

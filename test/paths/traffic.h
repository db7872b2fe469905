/* Rounds of a read, a write with a notice, and small and large messages, from host A to host B. Every byte is
 * checked, and so is the order of the messages, so that one that is lost or repeated shows. */
#pragma once
#include "paths/hosts.h"

#define ROUND_MESSAGES 12

struct traffic {
    struct side side;
    uint64_t round;
    unsigned char *memory;
    xfer_region *local, *remote;
    xfer_request *read, *write, *reply, *sends[ROUND_MESSAGES];
    const char *read_method;
    int64_t posted_ms, longest_ms; /* of a round */
};

struct traffic traffic_connect(struct process *b, const struct setup *setup);
/* The two halves of a round. */
void traffic_post(struct traffic *traffic);
void traffic_await(struct traffic *traffic);
void traffic_round(struct traffic *traffic);
/* Makes rounds until the cable has carried a few chunks more each way. */
void traffic_until_used(struct traffic *traffic, int cable);
/* The bytes that parallel streams have carried, and rounds until they have carried more. */
uint64_t traffic_streamed(const struct traffic *traffic);
void traffic_until_streamed(struct traffic *traffic);
/* Between rounds: nothing has touched the memory of either side since the last. */
void traffic_assert_untouched(struct traffic *traffic);
void traffic_finish(struct process *b, struct traffic *traffic);

#define traffic_until(traffic, condition) assert_soon((condition) || (traffic_round(traffic), false))

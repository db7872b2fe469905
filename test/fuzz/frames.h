/* The input of the frames target, and the network in memory that it runs on. */
#pragma once
#include "agent/agent.h"
#include "fuzz/fuzz.h"

/* The input's first byte. */
enum { WITH_TWO_LINKS = 1, WITH_NATIVE_RMA = 2, WITH_ALLOCATOR = 4 };

enum kind {
    /* What the network does. */
    FRAME,      /* arrives in the next packet */
    PACKET,     /* arrives as it is, after the token of link `argument` */
    END_OP,     /* the provider ends an operation that it holds */
    BREAK_LINK, /* the provider gives up an endpoint */
    /* What happens on this side. */
    SET_PACE,
    PASS_TIME,
    FAIL_MALLOC,
    POST,
    CANCEL,
    DEREGISTER,
    FIND,
    PROBE,
    SET_HANDLER,
    CLOSE,
    KINDS
};

enum pace { PACE_AT_ONCE, PACE_HOLDS, PACE_REFUSES, PACES };

enum post {
    POST_SEND,
    POST_SEND_SYNC,
    POST_SEND_PARTS,
    POST_RECV,
    POST_RECV_ANY,
    POST_RECV_ALLOCATE,
    POST_GET,
    POST_PUT,
    POST_PUT_NOTICE,
    POST_GET_BY_ADDRESS,
    POSTS
};

enum own_region { OWN_OPEN, OWN_ADDRESSABLE, OWN_READ_ONLY, OWN_WRITE_ONLY, OWN_LOCAL, OWN_REGIONS };

#define REGION_LENGTH 1024
#define BUFFER_LENGTH 96
#define HANDLER_CHANNEL 1
#define PEER_INCARNATION 7
#define THEIR_REGION ((struct wire_region){5, 4096, REGION_LENGTH, RIGHTS | XFER_BY_ADDRESS, 0, 0, 0})
/* Fills the memory that no peer may read. */
#define SECRET "\x8f\xc3\x1d\x5e\xb7\x62\xe9\x04"

/* Ids are random, or never repeat, so an input names them: a word ALIAS(i) stands for aliases[i]. After the
 * regions' ids and one address come the ids of requests, in the order in which they were sent. */
#define ALIAS(index) (0xa11a5a11a5a11a00 | (index))
enum { ALIAS_ADDRESS = OWN_REGIONS, ALIAS_REQUESTS, ALIASES = 32 };
extern uint64_t aliases[ALIASES];

/* The provider takes the network's records from the front of the input, whenever it is polled. */
xfer_peer *network_connect(xfer_agent *agent, unsigned with, struct input *input);
void network_set_pace(enum pace pace);
/* Ends what the provider still holds, and checks that it was given back all that it gave. */
void network_finish(void);

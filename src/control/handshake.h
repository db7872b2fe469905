/* What travels on a control socket.
 *
 * The caller sends a greeting, and the listener answers with its own. Every later message is sealed with a
 * key made of a secret and both greetings, so the first that opens proves the secret. The caller goes first.
 *
 *   To a host:port, with XFER_KEY:    INTRODUCE, answered by ADDRESS.
 *   To an address, with its secret:   HELLO, answered by HELLO or CROSSED.
 *     On one host:                    HANDLES, answered by HANDLES. That is all for shm.
 *     Between hosts:                  INTERFACES from the listener, answered by CHECKED. Meanwhile the caller
 *                                     opens further sockets with JOIN, answered by JOINED or ABORT.
 *     For each choice of the policy:  OFFER from both, then LINK from both for each link. Either sends
 *                                     UNABLE instead to move both on to the next choice.
 *     Later:                          RELINK, which does the same, and STALLED while no link comes up.
 *                                     NUDGE while a link that was up goes unanswered.
 *                                     ABORT ends it at any point. */
#pragma once
#include "base/error.h"
#include "topology/pairing.h"

enum purpose { PURPOSE_INTRODUCE = 1, PURPOSE_DIAL };

/* Its layout is the same in every version, so that any two can tell each other theirs. */
struct greeting {
    char magic[4];
    uint16_t version;
    uint8_t purpose;
    uint8_t keyed;        /* PURPOSE_INTRODUCE: it has an XFER_KEY */
    uint64_t incarnation; /* PURPOSE_DIAL: the listener's */
    unsigned char nonce[24];
};

enum step_type {
    STEP_INTRODUCE = 1,
    STEP_ADDRESS,
    STEP_HELLO,
    STEP_CROSSED,
    STEP_HANDLES,
    STEP_OFFER,
    STEP_LINK,
    STEP_UNABLE,
    STEP_RELINK,
    STEP_ABORT,
    STEP_INTERFACES,
    STEP_JOIN,
    STEP_JOINED,
    STEP_CHECKED,
    STEP_STALLED,
    STEP_NUDGE,
};

struct step_address {
    uint64_t listener;
    unsigned char bytes[XFER_ADDRESS_SIZE];
};

struct step_hello {
    uint64_t incarnation, listener, unexpected_limit;
    uint32_t providers, fabrics; /* bits */
    uint32_t rma;
    uint32_t same_user; /* the kernel says that the other end has the sender's uid */
    char name[XFER_MAX_NAME + 1];
};

struct step_interfaces {
    uint64_t token;
    struct offer offer;
};

struct step_join {
    uint64_t incarnation, token;
    uint8_t index; /* of the lifeline */
    struct ip source;
};

struct step_link {
    uint64_t token;
    char version[64];
    uint32_t address_length;
    unsigned char address[PROVIDER_ADDRESS_MAX];
};

struct step_reason {
    int32_t status;
    uint32_t choice; /* STEP_RELINK: the one to give up */
    char text[ERROR_MAX];
};

/* One sealed message. Only as much of it is sent as is in use. */
struct step {
    uint64_t type;
    union {
        uint64_t host; /* STEP_INTRODUCE */
        struct step_address address;
        struct step_hello hello;
        struct step_interfaces interfaces;
        struct step_join join;
        uint32_t checked; /* a bit for each lifeline */
        struct offer offer;
        struct step_link link;
        struct step_reason reason; /* STEP_UNABLE, STEP_RELINK and STEP_ABORT */
    };
};

struct greeting greeting_make(enum purpose purpose, bool keyed, uint64_t incarnation);
/* Whether these first bytes could be those of a greeting. */
bool greeting_begins(const void *bytes, size_t length);

/* With this thread's error sentence. */
struct step step_of_error(enum step_type type, int status);
size_t step_length(const struct step *step);
/* After this, counts are in range and texts are terminated. */
int step_parse(const void *bytes, size_t length, struct step *step);

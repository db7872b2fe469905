/* The messages that travel on a control socket.
 *
 * The client sends a greeting, and the server responds with its own. Every later message is encrypted with a
 * key derived from a secret and both greetings, so a message that decrypts proves that its sender has the
 * secret. The client sends the first one.
 *
 *   To a host:port, with XFER_KEY:   RESOLVE. The response is ADDRESS.
 *   To another container, by TCP:    FOLDERS. The response is FOLDER, where a unix socket now is, or ABORT.
 *   To an address, with its secret:  HELLO. The response is HELLO, or COLLISION if another dial has won.
 *     On one host:                   FDS from the client, then from the server.
 *     Between hosts:                 INTERFACES from the server. The client tries each further route with a
 *                                    new socket and JOIN (response: JOINED or ABORT), then sends CHECKED.
 *     For each provider and fabric:  PROPOSAL from both, then LINK from both for each link. Either side may
 *                                    send REJECT instead, which moves both on to the next choice.
 *     For the tcp provider:          before its LINK, the client opens two new sockets, each with STREAM
 *                                    (response: JOINED or ABORT). They then carry packets.
 *     Once there are links:          STALLED while none comes up, and RELINK to move on to the next choice.
 *                                    NUDGE when a link that was up gets no response.
 *                                    LATE_LINK from both, for a link that got no LINK, once either wants it.
 *                                    STREAM on a new socket, for each parallel stream that frames agreed on.
 *     At any time:                   ABORT ends the session, with a reason. */
#pragma once
#include "base/error.h"
#include "control/handshake/address.h"
#include "control/io/folders.h"
#include "topology/pairing.h"
#include "topology/policy.h"

enum purpose { PURPOSE_RESOLVE = 1, PURPOSE_DIAL };

/* A listener's port always needs the key, if there is one. An agent's own port does with XFER_REQUIRE=key. */
enum greeting_key { GREETING_NO_KEY, GREETING_NEEDS_KEY, GREETING_HAS_KEY };

/* Its layout is the same in every version, so that agents of different versions can report the mismatch. */
struct greeting {
    char magic[4];
    uint16_t version;
    uint8_t purpose;
    uint8_t key;          /* an enum greeting_key */
    uint64_t incarnation; /* PURPOSE_DIAL: the listener's */
    unsigned char nonce[24];
};

enum control_message_type {
    CTL_RESOLVE = 1,
    CTL_ADDRESS,
    CTL_HELLO,
    CTL_COLLISION,
    CTL_FDS,
    CTL_PROPOSAL,
    CTL_LINK,
    CTL_REJECT,
    CTL_RELINK,
    CTL_ABORT,
    CTL_INTERFACES,
    CTL_JOIN,
    CTL_JOINED,
    CTL_CHECKED,
    CTL_STALLED,
    CTL_NUDGE,
    CTL_STREAM,
    CTL_FOLDERS,
    CTL_FOLDER,
    CTL_LATE_LINK,
};

struct ctl_address {
    uint64_t listener;
    unsigned char bytes[XFER_ADDRESS_SIZE];
};

struct ctl_folders {
    uint64_t incarnation, count;
    struct folder_id ids[FOLDERS_MAX];
};

struct ctl_hello {
    uint64_t incarnation, listener, unexpected_limit;
    uint32_t fabrics; /* a bit for each that XFER_DEVICES and XFER_REQUIRE allow */
    uint32_t rma, required;
    uint32_t same_user; /* the kernel says that the other end has the sender's uid */
    char name[XFER_MAX_NAME + 1];
    struct provider_set providers; /* those that XFER_PROVIDERS allows */
};

/* Both ends of a TCP connection, as one side sees them. */
struct ctl_ends {
    struct ip dialer, acceptor;
    uint16_t dialer_port, acceptor_port;
};

struct ctl_interfaces {
    uint64_t token;
    struct ctl_ends ends; /* of the first control socket */
    uint16_t port;        /* on which the candidates listen */
    struct candidates candidates;
};

struct ctl_join {
    uint64_t incarnation, token;
    uint8_t index; /* of the control socket, or of the stream */
    struct ip source;
};

struct ctl_checked {
    uint32_t working;    /* a bit for each route */
    uint32_t translated; /* the two sides see different ends of the first control socket */
};

struct ctl_link {
    uint64_t token;
    char version[64];
    uint16_t choice, index;  /* CTL_LATE_LINK: which one */
    uint32_t address_length; /* CTL_LATE_LINK: 0 if the port cannot be opened */
    unsigned char address[PROVIDER_ADDRESS_MAX];
};

struct ctl_reason {
    int32_t status;
    uint32_t choice; /* CTL_RELINK: the index of the choice to give up */
    char text[ERROR_MAX];
};

/* Only the part that is in use is sent. */
struct control_message {
    uint64_t type;
    union {
        uint64_t host; /* CTL_RESOLVE */
        struct ctl_address address;
        struct ctl_folders folders;
        struct folder_id folder;
        struct ctl_hello hello;
        struct ctl_interfaces interfaces;
        struct ctl_join join; /* CTL_JOIN and CTL_STREAM */
        struct ctl_checked checked;
        struct candidates candidates;
        struct ctl_link link;     /* CTL_LINK and CTL_LATE_LINK */
        struct ctl_reason reason; /* CTL_REJECT, CTL_RELINK and CTL_ABORT */
    };
};

/* `agent` is the one that is dialed, or NULL on an xfer_listen port. */
struct greeting greeting_make(const struct settings *settings, const struct agent_address *agent);
/* Whether these first bytes could be those of a greeting. */
bool greeting_begins(const void *bytes, size_t length);
bool greetings_use_key(const struct greeting *ours, const struct greeting *theirs);
int greeting_check(const struct greeting *ours, const struct greeting *theirs, bool is_client);

/* A message whose reason is `status` and this thread's error. */
struct control_message control_message_of_error(enum control_message_type type, int status);
size_t control_message_length(const struct control_message *message);
#define OUT_OF_TURN "a handshake message came out of turn"
#define fail_out_of_turn() fail(-EPROTO, OUT_OF_TURN)
/* If this succeeds, the counts are in range and the strings are terminated. */
int control_message_parse(const void *bytes, size_t length, struct control_message *message);

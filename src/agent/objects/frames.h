/* The frames that peers exchange, little-endian. Any change here needs a new WIRE_VERSION. */
#pragma once
#include <stdint.h>

#define WIRE __attribute__((packed, may_alias))

enum frame_type {
    FRAME_MESSAGE = 1, /* frame_message, part lengths unless there is one part, payload */
    FRAME_RENDEZVOUS,  /* frame_rendezvous, part lengths: the receiver reads the payload once it has a buffer
                        */
    FRAME_RENDEZVOUS_CANCEL, /* note: offer `id` is cancelled */
    FRAME_RENDEZVOUS_DONE,   /* note: offer `id` is no longer needed; `value` if it was read directly */
    FRAME_CREDIT,            /* note: `value` bytes of eager messages have been consumed */

    FRAME_READ,          /* frame_pieces, wire_pieces: send these. Answered in order */
    FRAME_HELP,          /* frame_pieces, wire_pieces, an address for each, wire_memfd: copy these */
    FRAME_READ_RESPONSE, /* frame_head, payload. On failure `count` is the piece of the ask */
    FRAME_WRITE,         /* frame_pieces, wire_pieces, payload */
    FRAME_WRITE_DONE,    /* note: request `id` has ended; on failure at piece `value` */

    FRAME_FIND,          /* note, name: for request `id` */
    FRAME_FOUND,         /* note, and a key unless it failed */
    FRAME_PUBLISHED,     /* note: find again */
    FRAME_GRANT_REQUEST, /* frame_grant_request: asks for direct or native access */
    FRAME_GRANT,         /* frame_grant, and for each network link a 16-bit length and a provider's key */
    FRAME_REVOKE,        /* note: of region `id` */
    FRAME_RELEASE,       /* note: gives back `value` grants of region `id` */
    FRAME_FENCE,         /* note: operations were abandoned, so take in what is left. `value` if served */
    FRAME_FENCED,        /* note */

    FRAME_CLOSING, /* note: no more messages follow, but for notices */
    FRAME_FINISH,  /* note: nothing follows */

    FRAME_SHARE, /* note, and some of the GPU handles of the grant that follows */

    FRAME_ATOMIC,        /* frame_atomic. Answered in order */
    FRAME_ATOMIC_RESULT, /* note: the word of request `id` held `value` */
    FRAME_TYPES
};

enum frame_flag {
    FLAG_LAST = 1,        /* of its request, or of its answer */
    FLAG_RENDEZVOUS = 2,  /* the pieces lie in offer `id`, not in regions. Attach: to read an offer */
    FLAG_WRITE = 4,       /* help: into your regions */
    FLAG_STREAMING = 8,   /* put, help: part of a transfer too large for the cache */
    FLAG_REVOKES = 16,    /* withdraw, revoke: counted by shm_revoke */
    FLAG_SYNC = 32,       /* offer */
    FLAG_BY_ADDRESS = 64, /* grant: answers an attach by address */
    FLAG_SIGNAL = 128, /* update: only writes. Put: is whole, and a wire_atomic follows. Put done: applied */
};

struct WIRE frame_head {
    uint8_t type, flags;
    uint16_t count;
    int32_t status;
};

struct WIRE frame_note {
    struct frame_head head;
    uint64_t id, value;
};

struct WIRE frame_message {
    uint8_t type, flags;
    uint16_t parts;
    uint32_t channel;
    uint64_t tag, immediate;
};

struct WIRE frame_rendezvous {
    struct frame_message message;
    uint64_t id, length;
    uint64_t address; /* from which a peer on this host may read it, or 0 */
    uint32_t memory, reserved;
};

struct WIRE wire_number {
    uint64_t value;
};

/* In region 0 the offset is a raw address. */
struct WIRE wire_piece {
    uint64_t region, offset, length;
};

struct WIRE frame_pieces {
    struct frame_head head;
    uint64_t id;
    uint64_t first; /* put: the place of these pieces in their request */
};

struct WIRE wire_atomic {
    uint64_t region, offset, operand, expected;
    uint32_t op, width;
};

struct WIRE frame_atomic {
    struct frame_head head;
    uint64_t id;
    struct wire_atomic update;
};

struct WIRE frame_grant_request {
    struct frame_head head; /* `count` has the rights wanted */
    struct wire_piece piece;
};

struct WIRE wire_region {
    uint64_t id, address, length;
    uint32_t flags;
    uint8_t memory, allocated;
    uint16_t reserved;
};

/* How a peer on this host maps an allocated region. All zero for other memory. */
struct WIRE wire_memfd {
    uint64_t address, length, inode;
    int32_t fd, reserved;
};

struct WIRE frame_grant {
    struct frame_head head;
    struct wire_region region;
    struct wire_memfd memfd;
};

/* The frames that peers exchange, little-endian. Any change here needs a new WIRE_VERSION. */
#pragma once
#include <stdint.h>

#define WIRE __attribute__((packed, may_alias))

/* Each comment gives the frame's layout, and then its meaning. A note is a struct frame_note. */
enum frame_type {
    /* Messages */
    FRAME_MESSAGE = 1,        /* frame_message, part lengths unless there is one part, payload */
    FRAME_RENDEZVOUS,         /* frame_rendezvous, part lengths or a grant: read it once you have a buffer */
    FRAME_RENDEZVOUS_CANCEL,  /* note: the sender has cancelled send `id` */
    FRAME_RENDEZVOUS_DONE,    /* note: the receiver is done with send `id`; `value` if it read it directly */
    FRAME_RENDEZVOUS_READ,    /* note: a NIC has read send `id` for receive `value`. Was it still pending? */
    FRAME_RENDEZVOUS_CONFIRM, /* note: the reply, for receive `id`. It fails if the send was cancelled */
    FRAME_CREDIT,             /* note: `value` bytes of eager messages have been consumed */

    /* The packed method, and help with the direct one */
    FRAME_READ,          /* frame_pieces, wire_pieces: send me these */
    FRAME_HELP,          /* frame_help, shm_offer, wire_pieces: copy these yourself */
    FRAME_READ_RESPONSE, /* frame_response, payload. On failure `count` is the piece refused */
    FRAME_WRITE,         /* frame_pieces, wire_pieces, payload */
    FRAME_WRITE_DONE,    /* note: write `id` has ended; on failure at piece `value` */
    FRAME_HELP_DONE,     /* note: for the oldest request for help */

    /* Regions */
    FRAME_FIND,          /* note, name: look this up, for request `id` */
    FRAME_FOUND,         /* note, and a key unless it failed */
    FRAME_PUBLISHED,     /* note: a name has been published, so look yours up again */
    FRAME_GRANT_REQUEST, /* frame_grant_request */
    FRAME_SHARE,         /* note, and some of the GPU handles of the grant that follows */
    FRAME_GRANT,         /* frame_grant, and for each network link a 16-bit length and a provider's key */
    FRAME_REVOKE,        /* note: give back your grants of region `id` */
    FRAME_RELEASE,       /* note: gives back `value` grants of region `id` */
    FRAME_FENCE,         /* note: see transfer/fence.h; `value` is an enum fence */
    FRAME_FENCE_DONE,    /* note: confirms `value` fences */

    FRAME_ATOMIC,        /* frame_atomic */
    FRAME_ATOMIC_RESULT, /* note: the word of request `id` held `value` */

    /* A provider's key that a grant lacks */
    FRAME_KEY_REQUEST, /* note: to region `id`, for link `value` */
    FRAME_KEY,         /* the same note, and the key unless there is none */

    /* GPU memory. A slice's frames have FLAG_WRITE if it is part of a put */
    FRAME_HOLD_WRITES, /* note: while `value` is 1, start no write to my GPU memory */
    FRAME_SLICE,       /* note, wire_runs: some of the pieces of slice `id` */
    FRAME_GATHERED,    /* frame_gathered: read the slice from this buffer, unless it has failed */
    FRAME_SCATTERED,   /* note: I am done with the buffer of slice `id` */

    /* The parallel method. A note's `id` is the token of the streams */
    FRAME_STREAMS_WANTED,    /* note: the dialer asks for an offer */
    FRAME_STREAMS_OFFER,     /* note: connect up to `count` streams. On one host, to port `value` */
    FRAME_STREAMS_CONNECTED, /* note: `count` of them are */
    FRAME_STREAMS_CLOSE,     /* note: they are closed. With a token of 0, there will be no offer */
    FRAME_PARALLEL,          /* frame_parallel, wire_pieces: send me this slice, or with FLAG_WRITE take it */
    FRAME_PARALLEL_RESPONSE, /* note: slice `value` comes next on stream `count` */
    FRAME_PARALLEL_LANDED,   /* note: all of slice `value` has come. With FLAG_WRITE it was yours */

    FRAME_CLOSING, /* note: no more messages follow, except notices */
    FRAME_FINISH,  /* note: nothing follows */
    FRAME_TYPES
};

enum frame_flag {
    FLAG_LAST = 1,        /* the last frame of its transfer, or of its response */
    FLAG_RENDEZVOUS = 2,  /* read, help, grant request: the bytes lie in one of your sends, not in regions */
    FLAG_WRITE = 4,       /* help: copy into your regions */
    FLAG_STREAMING = 8,   /* write, help: part of a transfer too large for the cache */
    FLAG_REVOKES = 16,    /* revoke, rendezvous cancel: it was counted by the transport's `revoke` */
    FLAG_SYNC = 32,       /* rendezvous: sent with XFER_SYNC */
    FLAG_BY_ADDRESS = 64, /* grant: it replies to a lookup of a raw address */
    FLAG_SIGNAL =
        128, /* atomic: it is a signal. Write: a wire_atomic follows. Write done: that was applied */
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
    uint64_t address; /* from which the peer may read it on its own, or 0 */
    uint32_t memory, grant_length;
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
    uint64_t first; /* write: the place of these pieces in their request. Read: its number */
};

struct WIRE frame_response {
    struct frame_head head;
    uint64_t read; /* its number */
};

struct WIRE frame_parallel {
    struct frame_head head;
    uint64_t token, number;
    uint64_t send;   /* with FLAG_RENDEZVOUS */
    uint64_t stream; /* with FLAG_WRITE: the one on which its bytes come next */
};

/* `count` pieces of one length, a stride apart. */
struct WIRE wire_run {
    uint64_t region, offset, stride;
    uint32_t length, count;
};

struct WIRE wire_atomic {
    uint64_t region, offset, operand, expected;
    uint32_t op, width;
};

struct WIRE frame_atomic {
    struct frame_head head;
    uint64_t id;
    struct wire_atomic atomic;
};

struct WIRE frame_grant_request {
    struct frame_head head;  /* `count` has the rights wanted */
    struct wire_piece piece; /* with FLAG_RENDEZVOUS, `region` is the id of the send */
};

struct WIRE wire_region {
    uint64_t id, address, length;
    uint32_t flags;
    uint8_t memory, allocated;
    uint16_t reserved;
};

struct WIRE frame_gathered {
    struct frame_head head;
    uint64_t id;
    struct wire_region buffer;
};

/* How a peer on this host maps an allocated region. All zero for other memory. */
struct WIRE wire_memfd {
    uint64_t address, length, inode;
    int32_t fd, reserved;
};

struct WIRE frame_help {
    struct frame_head head;
    uint64_t id; /* of the send, with FLAG_RENDEZVOUS */
    struct wire_memfd memfd;
};

struct WIRE frame_grant {
    struct frame_head head;
    struct wire_region region;
    struct wire_memfd memfd;
};

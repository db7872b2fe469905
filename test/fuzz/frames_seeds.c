/* Conversations that a sound peer could have, which between them use every frame. */
#include "base/blob.h"
#include "fuzz/frames.h"
#include <string.h>

#define KEYS "\1\0k\1\0k"

static const uint8_t payload[BUFFER_LENGTH];

static void happen(enum kind kind, unsigned argument)
{
    seed_record(kind, argument, NULL, 0);
}

static void frame(const void *head, size_t length, const void *tail, size_t tail_length)
{
    uint8_t bytes[512];
    memcpy(bytes, head, length);
    memcpy(bytes + length, tail, tail_length);
    seed_record(FRAME, 0, bytes, length + tail_length);
}

static void note(enum frame_type type, uint64_t id, uint64_t value)
{
    frame(&(struct frame_note){{.type = type}, id, value}, sizeof(struct frame_note), "", 0);
}

static void message(uint32_t channel, uint64_t tag)
{
    frame(&(struct frame_message){FRAME_MESSAGE, 0, 1, channel, tag, 0}, sizeof(struct frame_message),
          payload, 16);
}

static void rendezvous(uint32_t channel, uint64_t tag, uint64_t id)
{
    struct frame_rendezvous head = {{FRAME_RENDEZVOUS, 0, 2, channel, tag, 0}, id, BUFFER_LENGTH, 0, 0, 0};
    frame(&head, sizeof head, (uint64_t[]){16, BUFFER_LENGTH - 16}, 2 * sizeof(uint64_t));
}

/* For the `nth` read from host memory, from 0. */
static void response(uint64_t nth, struct frame_head head, size_t length)
{
    frame(&(struct frame_response){head, nth * READ_WINDOWS}, sizeof(struct frame_response), payload, length);
}

static void read_response(uint64_t nth)
{
    response(nth, (struct frame_head){.type = FRAME_READ_RESPONSE}, 8);
    response(nth, (struct frame_head){FRAME_READ_RESPONSE, FLAG_LAST, 0, 0}, BUFFER_LENGTH - 8);
}

static void read_request(unsigned flags, uint64_t id, struct wire_piece piece)
{
    frame(&(struct frame_pieces){{FRAME_READ, flags, 1, 0}, id, 0}, sizeof(struct frame_pieces), &piece,
          sizeof piece);
}

static void put(struct wire_piece piece)
{
    struct {
        struct frame_pieces head;
        struct wire_piece piece;
    } head = {{{FRAME_WRITE, FLAG_LAST, 1, 0}, 1, 0}, piece};
    frame(&head, sizeof head, payload, piece.length);
}

static void grant(unsigned flags)
{
    struct frame_grant head = {.head = {FRAME_GRANT, flags, 0, 0}, .region = THEIR_REGION};
    frame(&head, sizeof head, KEYS, sizeof KEYS - 1);
}

static void receives(void)
{
    happen(POST, POST_RECV);
    happen(POST, POST_RECV_ANY);
    message(0, 1);
    rendezvous(0, 2, 1);
    read_response(0);
    rendezvous(0, 3, 2);
    note(FRAME_RENDEZVOUS_CANCEL, 2, 0);
    rendezvous(0, 3, 3);
    happen(PROBE, 0);
    happen(POST, POST_RECV_ALLOCATE);
    read_response(1);
}

static void handlers(void)
{
    rendezvous(HANDLER_CHANNEL, 1, 1);
    message(HANDLER_CHANNEL, 1);
    read_response(0);
    message(0, 1);
    happen(SET_HANDLER, 1);
}

static void sends(void)
{
    happen(POST, POST_SEND_SYNC);
    happen(POST, POST_SEND_PARTS);
    happen(POST, POST_SEND);
    note(FRAME_CREDIT, 0, 1000);
    note(FRAME_RENDEZVOUS_DONE, ALIAS(ALIAS_REQUESTS), 0);
    read_request(FLAG_RENDEZVOUS | FLAG_LAST, ALIAS(ALIAS_REQUESTS + 1),
                 (struct wire_piece){0, 0, BUFFER_LENGTH});
    happen(POST, POST_SEND_SYNC);
    happen(CANCEL, 3);
}

static void accesses(void)
{
    for (enum own_region which = 0; which < OWN_REGIONS; which++) {
        read_request(FLAG_LAST, 0, (struct wire_piece){ALIAS(which), REGION_LENGTH - 16, 16});
        put((struct wire_piece){ALIAS(which), REGION_LENGTH - 16, 16});
        frame(&(struct frame_atomic){{.type = FRAME_ATOMIC},
                                     1,
                                     {ALIAS(which), REGION_LENGTH - 8, 1, 0, XFER_SUM, 8}},
              sizeof(struct frame_atomic), "", 0);
    }
    read_request(0, 0, (struct wire_piece){0, ALIAS(ALIAS_ADDRESS), REGION_LENGTH});
    put((struct wire_piece){0, ALIAS(ALIAS_ADDRESS), 8});
}

static void holders(void)
{
    frame(&(struct frame_grant_request){{.type = FRAME_GRANT_REQUEST}, {ALIAS(OWN_OPEN), 0, 0}},
          sizeof(struct frame_grant_request), "", 0);
    happen(DEREGISTER, OWN_OPEN);
    note(FRAME_FENCE, 0, 0);
    note(FRAME_RELEASE, ALIAS(OWN_OPEN), 1);
    happen(PASS_TIME, 10);
    happen(DEREGISTER, OWN_OPEN);
}

static void served_transfers(void)
{
    happen(POST, POST_GET);
    happen(POST, POST_PUT_NOTICE);
    read_response(0);
    note(FRAME_WRITE_DONE, ALIAS(ALIAS_REQUESTS), 2);
    happen(POST, POST_GET);
    response(1, (struct frame_head){FRAME_READ_RESPONSE, FLAG_LAST, 1, -ESTALE}, 8);
}

/* This side has no GPU, so it refuses both slices. */
static void gpu_frames(void)
{
    const struct wire_run run = {ALIAS(OWN_OPEN), 0, 16, 8, 2};
    note(FRAME_HOLD_WRITES, 0, 1);
    happen(POST, POST_PUT);
    note(FRAME_HOLD_WRITES, 0, 0);
    for (int write = 0; write <= FLAG_WRITE; write += FLAG_WRITE)
        frame(&(struct frame_note){{FRAME_SLICE, FLAG_LAST | write, 0, 0}, 1, 0}, sizeof(struct frame_note),
              &run, sizeof run);
    frame(&(struct frame_gathered){{FRAME_GATHERED, FLAG_WRITE, 0, 0}, 1, THEIR_REGION},
          sizeof(struct frame_gathered), "", 0);
    note(FRAME_SCATTERED, 1, 0);
}

static void native_transfers(void)
{
    happen(POST, POST_PUT);
    grant(0);
    happen(END_OP, 0);
    happen(END_OP, 1);
    happen(CANCEL, 0);
    happen(PASS_TIME, 20);
    note(FRAME_FENCE_DONE, 0, 1);
    happen(POST, POST_GET_BY_ADDRESS);
    grant(FLAG_BY_ADDRESS);
    note(FRAME_REVOKE, THEIR_REGION.id, 0);
    happen(END_OP, 0);
}

/* It claims to be GPU memory, since a NIC then reads even a short message. */
static void lent_rendezvous(uint64_t id, bool with_grant)
{
    struct {
        struct frame_rendezvous head;
        struct frame_grant grant;
    } lent = {
        {{FRAME_RENDEZVOUS, 0, 1, 0, 1, 0}, id, BUFFER_LENGTH, 4096, XFER_MEMORY_CUDA, 0},
        {.head.type = FRAME_GRANT, .region = {id, 4096, BUFFER_LENGTH, XFER_READ, XFER_MEMORY_CUDA, 0, 0}}};
    lent.head.grant_length = with_grant ? sizeof lent.grant + sizeof KEYS - 1 : 0;
    frame(&lent, with_grant ? sizeof lent : sizeof lent.head, KEYS, with_grant ? sizeof KEYS - 1 : 0);
}

static void native_messages(void)
{
    lent_rendezvous(11, true);
    happen(POST, POST_RECV);
    for (int op = 0; op < 3; op++)
        happen(END_OP, 0);
    note(FRAME_RENDEZVOUS_CONFIRM, ALIAS(ALIAS_REQUESTS), 0);
    lent_rendezvous(12, true);
    note(FRAME_RENDEZVOUS_CANCEL, 12, 0);
    happen(POST, POST_RECV_ALLOCATE);
    lent_rendezvous(13, false);
    happen(CANCEL, 1);
    note(FRAME_RENDEZVOUS_READ, 14, 15);
}

/* The grant has a key for the first link only, which breaks. The peer also connects a cross link. */
static void further_keys(void)
{
    struct frame_grant head = {.head = {FRAME_GRANT, FLAG_BY_ADDRESS, 0, 0}, .region = THEIR_REGION};
    struct frame_note key = {.head.type = FRAME_KEY, .id = head.region.id, .value = 1};
    uint32_t crossing[4] = {SIGNAL_CROSS | SIGNAL_PING | SIGNAL_PONG | 1 << SIGNAL_BITS};
    seed_record(PACKET, 0, crossing, sizeof crossing);
    happen(POST, POST_GET_BY_ADDRESS);
    frame(&head, sizeof head, "\1\0k\0\0", 5);
    seed_record(PACKET, 0, crossing, sizeof crossing);
    happen(BREAK_LINK, 0);
    happen(PASS_TIME, 100);
    frame(&key, sizeof key, "k", 1);
    happen(END_OP, 0);
    frame(&(struct frame_grant_request){{.type = FRAME_GRANT_REQUEST}, {ALIAS(OWN_OPEN), 0, 0}},
          sizeof(struct frame_grant_request), "", 0);
    note(FRAME_KEY_REQUEST, ALIAS(OWN_OPEN), 1);
}

static void names(void)
{
    struct {
        struct blob_header header;
        uint64_t owner;
        struct wire_region region;
    } key = {{.version = 1}, PEER_INCARNATION, THEIR_REGION};
    happen(FIND, 0);
    frame(&(struct frame_note){{.type = FRAME_FOUND}, ALIAS(ALIAS_REQUESTS), 0}, sizeof(struct frame_note),
          &key, sizeof key);
    frame(&(struct frame_note){{.type = FRAME_FIND}, 1, 0}, sizeof(struct frame_note), "ours", 4);
    happen(FIND, 0);
    note(FRAME_PUBLISHED, 0, 0);
}

static void closing(void)
{
    rendezvous(0, 1, 1);
    rendezvous(0, 1, 2);
    happen(PROBE, 0);
    note(FRAME_CLOSING, 0, 0);
    happen(POST, POST_RECV);
    read_response(0);
    read_response(1);
    happen(CLOSE, 1);
    note(FRAME_FINISH, 0, 0);
}

/* Packet 1 comes before packet 0, and then again, while this side's packets are held up. */
static void packets(void)
{
    struct {
        uint32_t number, awaited;
        uint64_t held, length;
        struct frame_note note;
    } packet = {1, 1, 2, sizeof packet.note, {{.type = FRAME_CREDIT}, 0, 1}};
    happen(SET_PACE, PACE_HOLDS);
    happen(POST, POST_SEND);
    happen(POST, POST_PUT);
    seed_record(PACKET, 1, &packet, sizeof packet);
    message(0, 1);
    seed_record(PACKET, 0, &packet, sizeof packet);
    happen(BREAK_LINK, 0);
    happen(PASS_TIME, 200);
    happen(END_OP, 0);
}

void fuzz_seeds(void)
{
    static void (*const conversations[])(void) = {
        receives,        handlers, sends,   accesses, holders,      served_transfers, native_transfers,
        native_messages, names,    closing, packets,  further_keys, gpu_frames};
    static const uint8_t settings[] = {0, WITH_NATIVE_RMA, WITH_TWO_LINKS | WITH_NATIVE_RMA | WITH_ALLOCATOR};
    for (size_t i = 0; i < sizeof conversations / sizeof *conversations; i++)
        for (size_t j = 0; j < sizeof settings; j++) {
            seed_bytes(&settings[j], 1);
            conversations[i]();
            seed_end();
        }
}

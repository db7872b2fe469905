/* A packet may end only when it needs no further call. Over TCP, both libraries report a send complete while
 * they hold what the socket had no room for, and asking for proof costs another message. But while the bytes
 * that the peer has not confirmed would fit any socket, nothing can be held. So small packets go without
 * proof. The peer's own packets confirm them on a lone link. Failing that, a probe does now and then. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SOCKET_ROOM ((uint64_t)32 * 1024)
#define SOCKET_HEADER 16 /* about what either library puts before a message */

struct socket_room {
    uint64_t sent, confirmed;
    bool probing;
};

static inline uint64_t room_sent_after(const struct socket_room *room, size_t length)
{
    return room->sent + SOCKET_HEADER + length;
}

static inline bool room_fits(const struct socket_room *room, size_t length)
{
    return room_sent_after(room, length) - room->confirmed <= SOCKET_ROOM;
}

/* The peer has read what was sent up to this mark. */
static inline void room_confirm(struct socket_room *room, uint64_t mark)
{
    if (mark > room->confirmed)
        room->confirmed = mark;
}

/* After a packet of this length. For larger ones, a probe would save no more than it costs. */
static inline bool room_wants_probe(const struct socket_room *room, size_t length)
{
    return !room->probing && length <= SOCKET_ROOM / 8 && room->sent - room->confirmed > SOCKET_ROOM / 2;
}

/* A packet may end only once its delivery needs no further call. Over TCP, both libraries report a send as
 * complete while they still hold the part that did not fit the socket, and confirming it costs another
 * message.
 *
 * While the unconfirmed bytes are few enough to fit any socket buffer, nothing can be held, so small packets
 * need no confirmation. On a single link the peer's own packets confirm what it has read. Otherwise a probe
 * is sent now and then. */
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

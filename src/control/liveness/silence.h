/* Decides when the host at the other end of a control socket has been silent for too long. */
#pragma once
#include "control/handshake/connection.h"

/* A zeroed one watches nothing. */
struct silence {
    struct connection *connection;
    struct timer timer;
    int timeout_ms;
    uint64_t probed_at; /* when the last probe that counts was sent */
};

/* The connection fails with ETIMEDOUT after an outage of `timeout_ms`, and survives any that is shorter.
 * It replaces the one that was watched, which must still be open, and may be NULL. */
void silence_watch(struct silence *silence, struct connection *connection, int timeout_ms);
/* Whether the host has missed a probe, and answered none since. */
bool silence_has_begun(const struct silence *silence);

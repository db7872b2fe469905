/* Which of two agents' devices become links. */
#pragma once
#include "path/allowed.h"

#define OFFER_MAX 64

/* It travels in the handshake, so it has no padding. */
struct offered_device {
    char name[64];
    /* For TCP only, where an interface is offered once for each of its addresses. */
    struct ip ip;
    uint8_t prefix;
    uint8_t reached; /* the control socket has this address, which proves that the peer can reach it */
};

/* What one side could use for one provider and fabric, best first. */
struct offer {
    uint8_t count;
    struct offered_device devices[OFFER_MAX];
};

/* Indices into the two offers. */
struct pair {
    uint8_t dialer, acceptor;
};

/* The allowed ones among a provider's devices. `reached` is the control socket's own address. */
void offer_make(struct offer *offer, enum fabric fabric, const struct provider_device *devices, size_t count,
                char *const *allowed, const struct interfaces *interfaces, const struct ip *reached);
/* "eth0 10.0.0.1/24, lo 127.0.0.1/8" */
const char *offer_describe(const struct offer *offer, char *text, size_t room);

/* Chooses a peer's links, and returns how many. Each side calls it with the same arguments and must get the
 * same list, so it depends on nothing else. */
size_t pair_devices(enum fabric fabric, const struct offer *dialer, const struct offer *acceptor,
                    bool one_host, struct pair *pairs, size_t room);

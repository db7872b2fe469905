/* Which of two agents' devices become links. These are pure functions. */
#pragma once
#include "topology/allowed.h"

#define CANDIDATES_MAX 64

struct topo;

/* It travels in the handshake, so it has no padding. */
struct candidate {
    char name[64];
    uint8_t grade; /* of nic_grade */
    /* For TCP only, where an interface is offered once for each of its addresses. */
    struct ip ip;
    uint8_t prefix;
    uint8_t reached; /* the number, from 1, of the control socket that has this address; or 0 */
    char bus[8];     /* the start of its PCI address, as in "0000:17", or zeros; it need not end in one */
};

/* What one side could use for one provider and fabric. */
struct candidates {
    uint8_t count;
    struct candidate devices[CANDIDATES_MAX];
};

/* Indices into the two lists of candidates. */
struct pair {
    uint8_t dialer, acceptor;
    bool standby; /* only the last of a list may be */
};

/* The allowed ones among a provider's devices. */
void candidates_make(struct candidates *candidates, enum fabric fabric, const struct provider_device *devices,
                     size_t count, char *const *allowed, const struct interfaces *interfaces);
void candidates_interfaces(struct candidates *candidates, char *const *allowed,
                           const struct interfaces *interfaces);
void candidates_mark_reached(struct candidates *candidates, const struct ip *ip, uint8_t number);
/* Compares each device with those that could become links: for TCP, the reached ones. */
void candidates_grade(struct candidates *candidates, const struct topo *topo);
/* "eth0 10.0.0.1/24, lo 127.0.0.1/8" */
const char *candidates_describe(const struct candidates *candidates, char *text, size_t room);

/* The further pairs of interfaces that may connect two hosts, beside the pair that is reached already.
 * `sources` has the address from which the dialer's kernel would send to each of the acceptor's. Providers
 * leave the interface to the kernel, so no other pair could carry its own traffic. */
size_t pair_interfaces(const struct candidates *dialer, const struct candidates *acceptor,
                       const struct ip *sources, struct pair *pairs, size_t room);
/* Chooses a peer's links, and returns how many. Each side calls it with the same arguments and must get the
 * same list, so it depends on nothing else. The best of the TCP pairs that are left over stands by. */
size_t pair_devices(enum fabric fabric, const struct candidates *dialer, const struct candidates *acceptor,
                    bool one_host, struct pair *pairs, size_t room);

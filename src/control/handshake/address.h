/* An agent's address: XFER_ADDRESS_SIZE bytes that say where it is, and hold the secret that admits a peer.
 */
#pragma once
#include "topology/ip.h"
#include <stddef.h>

#define ADDRESS_SECRET_SIZE 16
#define ADDRESS_IPS_MAX 5

struct agent_address {
    uint64_t host, incarnation;
    unsigned char secret[ADDRESS_SECRET_SIZE];
    uint16_t port;
    size_t ip_count;
    struct ip ips[ADDRESS_IPS_MAX]; /* best first */
};

/* Equal for processes with one boot id and one network namespace. */
int address_host_id(uint64_t *host);
/* Does nothing if the address has that IP already, or has no room for it. */
void address_add_ip(struct agent_address *address, const struct ip *ip);
void address_encode(const struct agent_address *address, void *bytes);
int address_decode(const void *bytes, size_t length, struct agent_address *address);

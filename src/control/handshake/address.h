/* An agent's address: XFER_ADDRESS_SIZE bytes that say where it is, and hold the secret that admits a peer.
 */
#pragma once
#include "control/handshake/ip_list.h"
#include <stddef.h>
#include <sys/types.h>

#define ADDRESS_SECRET_SIZE 16

struct agent_address {
    uint64_t host, incarnation;
    unsigned char secret[ADDRESS_SECRET_SIZE];
    uint16_t port;
    struct ip_list ips;
};

/* Equal for processes with one boot id and one network namespace. */
int address_host_id(uint64_t *host);
/* Whether two host ids have one boot id, as the containers of a machine do. */
bool address_same_machine(uint64_t a, uint64_t b);
/* The id that a host on this machine has, if the inode numbers of its network namespace and of ours are
 * these. */
uint64_t address_host_beside(uint64_t our_host, ino_t ours, ino_t theirs);
void address_encode(const struct agent_address *address, void *bytes);
int address_decode(const void *bytes, size_t length, struct agent_address *address);

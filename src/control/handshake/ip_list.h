/* The IP addresses in an agent's address: which to list, and how they fit into so few bytes. */
#pragma once
#include "base/error.h"
#include "control/handshake/address.h"
#include "topology/allowed.h"

#define IP_LIST_SIZE 23

/* These two return whether the list fits. Any five IPv4 addresses do, or one of each family. */
bool ip_list_pack(const struct ip *ips, size_t count, unsigned char packed[IP_LIST_SIZE]);
bool ip_list_unpack(const unsigned char packed[IP_LIST_SIZE], size_t count, struct ip *ips);
/* Gives the address as many of these IP addresses as fit, and names the rest in `omitted`. */
void ip_list_choose(const struct interfaces *interfaces, struct agent_address *address,
                    char omitted[ERROR_MAX]);

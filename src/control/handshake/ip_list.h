/* The IP addresses in an agent's address: which to list, and how they fit into so few bytes. */
#pragma once
#include "base/error.h"
#include "topology/allowed.h"

#define IP_LIST_MAX 15
#define IP_LIST_SIZE 23

struct ip_list {
    size_t count;
    struct ip at[IP_LIST_MAX]; /* best first */
    size_t left_out;           /* how many more had no room, not counting loopback, up to IP_LIST_MAX */
};

/* These two return whether the list fits. Any five IPv4 addresses do, or one of each family. The second is
 * given the count. */
bool ip_list_pack(const struct ip_list *list, unsigned char packed[IP_LIST_SIZE]);
bool ip_list_unpack(const unsigned char packed[IP_LIST_SIZE], struct ip_list *list);
/* Lists as many of these IP addresses as fit, and names the rest in `omitted`. */
void ip_list_choose(const struct interfaces *interfaces, struct ip_list *list, char omitted[ERROR_MAX]);

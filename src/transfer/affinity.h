/* Which of a peer's links are near a local buffer. Both calls need net->nearest, and return a bit for each
 * link. */
#pragma once
#include "transfer/method.h"

uint32_t links_near_piece(const struct net *net, const struct piece *piece, uint64_t offset);
/* The same for a piece of one of our regions, which remembers where it is. */
uint32_t links_near_region(const struct net *net, xfer_region *region, const struct piece *piece);

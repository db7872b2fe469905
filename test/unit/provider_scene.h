/* What most tests of a provider start from: a port, registered memory and one peer. */
#pragma once
#include "unit/provider_rig.h"

#define PIECES 32
#define PIECE (REGION_SIZE / PIECES)
/* Of the largest packets: more than the sockets between two processes hold. */
#define OVERFLOW 200
/* As many as the core has in flight. That is enough to jam RxM, which holds them until they are fetched. */
#define WINDOW 4

extern struct rig rig;
extern struct peer peer;
extern struct job jobs[OVERFLOW];
extern unsigned char *local;
extern struct provider_memory *memory;

void start(enum variant variant);
void close_port(void);
void finish(void);
void post_pieces(struct peer *target, struct job *pieces, bool write);
void assert_all_end(const struct job *list, size_t count, int status);
void move_region(struct peer *target, bool write);
void read_and_check(struct peer *target, uint64_t seed);
/* Leaves packets stuck behind the peer, which is stopped. */
void jam(struct peer *target, struct job *packets, size_t count);
/* A port that spins makes thousands of passes in this time. */
void assert_sleeps(void);

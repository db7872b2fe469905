/* Two simulated hosts, an agent on each, and the work that the benchmark and the tests give them. */
#pragma once
#include "bench/rig.h"
#include "simulation.h"

#define REGION_BYTES ((uint64_t)256 << 20)
#define EVERY_GPU ((1U << NICS) - 1)

extern struct hosts {
    struct simulation *simulation;
    struct duo duo;
    xfer_region *own[HOSTS][NICS]; /* a region on each GPU */
    xfer_region *remote[NICS];     /* the second host's, as the first sees them */
    bool second_is_busy;           /* and makes no progress */
} hosts;

/* 400 Gbit/s, 2 us each way and 250 ns for a post. */
#define USUAL_NICS .bytes_per_ns = 50, .latency = 2000, .post_time = 250

/* Connects the agents, in real time. `workers` is the first one's setting. */
void hosts_connect(const struct simulation *settings, const char *workers);
void hosts_open_every_link(void);
/* Both, with the usual NICs. From now on the thread's clock is virtual: it advances by being read, so that no
 * figure depends on the machine. */
void hosts_open(void);
void hosts_use_real_time(void);
void hosts_close(void);
/* Drives both agents for this long. */
void hosts_run(double seconds);
/* Waits for a request of the first host's, and returns its method. */
const char *hosts_wait(xfer_request *request);
void hosts_wait_native(xfer_request *request);

/* A put for XFER_WRITE and a get for XFER_READ, between a GPU of the first host and one of the second. */
xfer_request *post_transfer(unsigned direction, unsigned gpu, unsigned remote_gpu, uint64_t length);
/* The same with SMALL_PIECES pieces that cannot be merged. */
#define SMALL_PIECE ((uint64_t)4096)
#define SMALL_PIECES (REGION_BYTES / SMALL_PIECE / 4)
xfer_request *post_small_pieces(unsigned direction, unsigned gpu, unsigned remote_gpu);
/* Moves 4 MiB natively, and returns whether all of it went between these two NICs. */
bool moves_between(unsigned direction, unsigned gpu, unsigned remote_gpu, unsigned nic, unsigned remote_nic);
/* How many of the 64 pairs of GPUs use the near NIC at both ends. */
unsigned count_near_pairs(unsigned direction);

/* Each GPU i moves a batch of 128 MiB in pieces of this length, to or from GPU i + shift. Returns the share
 * of the eight links' rate that this took, from the first post to the last end. */
double utilisation_by_batches(unsigned direction, uint64_t piece, unsigned shift);
/* The same with 8 messages of 16 MiB from each GPU. */
double utilisation_by_messages(unsigned shift);
/* Starts a put of 256 MiB from each of these GPUs, of which the first must be one. After `seconds` it posts a
 * put of 8 bytes from the first, and returns how many bytes left that GPU's NIC between the post and it. */
uint64_t bytes_before_small_put(unsigned gpus, double seconds);

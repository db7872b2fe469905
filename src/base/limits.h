/* Every threshold and limit of the data path. Change a threshold only with xfer_perf's size sweep, on both
 * sides of it, in one run. */
#pragma once
#include "base/clock.h"
#include <stddef.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* Waiting. Sleeping and waking cost about as much as this spin. */
#define SPIN_TIME (100 * MICROSECOND)
#define SPIN_BEFORE_YIELD (3 * MICROSECOND)
/* How soon the progress thread takes over from a caller that has stopped driving. */
#define STANDBY_TICK MILLISECOND

/* Copies from memory go a block at a time, and prefetch this far ahead. */
#define COPY_BLOCK KIB
#define COPY_LEAD (8 * KIB)
/* On one host, transfers from this length bypass the cache. A virtual machine's own report of its size is no
 * guide. Over TCP the kernel's copies fill the cache anyway, and bypassing it cost an eighth of the rate. */
#define STREAMED_TRANSFER (8 * MIB)

/* Shared memory. */
#define SHM_INLINE_FRAME 56
#define SHM_EAGER_MAX (64 * KIB)
#define SHM_EAGER_UNLEASED (8 * KIB) /* for a peer that has no bulk ring */
/* Longer frames are written past the cache. Taking their lines back from the reader's costs more than a trip
 * to memory: 1.5 times as much within one chiplet, and 8 times between two. A flow of them is measured. */
#define SHM_STREAMED_FRAME (8 * KIB)
#define SHM_CHUNK (64 * KIB)
#define SHM_BULK_RING (512 * KIB)
#define SHM_BULK_LEASES 64 /* peers of one agent that may have a bulk ring in memory */
/* The kernel pins pages for each piece of a cross-process copy, so the ring is faster for smaller pieces,
 * unless they are so few that the round trip costs more. */
#define CMA_PIECE_MIN (16 * KIB)
#define CMA_FEW_PIECES 8
/* For longer transfers that depends on the CPU, and is measured. The kernel has no chance with shorter
 * pieces. */
#define MEASURED_TRANSFER (4 * MIB)
#define MEASURED_PIECE_MIN (4 * KIB)
#define DIRECT_SLICE (512 * KIB) /* copied under one hold of the agent's lock */
#define HELP_SLICE_MIN (32 * KIB)
#define HELP_PIECES 255
#define HELP_WAKE_MIN (2 * MIB)         /* of a transfer, to wake a peer for it */
#define HELP_PATIENCE (2 * MILLISECOND) /* a slice is taken back after once or twice this */
#define HELPS_AHEAD 2                   /* one at work and one waiting, so that the helper never idles */
/* A peer that runs leaves a direct copy well within this, so even a close that does not wait succeeds. */
#define DIRECT_COPY_TIME (10 * MILLISECOND)

/* Networks. */
#define NET_EAGER_MAX (64 * KIB)
/* A run from this length is not copied into its packet, if that goes at once and the provider allows it. */
#define NET_TAIL_MIN (64 * KIB)
#define NET_PACKETS_SHARED 128 /* in use by one agent, beyond the one that each peer may always have */
#define NET_SPARE_TIME (500 * MILLISECOND) /* a packet that is unused for this long is freed */
#define NATIVE_OP_MAX MIB
/* A link's window of native operations starts at these, and on a long path both grow in step. */
#define NATIVE_WINDOW_OPS 256
#define NATIVE_WINDOW_BYTES (8 * MIB)
/* On an RDMA NIC it starts at this instead, which is 20 us of 400 Gbit/s. Its operations are shorter until it
 * has grown to NATIVE_WINDOW_BYTES, so that several are queued while the end of one is on its way. */
#define NIC_WINDOW_BYTES MIB
#define NIC_OP_MAX (256 * KIB)
#define PIECES_FOR_WORKERS 64          /* in a batch */
#define STRIPED_MESSAGE_MIN (16 * MIB) /* for a buffer that lies in no region. An estimate */
#define WINDOW_MOST (1024 * MIB)       /* native or packed: enough for 100 Gbit/s over 40 ms */
#define NATIVE_PIECE_MIN (2 * KIB)     /* an estimate: no RDMA NIC has been measured */
/* Requests of up to this length may pass a full window, native or packed, this many at a time. */
#define SMALL_REQUEST (16 * KIB)
#define SMALL_REQUESTS_MAX 32
#define LOOKUPS_MAX 16            /* of raw addresses, that one peer has not replied to */
#define REGISTRATION_PAUSE SECOND /* after one has failed, which may have taken long */
#define REGISTERED_AT_ONCE MIB    /* of host memory, under the lock. More would take over 100 us */
#define OFFLOAD_END_TIME SECOND   /* the least for which a close waits for a driver */
#define NATIVE_DRAIN_TIME (100 * MILLISECOND)
#define NATIVE_SETTLE_TIME (20 * MILLISECOND)

/* Parallel streams over TCP. The sizes are estimates: no host with cores to spare has been measured. */
#define PARALLEL_MIN MIB
#define PARALLEL_PIECE_MIN (4 * KIB)
#define PARALLEL_PIECES 1024 /* in a slice, which one system call can then move */
#define PARALLEL_SLICE_MIN (256 * KIB)
#define PARALLEL_SLICE_MAX (2 * MIB)
#define PARALLEL_WINDOW (4 * MIB)       /* for each stream, on a short path */
#define PARALLEL_PEERS_MAX 16           /* of one agent, that have streams at once. It bounds the fds */
#define PARALLEL_IDLE_TIME (5 * SECOND) /* they are closed after once or twice this */

/* GPUs. All are estimates: none has been measured. */
#define GPU_COPIES_IN_A_GROUP 4 /* of one request, that the GPU has at once */
#define IPC_SLICE (256 * MIB)   /* in one of those, which cannot be stopped */
/* A GPU that is only busy finishes within this, so even a close that does not wait succeeds. */
#define GPU_COPY_TIME SECOND
/* Staged bytes in host memory: of one request, of one peer on one GPU, and of one peer's writes. */
#define STAGED_AHEAD (2 * MIB)
#define STAGED_WINDOW (8 * MIB)
#define BACKLOG_MAX (16 * MIB)
/* A batch between tables goes by indices from this many entries, unless copy engines suit its blocks. */
#define INDEXED_ENTRIES_MIN 256
#define INDEXED_BLOCK_MAX (512 * KIB)
#define INDEXED_SPANS_MAX ((size_t)1 << 20)
/* Small pieces are gathered from this many bytes in all. Less is one round trip if it is packed. */
#define GATHERED_MIN (64 * KIB)
#define GATHER_BUFFER (4 * MIB)
#define GATHER_BUFFERS 8                /* on one GPU, for each direction */
#define GATHER_SLICES 4                 /* in flight to one peer */
#define GATHER_WAIT (200 * MILLISECOND) /* for one of those buffers to come free */

/* Packed reads. The window bounds what a cancelled read still has to discard, and starts at READ_WINDOW. The
 * owner holds only the lists of pieces, so its memory is bounded by their number, however long the path. */
#define READ_PIECES 2048
#define READ_BYTES (2 * MIB)
#define READ_WINDOW (8 * MIB)
#define READ_PIECE_COST 256
#define READ_PIECES_IN_FLIGHT 32768

/* Messages. */
#define HASHED_MASKS 17 /* at once; receives with any further mask are searched in order */
#define MASK_INDEXES 32 /* the same for unexpected messages */
/* A NIC reads a rendezvous from this length, even if its buffers must be registered first. An estimate. */
#define NATIVE_MESSAGE_MIN (256 * KIB)
#define NATIVE_MESSAGE_PARTS 4 /* of a receive, that may be shorter than that */
/* A rendezvous carries its key unless more than these would wait for receives: sends to one peer, and bytes
 * that one agent has registered for messages. Otherwise its receiver asks for the key. */
#define LOANS_AHEAD 256
#define LOANS_AHEAD_BYTES (8 * MIB)
#define LOAN_GRANT_MAX (2 * KIB) /* in a rendezvous */
#define PENDING_SENDS_PER_CHANNEL 65536
#define PENDING_SENDS_PER_PEER (4 * PENDING_SENDS_PER_CHANNEL)
#define ORPHANED_LIMIT (256 * MIB)  /* of ended peers' messages; from there on, callers are refused */
#define READ_AHEAD_LIMIT (64 * MIB) /* fetched from a closing peer for receives not yet posted */

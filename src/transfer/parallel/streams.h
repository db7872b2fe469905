/* Streams: TCP sockets on which workers send and receive, straight from and into the caller's memory.
 *
 * A worker never blocks on a socket, and takes no lock of the agent's. So closing a stream waits for one
 * system call at most, whatever the peer does. The calls below need the agent's lock. */
#pragma once
#include "transport/net/net.h"

enum direction { INWARD, OUTWARD, DIRECTIONS };

/* Bytes to send or receive. Those of one direction of a stream move in the order submitted. */
struct stream_job {
    struct list node;      /* in its stream, and then among those that have ended */
    struct iovec *vectors; /* none is empty. The worker uses them up */
    size_t count;
    bool is_busy;                          /* in a system call */
    void (*ended)(struct stream_job *job); /* from a pass. Only a job that receives has it */
};

struct stream {
    int fd;
    struct stream_worker *worker;
    struct list jobs[DIRECTIONS];
    bool is_busy, has_stopped;
    struct stream_job failure; /* ends if the socket fails, after which no other job does */
    int error;
};

/* An agent's. NULL if memory has run out. A thread starts with its first stream. */
struct stream_workers *stream_workers_open(struct net_hub *hub);
/* Once every stream is closed. */
void stream_workers_close(struct stream_workers *workers);

/* Takes the fd, even if it fails. Streams of different indexes get different workers. */
int stream_open(struct stream *stream, struct stream_workers *workers, size_t index, int fd,
                const struct port *port, void (*failed)(struct stream_job *failure));
/* Resets the socket. No job's memory is touched from then on, but one that had ended is still reported. */
void stream_close(struct stream *stream);
void stream_submit(struct stream *stream, enum direction direction, struct stream_job *job);

/* Whether all its bytes have moved. It waits while a worker is moving them. */
bool stream_job_is_done(struct stream_workers *workers, const struct stream_job *job);
/* For a job whose stream is closed, or that has none: it is not reported. */
void stream_job_forget(struct stream_workers *workers, struct stream_job *job);

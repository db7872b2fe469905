/* The steps that the tests of the plugin share. Each asserts success, and what NCCL relies on in any call. */
#pragma once
#include "nccl/host.h"
#include "support/harness.h"

/* The versions share all but a thin layer, so a slow machine takes only the newest. */
#define EACH_VERSION_FROM(version, oldest)                                                                   \
    for (int version = slowed(1) > 1 ? NEWEST_VERSION : (oldest); version <= NEWEST_VERSION; version++)
#define EACH_VERSION(version) EACH_VERSION_FROM (version, OLDEST_VERSION)
/* What NCCL may leave in an output: a plugin must overwrite it. */
#define STALE ((void *)0x5ca1e)
#define LONG_MESSAGE (512 * KIB)

/* One end of a connection, with a registered buffer. */
struct end {
    struct host *host;
    struct process *other;
    bool sends;
    void *comm, *memory;
    unsigned char *buffer;
    bool borrowed;
};

struct host host_open(int version);
void host_close(struct host *host);

/* The two processes call it with opposite `sends`. A size of 0 registers nothing. */
struct end end_open(struct host *host, int device, struct process *other, bool sends, size_t size);
void end_register(struct end *end, size_t size);
/* Borrows a buffer that is host memory even in a run on GPU memory. */
void end_register_host(struct end *end, void *data, size_t size);
/* In NCCL's order: deregisters, frees the buffer, and closes. */
void end_close(struct end *end);
int pointer_kind(void);
/* Whether a send is a write to a buffer that the receiver has advertised, and so waits for its receive. */
bool sends_are_writes(void);
/* Whether this run has the stand-ins for a GPU and for a NIC that reaches it. */
bool nic_reaches_gpu(void);

/* Of a part of the buffer. These give NULL if the plugin asks for a retry. */
void *try_send(struct end *end, size_t offset, size_t size, int tag);
void *try_receive(struct end *end, size_t offset, size_t size, int tag);
/* A send or a receive, whichever is this end's. It must be accepted. */
void *post(struct end *end, size_t offset, size_t size, int tag);
bool is_done(struct end *end, void *request, int *sizes);
/* Tests until the request is done or fails, and returns the result. */
int outcome(struct end *end, void *request, int *sizes);
/* For a request of one buffer, which must succeed. Returns its size. */
size_t finish(struct end *end, void *request);
/* Moves and checks one message at the start of the buffer. */
void move(struct end *end, size_t size, uint64_t seed);
/* Between two polls, so that the other process gets a core. */
void pause_polling(int64_t since_ms);

void run_both_ends(struct process *other, bool sends, size_t size, void (*body)(struct end *end));

/* A test whose body runs for each version in two processes, as the two ends of a connection. The body may
 * close its end. */
#define BOTH_ENDS(name, size)                                                                                \
    static void name##_body(struct end *end);                                                                \
    static void name##_sender(struct process *parent)                                                        \
    {                                                                                                        \
        run_both_ends(parent, true, size, name##_body);                                                      \
    }                                                                                                        \
    TEST_WITHIN(name, 300)                                                                                   \
    {                                                                                                        \
        run_both_ends(child_start(name##_sender), false, size, name##_body);                                 \
    }                                                                                                        \
    static void name##_body(struct end *end)

/* Of this process, by /proc. */
int count_fds(void);
int count_xfer_threads(void);

/* The engine of two drivers with no GPU behind them: libcuda.so.1 and libamdhip64.so.7. It is as strict as
 * the vendors' documents allow the real ones to be:
 *
 * - Device addresses fault when the CPU touches them.
 * - A thread does the work on streams, late by a random time, so streams finish in any order.
 * - Kernels run from their real source, one GPU thread after another.
 * - A call that breaks a documented rule fails, and undefined behaviour aborts.
 * - There is no call that waits for a whole GPU, and no stream that blocks the default one. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GPUS 2

/* ---- For tests, which find these with dlsym */

extern _Atomic long stand_in_calls, stand_in_submissions, stand_in_imports, stand_in_views, stand_in_flushes,
    stand_in_peer_accesses;
extern _Atomic long stand_in_uploaded; /* bytes that streams copied from pinned memory to a GPU */
extern _Atomic long stand_in_stalls;   /* how often work has been held up by stand_in_stall */
extern _Atomic bool stand_in_refuses_allocations, stand_in_refuses_copies, stand_in_refuses_peer_access,
    stand_in_refuses_pins, stand_in_refuses_kernels, stand_in_refuses_records, stand_in_refuses_word_writes;
/* While it is true, these wait inside the call: launches, copies on streams, allocations, frees, and the
 * opening and closing of IPC handles. */
extern _Atomic bool stand_in_blocks_calls;
/* The least size of what kernels have loaded and stored, since a test last raised it. */
extern _Atomic size_t stand_in_narrowest_access;
/* Work that touches the range does not run, and holds up its stream. Another call replaces the range. */
void stand_in_stall(const void *address, size_t length);
/* The next work that touches the range fails, with all that follows on its stream up to an event. */
void stand_in_fail(const void *address, size_t length);
/* For nic.c, whose NIC is a CPU: from now on, this allocation's device addresses do not fault. */
bool stand_in_pin(void *address, size_t length);
extern _Atomic int stand_in_nic_failures; /* how many of its next operations fail */

/* ---- engine.c */

/* The errors, which have the same numbers in CUDA and HIP. */
#define INVALID_VALUE 1
#define OUT_OF_MEMORY 2
#define NOT_INITIALIZED 3
#define NO_DEVICE 100
#define INVALID_DEVICE 101
#define INVALID_IMAGE 200
#define INVALID_CONTEXT 201
#define PEER_ACCESS_UNSUPPORTED 217
#define INVALID_HANDLE 400
#define NOT_FOUND 500
#define NOT_READY 600
#define PEER_ACCESS_ALREADY_ENABLED 704
#define LAUNCH_FAILED 719
#define NOT_SUPPORTED 801

/* Every call holds the one lock, from here to its return. The calls below need it. */
#define LOCKED __attribute__((cleanup(end_call), unused)) int held = begin_call()
#define REQUIRE(condition, error)                                                                            \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return error;                                                                                    \
    } while (0)

extern _Thread_local bool in_host_function;

int begin_call(void);
void end_call(const int *held);
void lock_engine(void);
void unlock_engine(void);
/* Gives up the lock for a while: until engine_wake if `wakes`, and for at most that time unless it is 0. */
void engine_sleep(bool wakes, uint64_t nanoseconds);
void engine_wake(void);
void wait_while_calls_block(void);
/* `visible` names the variable that hides all GPUs when it is empty or -1. */
int engine_start(const char *visible);
bool is_started(void);
_Noreturn void undefined(const char *behaviour);
const char *error_text(int error);
int pci_address(char *text, int size, int gpu);
int enable_peer_access(int gpu, int peer);
void exchange_capture_mode(int *mode);

/* ---- memory.c */

enum origin { PINNED, ALLOCATED, OPENED, MAPPED, MANAGED };

/* A range of addresses that the driver knows. */
struct mapping {
    uint64_t start, length;
    enum origin origin;
    int gpu;
    int holder;          /* the GPU that was current when it was made */
    unsigned reached_by; /* a bit for each GPU */
    /* OPENED */
    int owner, opens;
    uint64_t offset;
    struct mapping *next_opened;
    /* MAPPED */
    struct physical *physical;
    int handle_types;
};

#define HANDLE_SIZE 64
#define BY_ENGINE (-1)

void memory_start(void);
struct mapping *mapping_at(uint64_t address);
/* The bytes of device addresses are those of the file. */
struct mapping *mapping_add(struct mapping mapping, int fd, uint64_t offset);
void mapping_remove(struct mapping *mapping);
uint64_t take_addresses(uint64_t length);
/* Opens a memfd of another process, or returns -1. */
int open_theirs(int owner, int fd);
/* Whether a kernel on that GPU, or a copy engine, can touch all of these bytes. */
bool can_reach(uint64_t address, uint64_t length, int gpu);
/* Where the CPU finds the bytes at any address. */
char *bytes_at(uint64_t address);

int memory_allocate(int gpu, uint64_t length, enum origin origin, uint64_t *address);
int memory_free(uint64_t address, enum origin origin);
int memory_copy(uint64_t to, uint64_t from, uint64_t length);
int memory_export(uint64_t address, void *handle);
int memory_import(int gpu, const void *handle, uint64_t *address);
int memory_close(int gpu, uint64_t address);

/* ---- stream.c. `gpu` is the thread's current one. */

struct stream;
struct event;

int stream_create(int gpu, unsigned flags, struct stream **created);
int stream_destroy(int gpu, struct stream *stream);
int stream_query(struct stream *stream);
int stream_finish(struct stream *stream);
int stream_copy(int gpu, struct stream *stream, uint64_t to, uint64_t from, uint64_t length);
int stream_fill(int gpu, struct stream *stream, uint64_t address, unsigned char byte, uint64_t length);
int stream_write_word(int gpu, struct stream *stream, uint64_t address, uint64_t value);
/* For a word of `size` bytes to equal the value, or with `or_more` to reach it. */
int stream_wait_word(int gpu, struct stream *stream, uint64_t address, size_t size, uint64_t value,
                     bool or_more);
int stream_call_host(int gpu, struct stream *stream, void (*function)(void *argument), void *argument);
int stream_launch(int gpu, struct stream *stream, const void *kernel, const unsigned grid[3],
                  const unsigned block[3], void **parameters);

int event_create(int gpu, struct event **created);
int event_destroy(struct event *event);
int event_record(int gpu, struct event *event, struct stream *stream);
int event_query(struct event *event);

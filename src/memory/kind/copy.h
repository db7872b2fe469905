/* Asynchronous copies on a GPU. The caller builds a list under the agent's lock, and a later pass tells it
 * how that list ended. A failure is that copy's alone. */
#pragma once
#include "memory/kind/gpu.h"
#include <sys/param.h>

/* The copies of one request, or of one thing that a peer asked for. Only a few of them run at once, so that a
 * group whose memory is stalled leaves the GPU's other slots free. */
struct copy_group {
    struct list running, held_back;
    unsigned running_count;
    unsigned *pending; /* a count, to which each of its copies adds 1 until it ends */
    /* After each copy's own `ended`, with the same status. It may free the group if that is idle. */
    void (*ended)(struct copy_group *group, int status);
};

/* In a list that goes to or from the host, that end of each entry is an offset in `bytes`. */
enum copy_route { GPU_TO_GPU, GPU_TO_HOST, HOST_TO_GPU };

struct gpu_copy {
    unsigned device;
    enum copy_route route;
    struct memory_submission submission;
    union {
        struct memory_copy *copies;
        struct memory_pair *pairs;
    };
    char *bytes;
    size_t room, byte_room;
    uint64_t low, high; /* around the addresses that were given to gpu_copy_note_range */
    /* The status is -ECANCELED if it was recalled, and xfer_error() describes it. This may free the copy. */
    void (*ended)(struct gpu_copy *copy, int status);

    enum copy_state { COPY_NEW, COPY_HELD_BACK, COPY_STARTED, COPY_ENDED } state;
    struct copy_group *group;
    struct list group_node, agent_node;
    uint64_t serial;

    /* The copier's. */
    struct copier *copier;
    struct list queue_node;
    bool queued, leased;
    unsigned slot;
    int status;
    char *reason;
};

/* Pins the device's buffers and loads its kernels now, which the first copy would otherwise do. It may wait
 * for the driver, so call it without the agent's lock. */
int gpus_prepare(struct gpus *gpus, unsigned device);
/* False too until the device has been prepared. */
bool gpus_have_kernels(struct gpus *gpus, unsigned device);
/* Whether a copy that was among the first `serial`, and has not ended, may touch a part of the range. */
bool gpus_may_touch(const struct gpus *gpus, uint64_t serial, uint64_t address, uint64_t length);

void copy_group_init(struct copy_group *group, unsigned *pending, void (*ended)(struct copy_group *, int));
void copy_group_recall(struct copy_group *group);

static inline bool copy_group_is_idle(const struct copy_group *group)
{
    return !group->running_count;
}

/* Whether a copy that is added now would be held back. */
bool copy_group_is_full(const struct copy_group *group);

/* Gives it room for at least this many entries and bytes, which are at most a slot's. */
int gpu_copy_init(struct gpu_copy *copy, struct gpus *gpus, unsigned device, enum copy_route route,
                  size_t entries, size_t bytes);
/* For one that is new or has ended. */
void gpu_copy_destroy(struct gpu_copy *copy);

/* For one that is new or held back. */
static inline void gpu_copy_add(struct gpu_copy *copy, uint64_t to, uint64_t from, uint64_t length)
{
    struct memory_submission *submission = &copy->submission;
    copy->copies[submission->count++] = (struct memory_copy){to, from, length};
    submission->length += length;
    submission->longest = MAX(submission->longest, length);
}

/* For gpus_may_touch. */
static inline void gpu_copy_note_range(struct gpu_copy *copy, uint64_t address, uint64_t length)
{
    copy->low = MIN(copy->low, address);
    copy->high = MAX(copy->high, address + length);
}

void gpu_copy_start(struct gpu_copy *copy, struct copy_group *group, void (*ended)(struct gpu_copy *, int));
/* Has it end soon, unless the driver has it already. Then nothing can stop it. */
void gpu_copy_recall(struct gpu_copy *copy);

#include "transfer/gpu_word.h"
#include <stdlib.h>

#define PAUSE_MIN (20 * MICROSECOND)
#define PAUSE_MAX (2 * MILLISECOND)

static void take_value(struct gpu_copy *copy, int status)
{
    struct gpu_word *word = CONTAINER(copy, struct gpu_word, copy);
    uint64_t value = word->value;
    if (!status)
        memcpy(&value, copy->bytes, sizeof value);
    word->value = value;
    gpu_copy_destroy(copy);
}

static void start_read(struct timer *timer)
{
    struct gpu_word *word = CONTAINER(timer, struct gpu_word, timer);
    const xfer_region *region = word->region;
    word->status =
        gpu_copy_init(&word->copy, &region->agent->gpus, region->device, GPU_TO_HOST, 1, sizeof(uint64_t));
    if (word->status)
        return;
    word->reads_begun++;
    gpu_copy_add(&word->copy, 0, region->address + word->offset, sizeof(uint64_t));
    gpu_copy_start(&word->copy, &word->group, take_value);
}

static void destroy(struct gpu_word *word)
{
    region_put(word->region);
    free(word);
}

static void read_ended(struct copy_group *group, int status)
{
    struct gpu_word *word = CONTAINER(group, struct gpu_word, group);
    word->reads_ended++;
    word->status = status;
    word->pause = MIN(2 * word->pause + PAUSE_MIN, PAUSE_MAX);
    if (word->closed)
        destroy(word);
    else if (!status && word->value < word->awaited)
        timer_set(&word->region->agent->loop.timers, &word->timer, clock_now() + word->pause, start_read);
}

struct gpu_word *gpu_word_open(xfer_region *region, uint64_t offset, uint64_t awaited)
{
    struct gpu_word *word = malloc(sizeof *word);
    if (!word)
        return NULL;
    *word = (struct gpu_word){.region = region, .offset = offset, .awaited = awaited};
    region->uses++;
    copy_group_init(&word->group, &word->pending, read_ended);
    start_read(&word->timer);
    return word;
}

void gpu_word_close(struct gpu_word *word)
{
    word->closed = true;
    timer_clear(&word->region->agent->loop.timers, &word->timer);
    if (copy_group_is_idle(&word->group))
        destroy(word);
    else
        copy_group_recall(&word->group);
}

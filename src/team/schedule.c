#include "team/schedule.h"
#include "base/hot.h"
#include <stdlib.h>
#include <sys/param.h>

NOT_INLINED bool schedule_grow(struct schedule *schedule)
{
    size_t room = MAX(16, 2 * schedule->room);
    struct action *actions =
        schedule->out_of_memory ? NULL : reallocarray(schedule->actions, room, sizeof *actions);
    if (actions) {
        schedule->actions = actions;
        schedule->room = room;
    }
    schedule->out_of_memory = !actions;
    return actions;
}

/* The CPU does the arithmetic, so an operand in GPU memory passes through its half of the bounce buffer. */
static place bounce(struct schedule *schedule, place at, uint64_t length, unsigned half)
{
    if (!schedule->on_gpu[buffer_of(at)])
        return at;
    schedule->bounce_length = MAX(schedule->bounce_length, 2 * length);
    return BOUNCE + half * length;
}

void schedule_combine(struct schedule *schedule, place to, place from, place with, uint64_t length)
{
    if (!length)
        return;
    place result = bounce(schedule, to, length, 0);
    place first = bounce(schedule, from, length, 0), second = bounce(schedule, with, length, 1);
    schedule_copy(schedule, first, from, length);
    schedule_copy(schedule, second, with, length);
    schedule_add(schedule, (struct action){COMBINE, 0, length, result, first, second});
    schedule_copy(schedule, to, result, length);
}

void schedule_message(struct schedule *schedule, enum action_kind kind, int rank, place at, uint64_t length)
{
    if (length)
        (kind == SEND ? schedule_send : schedule_receive)(schedule, rank, at, length);
}

struct run_of_blocks blocks_at(const struct schedule *schedule, const struct blocks *blocks, int distance,
                               int count)
{
    int first = rank_at(schedule, distance), end = MIN(first + count, schedule->ranks);
    uint64_t start = block_start(blocks, first);
    return (struct run_of_blocks){
        {start, 0}, {block_start(blocks, end) - start, block_start(blocks, first + count - end)}};
}

void schedule_blocks(struct schedule *schedule, enum action_kind kind, int distance, place buffer,
                     struct run_of_blocks run)
{
    for (int i = 0; i < 2; i++)
        schedule_message(schedule, kind, rank_at(schedule, distance), buffer + run.start[i], run.length[i]);
}

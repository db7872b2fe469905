#include "kernel.h"
#include <string.h>

_Atomic size_t stand_in_narrowest_access;

static const struct kernel kernels[GPUS][2] = {{{0, false}, {0, true}}, {{1, false}, {1, true}}};
static unsigned running_thread, running_column, running_row;

static void *global_address(uint64_t address, size_t size, size_t alignment)
{
    if (address % alignment)
        undefined("a kernel touched a misaligned address");
    if (size < stand_in_narrowest_access)
        stand_in_narrowest_access = size;
    return bytes_at(address);
}

#define KERNEL static
#define HELPER static inline
#define GLOBAL(type, address) ((type *)global_address(address, sizeof(type), _Alignof(type)))
#define THREAD running_thread
#define COLUMN running_column
#define ROW running_row
#define FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#define ADD(address, value) __atomic_fetch_add(GLOBAL(u64, address), value, __ATOMIC_RELAXED)
#include "../../../plugins/gpu/kernel.cu"

int kernel_load(int gpu, bool is_valid, void **module)
{
    REQUIRE(is_valid && !stand_in_refuses_kernels, INVALID_IMAGE);
    *module = (void *)kernels[gpu];
    return 0;
}

int kernel_find(void *module, const char *name, void **kernel)
{
    bool signals = strcmp(name, SIGNAL_KERNEL) == 0;
    REQUIRE(signals || strcmp(name, COPY_KERNEL) == 0, NOT_FOUND);
    *kernel = (struct kernel *)module + signals;
    return 0;
}

static void require_reach(const struct launch *launch, uint64_t address, uint64_t length)
{
    if (!can_reach(address, length, launch->kernel->gpu))
        undefined("a kernel touched an illegal address");
}

static void require_block(struct kernel_table table, u32 block)
{
    const struct kernel_span *last = GLOBAL(struct kernel_span, table.spans) + table.count - 1;
    if (block >= last->first + last->count)
        undefined("a kernel was given a block beyond its table");
}

/* Also aborts if the kernel would fault. */
bool kernel_touches(const struct launch *launch, struct range range)
{
    const struct copy_launch *copy = &launch->copy;
    bool touches = false;
    if (launch->kernel->signals) {
        require_reach(launch, launch->signal.address, sizeof(u64));
        return overlaps(range, launch->signal.address, sizeof(u64));
    }
    require_reach(launch, copy->list,
                  copy->count * (copy->to.spans ? sizeof(struct kernel_pair) : sizeof(struct kernel_copy)));
    require_reach(launch, copy->to.spans, copy->to.count * sizeof(struct kernel_span));
    require_reach(launch, copy->from.spans, copy->from.count * sizeof(struct kernel_span));
    for (u32 i = 0; i < copy->count; i++) {
        if (copy->to.spans) {
            require_block(copy->to, GLOBAL(struct kernel_pair, copy->list)[i].to);
            require_block(copy->from, GLOBAL(struct kernel_pair, copy->list)[i].from);
        }
        struct kernel_copy piece = find_piece(*copy, i);
        require_reach(launch, piece.to, piece.length);
        require_reach(launch, piece.from, piece.length);
        touches |= overlaps(range, piece.to, piece.length) || overlaps(range, piece.from, piece.length);
    }
    return touches;
}

/* The columns go backwards, since blocks have no order. */
void kernel_run(const struct launch *launch)
{
    kernel_touches(launch, (struct range){0});
    for (running_column = launch->columns; running_column--;) {
        for (running_row = 0; running_row < launch->rows; running_row++) {
            for (running_thread = 0; running_thread < launch->threads; running_thread++) {
                if (launch->kernel->signals)
                    xfer_signal(launch->signal);
                else
                    xfer_copy(launch->copy);
            }
        }
    }
}

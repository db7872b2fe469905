#include "launch.h"
#include "kernel.h"
#include <sys/param.h>

/* The thresholds here are estimates, which no GPU has confirmed. */

/* Copy engines leave the multiprocessors to the program, but each copy has a fixed cost. So they get only
 * lists of large or few copies, and the kernel gets the rest. */
#define ENGINE_COPY_MIN ((uint64_t)1024 * 1024)
#define ENGINE_FEW_COPIES 8

#define THREAD_BYTES (THREAD_WORDS * 16) /* what a thread moves in one round */
#define LANE_BITS_MIN 3
#define AVERAGE_ROUNDS 2
#define LONGEST_ROUNDS 16
#define GRID_BLOCKS_MAX ((uint64_t)1 << 18)
#define GRID_ROWS_MAX 65535
/* Each warp reads its entry of the list. Over the bus, that is cheaper than an upload only for a few. */
#define UNSTAGED_BLOCKS_MAX 16

#define SAME_FIELD(ours, theirs, field) (offsetof(struct ours, field) == offsetof(struct theirs, field))
_Static_assert(sizeof(struct kernel_copy) == sizeof(struct memory_copy) &&
                   SAME_FIELD(kernel_copy, memory_copy, to) && SAME_FIELD(kernel_copy, memory_copy, from) &&
                   sizeof(struct kernel_pair) == sizeof(struct memory_pair) &&
                   SAME_FIELD(kernel_pair, memory_pair, to) &&
                   sizeof(struct kernel_span) == sizeof(struct memory_span) &&
                   SAME_FIELD(kernel_span, memory_span, stride) &&
                   SAME_FIELD(kernel_span, memory_span, length) &&
                   SAME_FIELD(kernel_span, memory_span, first),
               "the kernel reads what libxfer writes");

void launch_load_kernels(struct device *device)
{
    const void *image;
    void *module, *copy, *signal;
    if (device->tried_kernels)
        return;
    device->tried_kernels = true;
    if (vendor_kernels(device, &image) ||
        driver_check(driver.load_module(&module, image), "load xfer's kernels") ||
        driver_check(driver.find_kernel(&copy, module, COPY_KERNEL), "find xfer's kernels") ||
        driver_check(driver.find_kernel(&signal, module, SIGNAL_KERNEL), "find xfer's kernels")) {
        services->log(NULL, XFER_LOG_WARN, "small pieces will be slow on GPU %s: %s", device->pci,
                      services->error());
        return;
    }
    device->copy_kernel = copy;
    device->signal_kernel = signal;
}

static struct kernel_table table_of(struct memory_table table)
{
    return (struct kernel_table){table.spans, table.count, table.blocks_per_span};
}

/* Short pieces share a block, so that its threads all have work. Long ones are spread over several rows. */
static int copy_by_kernel(const struct device *device, const struct memory_slot *slot,
                          const struct memory_submission *submission, uint64_t list, void *stream)
{
    struct copy_launch launch = {(uintptr_t)slot, (u32)submission->count, LANE_BITS_MIN,
                                 .to = table_of(submission->to), .from = table_of(submission->from)};
    uint64_t average = howmany(submission->length, submission->count);
    while (1 << launch.lane_bits < BLOCK_THREADS && (uint64_t)THREAD_BYTES << launch.lane_bits < average)
        launch.lane_bits++;
    uint64_t round = (uint64_t)THREAD_BYTES << launch.lane_bits;
    unsigned columns = howmany(launch.count << launch.lane_bits, BLOCK_THREADS);
    uint64_t rows =
        MAX(howmany(average, AVERAGE_ROUNDS * round), howmany(submission->longest, LONGEST_ROUNDS * round));
    launch.rows = (u32)MIN(rows, MIN(GRID_BLOCKS_MAX / columns, GRID_ROWS_MAX));

    if (columns * launch.rows > UNSTAGED_BLOCKS_MAX) {
        size_t entry = launch.to.spans ? sizeof *slot->pairs : sizeof *slot->copies;
        int result = driver.copy(list, launch.list, launch.count * entry, stream);
        if (result)
            return result;
        launch.list = list;
    }
    return driver.launch(device->copy_kernel, columns, launch.rows, 1, BLOCK_THREADS, 1, 1, 0, stream,
                         (void *[]){&launch}, NULL);
}

static int copy_by_engine(const struct memory_copy *copies, size_t count, void *stream)
{
    int result = 0;
    if (count > 1 && driver.copy_list)
        return driver.copy_list(copies, count, stream);
    for (size_t i = 0; i < count && !result; i++)
        result = driver.copy(copies[i].to, copies[i].from, copies[i].length, stream);
    return result;
}

/* Peer access does not cover every kind of allocation, so a kernel might fault on a foreign address. */
static bool suits_engines(const struct device *device, const struct memory_submission *submission)
{
    if (!submission->count)
        return true;
    if (submission->to.spans)
        return false;
    return submission->count == 1 || submission->foreign || !device->copy_kernel ||
           (driver.copy_list && (submission->count <= ENGINE_FEW_COPIES ||
                                 submission->length / submission->count >= ENGINE_COPY_MIN));
}

/* A stream's own write is refused on some GPUs, and in managed memory. Either way, a fence comes before the
 * word. */
static int update_word(const struct device *device, struct memory_signal signal, void *stream)
{
    struct signal_launch launch = {signal.address, signal.value, signal.add};
    int result =
        signal.add ? RESULT_NOT_SUPPORTED : driver.write_word(stream, signal.address, signal.value, 0);
    /* A misaligned access by a kernel would end the program's whole context. */
    if (!result || !device->signal_kernel || signal.address % sizeof signal.value)
        return result;
    return driver.launch(device->signal_kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&launch}, NULL);
}

int launch_submission(const struct device *device, const struct memory_slot *slot,
                      const struct memory_submission *submission, uint64_t list, void *stream)
{
    int result = suits_engines(device, submission) ? copy_by_engine(slot->copies, submission->count, stream)
                                                   : copy_by_kernel(device, slot, submission, list, stream);
    return result || !submission->signal.address ? result : update_word(device, submission->signal, stream);
}

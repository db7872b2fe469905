/* The driver's plain copy, for the bars of test/gpu/run. TEST_MEMORY says which driver.
 *
 *     baseline                the first GPU's name; with none, why not, and status 77
 *     baseline SIZE COUNT     microseconds to copy COUNT scattered pieces of SIZE bytes, a call for each */
#include "base/clock.h"
#include "support/gpu.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define EXIT_SKIP 77
#define ROUNDS 10

#define SYMBOL(cuda, hip) gpu_symbol(gpu_kind() == XFER_MEMORY_ROCM ? (hip) : (cuda))

static int print_name(void)
{
    char name[256];
    if (!gpu_load()) {
        puts(dlerror());
        return EXIT_SKIP;
    }
    int (*start)(unsigned) = SYMBOL("cuInit", "hipInit");
    int (*get_name)(char *, int, int) = SYMBOL("cuDeviceGetName", "hipDeviceGetName");
    int error = start(0);
    if (error || (error = get_name(name, sizeof name, 0))) {
        printf("the driver finds no GPU (error %d)\n", error);
        return EXIT_SKIP;
    }
    puts(name);
    return EXIT_SUCCESS;
}

static uint64_t time_copies(size_t size, size_t count)
{
    int (*copy)(void *, const void *, size_t, void *) = SYMBOL("cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync");
    int (*finish)(void *) = SYMBOL("cuStreamSynchronize", "hipStreamSynchronize");
    size_t spacing = count > 1 ? 2 * size : size;
    unsigned char *to = gpu_allocate(0, count * spacing), *from = gpu_allocate(0, count * spacing);
    void *stream = gpu_stream_open();
    uint64_t start = 0;
    gpu_enter(0);
    for (int round = -1; round < ROUNDS; round++) {
        if (round == 0)
            start = clock_now();
        for (size_t i = 0; i < count; i++)
            assert_int_equal(copy(to + i * spacing, from + (count - 1 - i) * spacing, size, stream), 0);
        assert_int_equal(finish(stream), 0);
    }
    return (clock_now() - start) / ROUNDS;
}

int main(int argc, char **argv)
{
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    if (argc != 3)
        return print_name();
    printf("%.3f\n",
           (double)time_copies(strtoull(argv[1], NULL, 10), strtoull(argv[2], NULL, 10)) / MICROSECOND);
    return EXIT_SUCCESS;
}

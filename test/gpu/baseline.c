/* Plain cuMemcpy, for the bars of test/gpu/run.
 *
 *     baseline                the first GPU's name; with none, why not, and status 77
 *     baseline SIZE COUNT     microseconds to copy COUNT scattered pieces of SIZE bytes, a call for each */
#include "base/clock.h"
#include "support/cuda_driver.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define EXIT_SKIP 77
#define ROUNDS 10

static int print_name(void)
{
    char name[256];
    if (!dlopen("libcuda.so.1", RTLD_NOW)) {
        puts(dlerror());
        return EXIT_SKIP;
    }
    CUresult started = CUDA_TRY(cuInit, 0);
    if (started) {
        printf("the driver finds no GPU (error %d)\n", (int)started);
        return EXIT_SKIP;
    }
    CUDA(cuDeviceGetName, name, sizeof name, 0);
    puts(name);
    return EXIT_SUCCESS;
}

static uint64_t time_copies(size_t size, size_t count)
{
    __typeof__(cuMemcpyAsync) *copy = cuda_symbol(CUDA_SYMBOL(cuMemcpyAsync));
    size_t spacing = count > 1 ? 2 * size : size;
    CUdeviceptr to, from;
    CUstream stream;
    uint64_t start = 0;
    cuda_enter(0);
    CUDA(cuMemAlloc, &to, count * spacing);
    CUDA(cuMemAlloc, &from, count * spacing);
    CUDA(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, 0);
    for (int round = -1; round < ROUNDS; round++) {
        if (round == 0)
            start = clock_now();
        for (size_t i = 0; i < count; i++)
            assert_int_equal(copy(to + i * spacing, from + (count - 1 - i) * spacing, size, stream),
                             CUDA_SUCCESS);
        CUDA(cuStreamSynchronize, stream);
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

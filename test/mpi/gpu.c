/* CUDA memory in messages and in a window. The driver is loaded by name, so this needs no header. */
#include "suite.h"
#include <dlfcn.h>
#include <stdlib.h>

static void *symbol(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *found = driver ? dlsym(driver, name) : NULL;
    CHECK(found);
    return found;
}

#define CUDA(name, parameters, ...) CHECK(((int(*) parameters)symbol(name))(__VA_ARGS__) == 0)

static void copy(void *to, const void *from, size_t length)
{
    CUDA("cuMemcpy", (void *, const void *, size_t), to, from, length);
}

/* Frees the host's bytes. */
static unsigned char *on_gpu(unsigned char *bytes, size_t length)
{
    void *memory;
    CUDA("cuMemAlloc_v2", (void **, size_t), &memory, length);
    copy(memory, bytes, length);
    free(bytes);
    return memory;
}

static void check_pattern(const void *data, size_t length, int seed)
{
    unsigned char *bytes = blank(length);
    copy(bytes, data, length);
    CHECK(has_pattern(bytes, length, seed));
    free(bytes);
}

static void release(void *data, bool is_on_gpu)
{
    if (is_on_gpu)
        CUDA("cuMemFree_v2", (void *), data);
    else
        free(data);
}

static void pass_on(int length, bool from_gpu, bool to_gpu, bool probes)
{
    unsigned char *sent = patterned(length, rank), *room = blank(length);
    MPI_Request send;
    MPI_Message message;
    sent = from_gpu ? on_gpu(sent, length) : sent;
    room = to_gpu ? on_gpu(room, length) : room;
    MPI_Isend(sent, length, MPI_BYTE, next, 0, WORLD, &send);
    if (probes) {
        MPI_Mprobe(previous, 0, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(room, length, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(room, length, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    check_pattern(room, length, previous);
    release(sent, from_gpu);
    release(room, to_gpu);
}

static void put_between_gpus(int length)
{
    unsigned char *sent = on_gpu(patterned(length, rank), length), *room = on_gpu(blank(length), length);
    MPI_Win window;
    MPI_Win_create(room, length, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(sent, length, MPI_BYTE, next, 0, length, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    check_pattern(room, length, previous);
    MPI_Win_free(&window);
    release(sent, true);
    release(room, true);
}

void test_gpu_buffers(void)
{
    void *context;
    CUDA("cuInit", (unsigned), 0);
    CUDA("cuDevicePrimaryCtxRetain", (void **, int), &context, 0);
    CUDA("cuCtxSetCurrent", (void *), context);
    for (int length = 3; length <= 3 * MIB; length *= 32) {
        pass_on(length, true, true, false);
        pass_on(length, true, false, false);
        pass_on(length, false, true, true);
        pass_on(length, false, false, false);
    }
    put_between_gpus(MIB);
}

/* What is particular to GPU memory. With TEST_MEMORY=cuda the other tests use it too. */
#include "nccl/rig.h"
#include "support/cuda_driver.h"
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The stand-in driver counts them. */
static long flushes(void)
{
    const _Atomic long *count = cuda_symbol("stand_in_flushes");
    return count ? *count : -1;
}

static void flush(struct end *end, int size, bool expected)
{
    void *request = STALE, *data = end->buffer;
    long before = flushes();
    assert_ok(host_flush(end->host, end->comm, 1, &data, &size, &end->memory, &request));
    assert_null(request);
    assert_true(before < 0 || flushes() == before + expected);
}

/* No NIC of a test reads the fd, so any will do. */
static void use_a_dmabuf(struct end *end)
{
    void *memory;
    int fd = memfd_create("dma-buf", MFD_CLOEXEC);
    assert_return_code(fd, errno);
    end->buffer = buffer_new(LONG_MESSAGE);
    assert_status(host_register_dmabuf(end->host, end->comm, end->buffer, LONG_MESSAGE, 0, -1, &memory),
                  RESULT_SYSTEM);
    assert_ok(host_register_dmabuf(end->host, end->comm, end->buffer, LONG_MESSAGE, 4096, fd, &end->memory));
    close(fd);
    assert_status(host_register(end->host, end->comm, &fd, sizeof fd, POINTER_CUDA, &memory),
                  RESULT_ARGUMENT);
    for (size_t size = 8; size <= LONG_MESSAGE; size *= 16) {
        move(end, size, size);
        if (!end->sends) {
            flush(end, (int)size, strcmp(tested_rma(), "native") == 0);
            flush(end, 0, false);
        }
    }
}

static void send_from_a_dmabuf(struct process *parent)
{
    run_both_ends(parent, true, 0, use_a_dmabuf);
}

static void a_dmabuf_is_registered_and_flushed(void)
{
    run_both_ends(child_start(send_from_a_dmabuf), false, 0, use_a_dmabuf);
}

__attribute__((constructor)) static void register_on_gpu_memory(void)
{
    if (buffer_memory() == XFER_MEMORY_CUDA)
        test_register(&(struct test){__FILE__, "a_dmabuf_is_registered_and_flushed",
                                     a_dmabuf_is_registered_and_flushed, 300});
}

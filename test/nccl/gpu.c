/* What is particular to GPU memory. With TEST_MEMORY the other tests use it too, which takes a NIC that
 * reaches it. */
#include "support/gpu.h"
#include "nccl/spy.h"
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const xfer_device two_nics[] = {
    RDMA_NIC(.name = "mlx5_0", .fabric = "InfiniBand", .provider = "ucx", .sysfs_path = ""),
    RDMA_NIC(.name = "mlx5_1", .fabric = "InfiniBand", .provider = "ucx", .sysfs_path = ""),
};

/* The stand-in driver counts them. */
static long driver_calls(void)
{
    return *(const _Atomic long *)gpu_symbol("stand_in_calls");
}

static void refuse_pins(bool refuses)
{
    *(_Atomic bool *)gpu_symbol("stand_in_refuses_pins") = refuses;
}

static uint64_t native_gets(xfer_agent *agent)
{
    return COUNTED(agent, NULL, "operations", .operation = "get", .role = "initiator", .method = "native");
}

static void flush(struct end *end, int size)
{
    void *request = STALE, *data = end->buffer;
    assert_ok(host_flush(end->host, end->comm, 1, &data, &size, &end->memory, &request));
    assert_int_equal(request != NULL, size != 0);
    if (request)
        assert_ok(outcome(end, request, NULL));
}

/* From the very first step, which fetches the key. */
static void step_without_the_driver(struct end *end, bool on_gpu)
{
    for (size_t size = 8; size <= LONG_MESSAGE; size *= 16) {
        if (end->sends && on_gpu)
            pattern_fill(end->buffer, size, size, 0);
        else if (end->sends)
            memset(end->buffer, (int)(size % 251), size);
        long calls = driver_calls();
        uint64_t gets = native_gets(spy.agent);
        barrier(end->other);
        assert_int_equal(finish(end, post(end, 0, size, 0)), size);
        if (!end->sends) {
            flush(end, (int)size);
            flush(end, 0);
        }
        assert_int_equal(driver_calls(), calls);
        assert_int_equal(native_gets(spy.agent), gets + !end->sends);
        if (on_gpu) {
            assert_pattern(end->buffer, size, size, 0);
        } else if (!end->sends) {
            unsigned char last;
            buffer_read(end->buffer + size - 1, &last, 1);
            assert_int_equal(last, size % 251);
        }
    }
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
    step_without_the_driver(end, true);
}

/* NCCL keeps LL's send buffer in host memory, and its receive buffer on the GPU. */
static void send_as_ll_does(struct end *end)
{
    static char pinned[LONG_MESSAGE];
    struct end second = end_open(end->host, 0, end->other, end->sends, end->sends ? 0 : LONG_MESSAGE);
    if (end->sends)
        end_register_host(&second, pinned, sizeof pinned);
    step_without_the_driver(&second, false);
    end_close(&second);
}

static void fail_to_register(struct end *end)
{
    void *buffer = buffer_new(KIB), *memory = STALE;
    refuse_pins(true);
    assert_status(host_register(end->host, end->comm, buffer, KIB, POINTER_CUDA, &memory), RESULT_SYSTEM);
    assert_true(!memory && host_logged(true, "cannot pin"));
    refuse_pins(false);
    assert_ok(host_register(end->host, end->comm, buffer, KIB, POINTER_CUDA, &memory));
    assert_ok(host_deregister(end->host, end->comm, memory));
    buffer_free(buffer);
}

static void fail_operations(int count)
{
    *(_Atomic int *)gpu_symbol("stand_in_nic_failures") = count;
}

/* The NIC tries a write again. If it keeps failing, the step fails, and is not copied instead. */
static void fail_to_write(struct end *end)
{
    struct end second = end_open(end->host, 0, end->other, end->sends, KIB);
    fail_operations(end->sends);
    move(&second, KIB, 1);
    fail_operations(end->sends ? INT_MAX : 0);
    buffer_blank(second.buffer, KIB);
    if (end->sends)
        pattern_fill(second.buffer, KIB, 2, 0);
    void *request = post(&second, 0, KIB, 0);
    if (end->sends)
        assert_status(outcome(&second, request, NULL), RESULT_SYSTEM);
    fail_operations(0);
    barrier(end->other);
    if (!end->sends)
        assert_blank(second.buffer, KIB);
    end_close(&second);
}

static void take_steps(struct end *end)
{
    use_a_dmabuf(end);
    send_as_ll_does(end);
    fail_to_register(end);
    fail_to_write(end);
    barrier(end->other);
}

/* Shared memory is allowed, as it is by default, and the peer is on this host. */
static void be_an_end(struct process *other, bool sends)
{
    setenv("XFER_PROVIDERS", "shm,ucx", 1);
    run_both_ends(other, sends, 0, take_steps);
    setenv("XFER_PROVIDERS", "ucx", 1);
}

static void be_the_sender(struct process *parent)
{
    be_an_end(parent, true);
}

static void steps_and_flushes_never_call_the_driver(void)
{
    be_an_end(child_start(be_the_sender), false);
}

static void receive_on_a_fused_device(struct process *parent)
{
    int fused;
    INVENT(two_nics);
    struct host host = host_open(NEWEST_VERSION);
    assert_ok(host_fuse(&host, (int[]){0, 1}, 2, &fused));
    struct properties device;
    assert_ok(host_properties(&host, fused, &device));
    assert_true(device.force_flush);
    struct end end = end_open(&host, fused, parent, false, KIB);
    move(&end, KIB, 1);
    flush(&end, KIB);
    assert_string_equal(spy.names, "mlx5_1");
    assert_string_equal(spy.options, "ucx.MAX_RMA_RAILS=1"); /* for LL128 */
    assert_int_equal(native_gets(spy.agent), 1);
    end_close(&end);
    host_close(&host);
    assert_soon(count_xfer_threads() == 0);
}

static void a_fused_device_flushes_through_its_members(void)
{
    struct host host = host_open(NEWEST_VERSION);
    struct end end = end_open(&host, 0, child_start(receive_on_a_fused_device), true, KIB);
    move(&end, KIB, 1);
    end_close(&end);
    host_close(&host);
}

static void data_direct_forces_the_flush(void)
{
    INVENT(two_nics);
    for (int version = 9; version <= NEWEST_VERSION; version++) {
        struct properties device;
        spy.data_direct = version != 10;
        struct host host = host_open(version);
        assert_ok(host_properties(&host, 0, &device));
        assert_int_equal(device.force_flush, spy.data_direct);
        host_close(&host);
    }
    spy = (struct spy){0};
}

static void refuse_gpu_memory(struct end *end)
{
    struct properties device;
    void *buffer = buffer_new(KIB), *memory;
    assert_ok(host_properties(end->host, 0, &device));
    assert_int_equal(device.pointer_kinds, POINTER_HOST);
    assert_status(host_register(end->host, end->comm, buffer, KIB, POINTER_CUDA, &memory), RESULT_USAGE);
    buffer_free(buffer);
}

static void be_an_end_without_gpudirect(struct process *other, bool sends)
{
    if (nic_reaches_gpu())
        refuse_pins(true);
    run_both_ends(other, sends, 0, refuse_gpu_memory);
    if (nic_reaches_gpu())
        refuse_pins(false);
}

static void send_without_gpudirect(struct process *parent)
{
    be_an_end_without_gpudirect(parent, true);
}

static void a_port_that_cannot_register_takes_host_memory_only(void)
{
    be_an_end_without_gpudirect(child_start(send_without_gpudirect), false);
}

static void step_by_messages(struct end *end)
{
    static unsigned char pinned[KIB];
    refuse_gpu_memory(end);
    end_register_host(end, pinned, sizeof pinned);
    memset(pinned, end->sends ? 7 : 0, sizeof pinned);
    assert_int_equal(finish(end, post(end, 0, KIB, 0)), KIB);
    assert_int_equal(pinned[KIB - 1], 7);
    assert_int_equal(COUNTED(spy.agent, NULL, "operations", .operation = "put"), 0);
}

static void be_an_end_that_cannot_write(struct process *other, bool sends)
{
    fail_operations(INT_MAX);
    struct host first = host_open(NEWEST_VERSION);
    assert_int_equal(host_logged(false, "does not write"), 1);
    run_both_ends(other, sends, 0, step_by_messages);
    host_close(&first);
    fail_operations(0);
}

static void send_without_writes(struct process *parent)
{
    be_an_end_that_cannot_write(parent, true);
}

/* As on EFA's first NICs, which only read. */
static void a_nic_that_registers_but_cannot_write_takes_host_memory_only(void)
{
    be_an_end_that_cannot_write(child_start(send_without_writes), false);
}

#define REGISTER(name) test_register(&(struct test){__FILE__, #name, name, 300})

__attribute__((constructor)) static void register_on_gpu_memory(void)
{
    if (buffer_memory() != XFER_MEMORY_HOST)
        REGISTER(a_port_that_cannot_register_takes_host_memory_only);
    if (!nic_reaches_gpu())
        return;
    REGISTER(steps_and_flushes_never_call_the_driver);
    REGISTER(a_fused_device_flushes_through_its_members);
    REGISTER(a_nic_that_registers_but_cannot_write_takes_host_memory_only);
    REGISTER(data_direct_forces_the_flush);
}

/* What is particular to HIP: finding it, leaving it as it was, and its handles. */
#include "../../../plugins/rocm/abi.h"
#include "fault/namespaces.h"
#include "gpu/module/rig.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#define ROCM_TEST(name) TEST_ON(XFER_MEMORY_ROCM, name)
#define HIP(name, types, ...) ((int(*) types)gpu_symbol(#name))(__VA_ARGS__)

static int host_word;

static bool hip_is_loaded(void)
{
    return dlopen("libamdhip64.so.7", RTLD_NOW | RTLD_NOLOAD);
}

static bool hip_has_started(void)
{
    return HIP(hsa_system_get_info, (int, void *), HSA_MAJOR_VERSION, &(uint16_t){0}) == 0;
}

/* The harness loads HIP into a process that starts with TEST_MEMORY=rocm. */
static void run_without_hip(child_main *run)
{
    gpu_control("stand_in_hip_version");
    require_namespaces(CLONE_NEWNS);
    setenv("TEST_MEMORY", "host", 1);
    struct process *child = child_start(run);
    setenv("TEST_MEMORY", "rocm", 1);
    child_finish(child);
}

static void invent_a_gpu_host(void)
{
    setenv("TEST_MEMORY", "rocm", 1);
    enter_namespaces(CLONE_NEWNS);
    assert_return_code(mount("tmpfs", "/dev", "tmpfs", 0, NULL), errno);
    kind_load();
    assert_status(kind->find_driver(), -ENODEV);
    assert_contains(kind_error, "/dev/kfd");
    assert_return_code(close(creat("/dev/kfd", 0600)), errno);
    assert_int_equal(device_at(&host_word), 0);
    assert_false(hip_is_loaded());
}

static void load_hip_late(struct process *parent)
{
    (void)parent;
    invent_a_gpu_host();
    assert_false(hip_has_started());
    assert_int_equal(device_at(&host_word), 0);
    assert_status(kind->query_event(&host_word), -ENODEV);
    assert_false(hip_has_started());
    assert_int_not_equal(device_at(buffer_new(1)), 0);
}

ROCM_TEST(hip_is_neither_loaded_nor_started_until_the_program_does_so)
{
    run_without_hip(load_hip_late);
}

static void allocate_first(struct process *parent)
{
    unsigned device;
    (void)parent;
    invent_a_gpu_host();
    assert_ok(kind->current_device(&device));
    assert_true(hip_is_loaded());
    assert_string_equal(kind->pci(device), "0000:a0:00.0");
}

ROCM_TEST(an_allocation_loads_hip)
{
    run_without_hip(allocate_first);
}

static void use_hip_5(struct process *parent)
{
    unsigned device;
    (void)parent;
    CONTROL(int, "hip_version") = 50221153;
    void *on_gpu = buffer_new(1);
    assert_int_equal(device_at(&host_word), 0);
    assert_int_equal(device_at(gpu_allocate_pinned(1)), 0);
    assert_int_equal(HIP(hipGetLastError, (void)), 0);
    assert_status(kind->locate(on_gpu, 1, &device), -ENOTSUP);
    assert_contains(kind_error, "needs HIP 6.0 or later, and this process has HIP 5.2");
    assert_status(kind->current_device(&device), -ENOTSUP);
}

ROCM_TEST(the_gpu_memory_of_hip_5_is_refused_and_not_taken_for_the_hosts)
{
    gpu_control("stand_in_hip_version");
    child_finish(child_start(use_hip_5));
}

ROCM_TEST(pinned_and_managed_memory_are_the_hosts)
{
    void *managed = NULL;
    assert_ok(HIP(hipMallocManaged, (void **, size_t, unsigned), &managed, MIB, 1));
    assert_int_equal(device_at(managed), 0);
    assert_int_equal(device_at(gpu_allocate_pinned(MIB)), 0);
}

/* PyTorch asks for the last error after each of its launches. */
ROCM_TEST(the_modules_errors_are_not_left_for_the_program)
{
    void *memory;
    unsigned device = device_at(buffer_new(1));
    assert_status(kind->allocate(device, (uint64_t)1 << 46, &memory), -ENOMEM);
    assert_int_equal(HIP(hipGetLastError, (void)), 0);
    if (gpu_count() < 2)
        return;
    unsigned other = device_at(gpu_allocate(1, 1));
    int status = kind->enable_peer_access(device, other);
    assert_status(kind->enable_peer_access(device, other), status);
    assert_int_equal(HIP(hipGetLastError, (void)), 0);
}

ROCM_TEST(gpus_of_one_architecture_share_a_compilation)
{
    struct memory_queue *queues[2];
    gpu_control("stand_in_hip_version");
    for (int gpu = 0; gpu < 2; gpu++) {
        unsigned device = device_at(gpu_allocate(gpu, 1));
        assert_ok(kind->open_queue(device, &queues[gpu]));
        assert_true(queues[gpu]->has_kernels);
        kind->close_queue(queues[gpu]);
    }
    assert_int_equal(*(_Atomic long *)dlsym(dlopen("libhiprtc.so.7", RTLD_NOW), "stand_in_compilations"), 1);
}

ROCM_TEST(a_flush_writes_the_gpus_register_if_it_has_one)
{
    unsigned first = device_at(buffer_new(1));
    assert_ok(kind->flush(first));
    assert_int_equal(CONTROL(unsigned, "flush_register"), 1);
    CONTROL(unsigned, "flush_register") = 0;
    assert_ok(kind->flush(device_at(gpu_allocate(1, 1))));
    assert_int_equal(CONTROL(unsigned, "flush_register"), 0);
}

ROCM_TEST(a_dmabuf_comes_with_the_ranges_offset_in_it)
{
    uint64_t offset = 0;
    gpu_control("stand_in_hip_version");
    unsigned char *memory = gpu_allocate(0, MIB);
    unsigned device = device_at(memory);
    int fd = kind->export_dmabuf(device, ADDRESS(memory) + 70000, 5, &offset);
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    assert_int_equal(offset, 70000);
    close(fd);
    assert_status(kind->export_dmabuf(device, ADDRESS(memory), 2 * MIB, &offset), -ENOTSUP);
    gpu_free(memory);
}

static void open_the_share(struct process *parent)
{
    _Alignas(8) char bytes[256];
    struct memory_view *view;
    struct memory_share share = {bytes, hear_number(parent)};
    hear(parent, bytes, share.length);
    unsigned device = device_at(gpu_allocate(0, 1));
    assert_status(kind->open_view(device, (struct memory_share){bytes, share.length - 1}, KIB, 0, &view),
                  -EPROTO);
    assert_status(kind->open_view(device, share, 64 * MIB, 0, &view), -EPROTO);
    for (int gpu = 0; gpu < 2 && gpu < gpu_count(); gpu++) {
        assert_ok(kind->open_view(device_at(gpu_allocate(gpu, 1)), share, KIB, 0, &view));
        assert_pattern((void *)(uintptr_t)view->address, KIB, 1, 1000);
        assert_int_equal(view->has_atomics, gpu == 0);
        kind->close_view(view);
    }
}

ROCM_TEST(a_share_opens_on_this_host_within_its_allocation)
{
    struct memory_share *share;
    unsigned char *memory = buffer_patterned(MIB, 1);
    unsigned device = device_at(memory);
    assert_status(kind->share(device, ADDRESS(memory), KIB, true, &share), -ENOTSUP);
    assert_status(kind->share(device, ADDRESS(memory), 64 * MIB, false, &share), -ENOTSUP);
    assert_ok(kind->share(device, ADDRESS(memory) + 1000, KIB, false, &share));
    struct process *child = child_start(open_the_share);
    tell_number(child, share->length);
    tell(child, share->bytes, share->length);
    child_finish(child);
    kind->unshare(share);
}

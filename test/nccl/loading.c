/* Loading, devices and contexts. */
#include "nccl/rig.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void read_attribute(const char *name, char text[64])
{
    char path[128];
    snprintf(path, sizeof path, "/sys/class/infiniband/%s/%s", tested_devices(), name);
    FILE *file = fopen(path, "re");
    assert_true(file && fgets(text, 64, file));
    fclose(file);
}

/* The kernel writes a GUID as "b859:9f03:00d4:5f6e", and a rate as "200 Gb/sec (4X HDR)". */
static void check_against_sysfs(const struct properties *device)
{
    char text[64];
    uint64_t guid = 0;
    read_attribute("node_guid", text);
    for (size_t at = 0; at < 20; at += 5)
        guid = guid << 16 | strtoull(text + at, NULL, 16);
    assert_int_equal(device->guid, guid);
    read_attribute("ports/1/rate", text);
    assert_int_equal(device->speed, (int)(1000 * strtod(text, NULL)));
    assert_true(device->pointer_kinds & POINTER_HOST);
}

static void check_the_device(struct host *host)
{
    struct properties device;
    int count;
    assert_ok(host_devices(host, &count));
    assert_int_equal(count, 1);
    assert_ok(host_properties(host, 0, &device));
    assert_false(device.overran);
    assert_string_equal(device.name, testing_provider("shm") ? "shm" : tested_devices());
    if (testing_rdma())
        check_against_sysfs(&device);
    else
        assert_true(!device.pci_path && device.guid == 0 && device.speed == 10000 &&
                    device.pointer_kinds == (POINTER_HOST | (nic_reaches_gpu() ? POINTER_CUDA : 0)));
    assert_int_equal(device.global, 1);
    assert_int_equal(device.force_flush, 0);
    assert_int_equal(device.port, 1);
    assert_true(device.latency == 0);
    assert_in_range(device.max_comms, 1 << 16, 1 << 24);
    assert_int_equal(device.max_group, 8);
    assert_int_equal(device.offload_type, 0);
    assert_int_equal(device.offload_version, 0);
    if (host->version >= 9) {
        assert_int_equal(device.member_count, 1);
        assert_int_equal(device.members[0], 0);
        assert_in_range(device.max_message, 1 << 30, INT32_MAX);
        assert_in_range(device.max_collective, 1 << 30, INT32_MAX);
    }
    assert_int_equal(device.max_multi_request, host->version >= 11);
    assert_int_equal(device.rail, host->version >= 12 ? -1 : 0);
    assert_int_equal(device.plane, device.rail);
}

TEST(every_version_describes_its_device)
{
    EACH_VERSION (version) {
        struct host host = host_open(version);
        struct properties device;
        char handle[HANDLE_SIZE];
        void *listener;
        assert_string_equal(host_name(&host), "xfer");
        check_the_device(&host);
        assert_int_equal(host_logged(false, "NET/xfer: device 0 is"), 1);
        assert_status(host_properties(&host, 1, &device), RESULT_ARGUMENT);
        assert_status(host_listen(&host, -1, handle, &listener), RESULT_ARGUMENT);
        assert_int_equal(host_logged(true, "there is no device"), 2);
        host_close(&host);
    }
}

/* NCCL takes the devices that it finds after loading to be physical, and remembers the rest until it unloads.
 */
TEST(fused_devices_last_until_the_library_is_unloaded)
{
    for (int version = 9; version <= NEWEST_VERSION; version++) {
        struct host host = host_open(version);
        int count, fused;
        check_the_device(&host);
        assert_status(host_fuse(&host, (int[]){0, 0}, 2, &fused), RESULT_USAGE);
        assert_status(host_fuse(&host, (int[]){0, 1}, 2, &fused), RESULT_USAGE);
        assert_status(host_fuse(&host, (int[]){0}, 0, &fused), RESULT_USAGE);
        assert_ok(host_fuse(&host, (int[]){0}, 1, &fused));
        assert_int_equal(fused, 1);
        assert_ok(host_finalize(&host));
        assert_ok(host_init(&host));
        assert_ok(host_devices(&host, &count));
        assert_int_equal(count, 2);
        host_close(&host);
    }
}

static void load_with_a_bad_setting(struct process *parent)
{
    (void)parent;
    setenv("XFER_RMA", "100%s", 1);
    EACH_VERSION (version) {
        struct host host;
        assert_null(host_load(&host, version));
        host_forget_log();
        assert_status(host_init(&host), RESULT_ARGUMENT);
        assert_true(host_logged(true, "XFER_RMA") && host_logged(true, "100%s"));
        host_unload(&host);
    }
}

TEST(a_bad_setting_fails_init_and_is_named)
{
    child_start(load_with_a_bad_setting);
}

TEST(rccl_finds_the_same_plugin)
{
    struct host host = host_open(NEWEST_VERSION);
    Dl_info ours;
    assert_true(dladdr(host.table, &ours));
    char *path = strdup(ours.dli_fname);
    assert_non_null(path);
    strstr(basename(path), "nccl")[0] = 'r';
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(library);
    const char *const *table = dlsym(library, "ncclNetPlugin_v8");
    assert_non_null(table);
    assert_string_equal(*table, "xfer");
    assert_null(dlsym(library, "comm_close"));
    dlclose(library);
    free(path);
    host_close(&host);
}

TEST(finalize_closes_what_an_abort_left_half_open)
{
    for (int version = 11; version <= NEWEST_VERSION; version++) {
        struct host host = host_open(version);
        char handle[HANDLE_SIZE];
        void *listener, *comm;
        assert_ok(host_listen(&host, 0, handle, &listener));
        assert_ok(host_connect(&host, 0, handle, &comm, NULL));
        assert_int_not_equal(count_xfer_threads(), 0);
        host_close(&host);
        assert_soon(count_xfer_threads() == 0);
    }
}

/* Before version 11 nothing tells the plugin, whose threads run on. */
TEST(the_library_stays_loaded_while_a_listener_is_open)
{
    struct host host = host_open(10), again;
    char handle[HANDLE_SIZE];
    void *listener;
    int count;
    assert_ok(host_listen(&host, 0, handle, &listener));
    host_close(&host);
    assert_null(host_load(&again, 10));
    assert_ok(host_devices(&again, &count));
    assert_int_equal(count, 1);
    assert_ok(host_close_listener(&again, listener));
    host_unload(&again);
}

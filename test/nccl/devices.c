/* The properties of RDMA devices, which are invented. */
#include "nccl/spy.h"
#include <stdlib.h>
#include <string.h>

static const xfer_device invented[] = {
    RDMA_NIC(.name = "mlx5_0", .fabric = "InfiniBand", .provider = "ucx", .sysfs_path = "/sys/a", .guid = 70),
    RDMA_NIC(.name = "broken", .fabric = "InfiniBand", .provider = "ucx", .sysfs_path = "/sys/b", .guid = 70,
             .gpu_direct = 1),
    RDMA_NIC(.name = "efa_0", .fabric = "EFA", .provider = "ofi", .sysfs_path = "/sys/c", .guid = 80),
    TCP_NIC(.name = "ether0", .tier = 1),
    RDMA_NIC(.name = "mlx5_0", .fabric = "InfiniBand", .provider = "ucx", .sysfs_path = "/sys/a",
             .near = "node0"),
};

static void check_device(struct host *host, int index, const char *name, int port, int speed,
                         int pointer_kinds)
{
    struct properties device;
    assert_ok(host_properties(host, index, &device));
    const xfer_device *first = &invented[index < 3 ? index : 0];
    assert_string_equal(device.name, name);
    assert_string_equal(device.pci_path, first->sysfs_path);
    assert_int_equal(device.guid, first->guid);
    assert_int_equal(device.port, port);
    assert_int_equal(device.speed, speed);
    assert_int_equal(device.pointer_kinds, pointer_kinds);
    assert_int_equal((int)device.latency, strcmp(first->fabric, "EFA") == 0 ? 75 : 0);
}

/* What a NIC is offered for follows from its registration, and not from what the listing says of it. */
TEST(the_best_class_of_devices_is_described_truly)
{
    int gpu = nic_reaches_gpu() ? POINTER_CUDA : 0;
    INVENT(invented);
    EACH_VERSION (version) {
        struct host host = host_open(version);
        int count, fused;
        assert_ok(host_devices(&host, &count));
        assert_int_equal(count, 3);
        check_device(&host, 0, "mlx5_0", 1, 200000, POINTER_HOST | gpu);
        check_device(&host, 1, "broken", 2, 200000, POINTER_HOST);
        check_device(&host, 2, "efa_0", 1, 200000, POINTER_HOST | (gpu ? gpu | POINTER_DMABUF : 0));
        if (version >= 9) {
            assert_status(host_fuse(&host, (int[]){0, 2}, 2, &fused), RESULT_USAGE);
            assert_ok(host_fuse(&host, (int[]){0, 1}, 2, &fused));
            assert_int_equal(fused, 3);
            check_device(&host, fused, "mlx5_0+broken", 1, 400000, POINTER_HOST);
        }
        host_close(&host);
    }
    spy.devices = NULL;
    unsetenv("NCCL_PROTO");
}

static void load_with_served_transfers(struct process *parent)
{
    (void)parent;
    setenv("XFER_RMA", " Served\r", 1);
    INVENT(invented);
    struct host host = host_open(NEWEST_VERSION);
    check_device(&host, 0, "mlx5_0", 1, 200000, POINTER_HOST);
    host_close(&host);
}

/* Only a NIC's own writes reach GPU memory. */
TEST(served_transfers_rule_out_gpu_memory_however_the_setting_is_typed)
{
    child_start(load_with_served_transfers);
}

/* The properties of RDMA devices. This program stands in for xfer_list_devices to invent some. */
#include "nccl/rig.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define NIC(...)                                                                                             \
    {                                                                                                        \
        .size = sizeof(xfer_device), __VA_ARGS__                                                             \
    }
#define RDMA(...) NIC(.pci = "0000:17:00.0", .speed_mbps = 200000, .rdma = 1, __VA_ARGS__)

static const xfer_device invented[] = {
    RDMA(.name = "mlx5_0", .fabric = "InfiniBand", .provider = "ucx", .sysfs_path = "/sys/a", .guid = 70,
         .gpu_direct = 1),
    RDMA(.name = "mlx5_1", .fabric = "InfiniBand", .provider = "ucx", .sysfs_path = "/sys/b", .guid = 70),
    RDMA(.name = "efa_0", .fabric = "EFA", .provider = "ofi", .sysfs_path = "/sys/c", .guid = 80,
         .gpu_direct = 1),
    NIC(.name = "eth0", .fabric = "TCP", .provider = "ofi", .pci = "", .sysfs_path = "", .tier = 1),
    RDMA(.name = "mlx5_0", .fabric = "InfiniBand", .provider = "ucx", .sysfs_path = "/sys/a",
         .near = "node0"),
};
static bool inventing;

int xfer_list_devices(const xfer_config *config, const char *topology,
                      void (*visit)(void *context, const xfer_device *device), void *context)
{
    if (!inventing)
        return ((__typeof__(xfer_list_devices) *)dlsym(RTLD_NEXT, __func__))(config, topology, visit,
                                                                             context);
    for (size_t i = 0; i < COUNT_OF(invented); i++)
        visit(context, &invented[i]);
    return 0;
}

static void note_cuda(void *loaded, const xfer_fact *fact)
{
    *(bool *)loaded |= strcmp(fact->name, "cuda") == 0 && strcmp(fact->value, "loaded") == 0;
}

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
}

TEST(the_best_class_of_devices_is_described_truly)
{
    bool cuda = false;
    assert_ok(xfer_list_facts(NULL, NULL, note_cuda, &cuda));
    inventing = true;
    EACH_VERSION (version) {
        struct host host = host_open(version);
        int count, fused;
        assert_ok(host_devices(&host, &count));
        assert_int_equal(count, 3);
        check_device(&host, 0, "mlx5_0", 1, 200000, POINTER_HOST | (cuda ? POINTER_CUDA : 0));
        check_device(&host, 1, "mlx5_1", 2, 200000, POINTER_HOST);
        check_device(&host, 2, "efa_0", 1, 200000, POINTER_HOST | (cuda ? POINTER_CUDA | POINTER_DMABUF : 0));
        if (version >= 9) {
            assert_status(host_fuse(&host, (int[]){0, 2}, 2, &fused), RESULT_USAGE);
            assert_ok(host_fuse(&host, (int[]){0, 1}, 2, &fused));
            assert_int_equal(fused, 3);
            check_device(&host, fused, "mlx5_0+mlx5_1", 1, 400000, POINTER_HOST);
        }
        host_close(&host);
    }
    inventing = false;
}

static void load_with_served_transfers(struct process *parent)
{
    (void)parent;
    setenv("XFER_RMA", " Served\r", 1);
    inventing = true;
    struct host host = host_open(NEWEST_VERSION);
    check_device(&host, 0, "mlx5_0", 1, 200000, POINTER_HOST);
    host_close(&host);
}

/* Only a NIC's own reads reach GPU memory. */
TEST(served_transfers_rule_out_gpu_memory_however_the_setting_is_typed)
{
    child_start(load_with_served_transfers);
}

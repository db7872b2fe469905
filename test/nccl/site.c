/* NCCL's own variables. The devices are invented, so one path is enough for these. */
#include "nccl/spy.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VERBS(device, on, by) RDMA_NIC(.name = (device), .fabric = (on), .provider = (by), .sysfs_path = "")
#define ETHERNET                                                                                             \
    TCP_NIC(.name = "ether0", .tier = 1), TCP_NIC(.name = "ether1", .tier = 1),                              \
        TCP_NIC(.name = "bridge0", .tier = 2), TCP_NIC(.name = "lo", .tier = 3)

static const xfer_device roce[] = {VERBS("mlx5_0", "RoCE", "ucx"), VERBS("mlx5_1", "RoCE", "ucx"),
                                   VERBS("mlx5_10", "RoCE", "ucx"), ETHERNET},
                         ethernet[] = {ETHERNET}, infiniband[] = {VERBS("mlx5_0", "InfiniBand", "ucx")},
                         libfabric[] = {VERBS("mlx5_0", "RoCE", "ofi")},
                         efa[] = {VERBS("efa_0", "EFA", "ofi")},
                         slingshot[] = {VERBS("cxi0", "Slingshot", "ofi")};

#define SITE_TEST(name)                                                                                      \
    static void name(struct process *parent);                                                                \
    static void start_##name(void)                                                                           \
    {                                                                                                        \
        child_start(name);                                                                                   \
    }                                                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                           \
    {                                                                                                        \
        if (testing_provider("shm"))                                                                         \
            test_register(&(struct test){__FILE__, #name, start_##name, 60});                                \
    }                                                                                                        \
    static void name(__attribute__((unused)) struct process *parent)

static void set(const char *variable, const char *value)
{
    assert_ok(value ? setenv(variable, value, 1) : unsetenv(variable));
}

/* Loads the plugin and opens its first device. Returns the names of all. */
static const char *load(void)
{
    static char names[256];
    struct host host = host_open(NEWEST_VERSION);
    struct properties device;
    char handle[HANDLE_SIZE];
    void *listener;
    int count, used = 0;
    assert_ok(host_devices(&host, &count));
    for (int i = 0; i < count; i++) {
        assert_ok(host_properties(&host, i, &device));
        used += snprintf(names + used, sizeof names - (size_t)used, "%s%s", i ? " " : "", device.name);
    }
    assert_ok(host_listen(&host, 0, handle, &listener));
    assert_ok(host_close_listener(&host, listener));
    host_close(&host);
    return names;
}

/* With NULL for `expected`, the filter must be ignored with a warning. */
static void check_filter(const char *variable, const char *filter, const char *expected)
{
    char all[256];
    set(variable, NULL);
    snprintf(all, sizeof all, "%s", expected ? expected : load());
    set(variable, filter);
    assert_string_equal(load(), all);
    assert_int_equal(host_logged(true, variable), !expected);
}

SITE_TEST(nccl_ib_hca_chooses_rdma_devices)
{
    static const char *const cases[][2] = {
        {"mlx5_1", "mlx5_1 mlx5_10"},
        {"=mlx5_1", "mlx5_1"},
        {"^mlx5_1", "mlx5_0"},
        {"^=mlx5_1", "mlx5_0 mlx5_10"},
        {"=mlx5_10:1,,mlx5_0:2,mlx5_1::3", "mlx5_1 mlx5_10"},
        {"=", "mlx5_0 mlx5_1 mlx5_10"},
        {"MLX5", NULL},
        {"^mlx5", NULL},
        {"ether0", NULL},
    };
    INVENT(roce);
    set("XFER_DEVICES", NULL);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_filter("NCCL_IB_HCA", cases[i][0], cases[i][1]);
    set("XFER_DEVICES", "lo");
    check_filter("NCCL_IB_HCA", "=mlx5_1", "mlx5_0 mlx5_1 mlx5_10");
}

SITE_TEST(nccl_socket_ifname_chooses_interfaces_and_no_rdma_device)
{
    static const char variable[] = "NCCL_SOCKET_IFNAME";
    INVENT(ethernet);
    set("XFER_DEVICES", NULL);
    check_filter(variable, "=ether1", "ether1");
    check_filter(variable, "lo,ether", "ether0 ether1");
    check_filter(variable, "^ether", "bridge0");
    check_filter(variable, "nothing", NULL);
    assert_string_equal(spy.names, "ether0");

    INVENT(roce);
    check_filter(variable, "=lo", "mlx5_0 mlx5_1 mlx5_10");
    assert_string_equal(spy.names, "mlx5_0,lo");
    check_filter(variable, "nothing", NULL);
    assert_string_equal(spy.names, "mlx5_0,ether0,ether1,bridge0");
    assert_string_equal(spy.require, "rdma");
    set("XFER_REQUIRE", "gpudirect");
    load();
    assert_string_equal(spy.require, "gpudirect,rdma");
}

SITE_TEST(the_traffic_class_and_the_gid_index_reach_ucx)
{
    set("NCCL_IB_TC", "0x6a");
    set("NCCL_IB_GID_INDEX", "3");
    INVENT(roce);
    load();
    assert_string_equal(spy.options, "ucx.IB_TRAFFIC_CLASS=106;ucx.IB_GID_INDEX=3");
    INVENT(infiniband);
    load();
    assert_string_equal(spy.options, "ucx.IB_TRAFFIC_CLASS=106");
    INVENT(ethernet);
    load();
    assert_string_equal(spy.options, "");
    INVENT(libfabric);
    load();
    assert_int_equal(host_logged(true, "does not apply"), 2);

    INVENT(roce);
    set("NCCL_IB_GID_INDEX", "-1");
    set("XFER_PROVIDER_OPTIONS", "ucx.IB_TRAFFIC_CLASS=8");
    load();
    assert_string_equal(spy.options, "ucx.IB_TRAFFIC_CLASS=8");
}

static void check_protocols(const char *before, const char *after, bool warns)
{
    set("NCCL_PROTO", before);
    load();
    const char *now = getenv("NCCL_PROTO");
    assert_string_equal(now ? now : "unset", after);
    assert_int_equal(host_logged(true, "wrong results"), warns);
}

SITE_TEST(ll128_is_off_wherever_a_line_may_land_in_parts)
{
    INVENT(efa);
    check_protocols(NULL, "Simple", false);
    check_protocols("", "Simple", false);
    check_protocols("ll,simple", "ll,simple", false);
    check_protocols("^ll128", "^ll128", false);
    check_protocols("LL128", "Simple", true);
    check_protocols("LL,ll128,Simple", "LL,Simple", true);
    check_protocols("^LL", "^LL,LL128", true);
    check_protocols("^LL128;allreduce:LL128", "^LL128;allreduce:Simple", true);
    check_protocols("allreduce:LL", "^LL128;allreduce:LL", false);
    INVENT(slingshot);
    check_protocols(NULL, "^LL128", false);
    INVENT(ethernet);
    check_protocols("LL128", "LL128", false);

    INVENT(infiniband);
    check_protocols(NULL, "unset", false);
    set("XFER_PROVIDER_OPTIONS", "ucx.MAX_RMA_RAILS=2");
    check_protocols(NULL, "^LL128", false);
    assert_string_equal(spy.options, "ucx.MAX_RMA_RAILS=2");
}

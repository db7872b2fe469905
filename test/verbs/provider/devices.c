/* Which RDMA devices are listed. */
#include "verbs/provider/fixtures.h"

/* How libibverbs' struct ibv_device begins. */
struct verbs_device {
    void *operations[2];
    int node_type, transport_type;
};
#define TRANSPORT_IWARP 1

static bool pretends_iwarp;

REPLACES_A_VERB struct verbs_device **ibv_get_device_list(int *count);
struct verbs_device **ibv_get_device_list(int *count)
{
    struct verbs_device **(*real)(int *);
    *(void **)&real = real_verb(__func__);
    struct verbs_device **list = real(count);
    for (size_t i = 0; pretends_iwarp && list && list[i]; i++)
        list[i]->transport_type = TRANSPORT_IWARP;
    return list;
}

static void count_listing(void *count, const xfer_device *device)
{
    if (device->near || strcmp(device->name, first_device()) != 0)
        return;
    assert_true(device->rdma);
    assert_string_equal(device->provider, tested_provider());
    ++*(int *)count;
}

static int listings(void)
{
    int count = 0;
    assert_ok(xfer_list_devices(CONFIG(.devices = first_device()), NULL, count_listing, &count));
    return count;
}

/* hwloc omits Soft-RoCE, which is on no bus. */
TEST(a_device_that_agents_use_is_listed_once)
{
    assert_int_equal(listings(), 1);
}

/* Otherwise RDMA would not be the last choice, and would be given up early for one that cannot work. */
TEST(tcp_is_no_choice_if_only_rdma_devices_are_allowed)
{
    char address[XFER_ADDRESS_SIZE];
    xfer_agent *rdma = agent_open(CONFIG(.devices = first_device())),
               *tcp = agent_open(CONFIG(.devices = "lo"));
    xfer_peer *peer;
    assert_ok(xfer_agent_address(tcp, address));
    assert_status(xfer_connect_address(rdma, address, sizeof address, PATIENCE_MS, &peer), -ENOTSUP);
    assert_error_names("XFER_DEVICES leaves no kind of network that both have");
    agent_close(rdma);
    agent_close(tcp);
}

static void list_as_iwarp(struct process *parent)
{
    (void)parent;
    pretends_iwarp = true;
    assert_int_equal(listings(), 0);
}

/* Its completions do not show that data has arrived. The libraries look at a device once in a process. */
TEST(a_device_that_claims_to_be_iwarp_is_not_used_for_rdma)
{
    child_finish(child_start(list_as_iwarp));
}

static atomic_uint others_opened;

REPLACES_A_VERB void *ibv_open_device(void *device);
void *ibv_open_device(void *device)
{
    void *(*real)(void *);
    const char *(*name_of)(void *);
    *(void **)&real = real_verb(__func__);
    *(void **)&name_of = real_verb("ibv_get_device_name");
    others_opened += strcmp(name_of(device), first_device()) != 0;
    return real(device);
}

/* The rig lists the devices, and then ucp_init opens each again. */
TEST_ON("ucx", tuning_a_port_opens_no_other_device)
{
    struct rig rig;
    struct provider_device devices[64];
    const struct provider *provider = rig_load(VARIANT_UCX);
    others_opened = 0;
    provider->devices(devices, COUNT_OF(devices));
    unsigned by_one_walk = atomic_exchange(&others_opened, 0);
    assert_true(by_one_walk > 0);
    rig_open_on_device(&rig);
    assert_in_range(others_opened, by_one_walk, 2 * by_one_walk);
    provider->close(rig.port);
}

/* The pure decisions: which interfaces to check, which devices become links, and which link suits a buffer.
 */
#include "unit/unit.h"

#include "base/text.h"
#include "topology/nearness.h"
#include "topology/pairing.h"
#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>

static struct topo *topo;
static const struct topo_nic *nics[CANDIDATES_MAX];
static size_t nic_count;

/* Lists its RDMA NICs. */
static void load(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.xml", FIXTURES, name);
    topo_free(topo);
    assert_ok(topo_load(path, &topo));
    nic_count = 0;
    for (size_t i = 0; i < topo->nic_count; i++)
        if (topo->nics[i].class == NIC_RDMA)
            nics[nic_count++] = &topo->nics[i];
}

static struct ip ip(const char *text)
{
    struct ip parsed = {.length = strchr(text, ':') ? 16 : 4};
    return inet_pton(parsed.length == 4 ? AF_INET : AF_INET6, text, parsed.bytes) == 1 ? parsed
                                                                                       : (struct ip){0};
}

/* From "name=address#socket ...", where the last two may be left out. Subnets are /20. */
static struct candidates candidates_of(const char *text)
{
    struct candidates candidates = {0};
    char **items = text_split(text, " ");
    for (char **item = items; *item; item++) {
        char *rest = *item, *name = strsep(&rest, "="), *address = strsep(&rest, "#");
        struct candidate *device = &candidates.devices[candidates.count++];
        *device = (struct candidate){
            .ip = ip(address ? address : ""), .prefix = 20, .reached = rest ? (uint8_t)(*rest - '0') : 0};
        snprintf(device->name, sizeof device->name, "%s", name);
    }
    free(items);
    return candidates;
}

static const char *describe(const struct candidates *dialer, const struct candidates *acceptor,
                            const struct pair *pairs, size_t count)
{
    static char text[1024];
    text[0] = '\0';
    for (size_t i = 0; i < count; i++)
        text_append(text, sizeof text, " ", pairs[i].standby ? "(%s-%s)" : "%s-%s",
                    dialer->devices[pairs[i].dialer].name, acceptor->devices[pairs[i].acceptor].name);
    return text;
}

static const char *links_of(enum fabric fabric, struct candidates dialer, struct candidates acceptor,
                            bool one_host)
{
    struct pair pairs[32];
    return describe(&dialer, &acceptor, pairs,
                    pair_devices(fabric, &dialer, &acceptor, one_host, pairs, COUNT_OF(pairs)));
}

static struct candidates graded(const char *text)
{
    struct candidates candidates = candidates_of(text);
    candidates_grade(&candidates, topo);
    return candidates;
}

UNIT(only_interfaces_that_the_kernel_would_use_are_checked)
{
    static const struct {
        const char *dialer, *acceptor, *sources[4], *checked;
    } cases[] = {
        {"a=10.0.0.1#1 b=10.1.0.1", "c=10.0.0.2#1 d=10.1.15.2", {"10.0.0.1", "10.1.0.1"}, "b-d"},
        /* Two NICs in one subnet, a second address of one NIC, and no route. */
        {"a=10.0.0.1#1 b=10.0.0.3", "c=10.0.0.2#1 d=10.0.0.4", {"10.0.0.1", "10.0.0.1"}, ""},
        {"a=10.0.0.1#1 a=fd00::1", "c=10.0.0.2#1 c=fd00::2", {"10.0.0.1", "fd00::1"}, ""},
        {"a=10.0.0.1#1 b=10.1.0.1", "c=10.0.0.2#1 d=10.1.0.2", {"10.0.0.1", ""}, ""},
        {"docker0=172.17.0.1 lo=127.0.0.1",
         "docker0=172.17.0.1 lo=127.0.0.2",
         {"172.17.0.1", "127.0.0.1"},
         ""},
        /* Through a router. */
        {"a=10.0.0.1#1 b=10.1.0.1",
         "a=10.2.0.2#1 x=172.17.0.1 b=10.3.0.2",
         {"10.0.0.1", "10.1.0.1", "10.1.0.1"},
         "b-b"},
        /* The dialed socket left by an interface that is not allowed. */
        {"b=10.1.0.1", "c=10.0.0.2#1 c=10.1.0.2", {"10.0.0.1", "10.1.0.1"}, "b-c"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct candidates dialer = candidates_of(cases[i].dialer),
                          acceptor = candidates_of(cases[i].acceptor);
        struct ip sources[4];
        struct pair pairs[4];
        for (size_t j = 0; j < acceptor.count; j++)
            sources[j] = ip(cases[i].sources[j]);
        size_t count = pair_interfaces(&dialer, &acceptor, sources, pairs, COUNT_OF(pairs));
        assert_string_equal(describe(&dialer, &acceptor, pairs, count), cases[i].checked);
    }
}

UNIT(tcp_devices_pair_by_what_was_reached)
{
    static const struct {
        const char *dialer, *acceptor;
        bool one_host;
        const char *links;
    } cases[] = {
        {"a=10.0.0.1 b=10.1.0.1#1", "c=10.2.0.1#1 d=10.0.0.2", false, "b-c"},
        {"a=10.0.0.1#2 b=10.1.0.1#1", "c=10.2.0.1#1 d=10.0.0.2#2", false, "a-d b-c"},
        {"a=10.0.0.1 lo=127.0.0.1", "c=10.0.0.2#1 lo=127.0.0.2", false, ""},
        /* Through a proxy, and through a tunnel. */
        {"a=fd00::1#1", "c=10.0.0.2#1", false, "a-c"},
        {"lo=127.0.0.1#1", "c=10.0.0.2#1", false, "lo-c"},
        {"a=10.0.0.1 lo=127.0.0.1", "a=10.0.0.1 lo=127.0.0.1", true, "lo-lo"},
        {"a=10.0.0.1", "lo=127.0.0.1 a=10.0.0.1", true, "a-a"},
        {"a=10.0.0.1", "lo=127.0.0.1", true, ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(links_of(FABRIC_TCP, candidates_of(cases[i].dialer),
                                     candidates_of(cases[i].acceptor), cases[i].one_host),
                            cases[i].links);
}

UNIT(candidates_are_only_allowed_devices_of_its_fabric)
{
    static const struct provider_device devices[] = {{"mlx5_0", FABRIC_ROCE},
                                                     {"mlx5_1", FABRIC_INFINIBAND},
                                                     {"mlx5_2", FABRIC_INFINIBAND},
                                                     {"lo", FABRIC_TCP}};
    struct candidates some, all;
    candidates_make(&some, FABRIC_INFINIBAND, devices, COUNT_OF(devices),
                    (char *[]){"mlx5_0", "MLX5_2", NULL}, NULL);
    candidates_make(&all, FABRIC_INFINIBAND, devices, COUNT_OF(devices), NULL, NULL);
    assert_string_equal(links_of(FABRIC_INFINIBAND, some, all, false), "mlx5_2-mlx5_2");
    assert_string_equal(links_of(FABRIC_INFINIBAND, all, all, false), "mlx5_1-mlx5_1 mlx5_2-mlx5_2");
}

UNIT(rdma_devices_pair_by_name_first)
{
    assert_string_equal(links_of(FABRIC_ROCE, candidates_of("x y z"), candidates_of("y w"), false),
                        "y-y x-w");
}

UNIT(virtual_functions_pair_by_bus_where_names_match_only_by_chance)
{
    load("nic_per_gpu");
    struct candidates here = graded("mlx5_0 mlx5_1 mlx5_2"), there = here;
    strcpy(there.devices[0].name, "mlx5_1");
    strcpy(there.devices[1].name, "mlx5_2");
    strcpy(there.devices[2].name, "mlx5_0");
    assert_string_equal(links_of(FABRIC_ROCE, here, there, false),
                        "mlx5_0-mlx5_0 mlx5_1-mlx5_1 mlx5_2-mlx5_2");
    strcpy(there.devices[2].name, "mlx5_9");
    assert_string_equal(links_of(FABRIC_ROCE, here, there, false),
                        "mlx5_0-mlx5_1 mlx5_1-mlx5_2 mlx5_2-mlx5_9");
    /* Each host has lost another NIC. */
    assert_string_equal(links_of(FABRIC_ROCE, here, graded("mlx5_1 mlx5_2 mlx5_3"), false),
                        "mlx5_1-mlx5_1 mlx5_2-mlx5_2 mlx5_0-mlx5_3");
}

UNIT(a_device_is_a_link_if_it_is_the_best_for_some_memory)
{
    load("no_gpu");
    struct candidates candidates = graded("mlx5_0 mlx5_1 mlx4_0 mlx5_2");
    assert_string_equal(links_of(FABRIC_INFINIBAND, candidates, candidates, false),
                        "mlx5_0-mlx5_0 mlx5_1-mlx5_1 mlx4_0-mlx4_0");
    candidates = graded("unknown mlx5_0");
    assert_string_equal(links_of(FABRIC_INFINIBAND, candidates, candidates, false), "mlx5_0-mlx5_0");

    load("efa");
    candidates = (struct candidates){0};
    for (size_t i = 0; i < nic_count; i++)
        memcpy(candidates.devices[candidates.count++].name, nics[i]->name, sizeof nics[i]->name);
    candidates_grade(&candidates, topo);
    assert_int_equal(pair_devices(FABRIC_EFA, &candidates, &candidates, false,
                                  (struct pair[CANDIDATES_MAX]){{0}}, CANDIDATES_MAX),
                     32);
}

UNIT(a_worse_device_serves_when_the_better_is_not_reached)
{
    load("across_sockets");
    struct candidates both = graded("eth0=10.0.0.1#1 mlx5_0=10.1.0.1#2"),
                      one = graded("eth0=10.0.0.1#1 mlx5_0=10.1.0.1");
    assert_string_equal(links_of(FABRIC_TCP, both, both, false), "mlx5_0-mlx5_0 (eth0-eth0)");
    assert_string_equal(links_of(FABRIC_TCP, one, one, false), "eth0-eth0");
}

UNIT(a_virtual_interface_is_no_standby)
{
    load("across_sockets");
    topo->nics[topo_find_nic(topo, "eth0") - topo->nics].class = NIC_VIRTUAL;
    struct candidates candidates = graded("eth0=10.0.0.1#1 mlx5_0=10.1.0.1#2");
    assert_string_equal(links_of(FABRIC_TCP, candidates, candidates, false), "mlx5_0-mlx5_0");
}

UNIT(a_far_slower_device_is_no_link_however_near)
{
    load("ties");
    topo->nics[0].speed_mbps = 1000;
    struct candidates candidates = graded("mlx5_0 mlx5_2");
    assert_string_equal(links_of(FABRIC_INFINIBAND, candidates, candidates, false), "mlx5_2-mlx5_2");

    load("across_sockets");
    for (size_t i = 0; i < topo->nic_count; i++)
        topo->nics[i].speed_mbps = topo->nics[i].class == NIC_RDMA ? 1000 : 100000;
    candidates = graded("eth0=10.0.0.1#1 mlx5_0=10.1.0.1#2");
    assert_string_equal(links_of(FABRIC_TCP, candidates, candidates, false), "eth0-eth0 (mlx5_0-mlx5_0)");
}

UNIT(a_buffer_takes_the_links_nearest_to_it)
{
    load("nic_per_gpu");
    for (size_t gpu = 0; gpu < 8; gpu++)
        assert_int_equal(nearest_nics(topo, location_of_gpu(topo, topo->gpus[gpu].pci), nics, 8), 1U << gpu);
    assert_int_equal(nearest_nics(topo, location_of_node(topo, 0), nics, 8), 0x0f);
    assert_int_equal(nearest_nics(topo, location_of_node(topo, 1), nics, 8), 0xf0);
    assert_int_equal(nearest_nics(topo, location_of_node(topo, 2), nics, 8), 0xff);
    assert_int_equal(nearest_nics(topo, 0, nics + 2, 6), 0x03);
    assert_int_equal(nearest_nics(topo, 0, (const struct topo_nic *[]){NULL, nics[7]}, 2), 2);

    load("distances");
    assert_int_equal(location_of_gpu(topo, "00000000:3C:00.0"), 0);
    assert_int_equal(location_of_gpu(topo, "0001:3c:00.0"), LOCATION_UNKNOWN);
}

static unsigned cpus_for(unsigned allowed, const struct topo_nic *const *used, size_t count)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    for (unsigned cpu = 0; cpu < 3; cpu++)
        if (allowed >> cpu & 1)
            CPU_SET(cpu, &set);
    set = cpus_near(&set, used, count);
    return (unsigned)(CPU_ISSET(0, &set) | CPU_ISSET(1, &set) << 1 | CPU_ISSET(2, &set) << 2);
}

UNIT(the_progress_thread_and_staging_sit_near_their_nics)
{
    load("ties");
    assert_int_equal(cpus_for(7, nics, 2), 1);
    assert_int_equal(cpus_for(7, nics + 2, 2), 2);
    assert_int_equal(cpus_for(7, nics, 4), 3);
    assert_int_equal(cpus_for(6, nics, 4), 2);
    assert_int_equal(cpus_for(6, nics, 2), 6);
    assert_int_equal(nics[0]->node, 0);
    assert_int_equal(nics[3]->node, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_interfaces_that_the_kernel_would_use_are_checked),
        cmocka_unit_test(tcp_devices_pair_by_what_was_reached),
        cmocka_unit_test(candidates_are_only_allowed_devices_of_its_fabric),
        cmocka_unit_test(rdma_devices_pair_by_name_first),
        cmocka_unit_test(virtual_functions_pair_by_bus_where_names_match_only_by_chance),
        cmocka_unit_test(a_device_is_a_link_if_it_is_the_best_for_some_memory),
        cmocka_unit_test(a_worse_device_serves_when_the_better_is_not_reached),
        cmocka_unit_test(a_virtual_interface_is_no_standby),
        cmocka_unit_test(a_far_slower_device_is_no_link_however_near),
        cmocka_unit_test(a_buffer_takes_the_links_nearest_to_it),
        cmocka_unit_test(the_progress_thread_and_staging_sit_near_their_nics),
    };
    unit_start();
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    topo_free(topo);
    return failed;
}

/* The ranking, on invented machines. Each XML file says in its Description what it stands for. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/settings.h"
#include "topology/devices.h"
#include <cmocka.h>
#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WATCHDOG_SECONDS 60

static struct topo *topo;
static char scratch[] = P_tmpdir "/xfer-topo-XXXXXX";

static const char *fixture(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.xml", FIXTURES, name);
    return path;
}

static void load(const char *name, size_t gpus, size_t nics, size_t nodes)
{
    if (topo_load(fixture(name), &topo))
        fail_msg("%s", xfer_error());
    assert_int_equal(topo->gpu_count, gpus);
    assert_int_equal(topo->nic_count, nics);
    assert_int_equal(topo->node_count, nodes);
}

static int unload(void **state)
{
    (void)state;
    topo_free(topo);
    topo = NULL;
    return 0;
}

/* As "name distance", with " = " within a tier and " > " between tiers. */
static const char *first_of(const struct topo_rank *ranking, size_t count)
{
    static char text[1024];
    FILE *stream = fmemopen(text, sizeof text, "w");
    assert_non_null(stream);
    for (size_t i = 0; i < count; i++) {
        if (i)
            fputs(ranking[i].tier == ranking[i - 1].tier ? " = " : " > ", stream);
        fprintf(stream, "%s %s", ranking[i].nic->name, distance_name(ranking[i].distance));
    }
    fclose(stream);
    return text;
}

static const struct topo_nic *nic_named(const char *name)
{
    for (size_t i = 0; i < topo->nic_count; i++)
        if (strcmp(topo->nics[i].name, name) == 0)
            return &topo->nics[i];
    fail_msg("no NIC is named %s", name);
    abort();
}

static const char *write_file(const char *name, const char *text)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", scratch, name);
    for (char *slash = path + strlen(scratch); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        assert_true(mkdir(path, 0700) == 0 || errno == EEXIST);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
    return path;
}

static void each_gpu_starts_on_its_own_nic(void **state)
{
    (void)state;
    load("nic_per_gpu", 8, 9, 2);
    assert_string_equal(topo->gpus[0].pci, "0000:13:00.0");
    for (int i = 0; i < 8; i++) {
        char expected[64];
        snprintf(expected, sizeof expected, "mlx5_%d switch > mlx5_%d host-bridge", i, i ^ 1);
        assert_string_equal(first_of(topo->gpus[i].ranking, 2), expected);
        for (int place = 2; place < 8; place++)
            assert_int_equal(topo->gpus[i].ranking[place].distance,
                             place < 4 ? DISTANCE_SOCKET : DISTANCE_CROSS_SOCKET);
        assert_string_equal(topo->gpus[i].ranking[8].nic->name, "eno1");
    }
    assert_int_equal(topo->nodes[1].id, 1);
    assert_string_equal(
        first_of(topo->nodes[1].ranking, 5),
        "mlx5_4 socket = mlx5_5 socket = mlx5_6 socket = mlx5_7 socket > mlx5_0 cross-socket");
}

static void gpus_share_out_the_efa_devices_of_their_switch(void **state)
{
    (void)state;
    uint64_t among_first_four = 0;
    load("efa", 8, 32, 2);
    for (size_t gpu = 0; gpu < 8; gpu++) {
        uint64_t listed = 0;
        for (size_t place = 0; place < 32; place++) {
            const struct topo_rank *rank = &topo->gpus[gpu].ranking[place];
            size_t nic = (size_t)(rank->nic - topo->nics);
            assert_int_equal(rank->nic->fabric, FABRIC_EFA);
            assert_int_equal(rank->tier == 0, nic / 8 == gpu / 2);
            assert_int_equal(rank->distance == DISTANCE_SWITCH, place < 8);
            listed |= (uint64_t)1 << nic;
            among_first_four |= (uint64_t)(place < 4) << nic;
        }
        assert_int_equal(listed, UINT32_MAX);
    }
    assert_int_equal(among_first_four, UINT32_MAX);
}

static void far_rdma_beats_near_ethernet(void **state)
{
    (void)state;
    load("across_sockets", 1, 2, 2);
    assert_string_equal(first_of(topo->gpus[0].ranking, 2), "mlx5_0 cross-socket > eth0 switch");
    assert_string_equal(first_of(topo->nodes[0].ranking, 2), "mlx5_0 cross-socket > eth0 socket");
    assert_string_equal(first_of(topo->nodes[1].ranking, 2), "mlx5_0 socket > eth0 cross-socket");
}

static void ties_are_spread(void **state)
{
    (void)state;
    load("ties", 4, 4, 2);
    assert_string_equal(first_of(topo->gpus[0].ranking, 2), "mlx5_0 switch = mlx5_1 switch");
    assert_string_equal(first_of(topo->gpus[1].ranking, 2), "mlx5_1 switch = mlx5_0 switch");
    assert_string_equal(first_of(topo->gpus[2].ranking, 2), "mlx5_3 host-bridge = mlx5_2 host-bridge");
    assert_string_equal(first_of(topo->gpus[3].ranking, 2), "mlx5_2 switch > mlx5_3 host-bridge");
}

static void distance_comes_before_speed(void **state)
{
    (void)state;
    load("distances", 1, 7, 3);
    assert_string_equal(first_of(topo->gpus[0].ranking, 7),
                        "mlx5_0 switch > mlx5_1 nested-switches > mlx5_2 nested-switches > "
                        "mlx5_3 host-bridge > mlx5_4 socket > mlx5_5 socket > mlx5_6 cross-socket");
    assert_string_equal(first_of(topo->nodes[0].ranking, 2), "mlx5_4 socket = mlx5_3 socket");
    assert_string_equal(first_of(topo->nodes[1].ranking, 2), "mlx5_5 socket > mlx5_4 socket");
}

static void without_a_gpu_nodes_are_ranked(void **state)
{
    (void)state;
    load("no_gpu", 0, 7, 2);
    /* mlx5_2 would be the best, but its port is down. */
    assert_string_equal(first_of(topo->nodes[0].ranking, 7),
                        "mlx5_1 socket = mlx5_0 socket > hsn0 cross-socket = mlx5_3 cross-socket = "
                        "mlx4_0 cross-socket > eno1 socket > mlx5_2 socket");
}

static void nics_are_described(void **state)
{
    (void)state;
    load("no_gpu", 0, 7, 2);
    const struct topo_nic *nic = nic_named("mlx5_0");
    assert_string_equal(nic->interface, "ib0");
    assert_string_equal(nic->pci, "0000:10:05.0");
    assert_string_equal(nic->sysfs_path, "/sys/bus/pci/devices/0000:10:05.0");
    assert_int_equal(nic->guid, 0x248a0703001e39fe);
    assert_int_equal(nic->speed_mbps, 128000);
    assert_true(CPU_COUNT(&nic->cpus) == 1 && CPU_ISSET(0, &nic->cpus));
    assert_true(CPU_ISSET(1, &nic_named("mlx5_3")->cpus));
    assert_string_equal(nic_named("mlx5_3")->interface, "ens1np0");
    assert_string_equal(nic_named("mlx5_1")->interface, "");
    assert_int_equal(nic->fabric, FABRIC_INFINIBAND);
    assert_int_equal(nic_named("mlx4_0")->fabric, FABRIC_INFINIBAND);
    assert_int_equal(nic_named("mlx5_3")->fabric, FABRIC_ROCE);
    assert_int_equal(nic_named("hsn0")->fabric, FABRIC_SLINGSHOT);
    assert_int_equal(nic_named("eno1")->fabric, FABRIC_TCP);
}

static void sysfs_adds_port_speeds_and_slingshot_names(void **state)
{
    (void)state;
    hwloc_topology_t topology;
    write_file("class/infiniband/mlx5_1/ports/1/rate", "100 Gb/sec (4X EDR)\n");
    write_file("class/infiniband/mlx5_0/ports/1/rate", "200 Gb/sec (4X HDR)\n");
    write_file("class/infiniband/mlx5_3/ports/1/rate", "25 Gb/sec (1X EDR)\n");
    write_file("class/net/eno1/speed", "-1\n");
    write_file("class/net/hsn0/speed", "200000\n");
    write_file("class/net/hsn0/device/cxi/cxi2/uevent", "");
    assert_int_equal(hwloc_topology_init(&topology), 0);
    assert_int_equal(hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL), 0);
    assert_int_equal(hwloc_topology_set_xml(topology, fixture("no_gpu")), 0);
    assert_int_equal(hwloc_topology_load(topology), 0);
    annotate_nics(topology, scratch);
    assert_int_equal(topo_rank(topology, NULL, 0, &topo), 0);
    hwloc_topology_destroy(topology);

    assert_int_equal(nic_named("mlx5_1")->speed_mbps, 100000);
    assert_int_equal(nic_named("mlx5_0")->speed_mbps, 128000);
    assert_int_equal(nic_named("eno1")->speed_mbps, 8000);
    assert_int_equal(nic_named("cxi2")->speed_mbps, 200000);
    assert_string_equal(nic_named("cxi2")->interface, "hsn0");
    assert_string_equal(first_of(topo->nodes[0].ranking, 2), "mlx5_0 socket = mlx5_1 socket");
    assert_string_equal(first_of(topo->nodes[1].ranking, 3), "cxi2 socket = mlx4_0 socket > mlx5_3 socket");
}

static void without_a_nic_gpus_are_listed(void **state)
{
    (void)state;
    load("no_nic", 3, 0, 1);
    assert_string_equal(topo->gpus[2].pci, "0000:10:02.0");
}

static void without_pci_classes_still_count(void **state)
{
    (void)state;
    load("no_pci", 0, 3, 1);
    assert_string_equal(first_of(topo->nodes[0].ranking, 3), "rxe0 socket > eth0 socket = eth1 socket");
    assert_string_equal(nic_named("rxe0")->interface, "");
    assert_string_equal(nic_named("eth0")->pci, "");
    assert_string_equal(nic_named("eth0")->sysfs_path, "");
}

static void this_machine_loads(void **state)
{
    (void)state;
    assert_int_equal(topo_load_here(&(struct settings){0}, &topo), 0);
    assert_true(topo->node_count >= 1);
    for (size_t i = 0; i < topo->nic_count; i++)
        assert_true(!topo->nics[i].pci[0] || access(topo->nics[i].sysfs_path, F_OK) == 0);
}

static char warning[1024];

static void note_warning(void *context, xfer_log_level level, const char *line)
{
    (void)context, (void)level;
    snprintf(warning, sizeof warning, "%s", line);
}

/* hwloc takes the fixture for this machine. */
static void load_flat_machine(const char *file)
{
    struct settings settings;
    unload(NULL);
    warning[0] = '\0';
    assert_int_equal(
        settings_read_from(&settings, &(xfer_config){.topology = file, .on_log = note_warning}, NULL), 0);
    setenv("HWLOC_XMLFILE", FIXTURES "/flat.xml", 1);
    int status = topo_load_here(&settings, &topo);
    unsetenv("HWLOC_XMLFILE");
    settings_free(&settings);
    assert_int_equal(status, 0);
}

static void assert_places_devices(const char *file)
{
    load_flat_machine(file);
    assert_string_equal(warning, "");
    assert_int_equal(topo->gpu_count, 3);
    assert_string_equal(first_of(topo->gpus[0].ranking, 2), "ib_a switch > ib_b host-bridge");
    assert_string_equal(first_of(topo->gpus[1].ranking, 2), "ib_b switch > ib_a host-bridge");
    assert_string_equal(first_of(topo->gpus[2].ranking, 1), "ib_c switch");
    assert_string_equal(first_of(topo->nodes[1].ranking, 1), "ib_c socket");
    assert_int_equal(nic_named("ib_a")->node, 0);
    assert_int_equal(nic_named("ib_c")->node, 1);
    assert_true(CPU_ISSET(1, &nic_named("ib_c")->cpus) && !CPU_ISSET(0, &nic_named("ib_c")->cpus));
}

static void assert_stays_flat(const char *file, const char *cause)
{
    load_flat_machine(file);
    assert_string_equal(first_of(topo->gpus[0].ranking, 3),
                        "ib_a host-bridge = ib_b host-bridge = ib_c host-bridge");
    assert_int_equal(nic_named("ib_a")->node, -1);
    if (!strstr(warning, cause))
        fail_msg("\"%s\" does not say \"%s\"", warning, cause);
}

static void a_file_of_hwlocs_places_the_devices_of_a_flat_machine(void **state)
{
    (void)state;
    assert_stays_flat("none", "");
    assert_places_devices(fixture("nic_per_gpu"));
    assert_stays_flat(fixture("no_pci"), "none of its PCI devices");
    assert_stays_flat(write_file("bad.xml", "Machine (32GB)\n"), "XML format");
    assert_stays_flat(scratch, "Is a directory");
}

static void a_file_of_nccls_does_so_too(void **state)
{
    (void)state;
    setenv("XFER_MODULE_PATH", scratch, 1);
    assert_stays_flat(fixture("flat_for_nccl"), "xfer-xml.so");
    setenv("XFER_MODULE_PATH", MODULE_FOLDER, 1);
#ifdef HAVE_EXPAT
#define PLACED "<system><cpu numaid='0'><pci busid='0000:14:00.0'/>"
#define FOUR "<pci busid='f:f:f.0'><pci busid='f:f:f.0'><pci busid='f:f:f.0'><pci busid='f:f:f.0'>"
    static const char *const cases[][2] = {
        {PLACED "\n</system>", "line 2: mismatched tag"},
        {PLACED "<pci busid='0000:18:00'/>", "no busid"},
        {PLACED "<pci/>", "no busid"},
        {PLACED "<cpu numaid='1'/>", "inside another"},
        {PLACED "</cpu><cpu numaid='one'/>", "no valid numaid"},
        {PLACED "</cpu><pci busid='0000:18:00.0'/>", "outside every <cpu>"},
        {PLACED FOUR FOUR FOUR FOUR, "too deeply"},
        {"<graphs><system/></graphs>", "does not start with <system>"},
        {"<system/>", "none of its PCI devices"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_stays_flat(write_file("bad.xml", cases[i][0]), cases[i][1]);
    assert_places_devices(fixture("flat_for_nccl"));
#endif
}

static void assert_refused(const char *path, int status, const char *cause)
{
    assert_int_equal(topo_load(path, &topo), status);
    assert_non_null(strstr(xfer_error(), path));
    assert_non_null(strstr(xfer_error(), cause));
}

static void a_bad_file_is_named_with_the_cause(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "",
        "Machine (32GB)\n",
        "<system version=\"1\"><cpu numaid=\"0\"/></system>\n",
        "<?xml version=\"1.0\"?>\n<system version=\"1\"><cpu numaid=\"0\"/></system>\n",
        "<topology version=\"2.0\"></topology>\n",
        "<topology version=\"2.0\"><object type=\"Machine\" os_in",
        "<topology version=\"2.0\"><object type=\"Machine\"/></topology>\n",
        "<topology version=\"9.0\"><object type=\"Machine\"/></topology>\n",
    };
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        assert_refused(write_file("bad.xml", texts[i]), -EINVAL, "XML format");
    assert_refused(write_file("bad.xml",
                              "<topology version=\"2.0\">"
                              "<object type=\"Machine\" cpuset=\"0x1\" nodeset=\"0x1\"/></topology>"),
                   -EINVAL, "lacks complete_cpuset");
    assert_refused(scratch, -EISDIR, "Is a directory");
    assert_refused(fixture("absent"), -ENOENT, "No such file");
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

int main(void)
{
#define CASE(name) cmocka_unit_test_teardown(name, unload)
    const struct CMUnitTest tests[] = {
        CASE(each_gpu_starts_on_its_own_nic),
        CASE(gpus_share_out_the_efa_devices_of_their_switch),
        CASE(far_rdma_beats_near_ethernet),
        CASE(ties_are_spread),
        CASE(distance_comes_before_speed),
        CASE(without_a_gpu_nodes_are_ranked),
        CASE(nics_are_described),
        CASE(sysfs_adds_port_speeds_and_slingshot_names),
        CASE(without_a_nic_gpus_are_listed),
        CASE(without_pci_classes_still_count),
        CASE(this_machine_loads),
        CASE(a_file_of_hwlocs_places_the_devices_of_a_flat_machine),
        CASE(a_file_of_nccls_does_so_too),
        CASE(a_bad_file_is_named_with_the_cause),
    };
    alarm(WATCHDOG_SECONDS);
    if (!mkdtemp(scratch))
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) || failures;
}

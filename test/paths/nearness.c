/* Host A believes in an invented topology, in which a1 is near node 0 and CPU 0, and a0 near node 1 and
 * CPU 1. */
#include "paths/traffic.h"
#include <dlfcn.h>
#include <glob.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct traffic connect_from_node_0(struct process *b, struct setup setup)
{
    cables_lay(b, 2);
    setenv("HWLOC_XMLFILE", FIXTURE, 1);
    assert_return_code(syscall(SYS_set_mempolicy, MPOL_BIND, &(unsigned long){1}, 2UL), errno);
    return traffic_connect(b, &setup);
}

HOSTS_TEST(bulk_data_leaves_by_the_nearest_link_that_works)
{
    struct traffic traffic = connect_from_node_0(b, (struct setup){.rma = "served"});
    assert_string_equal(peer_info(traffic.side.peer).devices, "a0,a1");
    for (int round = 0; round < 4; round++)
        traffic_round(&traffic);
    assert_in_range(cable_bytes(0, "tx"), 0, cable_bytes(1, "tx") / 4);
    cable_cut(b, 1);
    traffic_until_used(&traffic, 0);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(native_reads_come_by_the_nearest_link)
{
    struct traffic traffic = connect_from_node_0(b, (struct setup){.rma = "native"});
    for (int round = 0; round < 4; round++)
        traffic_round(&traffic);
    assert_string_equal(traffic.read_method, "native");
    assert_in_range(cable_bytes(0, "rx"), 0, cable_bytes(1, "rx") / 4);
    traffic_finish(b, &traffic);
}

#ifdef STAND_IN
HOSTS_TEST(gpu_memory_takes_the_link_nearest_to_its_gpu)
{
    assert_non_null(dlopen(STAND_IN, RTLD_NOW));
    setenv("TEST_MEMORY", "cuda", 1);
    struct traffic traffic = connect_from_node_0(b, (struct setup){.rma = "served"});
    assert_int_equal(region_info(traffic.local).memory, XFER_MEMORY_CUDA);
    for (int round = 0; round < 4; round++)
        traffic_round(&traffic);
    assert_in_range(cable_bytes(1, "tx"), 0, cable_bytes(0, "tx") / 4);
    traffic_finish(b, &traffic);
}
#endif

static cpu_set_t cpus_of_progress_thread(void)
{
    glob_t threads;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    assert_int_equal(glob("/proc/self/task/*/comm", 0, NULL, &threads), 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char name[32];
        FILE *file = fopen(threads.gl_pathv[i], "re");
        if (file && fgets(name, sizeof name, file) && strcmp(name, "xfer-progress\n") == 0)
            sched_getaffinity((pid_t)strtol(threads.gl_pathv[i] + strlen("/proc/self/task/"), NULL, 10),
                              sizeof cpus, &cpus);
        if (file)
            fclose(file);
    }
    globfree(&threads);
    return cpus;
}

static void expect_thread_near_cpu_1(struct process *b)
{
    cpu_set_t before, after, expected;
    assert_return_code(sched_getaffinity(0, sizeof before, &before), errno);
    struct traffic traffic = connect_from_node_0(b, (struct setup){.a_devices = "a0"});
    CPU_ZERO(&expected);
    CPU_SET(1, &expected);
    cpu_set_t found = cpus_of_progress_thread();
    assert_true(CPU_EQUAL(&found, CPU_ISSET(1, &before) ? &expected : &before));
    assert_return_code(sched_getaffinity(0, sizeof after, &after), errno);
    assert_true(CPU_EQUAL(&before, &after));
    traffic_round(&traffic);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(the_progress_thread_moves_near_its_nic)
{
    expect_thread_near_cpu_1(b);
}

HOSTS_TEST(the_progress_thread_stays_within_the_program_s_cpus)
{
    cpu_set_t cpus;
    assert_return_code(sched_getaffinity(0, sizeof cpus, &cpus), errno);
    if (CPU_COUNT(&cpus) > 1)
        CPU_CLR(1, &cpus);
    assert_return_code(sched_setaffinity(0, sizeof cpus, &cpus), errno);
    expect_thread_near_cpu_1(b);
}

/* Cross links through a real provider. Two processes have the same two RDMA devices, and each believes that
 * another of them is near its memory. test/verbs/suite runs this. */
#include "support/harness.h"
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LENGTH (2 * MIB)
#define SETS(mask)                                                                                           \
    "cpuset='" mask "' complete_cpuset='" mask "' nodeset='" mask "' complete_nodeset='" mask "'"
#define SOCKET(index, mask)                                                                                  \
    "<object type='Package' os_index='" index                                                                \
    "' " SETS(mask) ">"                                                                                      \
                    "<object type='NUMANode' os_index='" index                                               \
                    "' " SETS(mask) "/>"                                                                     \
                                    "<object type='PU' os_index='" index "' " SETS(                          \
                                        mask) "/>"                                                           \
                                              "<object type='OSDev' name='%s' osdev_type='3'/></object>"

struct devices {
    char near[64], far[64];
};

/* Returns the process's memory, which is on node 0. */
static unsigned char *believe_in(struct devices devices)
{
    char text[2048];
    snprintf(text, sizeof text,
             "<?xml version='1.0'?>\n<topology version='2.0'><object type='Machine' os_index='0' " SETS(
                 "0x3") ">" SOCKET("0", "0x1") SOCKET("1", "0x2") "</object></topology>",
             devices.near, devices.far);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    int fd = memfd_create("topology", MFD_CLOEXEC);
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    snprintf(text, sizeof text, "/proc/self/fd/%d", fd);
    setenv("HWLOC_XMLFILE", text, 1);
    snprintf(text, sizeof text, "%s,%s", devices.near, devices.far);
    setenv("XFER_DEVICES", text, 1);
    assert_return_code(syscall(SYS_set_mempolicy, MPOL_BIND, &(unsigned long){1}, 2UL), errno);
    return memset(buffer_new(LENGTH), 0, LENGTH);
}

static void be_target(struct process *parent)
{
    struct devices devices;
    hear(parent, &devices, sizeof devices);
    unsigned char *memory = believe_in(devices);
    struct side side = side_accept(parent, NULL);
    region_register(side.agent, memory, LENGTH, ACCESS(.name = "memory"));
    barrier(parent);
    agent_close(side.agent);
}

/* Writes and reads back. Returns whether the read came by the near device. */
static bool round_trip(struct side side, xfer_entry entry, unsigned char *memory, const char *near)
{
    static uint64_t round;
    xfer_counter read = {.name = "link_bytes", .device = near, .operation = "get"};
    uint64_t before = counter_sum(side.agent, side.peer, read);
    pattern_fill(memory, LENGTH, ++round, 0);
    assert_string_equal(assert_done(post_rma(XFER_WRITE, entry, NULL)).method, "native");
    buffer_blank(memory, LENGTH);
    assert_string_equal(assert_done(post_rma(XFER_READ, entry, NULL)).method, "native");
    assert_pattern(memory, LENGTH, round, 0);
    return counter_sum(side.agent, side.peer, read) - before == LENGTH;
}

static void transfer_between(const char *other_list, bool joined)
{
    struct devices ours, theirs;
    assert_non_null(other_list);
    assert_int_equal(sscanf(tested_devices(), "%63[^,]", ours.near), 1);
    assert_int_equal(sscanf(other_list, joined ? "%63[^,]" : "%*[^,],%63[^,]", ours.far), 1);
    memcpy(theirs.near, ours.far, sizeof theirs.near);
    memcpy(theirs.far, ours.near, sizeof theirs.far);
    struct process *target = child_start(be_target);
    tell(target, &theirs, sizeof theirs);
    unsigned char *memory = believe_in(ours);
    struct side side = side_dial(target, NULL);
    xfer_entry entry = {region_register(side.agent, memory, LENGTH, NULL), 0,
                        region_find(side.peer, "memory"), 0, LENGTH};
    /* On a rail, a read would come by the device that is near the target's memory. */
    assert_soon(round_trip(side, entry, memory, ours.near) || !joined);
    assert_true(round_trip(side, entry, memory, ours.near) || !joined);
    barrier(target);
    agent_close(side.agent);
    child_finish(target);
}

TEST(the_two_ends_of_a_cable_are_joined)
{
    transfer_between(getenv("TEST_FAR_DEVICES"), true);
}

TEST(devices_of_two_cables_work_whether_or_not_they_reach_each_other)
{
    transfer_between(tested_devices(), false);
}

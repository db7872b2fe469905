/* Two containers of one machine, each with its own network namespace, /tmp and /dev/shm. */
#include "namespaces.h"
#include "support/harness.h"
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#define SIZE (64 * KIB)

enum sharing {
    SHARE_PIDS,
    SHARE_VOLUME,
    SHARE_VOLUME_WITH_NO_ROUTE,
    SHARE_VOLUME_BEHIND_A_FIREWALL,
    SHARE_VOLUME_AND_NETWORK,
    SHARE_NETWORK
};

static xfer_agent *open_inside(void)
{
    shell("mount -t tmpfs tmpfs /tmp && mount -t tmpfs tmpfs /dev/shm");
    return agent_open(CONFIG(.providers = "shm,tcp", .devices = "all"));
}

static void assert_no_file(void)
{
    shell("test -z \"$(find /tmp /dev/shm /mnt /srv -name 'xfer-*')\"");
}

/* The network is tried next, and its failure must not hide the cause. */
static void assert_refusal_is_explained(const char *address)
{
    xfer_peer *peer;
    xfer_agent *agent =
        agent_open(CONFIG(.providers = "shm,tcp", .devices = "all", .key = "key", .require = "key"));
    assert_status(xfer_connect_address(agent, address, XFER_ADDRESS_SIZE, PATIENCE_MS, &peer), -EHOSTUNREACH);
    assert_error_names("its container's socket: this agent requires a key");
    agent_close(agent);
}

/* The client is the inner one, since a process sees into the pid namespaces below its own. */
static void be_client(struct process *parent)
{
    static unsigned char data[SIZE];
    char address[XFER_ADDRESS_SIZE];
    enum sharing sharing = hear_number(parent);
    enter_namespaces(CLONE_NEWNET | (sharing == SHARE_PIDS ? 0 : CLONE_NEWPID));
    shell(sharing != SHARE_PIDS && sharing != SHARE_NETWORK ? "mount -n --move /mnt /srv" : "umount -n /mnt");
    barrier(parent);
    hear(parent, address, sizeof address);
    if (sharing >= SHARE_VOLUME_BEHIND_A_FIREWALL)
        shell("ip address add 192.0.2.2/24 dev far && ip link set far up");
    struct side side = {open_inside(), NULL};
    if (sharing < SHARE_VOLUME_BEHIND_A_FIREWALL)
        assert_refusal_is_explained(address);
    assert_ok(xfer_connect_address(side.agent, address, sizeof address, PATIENCE_MS, &side.peer));
    assert_string_equal(peer_info(side.peer).provider, sharing == SHARE_NETWORK ? "tcp" : "shm");
    xfer_entry entry = {region_register(side.agent, data, SIZE, NULL), 0, region_find(side.peer, "data"), 0,
                        SIZE};
    const char *method = assert_done(post_rma(XFER_READ, entry, NULL)).method;
    assert_string_equal(method, sharing == SHARE_PIDS      ? "mapped"
                                : sharing == SHARE_NETWORK ? "served"
                                                           : "ring");
    assert_pattern(data, SIZE, 1, 0);
    assert_no_file();
    agent_close(side.agent);
}

static void be_server(struct process *parent)
{
    char address[XFER_ADDRESS_SIZE];
    enum sharing sharing = hear_number(parent);
    enter_namespaces(CLONE_NEWNET);
    /* Otherwise the two would share every folder of this machine. */
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    assert_return_code(mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &read_only, sizeof read_only), errno);
    shell("mount -t tmpfs volume /mnt");
    struct process *client = child_start(be_client);
    tell_number(client, sharing);
    barrier(client);
    if (sharing == SHARE_VOLUME_BEHIND_A_FIREWALL)
        shell("nft 'table inet firewall { chain in { type filter hook input priority 0; drop; }; }'");
    if (sharing == SHARE_VOLUME_WITH_NO_ROUTE)
        shell("ip link add near type veth peer name far && ip address add 192.0.2.1/24 dev near && "
              "ip link set near up && ip link set far up");
    if (sharing >= SHARE_VOLUME_BEHIND_A_FIREWALL)
        shell("ip link add near type veth peer name far netns %d && ip address add 192.0.2.1/24 dev near && "
              "ip link set near up",
              client->pid);
    xfer_agent *agent = open_inside();
    xfer_region *region;
    void *data;
    assert_ok(xfer_allocate(agent, SIZE, ACCESS(.name = "data"), &data, &region));
    pattern_fill(data, SIZE, 1, 0);
    assert_ok(xfer_agent_address(agent, address));
    assert_no_file();
    tell(client, address, sizeof address);
    child_finish(client);
    assert_no_file();
    agent_close(agent);
}

static void connect_sharing(enum sharing sharing)
{
    require_namespaces(CLONE_NEWNET | CLONE_NEWPID);
    struct process *server = child_start(be_server);
    tell_number(server, sharing);
    child_finish(server);
}

TEST(that_share_a_pid_namespace_use_shm_with_no_network)
{
    connect_sharing(SHARE_PIDS);
}

TEST(that_share_a_volume_use_shm_wherever_it_is_mounted)
{
    connect_sharing(SHARE_VOLUME_AND_NETWORK);
}

TEST(that_share_a_volume_use_shm_with_no_network)
{
    connect_sharing(SHARE_VOLUME);
}

TEST(that_share_a_volume_use_shm_though_their_networks_are_apart)
{
    connect_sharing(SHARE_VOLUME_WITH_NO_ROUTE);
    connect_sharing(SHARE_VOLUME_BEHIND_A_FIREWALL);
}

static void open_many_agents(struct process *parent)
{
    char address[XFER_ADDRESS_SIZE];
    xfer_agent *agents[12];
    (void)parent;
    enter_namespaces(CLONE_NEWNET);
    shell("ip link add near type veth peer name far && ip address add 192.0.2.1/24 dev near && "
          "ip link set near up && ip link set far up && "
          "for i in $(seq 2000); do grep -qx up /sys/class/net/near/operstate && exit; sleep 0.01; done; "
          "false");
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(agents); i++) {
            agents[i] = agent_open(CONFIG(.providers = "shm,tcp", .devices = "all"));
            assert_ok(xfer_agent_address(agents[i], address));
        }
        shell("test $(ls -l /proc/%d/fd | grep -c inotify) = 8", getpid());
        for (size_t i = 0; i < COUNT_OF(agents); i++)
            agent_close(agents[i]);
    }
}

TEST(that_have_a_network_take_only_eight_inotify_instances)
{
    require_namespaces(CLONE_NEWNET);
    child_finish(child_start(open_many_agents));
}

TEST(that_share_only_a_network_use_it)
{
    connect_sharing(SHARE_NETWORK);
}

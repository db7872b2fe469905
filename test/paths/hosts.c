#include "paths/hosts.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#define TEXT_MAX 1024

static const struct process *outside;
static char outer_sysfs[32];
static atomic_int events[XFER_EVENT_LINK_UP + 1];
static char log_text[256 * TEXT_MAX];
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;

static void note_event(void *context, const xfer_event *event)
{
    (void)context;
    events[event->type]++;
}

static void note_line(void *host, xfer_log_level level, const char *line)
{
    (void)level;
    printf("    %s %.3f: %s\n", (const char *)host, (double)(now_ms() % 100000) / 1000, line);
    fflush(stdout);
    pthread_mutex_lock(&log_lock);
    size_t used = strlen(log_text);
    snprintf(log_text + used, sizeof log_text - used, "%s\n", line);
    pthread_mutex_unlock(&log_lock);
}

int events_seen(xfer_event_type type)
{
    return events[type];
}

int lines_logged(const char *part)
{
    int count = 0;
    pthread_mutex_lock(&log_lock);
    for (const char *at = log_text; (at = strstr(at, part)); at++)
        count++;
    pthread_mutex_unlock(&log_lock);
    return count;
}

static bool succeeds(const char *command)
{
    return system(command) == 0; // NOLINT(cert-env33-c): the commands are the tests' own
}

void shell(const struct process *host, const char *format, ...)
{
    char command[TEXT_MAX], remote[2 * TEXT_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    snprintf(remote, sizeof remote, "nsenter -t %d -n sh <<'END'\n%s\nEND", host ? host->pid : 0, command);
    if (!succeeds(host ? remote : command))
        fail_at(HERE, "this failed: %s", command);
}

static bool write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    if (file)
        fputs(text, file);
    return file && fclose(file) == 0;
}

static bool become_root(void)
{
    char user[32], group[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny") &&
           write_file("/proc/self/uid_map", user) && write_file("/proc/self/gid_map", group);
}

/* UCX finds interfaces in /sys, which shows the namespace of whoever mounted it. */
static bool become_host(void)
{
    const int kinds = CLONE_NEWNET | CLONE_NEWNS;
    return (unshare(kinds) == 0 || (become_root() && unshare(kinds) == 0)) &&
           mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("sysfs", "/sys", "sysfs", 0, NULL) == 0 && succeeds("ip link set lo up");
}

bool hosts_are_apart(void)
{
    return !testing_rdma() || testing_provider("ucx");
}

const struct process *hosts_outside(void)
{
    return hosts_are_apart() ? outside : NULL;
}

const char *hosts_outer_sysfs(void)
{
    return outer_sysfs;
}

static void take_far_devices(void)
{
    const char *devices = getenv("TEST_FAR_DEVICES");
    if (testing_rdma() && devices)
        setenv("XFER_DEVICES", devices, 1);
}

static void join(pid_t pid, const char *kind)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/ns/%s", pid, kind);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    assert_return_code(fd, errno);
    assert_return_code(setns(fd, 0), errno);
    close(fd);
}

void hosts_join_b(pid_t b)
{
    if (hosts_are_apart()) {
        join(b, "net");
        join(b, "mnt");
    }
    take_far_devices();
}

static xfer_agent *open_agent(const struct setup *setup, char *host, const char *devices)
{
    return agent_open(CONFIG(.name = host, .providers = setup->providers, .rma = setup->rma,
                             .devices = devices, .key = "key", .ports = setup->ports,
                             .workers = setup->workers, .advertise = *host == 'B' ? setup->b_advertise : NULL,
                             .provider_options = setup->options, .peer_timeout_ms = setup->peer_timeout_ms,
                             .log = "info", .on_log = note_line, .on_event = note_event, .context = host));
}

static void be_host_b(struct process *a)
{
    struct setup setup;
    char address[XFER_ADDRESS_SIZE];
    assert_true(!hosts_are_apart() || become_host());
    /* With A's boot id, this would be a container that shares memory with A. */
    if (hosts_are_apart())
        shell(NULL, "cd /proc/sys/kernel/random && id=$(mktemp) && cat uuid >$id && mount --bind $id boot_id "
                    "&& rm $id");
    take_far_devices();
    barrier(a);
    hear(a, &setup, sizeof setup);
    struct side side = {.agent = open_agent(&setup, "B", setup.b_devices)};
    xfer_agent *decoy = *setup.decoy_listens ? open_agent(&setup, "decoy", NULL) : NULL;
    xfer_listener *listener = NULL, *decoys;
    if (*setup.b_listens)
        assert_ok(xfer_listen(side.agent, setup.b_listens, &listener));
    if (decoy)
        assert_ok(xfer_listen(decoy, setup.decoy_listens, &decoys));
    assert_ok(xfer_agent_address(side.agent, address));
    tell(a, address, sizeof address);
    uintptr_t distance = hear_number(a);
    if (distance) {
        assert_ok(xfer_peer_find(side.agent, "A", PATIENCE_MS, &side.peer));
        if (setup.b_stops_listening)
            assert_ok(xfer_listener_close(listener));
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a function crosses the exec as a number
        ((void (*)(struct side))((uintptr_t)be_host_b + distance))(side);
    }
    barrier(a);
    assert_ok(xfer_agent_close(side.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    if (decoy)
        agent_close(decoy);
}

int hosts_connect(struct process *b, const struct setup *setup, void (*serve)(struct side), struct side *a)
{
    char address[XFER_ADDRESS_SIZE];
    tell(b, setup, sizeof *setup);
    *a = (struct side){.agent = open_agent(setup, "A", setup->a_devices)};
    hear(b, address, sizeof address);
    tell_number(b, serve ? (uintptr_t)serve - (uintptr_t)be_host_b : 0);
    if (*setup->a_dials)
        return xfer_connect(a->agent, setup->a_dials, PATIENCE_MS, &a->peer);
    return xfer_connect_address(a->agent, address, sizeof address, PATIENCE_MS, &a->peer);
}

void hosts_finish(struct process *b, struct side a)
{
    agent_close(a.agent);
    barrier(b);
    child_finish(b);
}

static bool can_lay_cables(void)
{
    return succeeds(
        "ip link add x type veth peer name y && tc qdisc add dev x root tbf rate 1mbit burst 2k limit 2k && "
        "ip link del x && nft add table inet test && command -v nsenter >/dev/null && command -v socat "
        ">/dev/null");
}

struct process *hosts_start(struct process *parent)
{
    char path[4 * TEXT_MAX];
    snprintf(path, sizeof path, "/usr/sbin:/sbin:%s", getenv("PATH") ? getenv("PATH") : "/usr/bin");
    setenv("PATH", path, 1);
    outside = parent;
    snprintf(outer_sysfs, sizeof outer_sysfs, "/proc/self/fd/%d", open("/sys", O_PATH | O_CLOEXEC));
    bool possible = !hosts_are_apart() || (become_host() && can_lay_cables());
    tell_number(parent, possible);
    if (!possible)
        exit(0);
    /* The harness pins everything to loopback, which a namespace makes needless. */
    if (!testing_rdma()) {
        unsetenv("XFER_PROVIDERS");
        unsetenv("XFER_DEVICES");
        unsetenv("UCX_NET_DEVICES");
    }
    /* Newer versions of UCX look for a route on the device's interface, which is in another namespace. */
    if (testing_rdma() && hosts_are_apart())
        setenv("UCX_IB_ROCE_REACHABILITY_MODE", "all", 1);
    struct process *b = child_start(be_host_b);
    barrier(b);
    return b;
}

static void find_provider(void *count, const xfer_fact *fact)
{
    *(int *)count += strcmp(fact->kind, "module") == 0 && strcmp(fact->value, "loaded") == 0 &&
                     (strcmp(fact->name, "ucx") == 0 || strcmp(fact->name, "ofi") == 0);
}

void hosts_run(child_main *a)
{
    static int providers;
    if (!providers)
        assert_ok(xfer_list_facts(CONFIG(.providers = "all"), NULL, find_provider, &providers));
    if (providers != 2)
        test_skip("it needs both the ucx and the ofi provider");
    struct process *child = child_start(a);
    bool possible = hear_number(child);
    child_finish(child);
    if (!possible)
        test_skip("it needs network namespaces, with veth, tbf, ip, tc, nft, nsenter and socat");
}

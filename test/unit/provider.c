/* The contract of module/provider.h, as each module keeps it between real processes. */
#include "../../plugins/common/guest.h"
#include "../../plugins/common/socket_room.h"
#include "base/limits.h"
#include "unit/provider_scene.h"
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

PROVIDER_TEST(lists_loopback_once)
{
    struct provider_device devices[64];
    int count = rig_load(variant)->devices(devices, COUNT_OF(devices)), found = 0;
    for (int i = 0; i < count; i++)
        found += strcmp(devices[i].name, "lo") == 0 && devices[i].fabric == FABRIC_TCP;
    assert_int_equal(found, 1);
    assert_int_equal(rig_load(variant)->devices(devices, 0), 0);
}

static void assert_refused(enum variant variant, const char *option, const char *named)
{
    assert_int_equal(rig_try_open(&rig, variant, "lo", option), -EINVAL);
    assert_contains(rig_error, named);
}

static void assert_accepted(enum variant variant, const char *option)
{
    if (rig_try_open(&rig, variant, "lo", option))
        fail_at(HERE, "%s", rig_error);
    rig.provider->close(rig.port);
}

TEST(checks_options_ucx)
{
    assert_refused(VARIANT_UCX, "NO_SUCH_THING=1", "NO_SUCH_THING");
    assert_refused(VARIANT_UCX, "TCP_NODELAY=perhaps", "perhaps");
    assert_refused(VARIANT_UCX, "RNDV_THRESH=soon", "soon");
    assert_refused(VARIANT_UCX, "TCP_NODELAY", "NAME=value");
    assert_refused(VARIANT_UCX, "NET_DEVICES=lo", "NET_DEVICES");
    assert_accepted(VARIANT_UCX, " ucx_tcp_nodelay = y\r\n");
    assert_accepted(VARIANT_UCX, "RNDV_THRESH=1m");
    assert_accepted(VARIANT_UCX, "MAX_RMA_RAILS=1"); /* which 1.13 lacks */
    assert_int_equal(rig_try_open(&rig, VARIANT_UCX, "absent0", NULL), -ENODEV);
    assert_contains(rig_error, "absent0");
}

TEST(checks_options_ofi)
{
    assert_refused(VARIANT_OFI, "colour=red", "colour");
    assert_refused(VARIANT_OFI, "provider=xfer", "xfer");
    assert_refused(VARIANT_OFI, "provider=shm", "shm");
    assert_refused(VARIANT_OFI, "queue_pairs=0", "1 to 4");
    assert_refused(VARIANT_OFI, "queue_pairs=12", "1 to 4");
    assert_accepted(VARIANT_OFI, "queue_pairs=4");
    assert_accepted(VARIANT_OFI, " Provider = TCP\r\n");
    assert_contains(rig.traits.version, " tcp");
    assert_int_equal(rig_try_open(&rig, VARIANT_OFI, "lo", "provider=verbs"), -ENODEV);
}

static void assert_talk(enum variant variant, const char *one, const char *another, bool expected)
{
    assert_int_equal(rig_load(variant)->can_talk(one, another), expected);
    assert_int_equal(rig_load(variant)->can_talk(another, one), expected);
}

TEST(knows_which_versions_can_talk_ucx)
{
    assert_talk(VARIANT_UCX, "1.14", "1.22", true);
    assert_talk(VARIANT_UCX, "1.14", "1.23", false);
    assert_talk(VARIANT_UCX, "1.13", "1.14", false);
    assert_talk(VARIANT_UCX, "1.22", "2.22", false);
    assert_talk(VARIANT_UCX, "1.22", "", false);
}

TEST(knows_which_versions_can_talk_ofi)
{
    assert_talk(VARIANT_OFI, "1.22 efa", "2.6 efa", true);
    assert_talk(VARIANT_OFI, "1.17 net", "2.6 tcp", true);
    assert_talk(VARIANT_OFI, "2.6 tcp;ofi_rxm", "2.6 tcp", false);
    assert_talk(VARIANT_OFI, "1.17 tcp;ofi_rxm", "2.6 tcp;ofi_rxm", false);
    assert_talk(VARIANT_OFI, "2.6 verbs", "", false);
}

PROVIDER_TEST(carries_every_size_both_ways)
{
    static const size_t sizes[] = {1,
                                   8,
                                   63,
                                   64,
                                   65,
                                   127,
                                   128,
                                   129,
                                   2049,
                                   8193,
                                   9001,
                                   16385,
                                   32752,
                                   32753,
                                   131073,

                                   LARGE_PACKET - 1,
                                   LARGE_PACKET};
    start(variant);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        peer_order(&peer, ORDER_SEND, sizes[i]);
        rig_send_and_wait(&rig, peer.endpoint, sizes[i]);
        peer_answer(&rig, &peer);
        rig_run_until(&rig, rig.received == i + 1);
    }
    assert_int_equal(peer_ask(&rig, &peer, ORDER_AWAIT, COUNT_OF(sizes)), COUNT_OF(sizes));
    finish();
}

TEST(carries_packets_longer_than_a_segment_ucx)
{
    assert_int_equal(rig_try_open(&rig, VARIANT_UCX, "lo", "TCP_TX_SEG_SIZE=8k"), 0);
    assert_true(rig.traits.tail_max <= 8 * KIB);
    struct provider_endpoint *self = rig_connect(&rig, &rig.traits);
    for (size_t i = 0; i < OVERFLOW; i++)
        rig_send(&rig, self, &jobs[i], LARGE_PACKET);
    assert_all_end(jobs, OVERFLOW, 0);
    rig_run_until(&rig, rig.received == OVERFLOW);
    rig.provider->disconnect(self);
    rig.provider->close(rig.port);
}

/* The last one that is taken finds the socket too full for it. */
TEST(reads_a_tail_within_the_call_only_ucx)
{
    start(VARIANT_UCX);
    assert_true(rig.traits.tail_max >= LARGE_CHUNK);
    rig_send_and_wait(&rig, peer.endpoint, 8);
    child_freeze(peer.process);
    size_t taken = 0;
    while (taken < OVERFLOW - 1 &&
           rig_send_with_tail(&rig, peer.endpoint, &jobs[taken], LARGE_CHUNK) == -EINPROGRESS)
        taken++;
    assert_true(taken > 0);
    assert_int_equal(jobs[taken].status, -EAGAIN);
    assert_int_equal(jobs[taken - 1].status, -EINPROGRESS);
    child_thaw(peer.process);
    assert_all_end(jobs, taken, 0);
    assert_int_equal(peer_ask(&rig, &peer, ORDER_AWAIT, 1 + taken), 1 + taken);
    finish();
}

PROVIDER_TEST(reaches_itself_twice)
{
    rig_open(&rig, variant);
    struct provider_endpoint *first = rig_connect(&rig, &rig.traits),
                             *second = rig_connect(&rig, &rig.traits);
    assert_non_null(rig.provider->native_handle(first));
    rig_send_and_wait(&rig, first, LARGE_PACKET);
    rig.provider->disconnect(first);
    rig_send_and_wait(&rig, second, 8);
    rig_run_until(&rig, rig.received == 2);

    local = buffer_patterned(2 * KIB, 1);
    memory = rig_register(&rig, local, 2 * KIB);
    unsigned char key[PROVIDER_KEY_MAX];
    int length = rig.provider->export_key(rig.port, memory, key);
    struct peer self = {.endpoint = second, .region = (uintptr_t)local};
    assert_int_equal(rig.provider->import_key(second, key, (size_t)length, &self.key), 0);
    rig_rma(&rig, &self, jobs, (struct provider_op){.data = local + KIB, .length = KIB, .memory = memory});
    assert_all_end(jobs, 1, 0);
    assert_pattern(local + KIB, KIB, 1, 0);
    peer_disconnect(&rig, &self);
    close_port();
}

PROVIDER_TEST(sleeps_and_wakes)
{
    start(variant);
    rig_send_and_wait(&rig, peer.endpoint, 8);
    read_and_check(&peer, REGION_SEED);
    for (uint64_t round = 1; round <= 2; round++) {
        assert_sleeps();
        peer_order(&peer, ORDER_SEND_LATE, 8);
        rig_run_until(&rig, rig.received == round);
        peer_answer(&rig, &peer);
    }
    finish();
}

PROVIDER_TEST(sleeps_behind_a_stopped_peer)
{
    start(variant);
    jam(&peer, jobs, OVERFLOW);
    assert_sleeps();
    child_thaw(peer.process);
    assert_all_end(jobs, OVERFLOW, 0);
    assert_int_equal(peer_ask(&rig, &peer, ORDER_AWAIT, OVERFLOW + 1), OVERFLOW + 1);
    finish();
}

/* Both libraries can report a send complete while they hold its tail, which a full socket refused. */
PROVIDER_TEST(an_ended_packet_needs_no_further_call)
{
    start(variant);
    rig_send_and_wait(&rig, peer.endpoint, 8);
    uint64_t ended = 1;
    for (size_t length = 100; length <= 10000; length *= 10) {
        child_freeze(peer.process);
        do {
            rig_send(&rig, peer.endpoint, jobs, length);
            for (int pass = 0; pass < 100 && jobs->status == -EINPROGRESS; pass++)
                rig.provider->progress(rig.port);
            ended += jobs->status == 0;
        } while (jobs->status == 0);
        child_thaw(peer.process);
        peer_order(&peer, ORDER_AWAIT, ended);
        assert_in_range(hear_number(peer.process), ended, ended + 1);
        assert_all_end(jobs, 1, 0);
        ended++;
    }
    finish();
}

/* libfabric's proof is a reply, which a stopped peer cannot give. UCX's follows on a later pass. */
static bool needs_proof(const struct job *job)
{
    if (rig.variant == VARIANT_OFI)
        for (int pass = 0; pass < 100; pass++)
            rig.provider->progress(rig.port);
    return job->status == -EINPROGRESS;
}

static void an_arrival_confirms_only_what_went_before(enum variant variant)
{
    const size_t length = SOCKET_ROOM * 3 / 8; /* two fit, and a third does not */
    start(variant);
    struct provider_endpoint *other = rig_connect(&rig, &peer.traits);
    rig_send_and_wait(&rig, peer.endpoint, length);
    rig_send_and_wait(&rig, peer.endpoint, length);
    assert_int_equal(peer_ask(&rig, &peer, ORDER_AWAIT, 2), 2);

    child_freeze(peer.process);
    rig_send_next(&rig, peer.endpoint, jobs, length);
    assert_false(needs_proof(jobs));
    child_thaw(peer.process);
    assert_int_equal(peer_ask(&rig, &peer, ORDER_AWAIT, 3), 3);
    rig_send_next(&rig, peer.endpoint, jobs, 8);
    assert_all_end(jobs, 1, 0);
    assert_int_equal(peer_ask(&rig, &peer, ORDER_AWAIT, 4), 4);

    child_freeze(peer.process);
    rig_send_and_wait(&rig, other, length);
    rig_send_and_wait(&rig, other, length);
    rig_send_next(&rig, peer.endpoint, jobs, length);
    assert_true(needs_proof(jobs));
    child_thaw(peer.process);
    assert_all_end(jobs, 1, 0);
    assert_int_equal(peer_ask(&rig, &peer, ORDER_AWAIT, 7), 7);
    rig.provider->disconnect(other);
    finish();
}
VARIANT_TEST(an_arrival_confirms_only_what_went_before, ucx, VARIANT_UCX)
VARIANT_TEST(an_arrival_confirms_only_what_went_before, ofi, VARIANT_OFI)

PROVIDER_TEST(reads_and_writes)
{
    start(variant);
    assert_true(rig.traits.rma_max >= PIECE);
    read_and_check(&peer, REGION_SEED);
    for (uint64_t seed = 1; seed <= 3; seed++) {
        pattern_fill(local, REGION_SIZE, seed, 0);
        move_region(&peer, true);
        peer_ask(&rig, &peer, ORDER_CHECK, seed);
    }

    buffer_blank(local, REGION_SIZE);
    rig_rma(
        &rig, &peer, jobs,
        (struct provider_op){.data = local + 1, .length = PIECE - 3, .memory = memory, .remote_address = 3});
    assert_all_end(jobs, 1, 0);
    assert_pattern(local + 1, PIECE - 3, 3, 3);
    assert_blank(local + PIECE - 2, 2);
    finish();
}

PROVIDER_TEST(a_write_waits_for_its_target)
{
    start(variant);
    read_and_check(&peer, REGION_SEED);
    child_freeze(peer.process);
    rig_rma(&rig, &peer, jobs,
            (struct provider_op){.data = local, .length = 8, .memory = memory, .write = true});
    rig_run_for(&rig, 5 * GLANCE_MS);
    assert_int_equal(jobs->status, -EINPROGRESS);
    child_thaw(peer.process);
    assert_all_end(jobs, 1, 0);
    finish();
}

PROVIDER_TEST(reconnecting_leaks_no_fd)
{
    start(variant);
    uint64_t fds = 0, peer_fds = 0;
    for (uint64_t round = 1; round <= 300; round++) {
        peer_disconnect(&rig, &peer);
        if (round % 3 == 0) /* the sides need not connect equally often */
            rig.provider->disconnect(rig_connect(&rig, &peer.traits));
        peer.endpoint = rig_connect(&rig, &peer.traits);
        rig_send_and_wait(&rig, peer.endpoint, 8);
        peer_ask(&rig, &peer, ORDER_RECONNECT, 0);
        peer_ask(&rig, &peer, ORDER_SEND, 8);
        rig_run_until(&rig, rig.received == round);
        if (round == 10) {
            fds = count_fds();
            peer_fds = peer_ask(&rig, &peer, ORDER_COUNT_FDS, 0);
        }
    }
    assert_int_equal(peer_ask(&rig, &peer, ORDER_AWAIT, 300), 300);
    assert_int_equal(count_fds(), fds);
    assert_int_equal(peer_ask(&rig, &peer, ORDER_COUNT_FDS, 0), peer_fds);
    finish();
}

PROVIDER_TEST(departed_peers_leak_no_fd)
{
    rig_open(&rig, variant);
    local = buffer_new(REGION_SIZE);
    memory = rig_register(&rig, local, REGION_SIZE);
    uint64_t fds = 0;
    for (int round = 0; round < 3; round++) {
        peer_start(&rig, &peer);
        rig_send_and_wait(&rig, peer.endpoint, 8);
        peer_ask(&rig, &peer, ORDER_SEND, 8);
        read_and_check(&peer, REGION_SEED);
        peer_finish(&rig, &peer);
        rig_run_for(&rig, 5 * GLANCE_MS);
        if (round == 0)
            fds = count_fds();
        assert_soon((rig_step(&rig, -1, 1), count_fds() <= fds));
    }
    close_port();
}

static bool blocks_signals(const char *thread)
{
    char line[300];
    snprintf(line, sizeof line, "/proc/self/task/%s/status", thread);
    FILE *status = fopen(line, "re");
    assert_non_null(status);
    unsigned long long mask = 0;
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "SigBlk:", 7) == 0)
            mask = strtoull(line + 7, NULL, 16);
    fclose(status);
    return mask >> (SIGINT - 1) & mask >> (SIGUSR1 - 1) & 1;
}

static void assert_tcp_sockets_close_on_exec(void)
{
    int sockets = 0;
    for (int fd = STDERR_FILENO + 1; fd < 256; fd++) {
        struct sockaddr_storage own = {0};
        if (!getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}) && own.ss_family == AF_INET) {
            assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
            sockets++;
        }
    }
    assert_true(sockets > 0);
}

PROVIDER_TEST(threads_block_signals_and_sockets_close_on_exec)
{
    start(variant);
    rig_send_and_wait(&rig, peer.endpoint, 8);
    read_and_check(&peer, REGION_SEED);
    rig_run_for(&rig, GLANCE_MS);
    assert_soon(!rig.provider->progress(rig.port) && rig.provider->arm(rig.port) == 0);

    DIR *threads = opendir("/proc/self/task");
    assert_non_null(threads);
    for (struct dirent *entry; (entry = readdir(threads));)
        if (*entry->d_name != '.')
            assert_int_equal(blocks_signals(entry->d_name), strtol(entry->d_name, NULL, 10) != getpid());
    closedir(threads);

    assert_tcp_sockets_close_on_exec();
    finish();
}

static int never_sleep(struct provider_port *port)
{
    (void)port;
    return -EAGAIN;
}

PROVIDER_TEST(sockets_close_on_exec_though_the_port_never_sleeps)
{
    start(variant);
    struct provider busy = *rig.provider;
    busy.arm = never_sleep;
    rig.provider = &busy;
    rig_send_and_wait(&rig, peer.endpoint, 8);
    read_and_check(&peer, REGION_SEED);
    for (int pass = 0; pass < GUEST_PASSES_PER_MARKING; pass++)
        busy.progress(rig.port);
    assert_tcp_sockets_close_on_exec();
    finish();
}

/* Too little locked memory gives a path that works, or an error that names the limit. The limit applies to a
 * child process, and the test's own process has none. */
#include "verbs/provider/fixtures.h"
#include <sys/mman.h>
#include <sys/resource.h>

#define SMALL (64 * KIB)
#define MESSAGES 12
#define MESSAGE_LENGTH (600 * KIB)
#define WARNINGS_MAX 4

static struct process *start_limited(child_main *run, uint64_t limit)
{
    struct process *child = child_start(run);
    tell_number(child, limit);
    return child;
}

static void assert_names_limit(const char *text, uint64_t limit)
{
    char part[64];
    snprintf(part, sizeof part, "KiB of locked memory, and ulimit -l (%llu KiB)",
             (unsigned long long)(limit / KIB));
    assert_contains(text, part);
}

static void assert_connect_fails(xfer_agent *agent, const char *address, uint64_t limit)
{
    xfer_peer *peer;
    int status = xfer_connect_address(agent, address, XFER_ADDRESS_SIZE, PATIENCE_MS, &peer);
    assert_true(status == -ENOTSUP || status == -EHOSTUNREACH);
    assert_names_limit(xfer_error(), limit);
}

static const char *with_loopback(void)
{
    static char devices[80];
    snprintf(devices, sizeof devices, "%s,lo", first_device());
    return devices;
}

/* Bursts both ways, which make each side's pool of packets grow. */
static void exchange_bursts(struct side side)
{
    unsigned char *sent = buffer_patterned(MESSAGE_LENGTH, 1),
                  *received = buffer_new(MESSAGES * MESSAGE_LENGTH);
    xfer_request *requests[2 * MESSAGES];
    for (uint64_t i = 0; i < MESSAGES; i++) {
        requests[i] = post_recv(side, i, received + i * MESSAGE_LENGTH, MESSAGE_LENGTH, NULL);
        requests[MESSAGES + i] = post_send(side.peer, i, sent, MESSAGE_LENGTH, NULL);
    }
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        assert_done(requests[i]);
    for (uint64_t i = 0; i < MESSAGES; i++)
        assert_pattern(received + i * MESSAGE_LENGTH, MESSAGE_LENGTH, 1, 0);
}

static void be_refused_and_then_use_tcp(struct process *parent)
{
    static struct warnings warnings;
    char address[XFER_ADDRESS_SIZE];
    uint64_t limit = accept_limit(parent);
    xfer_agent *rdma_only = agent_open(CONFIG(.devices = first_device()));
    hear(parent, address, sizeof address);
    assert_connect_fails(rdma_only, address, limit);
    agent_close(rdma_only);

    struct side side = side_accept(parent, CONFIG(.devices = with_loopback(), .log = "warn",
                                                  .on_log = note_warning, .context = &warnings));
    assert_string_equal(peer_info(side.peer).devices, "lo");
    exchange_bursts(side);
    barrier(parent);
    agent_close(side.agent);
    assert_int_equal(warnings.count, 1);
    assert_names_limit(warnings.text, limit);
}

TEST(at_64_kib_a_connect_names_the_limit_or_takes_tcp_and_the_peer_closes_its_port)
{
    char address[XFER_ADDRESS_SIZE];
    struct process *child = start_limited(be_refused_and_then_use_tcp, 64 * KIB);
    xfer_agent *first = agent_open(CONFIG(.devices = first_device()));
    assert_ok(xfer_agent_address(first, address));
    tell(child, address, sizeof address);

    struct side side = side_dial(child, CONFIG(.devices = with_loopback()));
    exchange_bursts(side);
    assert_soon(pinned_bytes() == 0);
    barrier(child);
    agent_close(side.agent);
    agent_close(first);
}

/* Both agents are in this process, so each device is opened twice, and the limit runs out part of the way. */
static void connect_with_every_device(struct process *parent)
{
    char address[XFER_ADDRESS_SIZE];
    uint64_t limit = accept_limit(parent);
    struct pair pair = {.a.agent = agent_open(NULL), .b.agent = agent_open(NULL)};
    assert_ok(xfer_agent_address(pair.b.agent, address));
    if (xfer_connect_address(pair.a.agent, address, sizeof address, PATIENCE_MS, &pair.a.peer)) {
        assert_names_limit(xfer_error(), limit);
        assert_soon(pinned_bytes() == 0);
    } else {
        assert_ok(xfer_peer_find(pair.b.agent, NULL, PATIENCE_MS, &pair.b.peer));
        pair_exchange(&pair);
    }
    pair_close(&pair);
}

TEST(a_further_port_works_or_names_the_limit_and_the_others_are_closed)
{
    /* The second lets UCX create a further port's workers, but not pin all their pools. */
    const uint64_t limits[] = {4 * MIB, 11 * MIB + MIB / 4, 24 * MIB};
    for (size_t i = 0; i < COUNT_OF(limits); i++)
        child_finish(start_limited(connect_with_every_device, limits[i]));
}

/* Only its start is ever touched. */
static unsigned char *sparse_pages(uint64_t length, uint64_t seed)
{
    unsigned char *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    pattern_fill(pages, SMALL, seed, 0);
    return pages;
}

/* Gets the start of the peer's region and puts it back, through a new local region of this length. */
static void get_and_put(struct side side, const char *name, uint64_t length, const char *method)
{
    unsigned char *pages = sparse_pages(length, 9);
    xfer_entry entry = {region_register(side.agent, pages, length, NULL), 0, region_find(side.peer, name), 0,
                        SMALL};
    assert_string_equal(assert_done(post_rma(XFER_READ, entry, NULL)).method, method);
    assert_pattern(pages, SMALL, 1, 0);
    assert_string_equal(assert_done(post_rma(XFER_WRITE, entry, NULL)).method, method);
}

static void publish(xfer_agent *agent, const char *name, uint64_t length)
{
    region_register(agent, sparse_pages(length, 1), length, ACCESS(.name = name));
}

/* As if the program had pinned all the rest itself. Linux refuses new pins, and keeps those that it has. */
static uint64_t use_up_limit(void)
{
    struct rlimit limit;
    assert_return_code(getrlimit(RLIMIT_MEMLOCK, &limit), errno);
    limit.rlim_cur = 0;
    assert_return_code(setrlimit(RLIMIT_MEMLOCK, &limit), errno);
    return 0;
}

static void work_within_limit(struct process *parent)
{
    static struct warnings warnings;
    char address[XFER_ADDRESS_SIZE];
    uint64_t limit = accept_limit(parent);
    struct side side = side_accept(parent, WATCHED(&warnings));
    publish(side.agent, "small", SMALL);
    publish(side.agent, "large", limit + SMALL);
    get_and_put(side, "small", SMALL, "native");
    get_and_put(side, "small", limit + SMALL, "served");
    exchange_bursts(side);
    barrier(parent);
    assert_true(pinned_bytes() <= limit);
    assert_names_limit(warnings.text, limit);

    assert_ok(xfer_agent_address(side.agent, address));
    xfer_agent *second = agent_open(CONFIG(.devices = first_device()));
    assert_connect_fails(second, address, use_up_limit());
    agent_close(second);
    barrier(parent);
    agent_close(side.agent);
    assert_in_range(warnings.count, 1, WARNINGS_MAX);
}

static void transfer_with_limited_peer(uint64_t limit)
{
    struct process *child = start_limited(work_within_limit, limit);
    struct side side = side_dial(child, CONFIG(.devices = first_device()));
    publish(side.agent, "small", SMALL);
    get_and_put(side, "small", SMALL, "native");
    get_and_put(side, "large", SMALL, "served");
    exchange_bursts(side);
    barrier(child);
    barrier(child);
    agent_close(side.agent);
}

TEST(at_8_mib_rdma_works_and_a_larger_region_is_served)
{
    transfer_with_limited_peer(8 * MIB);
}

TEST(at_64_mib_rdma_works_and_a_larger_region_is_served)
{
    transfer_with_limited_peer(64 * MIB);
}

/* The long one would fit. The limited process is first the sender, and then the receiver. */
static void exchange_long_and_short(struct side side, bool sends_first, uint64_t length)
{
    unsigned char *pages = sparse_pages(length, 1);
    for (int turn = 0; turn < 4; turn++) {
        uint64_t part = turn % 2 ? MESSAGE_LENGTH : length;
        bool sends = (turn < 2) == sends_first;
        if (!sends)
            buffer_blank(pages, SMALL);
        xfer_request *request =
            sends ? post_send(side.peer, 0, pages, part, NULL) : post_recv(side, 0, pages, part, NULL);
        assert_string_equal(assert_done(request).method, turn % 2 ? "native" : "served");
        assert_pattern(pages, SMALL, 1, 0);
    }
}

static void leave_a_quarter_free(struct process *parent)
{
    static struct warnings warnings;
    uint64_t limit = accept_limit(parent);
    struct side side = side_accept(parent, WATCHED(&warnings));
    uint64_t length = limit - pinned_bytes() - limit / 8;
    tell_number(parent, length);
    exchange_long_and_short(side, true, length);
    barrier(parent);
    agent_close(side.agent);
    assert_names_limit(warnings.text, limit);
}

TEST(a_message_is_copied_rather_than_use_up_the_limit)
{
    struct process *child = start_limited(leave_a_quarter_free, 32 * MIB);
    struct side side = side_dial(child, CONFIG(.devices = first_device()));
    exchange_long_and_short(side, false, hear_number(child));
    barrier(child);
    agent_close(side.agent);
}

/* Nothing has been sent but what a connect needs, so no pool has grown yet. */
static void work_with_nothing_left(struct process *parent)
{
    static struct warnings warnings;
    accept_limit(parent);
    struct side side = side_accept(parent, WATCHED(&warnings));
    use_up_limit();
    publish(side.agent, "small", SMALL);
    get_and_put(side, "small", SMALL, "served");
    exchange_bursts(side);
    barrier(parent);
    agent_close(side.agent);
    if (warnings.count > WARNINGS_MAX)
        fail_at(HERE, "%d warnings:\n%s", warnings.count, warnings.text);
    assert_names_limit(warnings.text, 0);
}

TEST(a_connection_works_on_after_the_program_has_used_up_the_limit)
{
    struct process *child = start_limited(work_with_nothing_left, 64 * MIB);
    struct side side = side_dial(child, CONFIG(.devices = first_device()));
    publish(side.agent, "small", SMALL);
    get_and_put(side, "small", SMALL, "served");
    exchange_bursts(side);
    barrier(child);
    agent_close(side.agent);
}

static void serve_one_peer_beside_a_stopped_one(struct process *parent)
{
    char address[XFER_ADDRESS_SIZE];
    accept_limit(parent);
    struct side stopped = side_accept(parent, CONFIG(.devices = first_device())),
                live = {stopped.agent, NULL};
    assert_ok(xfer_agent_address(stopped.agent, address));
    tell(parent, address, sizeof address);
    assert_ok(xfer_peer_find(live.agent, "live", PATIENCE_MS, &live.peer));
    use_up_limit();
    barrier(parent);
    unsigned char *data = buffer_new(SMALL);
    for (int i = 0; i < 1000; i++) {
        assert_ok(xfer_send(stopped.peer, 0, data, 8 * KIB, NULL, NULL));
        xfer_progress(stopped.agent, 0);
    }
    exchange_bursts(live);
    barrier(parent);
    assert_ok(xfer_agent_close(live.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
}

/* A manual agent that makes no progress stands for the stopped peer. Its receives run out. */
TEST(with_the_limit_used_up_a_stopped_peer_holds_up_no_other)
{
    struct process *child = start_limited(serve_one_peer_beside_a_stopped_one, 64 * MIB);
    struct side stopped = side_dial(
        child, CONFIG(.devices = first_device(), .flags = XFER_MANUAL, .unexpected_limit = 64 * MIB));
    struct side live = side_dial(child, CONFIG(.devices = first_device(), .name = "live"));
    barrier(child);
    exchange_bursts(live);
    barrier(child);
    agent_close(live.agent);
    assert_ok(xfer_agent_close(stopped.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
}

/* Listeners, addresses, and the ways in which agents come to know each other. */
#include "conformance/fixtures.h"
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

static xfer_listener *listen_on(xfer_agent *agent, const char *where)
{
    xfer_listener *listener = NULL;
    assert_ok(xfer_listen(agent, where, &listener));
    return listener;
}

static struct pair connect_through(xfer_agent *a, xfer_agent *b, const char *where)
{
    struct pair pair = {.a.agent = a, .b.agent = b};
    assert_ok(xfer_connect(a, where, PATIENCE_MS, &pair.a.peer));
    assert_ok(xfer_peer_find(b, agent_info(a).name, PATIENCE_MS, &pair.b.peer));
    assert_string_equal(peer_info(pair.a.peer).provider, tested_provider());
    return pair;
}

static void connect_on_host(const char *host)
{
    char where[128];
    /* Listening beyond loopback takes a key. */
    const xfer_config *config = testing_rdma() ? CONFIG(.key = "a key for one test") : NULL;
    xfer_agent *server = agent_open(config);
    int host_length = snprintf(where, sizeof where, "%s:0", host) - 1;
    const char *bound = xfer_listener_address(listen_on(server, where));
    assert_memory_equal(bound, where, (size_t)host_length);
    assert_in_range(strtol(bound + host_length, NULL, 10), 1, 65535);
    struct pair pair = connect_through(agent_open(config), server, bound);
    pair_exchange(&pair);
    pair_close(&pair);
}

TEST(an_agent_is_reached_at_its_host_over_ipv4)
{
    xfer_agent *agent = agent_open(NULL);
    const char *host = agent_info(agent).host;
    /* The harness allows only loopback, or RDMA devices, for which any interface may carry the control
     * socket. */
    if (testing_rdma())
        assert_int_equal(inet_pton(AF_INET, host, &(struct in_addr){0}), 1);
    else
        assert_string_equal(host, "127.0.0.1");
    connect_on_host(host);
    agent_close(agent);
}

TEST(an_agent_is_reached_over_ipv6)
{
    struct sockaddr_in6 loopback = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&loopback, sizeof loopback) != 0)
        test_skip("this machine has no IPv6 loopback");
    close(fd);
    connect_on_host("[::1]");
}

TEST(both_sides_hear_of_a_peer_which_outlives_its_listener)
{
    struct events client_events = {0}, server_events = {0};
    char where[128];
    xfer_agent *server = agent_open(RECORDING(&server_events, .name = "server"));
    xfer_agent *client = agent_open(RECORDING(&client_events, .name = "client"));
    xfer_listener *other = listen_on(server, "127.0.0.1:0"), *used = listen_on(server, "127.0.0.1:0");
    snprintf(where, sizeof where, "%s", xfer_listener_address(used));
    assert_status(xfer_listen(server, where, &other), -EADDRINUSE);
    assert_error_names(where);

    struct pair pair = connect_through(client, server, where);
    assert_string_equal(peer_info(pair.a.peer).name, "server");
    assert_string_equal(peer_info(pair.b.peer).name, "client");
    assert_soon(client_events.of[XFER_EVENT_CONNECTED].count && server_events.of[XFER_EVENT_CONNECTED].count);
    assert_ptr_equal(client_events.of[XFER_EVENT_CONNECTED].event.peer, pair.a.peer);
    assert_null(client_events.of[XFER_EVENT_CONNECTED].event.listener);
    assert_ptr_equal(server_events.of[XFER_EVENT_CONNECTED].event.peer, pair.b.peer);
    assert_ptr_equal(server_events.of[XFER_EVENT_CONNECTED].event.listener, used);

    assert_ok(xfer_listener_close(used));
    pair_exchange(&pair);
    assert_string_equal(xfer_listener_address(listen_on(server, where)), where);
    pair_close(&pair);
    assert_int_equal(client_events.of[XFER_EVENT_CONNECTED].count, 1);
    assert_int_equal(server_events.of[XFER_EVENT_CONNECTED].count, 1);
}

TEST(connecting_again_gives_the_same_peer_to_close_again)
{
    char address[XFER_ADDRESS_SIZE];
    struct pair pair = pair_open(NULL, NULL);
    const char *where = xfer_listener_address(listen_on(pair.b.agent, "127.0.0.1:0"));
    xfer_peer *by_address, *by_port;
    xfer_request *request;
    assert_ok(xfer_agent_address(pair.b.agent, address));
    assert_ok(xfer_connect_address(pair.a.agent, address, sizeof address, PATIENCE_MS, &by_address));
    assert_ok(xfer_connect(pair.a.agent, where, PATIENCE_MS, &by_port));
    assert_ok(xfer_connect_start(pair.a.agent, where, NULL, &request));
    assert_ptr_equal(by_address, pair.a.peer);
    assert_ptr_equal(by_port, pair.a.peer);
    assert_ptr_equal(assert_done(request).peer, pair.a.peer);
    assert_int_equal(agent_info(pair.b.agent).peers, 1);

    for (int i = 0; i < 3; i++)
        assert_ok(xfer_peer_close(pair.a.peer, 0, PATIENCE_MS));
    pair_exchange(&pair);
    assert_ok(xfer_peer_close(pair.a.peer, 0, PATIENCE_MS));
    assert_soon(peer_info(pair.b.peer).status == -ESHUTDOWN);

    struct pair again = pair_connect(pair.a.agent, pair.b.agent);
    assert_ptr_not_equal(again.b.peer, pair.b.peer);
    pair_exchange(&again);
    pair_close(&again);
}

TEST(connect_is_a_request_with_a_callback)
{
    struct ending ending = {0};
    struct pair pair = {.a.agent = agent_open(NULL), .b.agent = agent_open(NULL)};
    const char *where = xfer_listener_address(listen_on(pair.b.agent, "127.0.0.1:0"));
    assert_ok(xfer_connect_start(pair.a.agent, where, NOTING(&ending), NULL));
    assert_ok(xfer_peer_find(pair.b.agent, NULL, PATIENCE_MS, &pair.b.peer));
    assert_soon(ending.count == 1);
    assert_ok(ending.result.status);
    pair.a.peer = ending.result.peer;
    pair_exchange(&pair);
    pair_close(&pair);
}

TEST(a_connect_that_nobody_watches_leaves_its_peer_to_be_found)
{
    struct pair pair = {.a.agent = agent_open(NULL), .b.agent = agent_open(NULL)};
    const char *where = xfer_listener_address(listen_on(pair.b.agent, "127.0.0.1:0"));
    assert_ok(xfer_connect_start(pair.a.agent, where, NULL, NULL));
    assert_ok(xfer_peer_find(pair.a.agent, NULL, PATIENCE_MS, &pair.a.peer));
    assert_ok(xfer_peer_find(pair.b.agent, NULL, PATIENCE_MS, &pair.b.peer));
    pair_exchange(&pair);
    pair_close(&pair);
}

static void accept_and_receive(struct process *parent)
{
    char address[XFER_ADDRESS_SIZE];
    struct side side = {.agent = agent_open(NULL)};
    assert_ok(xfer_agent_address(side.agent, address));
    tell(parent, address, sizeof address);
    expect_pattern(side, 1, SHORT_LENGTH);
    expect_pattern(side, 1, LONG_LENGTH);
    expect_pattern(side, 1, 0);
    barrier(parent);
    agent_close(side.agent);
}

TEST(posts_queue_in_order_behind_a_connect)
{
    char address[XFER_ADDRESS_SIZE];
    struct process *child = child_start(accept_and_receive);
    xfer_agent *agent = agent_open(NULL);
    xfer_peer *peer;
    hear(child, address, sizeof address);
    child_freeze(child);
    assert_ok(xfer_connect_address(agent, address, sizeof address, 0, &peer));
    xfer_request *first = post_send(peer, 1, buffer_patterned(SHORT_LENGTH, 1), SHORT_LENGTH, NULL);
    send_pattern(peer, 1, LONG_LENGTH);
    send_pattern(peer, 1, 0);
    assert_pending(first);
    assert_status(peer_info(peer).status, -EINPROGRESS);

    child_thaw(child);
    assert_done(first);
    assert_ok(peer_info(peer).status);
    barrier(child);
    agent_close(agent);
}

TEST(crossed_connects_merge)
{
    char a_address[XFER_ADDRESS_SIZE], b_address[XFER_ADDRESS_SIZE];
    struct pair pair = {.a.agent = agent_open(NULL), .b.agent = agent_open(NULL)};
    assert_ok(xfer_agent_address(pair.a.agent, a_address));
    assert_ok(xfer_agent_address(pair.b.agent, b_address));
    for (int round = 0; round < 8; round++) {
        assert_ok(xfer_connect_address(pair.a.agent, b_address, XFER_ADDRESS_SIZE, 0, &pair.a.peer));
        assert_ok(xfer_connect_address(pair.b.agent, a_address, XFER_ADDRESS_SIZE, 0, &pair.b.peer));
        pair_exchange(&pair);
        assert_int_equal(agent_info(pair.a.agent).peers, 1);
        assert_int_equal(agent_info(pair.b.agent).peers, 1);
        assert_ok(xfer_peer_close(pair.a.peer, 0, PATIENCE_MS));
        assert_ok(xfer_peer_close(pair.b.peer, 0, PATIENCE_MS));
    }
    pair_close(&pair);
}

TEST(an_agent_connects_to_itself)
{
    char address[XFER_ADDRESS_SIZE];
    struct side self = {.agent = agent_open(CONFIG(.name = "narcissus"))};
    xfer_peer *again;
    assert_ok(xfer_agent_address(self.agent, address));
    assert_ok(xfer_connect_address(self.agent, address, sizeof address, PATIENCE_MS, &self.peer));
    assert_ok(xfer_connect(self.agent, xfer_listener_address(listen_on(self.agent, "127.0.0.1:0")),
                           PATIENCE_MS, &again));
    assert_ptr_equal(again, self.peer);
    assert_string_equal(peer_info(self.peer).name, "narcissus");
    assert_string_equal(peer_info(self.peer).provider, tested_provider());

    EACH_PROTOCOL (length) {
        send_pattern(self.peer, 1, length);
        expect_pattern(self, 1, length);
    }
    unsigned char *data = buffer_new(3 * LONG_LENGTH);
    xfer_region *local = region_register(self.agent, data, 3 * LONG_LENGTH, ACCESS(.name = "mirror"));
    xfer_region *remote = region_find(self.peer, "mirror");
    pattern_fill(data, LONG_LENGTH, 2, 0);
    xfer_entry put = {local, 0, remote, LONG_LENGTH, LONG_LENGTH};
    xfer_entry get = {local, 2 * LONG_LENGTH, remote, LONG_LENGTH, LONG_LENGTH};
    assert_method(assert_done(post_rma(XFER_WRITE, put, NULL)).method);
    assert_method(assert_done(post_rma(XFER_READ, get, NULL)).method);
    assert_pattern(data + 2 * LONG_LENGTH, LONG_LENGTH, 2, 0);
    agent_close(self.agent);
}

TEST(several_agents_of_one_process_form_a_mesh)
{
    enum { AGENTS = 4 };
    const char *names[AGENTS] = {"north", "east", "south", "west"};
    xfer_agent *agents[AGENTS];
    for (size_t i = 0; i < AGENTS; i++) {
        agents[i] = agent_open(CONFIG(.name = names[i]));
        for (size_t j = 0; j < i; j++) {
            struct pair pair = pair_connect(agents[i], agents[j]);
            send_pattern(pair.a.peer, i * AGENTS + j, SHORT_LENGTH);
            send_pattern(pair.b.peer, j * AGENTS + i, SHORT_LENGTH);
        }
    }
    for (size_t to = 0; to < AGENTS; to++) {
        assert_int_equal(agent_info(agents[to]).peers, AGENTS - 1);
        for (size_t from = 0; from < AGENTS; from++) {
            struct side side = {.agent = agents[to]};
            if (from == to)
                continue;
            assert_ok(xfer_peer_find(side.agent, names[from], 0, &side.peer));
            expect_pattern(side, from * AGENTS + to, SHORT_LENGTH);
        }
    }
    for (size_t i = 0; i < AGENTS; i++)
        agent_close(agents[i]);
}

TEST(finding_a_peer_waits_for_it)
{
    char address[XFER_ADDRESS_SIZE];
    xfer_agent *host = agent_open(NULL), *guest = agent_open(CONFIG(.name = "guest"));
    xfer_peer *dialed, *found, *other;
    int64_t start = now_ms();
    assert_status(xfer_peer_find(host, "guest", GLANCE_MS, &found), -ENOENT);
    assert_true(now_ms() - start >= GLANCE_MS);
    assert_error_names("guest");

    assert_ok(xfer_agent_address(host, address));
    assert_ok(xfer_connect_address(guest, address, sizeof address, 0, &dialed));
    assert_ok(xfer_peer_find(host, NULL, XFER_FOREVER, &found));
    assert_string_equal(peer_info(found).name, "guest");
    assert_status(xfer_peer_find(host, NULL, 0, &other), -ENOENT);
    assert_status(xfer_peer_find(host, "gues", 0, &other), -ENOENT);
    assert_ok(xfer_peer_find(host, "guest", 0, &other));
    assert_ptr_equal(other, found);

    /* Finding is not connecting, so one close drops the peer. */
    assert_ok(xfer_peer_close(found, 0, PATIENCE_MS));
    assert_status(xfer_peer_find(host, "guest", 0, &other), -ENOENT);
    agent_close(guest);
    assert_ok(xfer_agent_close(host, 0, PATIENCE_MS));
}

TEST(a_listener_admits_only_those_with_its_key)
{
    xfer_agent *server = agent_open(CONFIG(.key = "open sesame"));
    const char *where = xfer_listener_address(listen_on(server, "127.0.0.1:0"));
    const xfer_config *wrong_keys[] = {CONFIG(.key = "open barley"), NULL};
    for (size_t i = 0; i < COUNT_OF(wrong_keys); i++) {
        xfer_agent *outsider = agent_open(wrong_keys[i]);
        xfer_peer *peer;
        assert_status(xfer_connect(outsider, where, PATIENCE_MS, &peer), -EACCES);
        assert_error_names("XFER_KEY");
        assert_int_equal(agent_info(server).peers, 0);
        agent_close(outsider);
    }
    struct pair with_key = connect_through(agent_open(CONFIG(.key = "open sesame")), server, where);
    pair_exchange(&with_key);
    agent_close(with_key.a.agent);

    struct pair with_address = pair_connect(agent_open(NULL), server);
    pair_exchange(&with_address);
    pair_close(&with_address);
}

/* A loopback port that the test holds, so that no other program can be behind it. */
static int hold_port(char where[32])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_return_code(fd, errno);
    assert_return_code(bind(fd, (struct sockaddr *)&address, length), errno);
    assert_return_code(getsockname(fd, (struct sockaddr *)&address, &length), errno);
    snprintf(where, 32, "127.0.0.1:%u", ntohs(address.sin_port));
    return fd;
}

TEST(a_connect_that_nobody_answers_ends_in_time)
{
    char where[32];
    int fd = hold_port(where);
    xfer_agent *agent = agent_open(NULL);
    xfer_request *request;
    xfer_peer *peer;
    assert_true(xfer_connect(agent, where, 100, &peer) < 0);
    assert_error_names(where);

    assert_return_code(listen(fd, 8), errno);
    assert_status(xfer_connect(agent, where, GLANCE_MS, &peer), -ETIMEDOUT);
    assert_ok(xfer_connect_start(agent, where, OPTIONS(.deadline_ms = GLANCE_MS), &request));
    assert_null(assert_ends(request, -ETIMEDOUT).peer);
    assert_ok(xfer_connect_start(agent, where, NULL, &request));
    assert_pending(request);
    assert_ok(xfer_cancel(request));
    assert_ends(request, -ECANCELED);
    assert_ok(xfer_agent_close(agent, 0, PATIENCE_MS));
    close(fd);
}

TEST(a_closed_agents_address_is_unreachable)
{
    char address[XFER_ADDRESS_SIZE];
    xfer_agent *gone = agent_open(NULL), *agent = agent_open(NULL);
    xfer_request *request;
    xfer_peer *peer;
    assert_ok(xfer_agent_address(gone, address));
    agent_close(gone);
    assert_status(xfer_connect_address(agent, address, sizeof address, PATIENCE_MS, &peer), -EHOSTUNREACH);

    assert_ok(xfer_connect_address(agent, address, sizeof address, 0, &peer));
    assert_status(outcome(xfer_send(peer, 1, NULL, 0, NULL, &request), &request), -EHOSTUNREACH);
    assert_status(peer_info(peer).status, -EHOSTUNREACH);
    assert_ok(xfer_peer_close(peer, 0, PATIENCE_MS));
    assert_ok(xfer_agent_close(agent, 0, PATIENCE_MS));
}

TEST(a_damaged_address_is_refused)
{
    unsigned char address[XFER_ADDRESS_SIZE];
    xfer_agent *agent = agent_open(NULL);
    xfer_peer *peer;
    assert_ok(xfer_agent_address(agent, address));
    for (size_t i = 0; i < sizeof address; i++) {
        assert_status(xfer_connect_address(agent, address, i, 0, &peer), -EINVAL);
        address[i] ^= 0x10;
        assert_status(xfer_connect_address(agent, address, sizeof address, 0, &peer), -EINVAL);
        assert_error_names("address");
        address[i] ^= 0x10;
    }
    assert_ok(xfer_agent_close(agent, 0, PATIENCE_MS));
}

TEST(a_malformed_host_and_port_is_refused)
{
    const char *malformed[] = {"", "127.0.0.1:", "127.0.0.1:65536", "127.0.0.1:port", "[::1:5"};
    xfer_agent *agent = agent_open(NULL);
    xfer_listener *listener;
    xfer_peer *peer;
    for (size_t i = 0; i < COUNT_OF(malformed); i++) {
        assert_status(xfer_listen(agent, malformed[i], &listener), -EINVAL);
        assert_status(xfer_connect(agent, malformed[i], PATIENCE_MS, &peer), -EINVAL);
    }
    assert_status(xfer_connect(agent, "prefill", PATIENCE_MS, &peer), -EINVAL);
    assert_error_names("XFER_DIRECTORY");
    assert_ok(xfer_agent_close(agent, 0, PATIENCE_MS));
}

TEST(a_peer_reports_its_path_and_counters)
{
    struct arena arena = arena_open(4096, NULL);
    xfer_peer *peer = arena.pair.a.peer;
    assert_null(peer_info(peer).context);
    assert_ok(xfer_peer_set_context(peer, &arena));
    EACH_PROTOCOL (length) {
        xfer_request *send = post_send(peer, 1, buffer_patterned(length, 1), length, NULL);
        expect_pattern(arena.pair.b, 1, length);
        assert_done(send);
    }
    send_pattern(arena.pair.b.peer, 2, 7);
    expect_pattern(arena.pair.a, 2, 7);
    assert_done(post_rma(XFER_WRITE, arena_entry(&arena, 0, 0, 1000), NULL));
    const char *method = assert_done(post_rma(XFER_READ, arena_entry(&arena, 0, 0, 300), NULL)).method;

    xfer_peer_info ours = peer_info(peer), theirs = peer_info(arena.pair.b.peer);
    assert_ok(ours.status);
    assert_ptr_equal(ours.context, &arena);
    assert_string_equal(ours.method, method);
    assert_true(ours.messages_sent == 2 && theirs.messages_received == 2);
    assert_true(ours.messages_received == 1 && theirs.messages_sent == 1);
    assert_int_equal(ours.bytes_sent, SHORT_LENGTH + LONG_LENGTH);
    assert_int_equal(theirs.bytes_received, SHORT_LENGTH + LONG_LENGTH);
    assert_true(ours.bytes_received == 7 && theirs.bytes_sent == 7);
    assert_true(ours.bytes_written == 1000 && ours.bytes_read == 300);
    assert_true(theirs.bytes_written == 0 && theirs.bytes_read == 0);
    if (testing_provider("shm")) {
        assert_null(ours.native_handle);
        assert_non_null(ours.devices);
    } else {
        assert_int_equal(ours.native_handle == NULL, testing_provider("tcp"));
        assert_string_equal(ours.devices, tested_devices());
    }
    pair_close(&arena.pair);
}

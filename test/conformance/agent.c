/* Opening, describing and closing agents, and what they cost the process that holds them. */
#include "conformance/fixtures.h"
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

TEST(the_version_is_the_packages)
{
    assert_string_equal(xfer_version(), PACKAGE_VERSION);
}

TEST(agents_have_their_own_names)
{
    char name[XFER_MAX_NAME + 2] = {0};
    memset(name, 'n', XFER_MAX_NAME);
    xfer_agent *named = agent_open(CONFIG(.name = name)), *first = agent_open(NULL);
    xfer_agent *second = agent_open(CONFIG()), *refused = NULL;
    name[0] = 'x';
    assert_int_equal(strspn(agent_info(named).name, "n"), XFER_MAX_NAME);
    assert_string_not_equal(agent_info(first).name, "");
    assert_string_not_equal(agent_info(first).name, agent_info(second).name);

    name[XFER_MAX_NAME] = 'n';
    assert_status(xfer_agent_open(CONFIG(.name = name), &refused), -E2BIG);
    assert_ok(xfer_agent_close(named, 0, 0));
    assert_ok(xfer_agent_close(first, 0, PATIENCE_MS));
    assert_ok(xfer_agent_close(second, XFER_ABORT, XFER_FOREVER));
}

static void assert_close_refused(xfer_agent *agent, const char *live)
{
    assert_status(xfer_agent_close(agent, 0, 0), -EBUSY);
    assert_error_names(live);
}

TEST(closing_is_refused_while_objects_live)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_agent *agent = pair.a.agent;
    xfer_listener *listener;
    xfer_table *table;
    xfer_region *region = region_register(agent, buffer_new(64), 64, NULL);
    xfer_request *request = post_recv((struct side){.agent = agent}, 1, buffer_new(8), 8, NULL);
    assert_ok(xfer_listen(agent, "127.0.0.1:0", &listener));
    assert_ok(xfer_table_create(&(xfer_span){region, .length = 8}, 1, &table));
    xfer_agent_info info = agent_info(agent);
    assert_true(info.peers == 1 && info.regions == 1 && info.requests == 1);

    assert_close_refused(agent, "listener");
    pair_exchange(&pair);
    assert_ok(xfer_listener_close(listener));
    assert_close_refused(agent, "table");
    assert_ok(xfer_table_close(table));
    assert_close_refused(agent, "region");
    assert_ok(xfer_region_close(region, PATIENCE_MS));
    assert_close_refused(agent, "peer");
    assert_ok(xfer_peer_close(pair.a.peer, 0, PATIENCE_MS));
    assert_close_refused(agent, "request");
    assert_ok(xfer_cancel(request));
    assert_ends(request, -ECANCELED);

    info = agent_info(agent);
    assert_true(info.peers == 0 && info.regions == 0 && info.requests == 0);
    assert_ok(xfer_agent_close(agent, 0, PATIENCE_MS));
    agent_close(pair.b.agent);
}

TEST(a_forced_close_ends_requests_and_frees_the_rest)
{
    struct pair pair = pair_open(NULL, NULL);
    struct ending receive = {0}, send = {0};
    xfer_listener *listener;
    xfer_region *region;
    xfer_table *table;
    void *memory;
    assert_ok(xfer_listen(pair.a.agent, "127.0.0.1:0", &listener));
    assert_ok(xfer_allocate(pair.a.agent, 4096, ACCESS(.name = "mine"), &memory, &region));
    assert_ok(xfer_table_create(&(xfer_span){region, .length = 8}, 1, &table));
    region_find(pair.b.peer, "mine");
    post_recv((struct side){.agent = pair.a.agent}, 1, buffer_new(8), 8, NOTING(&receive));
    post_send(pair.a.peer, 2, buffer_new(8), 8, NOTING(&send, .flags = XFER_SYNC));

    assert_ok(xfer_agent_close(pair.a.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    assert_int_equal(receive.count, 1);
    assert_status(receive.result.status, -ECANCELED);
    assert_int_equal(send.count, 1);
    assert_status(send.result.status, -ECANCELED);
    assert_soon(peer_info(pair.b.peer).status == -ECONNRESET);
    agent_close(pair.b.agent);
}

static void *fail_on_another_thread(void *agent)
{
    xfer_peer *peer;
    assert_status(xfer_peer_find(agent, "second", 0, &peer), -ENOENT);
    assert_error_names("second");
    return NULL;
}

TEST(each_thread_has_its_own_error)
{
    xfer_agent *agent = agent_open(NULL);
    xfer_peer *peer;
    pthread_t thread;
    assert_status(xfer_peer_find(agent, "first", 0, &peer), -ENOENT);
    assert_int_equal(pthread_create(&thread, NULL, fail_on_another_thread, agent), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_error_names("first");
    agent_close(agent);
}

static int64_t cpu_microseconds(void)
{
    struct timespec used;
    assert_return_code(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used), errno);
    return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

TEST(idle_agents_and_waiting_callers_sleep)
{
    const int idle_ms = 600, agents = 2;
    struct pair pair = pair_open(NULL, NULL);
    xfer_request *request = post_recv(pair.a, 1, buffer_new(8), 8, NULL);
    pair_exchange(&pair);
    assert_pending(request);

    int64_t before = cpu_microseconds();
    sleep_ms(idle_ms / 2);
    assert_status(xfer_wait(request, idle_ms / 2, NULL), -EINPROGRESS);
    assert_in_range(cpu_microseconds() - before, 0, slowed(agents * idle_ms * 1000 / 100));
    pair_close(&pair);
}

static int is_named(struct dl_phdr_info *library, size_t size, void *name)
{
    (void)size;
    return strstr(library->dlpi_name, name) != NULL;
}

static bool is_loaded(const char *name)
{
    return dl_iterate_phdr(is_named, (void *)name) != 0;
}

static void use_shm_alone(struct process *parent)
{
    (void)parent;
    setenv("XFER_PROVIDERS", "shm", 1);
    struct arena arena = arena_open(LONG_LENGTH, NULL);
    pair_exchange(&arena.pair);
    assert_done(post_rma(XFER_WRITE, arena_entry(&arena, 0, 0, LONG_LENGTH), NULL));
    assert_true(is_loaded("libxfer"));
    assert_false(is_loaded("libucp") || is_loaded("libucs") || is_loaded("libfabric"));
    pair_close(&arena.pair);
}

TEST(shm_alone_loads_neither_ucx_nor_libfabric)
{
    child_finish(child_start(use_shm_alone));
}

static void use_any_provider(struct process *parent)
{
    (void)parent;
    char address[XFER_ADDRESS_SIZE];
    xfer_peer *peer;
    unsetenv("XFER_PROVIDERS");
    xfer_agent *a = agent_open(NULL), *b = agent_open(NULL);
    assert_ok(xfer_agent_address(b, address));
    assert_ok(xfer_connect_address(a, address, sizeof address, PATIENCE_MS, &peer));
    assert_string_equal(peer_info(peer).provider, "shm");
    assert_false(is_loaded("libucp") || is_loaded("libfabric"));
    agent_close(a);
    agent_close(b);
}

TEST(by_default_one_host_uses_shm_and_loads_nothing)
{
    child_finish(child_start(use_any_provider));
}

static void connect_and_abort(struct process *parent)
{
    int output = (int)hear_number(parent);
    assert_true(dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0);
    struct pair pair = pair_open(NULL, NULL);
    pair_exchange(&pair);
    assert_ok(xfer_peer_close(pair.a.peer, XFER_ABORT, PATIENCE_MS));
    pair_close(&pair);
}

TEST(nothing_is_printed_unless_asked)
{
    char text[4096] = "";
    int output = memfd_create("inherited by the child", 0);
    assert_return_code(output, errno);
    struct process *child = child_start(connect_and_abort);
    tell_number(child, (uint64_t)output);
    int status = child_reap(child);
    assert_return_code(pread(output, text, sizeof text - 1, 0), errno);
    assert_string_equal(text, "");
    assert_int_equal(status, 0);
    close(output);
}

struct redial {
    xfer_agent *agent;
    const char *where;
    int status;
};

static void redial(void *context, const xfer_result *result)
{
    struct redial *again = context;
    (void)result;
    again->status = xfer_connect_start(again->agent, again->where, NULL, NULL);
}

TEST(a_closing_agent_accepts_no_connect_that_could_never_end)
{
    xfer_listener *listener;
    xfer_agent *server = agent_open(NULL);
    assert_ok(xfer_listen(server, "127.0.0.1:0", &listener));
    struct redial again = {agent_open(NULL), xfer_listener_address(listener), 0};
    assert_ok(
        xfer_recv(again.agent, NULL, 0, 0, NULL, 0, OPTIONS(.on_end = redial, .context = &again), NULL));
    agent_close(again.agent);
    assert_status(again.status, -ESHUTDOWN);
    agent_close(server);
}

/* The fields of xfer_config and their variables. */
#include "conformance/fixtures.h"

static void assert_open_refused(const xfer_config *config, const char *cause)
{
    xfer_agent *agent = NULL;
    assert_status(xfer_agent_open(config, &agent), -EINVAL);
    assert_error_names(cause);
}

TEST(bad_fields_are_refused_by_name)
{
    assert_open_refused(CONFIG(.providers = "pigeon"), "pigeon");
    assert_open_refused(CONFIG(.rma = "sideways"), "sideways");
    assert_open_refused(CONFIG(.log = "loud"), "loud");
    assert_open_refused(CONFIG(.directory = "phonebook"), "phonebook");
    assert_open_refused(CONFIG(.directory = "etcds://me:secret@host"), "\"etcds://me@host\"");
    assert_open_refused(CONFIG(.provider_options = "nonsense"), "nonsense");
    assert_open_refused(CONFIG(.require = "rdma,speed"), "speed");
    assert_open_refused(CONFIG(.require = "key"), "XFER_KEY");
}

static void set_bad_variables(struct process *parent)
{
    (void)parent;
    const struct {
        const char *variable;
        const xfer_config *config;
    } settings[] = {
        {"XFER_PROVIDERS", CONFIG(.providers = "shm")},
        {"XFER_RMA", CONFIG(.rma = "served")},
        {"XFER_LOG", CONFIG(.log = "error")},
        {"XFER_PEER_TIMEOUT", CONFIG(.peer_timeout_ms = 5000)},
        {"XFER_RENDEZVOUS", CONFIG(.rendezvous_threshold = 4096)},
        {"XFER_UNEXPECTED", CONFIG(.unexpected_limit = MIB)},
        {"XFER_REQUIRE", CONFIG(.require = "none")},
        {"XFER_PROVIDER_OPTIONS", CONFIG(.provider_options = "ucx.TLS=tcp;ofi.provider=tcp")},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        setenv(settings[i].variable, "nonsense", 1);
        assert_open_refused(NULL, settings[i].variable);
        agent_close(agent_open(settings[i].config));
        unsetenv(settings[i].variable);
    }
}

TEST(a_field_wins_over_its_variable)
{
    child_finish(child_start(set_bad_variables));
}

TEST(the_rendezvous_threshold_is_per_agent)
{
    const uint64_t threshold = 1000;
    struct pair pair = pair_open(CONFIG(.rendezvous_threshold = threshold), NULL);
    unsigned char *data = buffer_patterned(threshold, 1);
    assert_string_equal(assert_done(post_send(pair.a.peer, 1, data, threshold - 1, NULL)).method, "eager");
    expect_pattern(pair.b, 1, threshold - 1);

    xfer_request *send = post_send(pair.a.peer, 1, data, threshold, NULL);
    await_message(pair.b, 1, NULL);
    assert_pending(send);
    expect_pattern(pair.b, 1, threshold);
    assert_rendezvous_method(assert_done(send).method, threshold);

    assert_string_equal(assert_done(post_send(pair.b.peer, 1, data, threshold, NULL)).method, "eager");
    expect_pattern(pair.a, 1, threshold);
    pair_close(&pair);
}

/* The status of connecting a new agent of this config to `other`. */
static int try_config(const xfer_config *config, xfer_agent *other, char error[TEXT_MAX])
{
    char address[XFER_ADDRESS_SIZE];
    xfer_agent *agent = NULL;
    xfer_peer *peer;
    assert_ok(xfer_agent_address(other, address));
    int status = xfer_agent_open(config, &agent);
    if (status == 0)
        status = xfer_connect_address(agent, address, sizeof address, PATIENCE_MS, &peer);
    snprintf(error, TEXT_MAX, "%s", xfer_error());
    if (agent)
        agent_close(agent);
    return status;
}

TEST(provider_options_reach_only_their_agent_and_provider)
{
    const char *good =
        testing_rdma() ? "UCX.tls = IB; ofi.Provider=VERBS" : "UCX.tls = TCP; ofi.Provider=TCP";
    const char *bad = "ucx.TLS=pigeon;ofi.provider=pigeon";
    char error[TEXT_MAX];
    xfer_agent *other = agent_open(CONFIG(.provider_options = good));
    int status = try_config(CONFIG(.provider_options = bad), other, error);
    if (testing_provider("shm") || testing_provider("tcp")) {
        assert_ok(status);
    } else {
        assert_true(status < 0);
        assert_contains(error, tested_provider());
    }
    assert_ok(try_config(CONFIG(.provider_options = good), other, error));
    agent_close(other);
}

TEST(agents_with_no_provider_in_common_are_both_told)
{
    const char *foreign = testing_provider("shm") ? "tcp" : "shm";
    struct events events = {0};
    char error[TEXT_MAX];
    xfer_agent *agent = agent_open(RECORDING(&events));
    assert_true(try_config(CONFIG(.providers = foreign), agent, error) < 0);
    assert_contains(error, foreign);
    assert_contains(error, tested_provider());

    assert_soon(events.of[XFER_EVENT_REFUSED].count == 1);
    assert_true(events.of[XFER_EVENT_REFUSED].event.status < 0);
    assert_null(events.of[XFER_EVENT_REFUSED].event.peer);
    assert_contains(events.of[XFER_EVENT_REFUSED].text, foreign);
    assert_contains(events.of[XFER_EVENT_REFUSED].text, tested_provider());
    assert_int_equal(events.of[XFER_EVENT_CONNECTED].count, 0);
    agent_close(agent);
}

static void count_line(void *context, xfer_log_level level, const char *line)
{
    atomic_int *lines = context;
    assert_in_range(level, XFER_LOG_ERROR, XFER_LOG_DEBUG);
    assert_string_not_equal(line, "");
    lines[level]++;
}

TEST(the_log_goes_to_the_callback_up_to_its_level)
{
    atomic_int verbose[XFER_LOG_DEBUG + 1] = {0}, terse[XFER_LOG_DEBUG + 1] = {0};
    struct pair pair = pair_open(CONFIG(.log = "info", .on_log = count_line, .context = verbose),
                                 CONFIG(.log = "warn", .on_log = count_line, .context = terse));
    pair_close(&pair);
    assert_true(verbose[XFER_LOG_INFO] > 0);
    assert_int_equal(verbose[XFER_LOG_DEBUG], 0);
    assert_int_equal(terse[XFER_LOG_INFO] + terse[XFER_LOG_DEBUG], 0);
}

TEST(a_required_key_keeps_out_those_who_only_hold_the_address)
{
    const xfer_config *strict = CONFIG(.key = "tenant one", .require = " Key ");
    const struct {
        const xfer_config *config;
        int status;
    } others[] = {{strict, 0},
                  {CONFIG(.key = "tenant one"), 0},
                  {CONFIG(.key = "tenant two"), -EACCES},
                  {CONFIG(.key = "tenant two", .require = "key"), -EACCES},
                  {CONFIG(.key = "none"), -EACCES},
                  {NULL, -EACCES}};
    char error[TEXT_MAX];
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        for (int strict_dials = 0; strict_dials < 2; strict_dials++) {
            xfer_agent *dialled = agent_open(strict_dials ? others[i].config : strict);
            assert_status(try_config(strict_dials ? strict : others[i].config, dialled, error),
                          others[i].status);
            if (others[i].status) {
                assert_contains(error, "key (XFER_");
                assert_int_equal(agent_info(dialled).peers, 0);
            }
            agent_close(dialled);
        }
    }
}

TEST(keys_that_are_not_required_do_not_matter_to_an_address)
{
    char error[TEXT_MAX];
    xfer_agent *dialled = agent_open(CONFIG(.key = "tenant one"));
    assert_ok(try_config(CONFIG(.key = "tenant two"), dialled, error));
    assert_ok(try_config(NULL, dialled, error));
    agent_close(dialled);
}

TEST(required_rdma_refuses_tcp_on_either_side)
{
    const xfer_config *strict = CONFIG(.require = "RDMA");
    bool over_tcp = !testing_provider("shm") && !testing_rdma();
    char error[TEXT_MAX];
    for (int strict_dials = 0; strict_dials < 2; strict_dials++) {
        xfer_agent *dialled = agent_open(strict_dials ? NULL : strict);
        assert_status(try_config(strict_dials ? strict : NULL, dialled, error), over_tcp ? -ENOTSUP : 0);
        if (over_tcp)
            assert_contains(error, strict_dials ? "XFER_REQUIRE needs here" : "XFER_REQUIRE needs there");
        agent_close(dialled);
    }
}

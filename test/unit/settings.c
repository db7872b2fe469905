#include "unit/unit.h"

#include "base/text.h"
#include "topology/allowed.h"
#include "topology/policy.h"

#define ENVIRONMENT(...) ((char *[]){__VA_ARGS__, NULL})

static struct settings settings;
static char logged[2048];

static void keep_line(void *context, xfer_log_level level, const char *line)
{
    (void)context;
    text_append(logged, sizeof logged, "\n", "%d %s", level, line);
}

static int read_both(xfer_config config, char *const *environment)
{
    settings_free(&settings);
    logged[0] = '\0';
    return settings_read_from(&settings, &config, environment);
}

static int read_variable(char *entry)
{
    return read_both((xfer_config){0}, ENVIRONMENT(entry));
}

UNIT(defaults)
{
    assert_ok(read_both((xfer_config){0}, ENVIRONMENT("XFER_RMA=", "XFER_DEVICES= \r\n")));
    assert_false(settings.named);
    assert_int_equal(settings.peer_timeout_ms, 10000);
    assert_int_equal(settings.unexpected_limit, 4 << 20);
    assert_int_equal(settings.rendezvous_threshold, 0);
    assert_int_equal(settings.rma, RMA_AUTO);
    assert_int_equal(settings.key_mode, KEY_UNSET);
    assert_int_equal(settings.log.level, 0);
    assert_null(settings.providers);
    assert_null(settings.devices);
    assert_null(settings.directory);
    for (enum setting_id id = 0; id < SETTING_COUNT; id++)
        assert_int_equal(settings.sources[id].origin, ORIGIN_DEFAULT);

    char first[sizeof settings.name];
    memcpy(first, settings.name, sizeof first);
    assert_ok(read_both((xfer_config){.flags = XFER_SINGLE_THREAD}, NULL));
    assert_string_not_equal(settings.name, first);
    assert_true(settings.flags & XFER_MANUAL);
}

UNIT(values_as_people_type_them)
{
    assert_ok(
        read_both((xfer_config){0},
                  ENVIRONMENT("XFER_PROVIDERS= UCX ,,shm\r\n", "XFER_RMA=\tNative ", "XFER_LOG=Error",
                              "XFER_PEER_TIMEOUT=3 S", "XFER_RENDEZVOUS=1", "XFER_UNEXPECTED=2 GiB",
                              "XFER_DIRECTORY= ETCD://host:1\r", "XFER_WORKERS= 4\r\n",
                              "XFER_PROVIDER_OPTIONS= UCX . TLS = tcp,self ;;ofi.provider=a.b=c;ucx.X=")));
    struct provider_set providers = policy_providers(&settings);
    assert_string_equal(policy_describe(&providers, (char[PROVIDER_NAMES_SIZE]){""}), "shm, ucx");
    assert_int_equal(settings.rma, RMA_NATIVE);
    assert_int_equal(settings.log.level, XFER_LOG_ERROR);
    assert_int_equal(settings.peer_timeout_ms, 3000);
    assert_int_equal(settings.workers, 4);
    assert_int_equal(settings.rendezvous_threshold, 1);
    assert_int_equal(settings.unexpected_limit, (uint64_t)2 << 30);
    assert_string_equal(settings.directory, "ETCD://host:1");
    assert_string_equal(settings.provider_options[0], "ucx.TLS=tcp,self");
    assert_string_equal(settings.provider_options[1], "ofi.provider=a.b=c");
    assert_string_equal(settings.provider_options[2], "ucx.X=");
    assert_null(settings.provider_options[3]);

    assert_ok(read_variable("XFER_DEVICES=a,b c"));
    assert_string_equal(settings.devices[2], "c");
    assert_null(settings.devices[3]);
}

UNIT(nccls_topology_file_is_the_default)
{
    assert_ok(read_variable("NCCL_TOPO_FILE="));
    assert_null(settings.topology);
    assert_ok(read_variable("NCCL_TOPO_FILE=absent.xml"));
    assert_string_equal(settings.topology, "absent.xml");
    assert_ok(
        read_both((xfer_config){0}, ENVIRONMENT("NCCL_TOPO_FILE=absent.xml", "XFER_TOPOLOGY= /dev/null\n")));
    assert_string_equal(settings.topology, "/dev/null");
    assert_ok(read_both((xfer_config){.topology = "None"}, ENVIRONMENT("NCCL_TOPO_FILE=absent.xml")));
    assert_null(settings.topology);
}

UNIT(ports_and_advertised_hosts_as_people_type_them)
{
    static const struct {
        char *entry;
        const char *host;
        uint16_t port;
    } cases[] = {{"XFER_ADVERTISE= Node-1 \r\n", "Node-1", 0},
                 {"XFER_ADVERTISE=10.0.0.1 : 5", "10.0.0.1", 5},
                 {"XFER_ADVERTISE=[::1]:5", "::1", 5},
                 {"XFER_ADVERTISE=[::1]", "::1", 0},
                 {"XFER_ADVERTISE=2001:db8::5", "2001:db8::5", 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(read_variable(cases[i].entry));
        assert_string_equal(settings.advertise.host, cases[i].host);
        assert_int_equal(settings.advertise.port, cases[i].port);
    }
    assert_ok(read_variable("XFER_PORTS= 5000 - 65535\r\n"));
    assert_int_equal(settings.ports.low, 5000);
    assert_int_equal(settings.ports.high, 65535);
    assert_ok(read_variable("XFER_PORTS=7"));
    assert_true(settings.ports.low == 7 && settings.ports.high == 7);
    assert_ok(read_variable("XFER_PORTS=Any"));
    assert_int_equal(settings.ports.high, 0);
}

UNIT(the_config_wins_over_the_environment)
{
    assert_ok(read_both((xfer_config){.rma = "served", .unexpected_limit = 1 << 16},
                        ENVIRONMENT("XFER_RMA=nonsense", "XFER_UNEXPECTED=1M", "XFER_RENDEZVOUS=8k")));
    assert_int_equal(settings.rma, RMA_SERVED);
    assert_int_equal(settings.unexpected_limit, 1 << 16);
    assert_int_equal(settings.rendezvous_threshold, 8192);
    assert_int_equal(settings.sources[SETTING_RMA].origin, ORIGIN_CONFIG);
    assert_int_equal(settings.sources[SETTING_RENDEZVOUS].origin, ORIGIN_ENVIRONMENT);
}

UNIT(bad_values_are_named)
{
    static char *const entries[] = {"XFER_RMA=fast",
                                    "XFER_LOG=loud",
                                    "XFER_PROVIDERS=,",
                                    "XFER_PEER_TIMEOUT=-1",
                                    "XFER_PEER_TIMEOUT=0",
                                    "XFER_PEER_TIMEOUT=1.5s",
                                    "XFER_PEER_TIMEOUT=2147483648",
                                    "XFER_RENDEZVOUS=4X",
                                    "XFER_RENDEZVOUS=18446744073709551616",
                                    "XFER_RENDEZVOUS=17179869184G",
                                    "XFER_UNEXPECTED=65535",
                                    "XFER_DIRECTORY=localhost:2379",
                                    "XFER_PORTS=0-9",
                                    "XFER_PORTS=9-8",
                                    "XFER_PORTS=1-65536",
                                    "XFER_PORTS=5000-",
                                    "XFER_PORTS=1-2-3",
                                    "XFER_PORTS=5000,5001",
                                    "XFER_ADVERTISE=:5000",
                                    "XFER_ADVERTISE=::",
                                    "XFER_ADVERTISE=host:port",
                                    "XFER_ADVERTISE=tcp://host:5",
                                    "XFER_ADVERTISE=a,b",
                                    "XFER_TOPOLOGY=/dev/null/absent.xml",
                                    "XFER_MEMORY_KINDS=gpu",
                                    "XFER_WORKERS=0",
                                    "XFER_WORKERS=65",
                                    "XFER_WORKERS=many",
                                    "XFER_PROVIDER_OPTIONS=TLS=a.b",
                                    "XFER_PROVIDER_OPTIONS=ucx. =1"};
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        assert_status(read_variable(entries[i]), -EINVAL);
        assert_memory_equal(xfer_error(), entries[i], strcspn(entries[i], "="));
        assert_contains(xfer_error(), strchr(entries[i], '=') + 1);
    }
    assert_status(read_both((xfer_config){.peer_timeout_ms = -5}, NULL), -EINVAL);
    assert_contains(xfer_error(), "xfer_config.peer_timeout_ms");
    assert_status(read_both((xfer_config){.flags = XFER_SYNC}, NULL), -EINVAL);

    char name[XFER_MAX_NAME + 2] = "";
    memset(name, 'n', XFER_MAX_NAME + 1);
    assert_status(read_both((xfer_config){.name = name}, NULL), -E2BIG);
    assert_ok(read_both((xfer_config){.name = name + 1}, NULL));
    assert_string_equal(settings.name, name + 1);
}

UNIT(a_key_is_trimmed_and_never_kept)
{
    unsigned char clean[sizeof settings.key];
    assert_ok(read_variable("XFER_KEY=Sesame"));
    assert_string_equal(settings.sources[SETTING_KEY].text, "*");
    memcpy(clean, settings.key, sizeof clean);
    assert_ok(read_variable("XFER_KEY= Sesame\r\n"));
    assert_memory_equal(settings.key, clean, sizeof clean);
    assert_ok(read_variable("XFER_KEY=sesame"));
    assert_memory_not_equal(settings.key, clean, sizeof clean);
    assert_ok(read_variable("XFER_KEY=None"));
    assert_int_equal(settings.key_mode, KEY_NONE);
}

UNIT(unknown_names_get_a_warning)
{
    assert_ok(read_both((xfer_config){.on_log = keep_line},
                        ENVIRONMENT("XFER_KEYS=secret", "XFER_MODULE_PATH=/", "XFER_TEST_A=1", "XFERRY=1")));
    assert_string_equal(logged, "2 XFER_KEYS is not a setting, and is ignored: see xfer-settings(7)");
}

UNIT(impossible_choices_list_what_exists)
{
    assert_ok(read_variable("XFER_PROVIDERS=shm,verbs"));
    assert_status(policy_check(&settings), -EINVAL);
    assert_contains(xfer_error(), "\"verbs\", but the providers are shm, ucx, ofi");
    assert_ok(read_variable("XFER_PROVIDER_OPTIONS=uxc.TLS=tcp"));
    assert_status(policy_check(&settings), -EINVAL);

    setenv("XFER_MODULE_PATH", "/nonexistent", 1);
    assert_ok(read_variable("XFER_PROVIDERS=ofi"));
    assert_status(policy_check(&settings), -ENODEV);
    assert_contains(xfer_error(), "(shm, tcp): xfer-ofi.so is not in XFER_MODULE_PATH");

    assert_ok(read_variable("XFER_DEVICES=nosuch0"));
    assert_status(devices_check(&settings), -ENODEV);
    assert_contains(strstr(xfer_error(), "this host has"), " lo");
    assert_ok(read_both((xfer_config){.on_log = keep_line}, ENVIRONMENT("XFER_DEVICES=nosuch0,LO")));
    assert_ok(devices_check(&settings));
    assert_contains(logged, "nosuch0");
    struct interfaces interfaces;
    assert_ok(devices_interfaces(&settings, &interfaces));
    assert_true(ip_is_loopback(&interfaces.at[0].ip));
    assert_int_equal(interfaces.at[0].prefix, 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults),
        cmocka_unit_test(values_as_people_type_them),
        cmocka_unit_test(ports_and_advertised_hosts_as_people_type_them),
        cmocka_unit_test(nccls_topology_file_is_the_default),
        cmocka_unit_test(the_config_wins_over_the_environment),
        cmocka_unit_test(bad_values_are_named),
        cmocka_unit_test(a_key_is_trimmed_and_never_kept),
        cmocka_unit_test(unknown_names_get_a_warning),
        cmocka_unit_test(impossible_choices_list_what_exists),
    };
    unit_start();
    return cmocka_run_group_tests(tests, NULL, NULL);
}

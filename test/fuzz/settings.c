/* Settings, from an environment whose entries end with NUL bytes. Spaces around a value change nothing. */
#include "base/settings.h"
#include "fuzz/fuzz.h"
#include "topology/policy.h"
#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ENTRIES_MAX 16

void fuzz_start(void)
{
    require(sodium_init() >= 0);
}

void fuzz_seeds(void)
{
    static const char *const entries[] = {"XFER_PROVIDERS=shm, UCX",
                                          "XFER_DEVICES=lo,mlx5_0",
                                          "XFER_RMA=Native",
                                          "XFER_KEY=secret",
                                          "XFER_LOG=debug",
                                          "XFER_DIRECTORY=etcd://a:1",
                                          "XFER_PROVIDER_OPTIONS= UCX . TLS = tcp;ofi.provider=net",
                                          "XFER_PEER_TIMEOUT=10 s",
                                          "XFER_RENDEZVOUS=17179869183G",
                                          "XFER_UNEXPECTED=64KiB",
                                          "XFER_REQUIRE=rdma, Key",
                                          "XFER_PORTS=5000 - 5009",
                                          "XFER_ADVERTISE=[::1]:5",
                                          "xfer_unknown=1"};
    const size_t count = sizeof entries / sizeof *entries;
    for (size_t i = 0; i < count; i++) {
        seed_bytes(entries[i], strlen(entries[i]));
        seed_end();
    }
    for (size_t i = 0; i < count; i++)
        seed_bytes(entries[i], strlen(entries[i]) + 1);
    seed_end();
}

static void check_line(void *context, xfer_log_level level, const char *line)
{
    (void)context;
    (void)level;
    require(!strpbrk(line, "\r\n\033"));
}

static void require_same_list(char *const *a, char *const *b)
{
    require(!a == !b);
    for (; a && (*a || *b); a++, b++)
        require(*a && *b && **a && strcmp(*a, *b) == 0);
}

static void require_same(const struct settings *a, const struct settings *b)
{
    require(a->rma == b->rma && a->peer_timeout_ms == b->peer_timeout_ms && a->log.level == b->log.level);
    require(a->rendezvous_threshold == b->rendezvous_threshold && a->unexpected_limit == b->unexpected_limit);
    require(a->key_mode == b->key_mode && memcmp(a->key, b->key, sizeof a->key) == 0);
    require(a->ports.low == b->ports.low && a->ports.high == b->ports.high);
    require(strcmp(a->advertise.host, b->advertise.host) == 0 && a->advertise.port == b->advertise.port);
    require_same_list(a->providers, b->providers);
    require_same_list(a->devices, b->devices);
    require_same_list(a->provider_options, b->provider_options);
}

static void require_sound(const struct settings *settings)
{
    require(settings->peer_timeout_ms > 0 && settings->unexpected_limit >= UNEXPECTED_LIMIT_MIN);
    require(settings->key_mode != KEY_SET || strcmp(settings->sources[SETTING_KEY].text, "*") == 0);
    for (char **option = settings->provider_options; option && *option; option++)
        require(strchr(*option, '=') && strcspn(*option, ".") < strcspn(*option, "="));
    struct provider_set providers = policy_providers(settings);
    if (succeeded(policy_check(settings)))
        require(*policy_describe(&providers, (char[PROVIDER_NAMES_SIZE]){""}));
}

static char *pad(const char *entry)
{
    char *padded;
    size_t name = strcspn(entry, "=");
    if (!entry[name])
        return strdup(entry);
    require(asprintf(&padded, "%.*s= \t%s\r\n", (int)name, entry, entry + name + 1) > 0);
    return padded;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    const xfer_config config = {.size = sizeof config, .name = "fuzz", .on_log = check_line};
    char *plain[ENTRIES_MAX + 1] = {0}, *padded[ENTRIES_MAX + 1] = {0};
    struct settings a, b;
    for (size_t at = 0, i = 0; at < length && i < ENTRIES_MAX; at += strlen(plain[i++]) + 1) {
        plain[i] = strndup((const char *)data + at, length - at);
        padded[i] = pad(plain[i]);
    }
    int status = settings_read_from(&a, &config, plain);
    require(settings_read_from(&b, &config, padded) == status);
    if (succeeded(status)) {
        require_sound(&a);
        require_same(&a, &b);
        settings_free(&a);
        settings_free(&b);
    } else {
        require(status == -EINVAL && strncmp(xfer_error(), "XFER_", strlen("XFER_")) == 0);
    }
    for (size_t i = 0; plain[i]; i++) {
        free(plain[i]);
        free(padded[i]);
    }
    return 0;
}

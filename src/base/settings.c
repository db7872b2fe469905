#include "base/settings.h"
#include "base/error.h"
#include "base/memory_kinds.h"
#include "base/process.h"
#include "base/text.h"
#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define PREFIX "XFER_"

static bool is(const char *text, const char *word)
{
    return strcasecmp(text, word) == 0;
}

/* The parsers get trimmed text. read_setting puts the setting's name before their error messages. */

static int parse_names(const char *text, char ***names)
{
    if (is(text, "auto") || is(text, "all"))
        return 0;
    *names = text_split(text, ", \t\r\n");
    if (!*names)
        return fail_memory();
    return **names ? 0 : fail(-EINVAL, "it names nothing");
}

static int parse_providers(struct settings *settings, char *text)
{
    return parse_names(text, &settings->providers);
}

static int parse_devices(struct settings *settings, char *text)
{
    return parse_names(text, &settings->devices);
}

static int parse_rma(struct settings *settings, char *text)
{
    static const char *const names[] = {
        [RMA_AUTO] = "auto", [RMA_NATIVE] = "native", [RMA_SERVED] = "served"};
    for (enum rma_mode mode = RMA_AUTO; mode <= RMA_SERVED; mode++) {
        if (is(text, names[mode])) {
            settings->rma = mode;
            return 0;
        }
    }
    return fail(-EINVAL, "use auto, native or served");
}

static int parse_key(struct settings *settings, char *text)
{
    settings->key_mode = !*text ? KEY_UNSET : is(text, "none") ? KEY_NONE : KEY_SET;
    if (settings->key_mode != KEY_SET)
        return 0;
    size_t length = strlen(text);
    crypto_generichash(settings->key, sizeof settings->key, (unsigned char *)text, length, NULL, 0);
    sodium_memzero(text, length);
    text[0] = '*';
    return 0;
}

static int parse_log(struct settings *settings, char *text)
{
    static const struct {
        const char *name;
        int level;
    } levels[] = {{"none", 0},
                  {"off", 0},
                  {"error", XFER_LOG_ERROR},
                  {"warn", XFER_LOG_WARN},
                  {"warning", XFER_LOG_WARN},
                  {"info", XFER_LOG_INFO},
                  {"debug", XFER_LOG_DEBUG}};
    for (size_t i = 0; i < sizeof levels / sizeof *levels; i++) {
        if (is(text, levels[i].name)) {
            settings->log.level = levels[i].level;
            return 0;
        }
    }
    return fail(-EINVAL, "use none, error, warn, info or debug");
}

static int parse_directory(struct settings *settings, char *text)
{
    if (is(text, "none"))
        return 0;
    if (strncasecmp(text, "etcd://", strlen("etcd://")) != 0) {
        text_drop_password(text); /* since the error quotes it */
        return fail(-EINVAL, "use etcd://host:port");
    }
    settings->directory = text;
    return 0;
}

/* Rewrites " UCX . TLS = tcp" as "ucx.TLS=tcp". */
static int tidy_option(char *option)
{
    char *equals = strchr(option, '='), *dot = strchr(option, '.');
    if (!equals || !dot || dot > equals)
        return fail(-EINVAL, "\"%s\" is not provider.NAME=value", option);
    size_t lengths[] = {(size_t)(dot - option), (size_t)(equals - dot - 1), strlen(equals + 1)};
    const char *parts[] = {text_trim(option, &lengths[0]), text_trim(dot + 1, &lengths[1]),
                           text_trim(equals + 1, &lengths[2])};
    if (!lengths[0] || !lengths[1])
        return fail(-EINVAL, "\"%s\" is not provider.NAME=value", option);
    char *end = option;
    for (size_t i = 0; i < 3; i++) {
        memmove(end, parts[i], lengths[i]);
        end += lengths[i];
        *end++ = ".="[i];
    }
    for (size_t i = 0; i < lengths[0]; i++)
        option[i] = (char)tolower((unsigned char)option[i]);
    return 0;
}

static int parse_provider_options(struct settings *settings, char *text)
{
    settings->provider_options = text_split(text, ";\n");
    if (!settings->provider_options)
        return fail_memory();
    int status = 0;
    for (char **option = settings->provider_options; *option && !status; option++)
        status = tidy_option(*option);
    return status;
}

static int parse_peer_timeout(struct settings *settings, char *text)
{
    static const struct text_unit units[] = {{"", 1}, {"ms", 1}, {"s", 1000}, {NULL, 0}};
    uint64_t milliseconds;
    if (!text_to_number(text, units, &milliseconds) || !milliseconds || milliseconds > INT_MAX)
        return fail(-EINVAL, "use 1 to %d milliseconds, or whole seconds as in 10s", INT_MAX);
    settings->peer_timeout_ms = (int)milliseconds;
    return 0;
}

static int parse_size(const char *text, uint64_t *size)
{
    static const struct text_unit units[] = {
        {"", 1},         {"b", 1},         {"k", 1 << 10}, {"kb", 1 << 10}, {"kib", 1 << 10}, {"m", 1 << 20},
        {"mb", 1 << 20}, {"mib", 1 << 20}, {"g", 1 << 30}, {"gb", 1 << 30}, {"gib", 1 << 30}, {NULL, 0}};
    if (!text_to_number(text, units, size))
        return fail(-EINVAL, "use a whole number of bytes below 2^64, with K, M or G if you like");
    return 0;
}

static int parse_rendezvous(struct settings *settings, char *text)
{
    return is(text, "auto") ? 0 : parse_size(text, &settings->rendezvous_threshold);
}

static int parse_unexpected(struct settings *settings, char *text)
{
    int status = parse_size(text, &settings->unexpected_limit);
    if (!status && settings->unexpected_limit < UNEXPECTED_LIMIT_MIN)
        return fail(-EINVAL, "the least is %" PRIu64 "K", UNEXPECTED_LIMIT_MIN >> 10);
    return status;
}

/* XFER_KEY has been read by now. */
static int parse_require(struct settings *settings, char *text)
{
    char **words = is(text, "none") ? NULL : text_split(text, ", \t\r\n");
    if (!words)
        return is(text, "none") ? 0 : fail_memory();
    bool valid = *words;
    for (char **word = words; *word; word++) {
        unsigned bit = is(*word, "rdma")        ? REQUIRE_RDMA
                       : is(*word, "gpudirect") ? REQUIRE_GPUDIRECT
                       : is(*word, "key")       ? REQUIRE_KEY
                                                : 0;
        settings->required |= bit;
        valid &= bit != 0;
    }
    free(words);
    if (!valid)
        return fail(-EINVAL, "use none, or any of rdma, gpudirect and key");
    if (settings->required & REQUIRE_KEY && settings->key_mode != KEY_SET)
        return fail(-EINVAL, "it requires a key, and XFER_KEY gives none");
    return 0;
}

static int parse_ports(struct settings *settings, char *text)
{
    static const struct text_unit plain[] = {{"", 1}, {NULL, 0}};
    if (is(text, "any"))
        return 0;
    uint64_t low = 0, high = 0;
    char *dash = strchr(text, '-');
    if (dash)
        *dash = '\0';
    bool valid = text_to_number(text, plain, &low) && text_to_number(dash ? dash + 1 : text, plain, &high);
    if (dash)
        *dash = '-';
    if (!valid || !low || low > high || high > UINT16_MAX)
        return fail(-EINVAL, "use LOW-HIGH, as in 20000-20099, with ports from 1 to 65535");
    settings->ports = (struct port_range){(uint16_t)low, (uint16_t)high};
    return 0;
}

static int parse_advertise(struct settings *settings, char *text)
{
    int status = *text ? host_parse(text, &settings->advertise) : 0;
    if (!status && (is(settings->advertise.host, "0.0.0.0") || is(settings->advertise.host, "::")))
        return fail(-EINVAL, "use the host at which others reach this one, with :PORT if you like");
    return status;
}

static int use_topology(struct settings *settings, const char *path)
{
    settings->topology = strdup(path);
    return settings->topology ? 0 : fail_memory();
}

static int parse_topology(struct settings *settings, char *text)
{
    if (is(text, "auto") || is(text, "none"))
        return 0;
    return access(text, R_OK) ? fail(-EINVAL, "use auto, none, or a file that can be read")
                              : use_topology(settings, text);
}

static int parse_memory_kinds(struct settings *settings, char *text)
{
    char **words = text_split(text, ", \t\r\n");
    if (!words)
        return fail_memory();
    bool valid = *words;
    for (char **word = words; *word; word++) {
        unsigned bits = is(*word, "all") || is(*word, "auto") ? ~0U : 0;
        for (unsigned kind = 0; kind < MEMORY_KINDS; kind++)
            bits |= (unsigned)is(*word, memory_kinds[kind].name) << kind;
        settings->memory_kinds |= bits;
        valid &= bits != 0;
    }
    free(words);
    return valid ? 0 : fail(-EINVAL, "use all, or any of host, cuda and rocm");
}

static int parse_workers(struct settings *settings, char *text)
{
    static const struct text_unit units[] = {{"", 1}, {NULL, 0}};
    uint64_t count = 0;
    if (!is(text, "auto") && (!text_to_number(text, units, &count) || !count || count > WORKERS_MAX))
        return fail(-EINVAL, "use auto, or a number from 1 to %d", WORKERS_MAX);
    settings->workers = (unsigned)count;
    return 0;
}

static const struct definition {
    const char *variable, *field, *fallback;
    int (*parse)(struct settings *settings, char *text);
} definitions[SETTING_COUNT] = {
    [SETTING_PROVIDERS] = {"XFER_PROVIDERS", "providers", "all", parse_providers},
    [SETTING_DEVICES] = {"XFER_DEVICES", "devices", "all", parse_devices},
    [SETTING_RMA] = {"XFER_RMA", "rma", "auto", parse_rma},
    [SETTING_KEY] = {"XFER_KEY", "key", "", parse_key},
    [SETTING_LOG] = {"XFER_LOG", "log", "none", parse_log},
    [SETTING_DIRECTORY] = {"XFER_DIRECTORY", "directory", "none", parse_directory},
    [SETTING_PROVIDER_OPTIONS] = {"XFER_PROVIDER_OPTIONS", "provider_options", "", parse_provider_options},
    [SETTING_PEER_TIMEOUT] = {"XFER_PEER_TIMEOUT", "peer_timeout_ms", "10s", parse_peer_timeout},
    [SETTING_RENDEZVOUS] = {"XFER_RENDEZVOUS", "rendezvous_threshold", "auto", parse_rendezvous},
    [SETTING_UNEXPECTED] = {"XFER_UNEXPECTED", "unexpected_limit", "4M", parse_unexpected},
    [SETTING_REQUIRE] = {"XFER_REQUIRE", "require", "none", parse_require},
    [SETTING_PORTS] = {"XFER_PORTS", "ports", "any", parse_ports},
    [SETTING_ADVERTISE] = {"XFER_ADVERTISE", "advertise", "", parse_advertise},
    [SETTING_TOPOLOGY] = {"XFER_TOPOLOGY", "topology", "auto", parse_topology},
    [SETTING_MEMORY_KINDS] = {"XFER_MEMORY_KINDS", "flags", "all", parse_memory_kinds},
    [SETTING_WORKERS] = {"XFER_WORKERS", "workers", "auto", parse_workers},
};

/* The value in "NAME=value", if the entry has this name. */
static const char *value_in(const char *entry, const char *variable)
{
    size_t length = strlen(variable);
    return strncmp(entry, variable, length) == 0 && entry[length] == '=' ? entry + length + 1 : NULL;
}

static const char *look_up(char *const *environment, const char *variable)
{
    const char *value = NULL;
    for (; environment && *environment && !value; environment++)
        value = value_in(*environment, variable);
    return value;
}

static int read_setting(struct settings *settings, enum setting_id id, const char *configured,
                        char *const *environment)
{
    const struct definition *definition = &definitions[id];
    const char *texts[] = {
        [ORIGIN_DEFAULT] = id == SETTING_LOG && settings->log.sink ? "warn" : definition->fallback,
        [ORIGIN_ENVIRONMENT] = look_up(environment, definition->variable),
        [ORIGIN_CONFIG] = configured,
    };
    struct setting_source *source = &settings->sources[id];
    source->variable = definition->variable;
    for (source->origin = ORIGIN_CONFIG;; source->origin--) {
        const char *text = texts[source->origin] ? texts[source->origin] : "";
        size_t length = strlen(text);
        text = text_trim(text, &length);
        if (length || source->origin == ORIGIN_DEFAULT) {
            source->text = strndup(text, length);
            break;
        }
    }
    if (!source->text)
        return fail_memory();
    int status = definition->parse(settings, source->text);
    if (status != -EINVAL)
        return status;
    if (source->origin == ORIGIN_CONFIG)
        return fail(status, "xfer_config.%s (%s) is \"%.200s\": %s", definition->field, definition->variable,
                    source->text, xfer_error());
    return fail(status, "%s is \"%.200s\": %s", definition->variable, source->text, xfer_error());
}

/* Numbers in the config go through their variable's parser, so that both have the same limits. */
static int read_settings(struct settings *settings, const xfer_config *config, char *const *environment)
{
    char timeout[24] = "", rendezvous[24] = "", unexpected[24] = "";
    if (config->peer_timeout_ms)
        snprintf(timeout, sizeof timeout, "%d", config->peer_timeout_ms);
    if (config->rendezvous_threshold)
        snprintf(rendezvous, sizeof rendezvous, "%" PRIu64, config->rendezvous_threshold);
    if (config->unexpected_limit)
        snprintf(unexpected, sizeof unexpected, "%" PRIu64, config->unexpected_limit);
    const char *configured[SETTING_COUNT] = {
        [SETTING_PROVIDERS] = config->providers,
        [SETTING_DEVICES] = config->devices,
        [SETTING_RMA] = config->rma,
        [SETTING_KEY] = config->key,
        [SETTING_LOG] = config->log,
        [SETTING_DIRECTORY] = config->directory,
        [SETTING_PROVIDER_OPTIONS] = config->provider_options,
        [SETTING_PEER_TIMEOUT] = timeout,
        [SETTING_RENDEZVOUS] = rendezvous,
        [SETTING_UNEXPECTED] = unexpected,
        [SETTING_REQUIRE] = config->require,
        [SETTING_PORTS] = config->ports,
        [SETTING_ADVERTISE] = config->advertise,
        [SETTING_TOPOLOGY] = config->topology,
        [SETTING_MEMORY_KINDS] = config->flags & XFER_HOST_MEMORY ? "host" : NULL,
        [SETTING_WORKERS] = config->workers,
    };
    int status = 0;
    for (enum setting_id id = 0; id < SETTING_COUNT && !status; id++)
        status = read_setting(settings, id, configured[id], environment);
    /* Cloud images set it for every process. It is not ours, so a bad one does not fail the open. */
    const char *of_nccl = look_up(environment, "NCCL_TOPO_FILE");
    if (!status && of_nccl && *of_nccl && is(settings->sources[SETTING_TOPOLOGY].text, "auto"))
        status = use_topology(settings, of_nccl);
    return status;
}

static int read_name(struct settings *settings, const char *name)
{
    static atomic_uint unnamed;
    settings->named = name && *name;
    if (!settings->named) {
        char host[HOST_NAME_MAX + 1] = "";
        gethostname(host, sizeof host - 1);
        snprintf(settings->name, sizeof settings->name, "%s-%d-%u", host, (int)getpid(), unnamed++);
        return 0;
    }
    size_t length = strlen(name);
    if (length > XFER_MAX_NAME)
        return fail(-E2BIG, "the agent's name has %zu bytes, and the limit is %d", length, XFER_MAX_NAME);
    memcpy(settings->name, name, length + 1);
    return 0;
}

static int read_flags(struct settings *settings, unsigned flags)
{
    unsigned unknown = flags & ~(unsigned)(XFER_MANUAL | XFER_SINGLE_THREAD | XFER_KEEP_PEERS |
                                           XFER_NIC_ONLY | XFER_HOST_MEMORY);
    if (unknown)
        return fail(-EINVAL,
                    "xfer_config.flags has %#x: it takes XFER_MANUAL, XFER_SINGLE_THREAD, "
                    "XFER_KEEP_PEERS, XFER_NIC_ONLY and XFER_HOST_MEMORY",
                    unknown);
    settings->flags = flags & XFER_SINGLE_THREAD ? flags | XFER_MANUAL : flags;
    settings->required |= flags & XFER_NIC_ONLY ? REQUIRE_GPUDIRECT : 0;
    return 0;
}

static bool is_known(const char *entry)
{
    for (enum setting_id id = 0; id < SETTING_COUNT; id++)
        if (value_in(entry, definitions[id].variable))
            return true;
    return value_in(entry, "XFER_MODULE_PATH") || strncmp(entry, PREFIX "TEST_", strlen(PREFIX "TEST_")) == 0;
}

static void warn_of_unknown(const struct settings *settings, char *const *environment)
{
    for (; environment && *environment; environment++)
        if (strncasecmp(*environment, PREFIX, strlen(PREFIX)) == 0 && !is_known(*environment))
            log_line(&settings->log, XFER_LOG_WARN,
                     "%.*s is not a setting, and is ignored: see xfer-settings(7)",
                     (int)strcspn(*environment, "="), *environment);
}

int settings_read_from(struct settings *settings, const xfer_config *config, char *const *environment)
{
    *settings = (struct settings){
        .log = {.name = settings->name, .sink = config->on_log, .context = config->context}};
    list_init(&settings->log.node);
    int status = read_flags(settings, config->flags);
    if (!status)
        status = read_name(settings, config->name);
    if (!status)
        status = read_settings(settings, config, environment);
    if (status) {
        settings_free(settings);
        return status;
    }
    log_open(&settings->log);
    warn_of_unknown(settings, environment);
    return 0;
}

int settings_read(struct settings *settings, const xfer_config *config)
{
    process_init();
    if (sodium_init() < 0)
        return fail(-EIO, "libsodium cannot start");
    /* A setuid program must not be steered by its caller. */
    return settings_read_from(settings, config, getauxval(AT_SECURE) ? NULL : environ);
}

void settings_free(struct settings *settings)
{
    if (settings->log.node.next)
        log_close(&settings->log);
    free(settings->providers);
    free(settings->devices);
    free(settings->provider_options);
    free(settings->topology);
    for (enum setting_id id = 0; id < SETTING_COUNT; id++)
        free(settings->sources[id].text);
    sodium_memzero(settings, sizeof *settings);
}

/* An agent's settings: its config, then the environment, then the defaults. Constant once read. */
#pragma once
#include "base/host_port.h"
#include "base/log.h"
#include "base/port_range.h"
#include <stdbool.h>
#include <xfer.h>

enum rma_mode { RMA_AUTO, RMA_NATIVE, RMA_SERVED };

enum requirement { REQUIRE_RDMA = 1, REQUIRE_GPUDIRECT = 2, REQUIRE_KEY = 4 };

#define WORKERS_MAX 64
#define UNEXPECTED_LIMIT_MIN ((uint64_t)64 << 10)

enum setting_id {
    SETTING_PROVIDERS,
    SETTING_DEVICES,
    SETTING_RMA,
    SETTING_KEY,
    SETTING_LOG,
    SETTING_DIRECTORY,
    SETTING_PROVIDER_OPTIONS,
    SETTING_PEER_TIMEOUT,
    SETTING_RENDEZVOUS,
    SETTING_UNEXPECTED,
    SETTING_REQUIRE,
    SETTING_PORTS,
    SETTING_ADVERTISE,
    SETTING_TOPOLOGY,
    SETTING_MEMORY_KINDS,
    SETTING_WORKERS,
    SETTING_COUNT
};

enum setting_origin { ORIGIN_DEFAULT, ORIGIN_ENVIRONMENT, ORIGIN_CONFIG };

/* A setting's text and where it came from, for display. */
struct setting_source {
    const char *variable;
    enum setting_origin origin;
    char *text; /* never the key itself */
};

enum key_mode { KEY_UNSET, KEY_NONE, KEY_SET };

struct settings {
    char name[XFER_MAX_NAME + 1]; /* "host-pid-n" if the config has none */
    bool named;
    unsigned flags; /* XFER_SINGLE_THREAD implies XFER_MANUAL */
    enum rma_mode rma;
    unsigned required;     /* a set of enum requirement */
    unsigned memory_kinds; /* a bit for each xfer_memory whose driver may be loaded */
    int peer_timeout_ms;
    unsigned workers;              /* the agent's own thread included; 0 for the default */
    uint64_t rendezvous_threshold; /* 0 for the transport's default */
    uint64_t unexpected_limit;
    struct port_range ports;
    struct host_port advertise; /* its host is empty if it is not set, and its port 0 if none is given */
    struct log log;

    /* NULL-terminated. The first two are NULL if they allow everything. */
    char **providers, **devices;
    char **provider_options; /* "provider.NAME=value", or NULL */
    const char *directory;   /* or NULL */
    char *topology;          /* the path of a file, or NULL */
    enum key_mode key_mode;
    unsigned char key[32]; /* a hash of the text, or zeros */
    struct setting_source sources[SETTING_COUNT];
};

/* `config` must be a whole struct of this release (see sized.h). It is the first step of any use of the
 * library, so it also calls process_init, starts libsodium and opens the log. */
int settings_read(struct settings *settings, const xfer_config *config);
void settings_free(struct settings *settings);

/* The same from any environment, as "NAME=value" strings. On failure nothing is left to free. */
int settings_read_from(struct settings *settings, const xfer_config *config, char *const *environment);

/* An agent's settings: its config, then the environment, then the defaults. Constant once read. */
#pragma once
#include "base/log.h"
#include <stdbool.h>
#include <xfer.h>

enum rma_mode { RMA_AUTO, RMA_NATIVE, RMA_SERVED };

struct settings {
    char name[XFER_MAX_NAME + 1]; /* "host-pid-n" if the config has none */
    bool named;
    unsigned flags; /* XFER_SINGLE_THREAD implies XFER_MANUAL */
    enum rma_mode rma;
    int peer_timeout_ms;
    uint64_t rendezvous_threshold; /* 0 for the path's own */
    uint64_t unexpected_limit;
    struct log log;
};

/* `config` has our size. Opens the log. */
int settings_read(struct settings *settings, const xfer_config *config);
void settings_free(struct settings *settings);

/* What the files of the control side share. The reactor's lock guards whatever changes. */
#pragma once
#include "control/address.h"
#include "control/control.h"
#include "control/session/ports.h"
#include "control/reactor.h"
#include "topology/allowed.h"

struct control {
    struct control_config config;
    const struct settings *settings;
    const struct log *log;
    struct agent_address address; /* with no IP addresses */
    unsigned providers, fabrics;  /* bits, of those allowed */
    const struct directory_module *directory_module;
    struct directory *directory;

    struct reactor reactor;
    atomic_bool full;
    struct list event;
    struct list listeners, strangers;
    size_t stranger_count;
    struct list resolves, dials, sessions;
    struct map dials_by_incarnation, live_sessions;
    struct port_set ports;

    struct interfaces exported; /* those that listen on address.port */
    struct interfaces interfaces;
    uint64_t interfaces_expire;
    char host[INET6_ADDRSTRLEN];
};

/* The allowed interfaces, as of a moment ago. */
int control_interfaces(struct control *control, const struct interfaces **interfaces);
/* Fails once the control side is stopped. */
int control_check_running(const struct control *control);

struct control_event *news_new(void);
/* A status other than 0 comes with this thread's error sentence. */
void news_post(struct control *control, struct control_event *event, enum control_event_type type,
               int status);
/* Drops untaken event of one session. */
void news_drop(struct control *control, const struct session *session);

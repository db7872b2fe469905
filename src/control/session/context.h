/* The state that the files of session/ share. The reactor's lock guards whatever changes. */
#pragma once
#include "control/control.h"
#include "control/handshake/listener.h"

/* See ports.h. */
struct port_set {
    struct device_list *lists[PROVIDERS_MAX];
    struct topo *topo; /* or NULL */
    bool topo_tried;
    struct port_task *opened[PORTS_MAX];
    struct port_task *running;
    /* Set only while its waiters are told. Later requests try again, since the cause may have passed. */
    struct port_task *failed;
    struct list waiters;
};

struct control {
    struct control_config config;
    const struct settings *settings;
    const struct log *log;
    struct reactor reactor;
    struct local_agent local;
    struct provider_set providers; /* those that XFER_PROVIDERS allows */
    unsigned fabrics;              /* a bit for each that XFER_DEVICES and XFER_REQUIRE allow */
    const struct directory_module *directory_module;
    struct directory *directory;
    char host[INET6_ADDRSTRLEN];

    atomic_bool full;
    struct listeners listeners;
    struct port_set ports;
    struct list events, resolves, dials, sessions;
    struct map dials_by_incarnation, live_sessions;
    /* Tells the dials that a session has connected (status 0), or has failed before it connected. */
    void (*setup_ended)(struct control *control, uint64_t incarnation, bool dialed, int status);
};

/* For lifecycle.c. The first serves the first request of a connection that has authenticated. */
void accept_request(struct pending_set *set, const struct service *service, struct connection *connection,
                    const struct control_message *request);
void resolve_stop_all(struct control *control);

/* Opens and closes the control side, and connects its parts to each other. */
#include "control/handshake/container.h"
#include "control/handshake/export.h"
#include "control/handshake/knock.h"
#include "control/io/job.h"
#include "control/session/dial.h"
#include "control/session/ports.h"
#include "control/session/session.h"
#include "module/directory.h"
#include "module/loader.h"
#include <stdio.h>
#include <stdlib.h>

#define PUBLISH_TIMEOUT_MS 5000

static int join_directory(struct control *control)
{
    const struct settings *settings = control->settings;
    const struct module *module;
    int status = module_load("etcd", &module);
    if (status)
        return fail(status, "cannot use the directory in XFER_DIRECTORY: %s", xfer_error());
    control->directory_module = (const struct directory_module *)module;
    struct directory *directory;
    status = control->directory_module->open(settings->directory, control->log, &directory);
    if (status)
        return status;
    control->directory = directory;
    if (!settings->named)
        return 0;
    unsigned char address[XFER_ADDRESS_SIZE];
    status = control_export(control, address);
    if (status)
        return status;
    int timeout_ms =
        settings->peer_timeout_ms < PUBLISH_TIMEOUT_MS ? settings->peer_timeout_ms : PUBLISH_TIMEOUT_MS;
    return control->directory_module->publish(directory, settings->name, address, clock_deadline(timeout_ms));
}

static int start(struct control *control)
{
    int status = reactor_open(&control->reactor, control->log);
    if (!status)
        status = export_prepare(&control->local);
    if (status)
        return status;
    struct socket_address address = socket_address_of_agent(control->local.address.incarnation);
    reactor_lock(&control->reactor);
    status = listeners_add(&control->listeners, &address, (struct service){.purpose = PURPOSE_DIAL}, NULL);
    reactor_unlock(&control->reactor);
    return !status && control->settings->directory ? join_directory(control) : status;
}

int control_open(const struct control_config *config, struct control **opened)
{
    const struct settings *settings = config->settings;
    uint64_t host;
    int status = policy_check(settings);
    if (!status)
        status = devices_check(settings);
    if (!status)
        status = address_host_id(&host);
    if (status)
        return status;
    struct control *control = calloc(1, sizeof *control);
    if (!control)
        return fail_memory();
    control->config = *config;
    control->settings = settings;
    control->log = &settings->log;
    control->providers = policy_providers(settings);
    control->fabrics =
        devices_fabrics(settings) & ~(settings->required & REQUIRE_RDMA ? 1U << FABRIC_TCP : 0);
    control->setup_ended = dial_setup_ended;
    control->listeners.pending.local = &control->local;
    control->listeners.pending.authenticated = accept_request;
    control->local.reactor = &control->reactor;
    control->local.settings = settings;
    control->local.address.host = host;
    while (!control->local.address.incarnation)
        randombytes_buf(&control->local.address.incarnation, sizeof control->local.address.incarnation);
    randombytes_buf(control->local.address.secret, sizeof control->local.address.secret);
    list_init(&control->events);
    control->listeners.socket_file = -1;
    list_init(&control->listeners.offers);
    list_init(&control->listeners.sockets);
    list_init(&control->listeners.pending.connections);
    list_init(&control->resolves);
    list_init(&control->dials);
    list_init(&control->sessions);
    list_init(&control->ports.waiters);
    map_init(&control->dials_by_incarnation);
    map_init(&control->live_sessions);

    status = start(control);
    if (status) {
        char cause[ERROR_MAX];
        snprintf(cause, sizeof cause, "%s", xfer_error());
        control_stop(control);
        control_close(control);
        return fail(status, "%s", cause);
    }
    *opened = control;
    return 0;
}

void control_stop(struct control *control)
{
    reactor_stop(&control->reactor);
    reactor_lock(&control->reactor);
    knocks_close(&control->listeners);
    container_close(&control->listeners);
    listeners_close(&control->listeners);
    resolve_stop_all(control);
    dial_stop_all(control);
    LIST_EACH (session, &control->sessions, struct control_session, node)
        session_close_sockets(session);
    reactor_unlock(&control->reactor);
    if (control->directory)
        control->directory_module->stop(control->directory);
}

void control_close(struct control *control)
{
    jobs_finish(&control->reactor);
    if (control->directory)
        control->directory_module->close(control->directory);
    LIST_EACH (session, &control->sessions, struct control_session, node)
        session_destroy(session);
    LIST_EACH (event, &control->events, struct control_event, node)
        control_event_free(event);
    port_set_close(&control->ports);
    map_free(&control->dials_by_incarnation);
    map_free(&control->live_sessions);
    reactor_close(&control->reactor);
    sodium_memzero(&control->local.address, sizeof control->local.address);
    free(control);
}

void control_set_full(struct control *control, bool full)
{
    atomic_store(&control->full, full);
}

uint64_t control_incarnation(const struct control *control)
{
    return control->local.address.incarnation;
}

const char *control_host(struct control *control)
{
    const struct interfaces *interfaces;
    reactor_lock(&control->reactor);
    if (!*control->host && control->local.advertised.count)
        ip_text(&control->local.advertised.at[0].ip, control->host);
    if (!*control->host && local_interfaces(&control->local, &interfaces) == 0 && interfaces->count)
        ip_text(&interfaces->at[0].ip, control->host);
    const char *host = *control->host ? control->host : "127.0.0.1";
    reactor_unlock(&control->reactor);
    return host;
}

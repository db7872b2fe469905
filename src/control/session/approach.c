/* Picks the socket addresses that a dial tries. */
#include "control/session/approach.h"
#include "base/text.h"
#include "control/handshake/container.h"
#include "control/handshake/knock.h"
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* How long to wait for the answer to a knock, if there is another way to try and if there is none. */
#define KNOCK_TIME SECOND
#define LAST_KNOCK_TIME (5 * SECOND)

enum locality { IN_OUR_SUBNET, ROUTED, OUR_OWN };

/* An IP that this host has too, such as loopback or docker0's, leads back here, so it is the last resort. */
static enum locality locality_of(const struct ip *ip, const struct interfaces *interfaces)
{
    enum locality locality = ip_is_loopback(ip) ? OUR_OWN : ROUTED;
    for (const struct interface *each = interfaces->at; each < interfaces->at + interfaces->count; each++) {
        if (ip_equal(&each->ip, ip))
            return OUR_OWN;
        if (locality == ROUTED && ip_share_prefix(&each->ip, ip, each->prefix))
            locality = IN_OUR_SUBNET;
    }
    return locality;
}

/* The listener's port is known to be open, and may be the only one. It comes second if the agent names
 * another IP address first, since UCX and libfabric can follow only a direct route. */
static void add_listener(struct connector *connector, const struct remote_listener *via)
{
    struct targets *targets = &connector->targets;
    struct ip first = targets->count ? ip_of(&targets->at[0].any) : via->ip;
    size_t place = !ip_equal(&first, &via->ip);
    memmove(&targets->at[place + 1], &targets->at[place], (targets->count++ - place) * sizeof *targets->at);
    targets->at[place] = ip_with_port(&via->ip, via->port);
    connector->balanced = 1U << place;
}

_Static_assert(TARGETS_MAX > IP_LIST_MAX, "there is room for the listener");

static int aim_over_tcp(struct connector *connector, const struct remote_listener *via)
{
    const struct agent_address *address = connector->agent;
    struct targets *targets = &connector->targets;
    const struct interfaces *interfaces;
    int status = local_interfaces(connector->local, &interfaces);
    if (status)
        return status;
    for (enum locality wanted = IN_OUR_SUBNET; wanted <= (targets->count || via->port ? ROUTED : OUR_OWN);
         wanted++)
        for (size_t i = 0; i < address->ips.count; i++)
            if (locality_of(&address->ips.at[i], interfaces) == wanted)
                targets->at[targets->count++] = ip_with_port(&address->ips.at[i], address->port);
    if (via->port)
        add_listener(connector, via);
    if (!targets->count)
        return fail(-EHOSTUNREACH,
                    "the agent is on another host, and none of its allowed devices (XFER_DEVICES) "
                    "has an IP address");
    return 0;
}

void approach_begin(struct approach *approach, const struct connector *connector,
                    const struct remote_listener *via)
{
    uint64_t ours = connector->local->address.host, theirs = connector->agent->host;
    bool may_share =
        ours != theirs && address_same_machine(ours, theirs) && container_allows_shm(connector->local);
    *approach = (struct approach){may_share ? APPROACH_PROCESS : APPROACH_ADDRESS, .file = -1};
    if (via)
        approach->via = *via;
}

bool approach_is_by_file(const struct approach *approach)
{
    return approach->way == APPROACH_PROCESS || approach->way == APPROACH_FOLDER;
}

bool approach_may_knock(const struct approach *approach)
{
    return approach->way == APPROACH_ASK && !approach->knock;
}

void approach_knock_instead(struct approach *approach)
{
    approach->way = APPROACH_KNOCK;
    approach->is_unreached = true;
}

/* Returns whether to wait on. */
static bool await_knock_answer(struct approach *approach, const struct agent_address *agent)
{
    bool has_no_network = !approach->via.port && (!agent->ips.count || ip_is_loopback(agent->ips.at));
    if (!approach->knock && (has_no_network || approach->is_unreached)) {
        approach->knock = knock(agent);
        approach->knock_ends = clock_now() + (has_no_network ? LAST_KNOCK_TIME : KNOCK_TIME);
    }
    if (approach->knock)
        approach->file = knock_take_answer(agent, approach->knock);
    if (approach->file < 0 && clock_now() < approach->knock_ends)
        return true;
    approach->way = approach->file < 0 ? APPROACH_ASK : APPROACH_FOLDER;
    return false;
}

int approach_aim(struct approach *approach, struct connector *connector)
{
    if (approach->way == APPROACH_PROCESS && approach->file < 0)
        approach->file = container_find_in_processes(connector->local, connector->agent);
    if (approach->way == APPROACH_PROCESS && approach->file < 0)
        approach->way = APPROACH_KNOCK;
    if (approach->way == APPROACH_KNOCK && await_knock_answer(approach, connector->agent))
        return -EAGAIN;
    connector->targets.count = connector->balanced = 0;
    if (!approach_is_by_file(approach) && connector->agent->host != connector->local->address.host)
        return aim_over_tcp(connector, &approach->via);
    connector->targets.at[connector->targets.count++] =
        approach_is_by_file(approach) ? container_socket_address(approach->file)
                                      : socket_address_of_agent(connector->agent->incarnation);
    return 0;
}

void approach_answered(struct approach *approach, struct connector *connector,
                       const struct control_message *response)
{
    approach->way = APPROACH_FOLDER;
    if (response->type == CTL_FOLDER)
        approach->file = container_take_offer(connector->agent, connector->local->address.incarnation,
                                              folder_open(response->folder));
    if (approach->file < 0) {
        error_set("%s", response->type == CTL_ABORT ? response->reason.text : "its socket cannot be opened");
        approach_failed(approach, connector);
        return;
    }
    approach->offer = connector->connection;
    connector->connection = NULL;
    connection_stop_reading(approach->offer);
}

void approach_failed(struct approach *approach, const struct connector *connector)
{
    approach_end(approach);
    if (!*approach->refusal && (approach->way == APPROACH_PROCESS || approach->knock))
        text_append(approach->refusal, sizeof approach->refusal, "", "%s", xfer_error());
    approach->way = approach->way == APPROACH_PROCESS ? APPROACH_KNOCK : APPROACH_ADDRESS;
    if (approach->way == APPROACH_ADDRESS)
        log_line(connector->local->reactor->log, XFER_LOG_INFO,
                 "cannot use shm with an agent in another container of this machine: %s", xfer_error());
}

void approach_end(struct approach *approach)
{
    if (approach->file >= 0)
        close(approach->file);
    connection_close(approach->offer);
    approach->file = -1;
    approach->offer = NULL;
}

/* Only the first reason is kept if there are many, since they would fill the error and push the rest out. */
void approach_explain(const struct approach *approach, const struct connector *connector)
{
    const struct targets *targets = &connector->targets;
    bool is_far = connector->agent->host != connector->local->address.host;
    size_t left_out = is_far ? connector->agent->ips.left_out : 0;
    char text[ERROR_MAX], target[SOCKET_TEXT_MAX];
    snprintf(text, sizeof text, "%s", xfer_error());
    if (targets->count > 2)
        text[strcspn(text, ";")] = '\0';
    if (*approach->refusal)
        text_append(text, sizeof text, "; ", "%s", approach->refusal);
    if (left_out)
        text_append(
            text, sizeof text, "; ",
            "its address left out %zu%s of its IP addresses, which its log names: set XFER_ADVERTISE there",
            left_out, left_out == IP_LIST_MAX ? " or more" : "");
    for (size_t i = 0; i < targets->count && targets->count > 1; i++)
        text_append(text, sizeof text, i ? ", " : "; tried ", "%s", socket_text(&targets->at[i], target));
    error_set("%s", text);
}

/* Exchanges device proposals and then link addresses with the peer, for one choice of provider and fabric. */
#include "control/session/round.h"
#include "base/text.h"
#include "control/handshake/export.h"
#include "topology/topology.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* There are two exchanges. In each, this side's message and the peer's may come in either order. */
enum round_state {
    ROUND_OUT_OF_TURN, /* not a state: it marks the transitions that are not allowed */
    ROUND_PROPOSING,
    ROUND_PROPOSAL_SENT,
    ROUND_PROPOSAL_RECEIVED,
    ROUND_PROPOSALS_EXCHANGED,
    ROUND_OPENING_PORTS,
    ROUND_LINKS_SENT,
    ROUND_LINKS_RECEIVED,
    ROUND_LINKS_EXCHANGED,
};

enum round_input { SENT_OURS, GOT_PROPOSAL, GOT_LINKS, GOT_REJECTION, PAIRED, ROUND_INPUTS };

static const enum round_state transitions[][ROUND_INPUTS] = {
    [ROUND_PROPOSING] = {[SENT_OURS] = ROUND_PROPOSAL_SENT,
                         [GOT_PROPOSAL] = ROUND_PROPOSAL_RECEIVED,
                         [GOT_REJECTION] = ROUND_PROPOSAL_RECEIVED},
    [ROUND_PROPOSAL_SENT] =
        {[GOT_PROPOSAL] = ROUND_PROPOSALS_EXCHANGED, [GOT_REJECTION] = ROUND_PROPOSALS_EXCHANGED},
    [ROUND_PROPOSAL_RECEIVED] = {[SENT_OURS] = ROUND_PROPOSALS_EXCHANGED},
    [ROUND_PROPOSALS_EXCHANGED] = {[PAIRED] = ROUND_OPENING_PORTS},
    [ROUND_OPENING_PORTS] = {[SENT_OURS] = ROUND_LINKS_SENT,
                             [GOT_LINKS] = ROUND_LINKS_RECEIVED,
                             [GOT_REJECTION] = ROUND_LINKS_RECEIVED},
    [ROUND_LINKS_SENT] = {[GOT_LINKS] = ROUND_LINKS_EXCHANGED, [GOT_REJECTION] = ROUND_LINKS_EXCHANGED},
    [ROUND_LINKS_RECEIVED] = {[SENT_OURS] = ROUND_LINKS_EXCHANGED},
    [ROUND_LINKS_EXCHANGED] = {0},
};

struct round {
    struct control_session *session;
    struct choice choice;
    struct negotiation *negotiation;
    enum round_state state;
    bool rejected;               /* by either side. The exchange is still completed, to stay in step */
    struct control_event *event; /* its links are filled in as the round goes */
    struct candidates ours, theirs;
    uint8_t devices[LINKS_MAX];   /* for each link, an index into `ours` */
    size_t next_received;         /* the link whose CTL_LINK is due */
    char versions[LINKS_MAX][64]; /* the peer's */
};

static bool on_streams(const struct round *round)
{
    return provider_is_on_streams(round->choice.provider);
}

static bool expects(const struct round *round, enum round_input input)
{
    return transitions[round->state][input] != ROUND_OUT_OF_TURN;
}

static int change_state(struct round *round, enum round_input input)
{
    if (!expects(round, input))
        return fail_out_of_turn();
    round->state = transitions[round->state][input];
    return 0;
}

void round_note_failure(struct negotiation *negotiation, const char *side, const char *text)
{
    const struct control_session *session = negotiation->session;
    struct choice choice = negotiation->choices.at[negotiation->current];
    char reason[ERROR_MAX];
    snprintf(reason, sizeof reason, "%s on %s%s: %.400s", provider_name(choice.provider),
             fabric_name(choice.fabric), side, text);
    log_line(session->control->log, XFER_LOG_INFO, "with %s, giving up %s", session->base.name, reason);
    text_append(negotiation->reasons, sizeof negotiation->reasons, "; ", "%s", reason);
}

/* Both sides often fail for the same reason. It is noted once, because an error has little room. */
static void note_rejection(struct round *round, const char *side, const char *text)
{
    if (!round->rejected || !strstr(round->negotiation->reasons, text))
        round_note_failure(round->negotiation, side, text);
    round->rejected = true;
}

/* An RDMA port pins memory and takes long to open, and most processes use few of a host's NICs. So of many
 * links only two open at once: the first and the last, which are the least likely to fail together. */
static size_t next_early_link(const struct round *round, size_t link)
{
    size_t last = round->event->link_count - 1;
    return round->choice.fabric != FABRIC_TCP && link < last ? last : link + 1;
}

int negotiation_keep_link(struct negotiation *negotiation, const struct ctl_link *link,
                          struct link_plan *plan)
{
    struct kept_address *address = malloc(sizeof *address + link->address_length);
    if (!address)
        return fail_memory();
    list_append(&negotiation->addresses, &address->node);
    plan->remote_token = link->token;
    plan->address_length = link->address_length;
    plan->address = memcpy(address->bytes, link->address, link->address_length);
    return 0;
}

static int receive_link(struct round *round, const struct ctl_link *link)
{
    int status = negotiation_keep_link(round->negotiation, link, &round->event->links[round->next_received]);
    if (status)
        return status;
    memcpy(round->versions[round->next_received], link->version, sizeof link->version);
    round->next_received = next_early_link(round, round->next_received);
    return round->next_received == round->event->link_count ? change_state(round, GOT_LINKS) : 0;
}

int round_receive(struct round *round, const struct control_message *message)
{
    if (message->type == CTL_PROPOSAL && expects(round, GOT_PROPOSAL)) {
        round->theirs = message->candidates;
        return change_state(round, GOT_PROPOSAL);
    }
    if (message->type == CTL_REJECT && expects(round, GOT_REJECTION)) {
        note_rejection(round, ", there", message->reason.text);
        return change_state(round, GOT_REJECTION);
    }
    return message->type == CTL_LINK && expects(round, GOT_LINKS) ? receive_link(round, &message->link)
                                                                  : fail_out_of_turn();
}

/* An agent that dials itself receives its own messages. */
static int send_message(struct round *round, const struct control_message *message)
{
    if (round->session->base.self)
        return round_receive(round, message);
    session_send_message(round->session, message);
    return 0;
}

static int send_proposal(struct round *round)
{
    struct control *control = round->session->control;
    struct control_sockets *sockets = round->session->sockets;
    const struct device_list *list;
    const struct interfaces *interfaces;
    if (sockets && round->choice.fabric == FABRIC_TCP && !on_streams(round) &&
        !control_sockets_have_direct_route(sockets))
        return fail(-EHOSTUNREACH, "it cannot pass NAT, a published port or a tunnel, as only tcp can");
    int status = port_set_devices(control, round->choice.provider, &round->negotiation->waiter, &list);
    if (!status && (sockets || round->choice.fabric != FABRIC_TCP))
        status = port_set_topology(control, &round->negotiation->waiter);
    if (!status)
        status = local_interfaces(&control->local, &interfaces);
    if (status)
        return status;
    /* A provider's list is made once, and is bounded. The tcp provider serves any interface. */
    if (on_streams(round))
        candidates_interfaces(&round->ours, control->settings->devices, interfaces);
    else
        candidates_make(&round->ours, round->choice.fabric, list->at, list->count, control->settings->devices,
                        interfaces);
    if (sockets)
        control_sockets_mark(sockets, &round->ours, !on_streams(round));
    if (control->ports.topo)
        candidates_grade(&round->ours, control->ports.topo);
    if (round->ours.count)
        return send_message(round,
                            &(struct control_message){.type = CTL_PROPOSAL, .candidates = round->ours});
    char names[ERROR_MAX / 4] = "";
    for (size_t i = 0; i < list->count; i++)
        text_append(names, sizeof names, ", ", "%s", list->at[i].name);
    return fail(-ENODEV, "none of its devices (%s) is of that kind, up and allowed by XFER_DEVICES", names);
}

static int pair_proposals(struct round *round)
{
    const struct control_session *session = round->session;
    bool dialed = session->base.dialed, one_host = !session->sockets;
    struct pair pairs[LINKS_MAX];
    size_t count = pair_devices(round->choice.fabric, dialed ? &round->ours : &round->theirs,
                                dialed ? &round->theirs : &round->ours, one_host, pairs,
                                session->base.self || on_streams(round) ? 1 : LINKS_MAX);
    for (size_t i = 0; i < count; i++) {
        round->devices[i] = dialed ? pairs[i].dialer : pairs[i].acceptor;
        round->event->links[i].standby = pairs[i].standby;
    }
    round->event->link_count = count;
    if (count) {
        round->negotiation->route = round->ours.devices[*round->devices].reached;
        round->negotiation->their_ip = round->theirs.devices[dialed ? pairs->acceptor : pairs->dialer].ip;
        return change_state(round, PAIRED);
    }
    char ours[ERROR_MAX / 4], theirs[ERROR_MAX / 4];
    return fail(-EHOSTUNREACH,
                "the allowed devices (XFER_DEVICES) share no network that answers: %s here, and %s there",
                candidates_describe(&round->ours, ours, sizeof ours),
                candidates_describe(&round->theirs, theirs, sizeof theirs));
}

static int open_ports(struct round *round)
{
    struct control *control = round->session->control;
    for (size_t i = 0; i < round->event->link_count; i = next_early_link(round, i)) {
        const struct candidate *candidate = &round->ours.devices[round->devices[i]];
        struct provider_device device = {.fabric = round->choice.fabric};
        memcpy(device.name, candidate->name, sizeof device.name);
        struct port **port = &round->event->links[i].port;
        int status = port_set_open(control, round->choice.provider, &device, &candidate->ip,
                                   &round->negotiation->waiter, port);
        if (status)
            return status;
        if (control->settings->rma == RMA_NATIVE && !(*port)->traits.rma_max)
            return fail(-ENOTSUP, "XFER_RMA is native, which %s lacks", device.name);
    }
    return 0;
}

/* Between hosts, streams follow a control socket. On one host that is a unix socket. */
struct connector negotiation_aim(const struct negotiation *negotiation, uint16_t port)
{
    struct control_session *session = negotiation->session;
    struct connector aimed = {.local = &session->control->local, .agent = &session->peer};
    if (session->sockets)
        control_sockets_aim(session->sockets, negotiation->route, &aimed);
    else
        aimed.targets = (struct targets){1, {ip_with_port(&negotiation->their_ip, port)}};
    return aimed;
}

/* The acceptor's CTL_LINK names its TCP port. */
static int dial_streams(struct round *round)
{
    const struct link_plan *plan = round->event->links;
    uint16_t port;
    if (round->state != ROUND_LINKS_RECEIVED)
        return -EINPROGRESS;
    if (round->rejected)
        return 0;
    if (plan->address_length != sizeof port)
        return fail_out_of_turn();
    memcpy(&port, plan->address, sizeof port);
    struct connector aimed = negotiation_aim(round->negotiation, port);
    return streams_dial(&round->negotiation->streams, &aimed, plan->remote_token,
                        &round->negotiation->waiter);
}

/* The dialer sends its CTL_LINK last, which tells the acceptor that both streams are in place. */
static int send_stream_link(struct round *round)
{
    const struct session *base = &round->session->base;
    struct control *control = round->session->control;
    struct streams *streams = &round->negotiation->streams;
    int status = base->self     ? socket_pair(streams->fds)
                 : base->dialed ? dial_streams(round)
                                : export_open_port(&control->listeners);
    if (status)
        return status;
    const uint16_t *port = &control->local.address.port;
    struct control_message message = {CTL_LINK, .link.address_length = sizeof *port};
    randombytes_buf(&message.link.token, sizeof message.link.token);
    round->event->links->local_token = message.link.token;
    streams->token = base->dialed ? 0 : message.link.token;
    memcpy(message.link.address, port, sizeof *port);
    return send_message(round, &message);
}

static int lend_streams(struct round *round)
{
    struct negotiation *negotiation = round->negotiation;
    round->event->links->address = (unsigned char *)&negotiation->lent;
    round->event->links->address_length = sizeof negotiation->lent;
    return streams_lend(&negotiation->streams, round->session->base.dialed, &negotiation->lent);
}

static int send_links(struct round *round)
{
    int status = open_ports(round);
    if (!status && on_streams(round))
        return send_stream_link(round);
    for (size_t i = 0; i < round->event->link_count && !status; i = next_early_link(round, i)) {
        struct link_plan *plan = &round->event->links[i];
        const struct provider_traits *traits = &plan->port->traits;
        randombytes_buf(&plan->local_token, sizeof plan->local_token);
        struct control_message message = {
            .type = CTL_LINK,
            .link = {.token = plan->local_token, .address_length = (uint32_t)traits->address_length}};
        snprintf(message.link.version, sizeof message.link.version, "%s", traits->version);
        memcpy(message.link.address, traits->address, traits->address_length);
        status = send_message(round, &message);
    }
    return status;
}

static int compare_versions(const struct round *round)
{
    for (size_t i = 0; i < round->event->link_count; i = next_early_link(round, i)) {
        const struct port *port = round->event->links[i].port;
        const char *ours = port->traits.version;
        if (strcmp(ours, round->versions[i]) != 0 &&
            !(port->provider->can_talk && port->provider->can_talk(ours, round->versions[i])))
            return fail(-ENOTSUP, "its version is %s here and %s there", ours, round->versions[i]);
    }
    return 0;
}

/* Sends this side's part of the current exchange, or a rejection, unless it must wait for a provider. */
static void send_ours(struct round *round)
{
    int status = round->state < ROUND_OPENING_PORTS ? send_proposal(round) : send_links(round);
    if (status == -EINPROGRESS)
        return;
    if (status) {
        struct control_message rejection = control_message_of_error(CTL_REJECT, status);
        note_rejection(round, ", here", rejection.reason.text);
        send_message(round, &rejection);
    }
    change_state(round, SENT_OURS);
}

enum round_outcome round_advance(struct round *round)
{
    for (;;) {
        if (expects(round, SENT_OURS))
            send_ours(round);
        bool last = round->state == ROUND_LINKS_EXCHANGED;
        if (!last && round->state != ROUND_PROPOSALS_EXCHANGED)
            return ROUND_WAITING;
        if (round->rejected)
            return ROUND_FAILED;
        if ((!last               ? pair_proposals(round)
             : on_streams(round) ? lend_streams(round)
                                 : compare_versions(round)) != 0) {
            round_note_failure(round->negotiation, "", xfer_error());
            return ROUND_FAILED;
        }
        if (last)
            return ROUND_AGREED;
    }
}

int round_begin(struct negotiation *negotiation)
{
    struct round *round = negotiation->round = calloc(1, sizeof *round);
    if (!round || !(round->event = calloc(1, sizeof(struct control_event))))
        return fail_memory();
    round->negotiation = negotiation;
    round->session = negotiation->session;
    round->choice = negotiation->choices.at[negotiation->current];
    round->state = ROUND_PROPOSING;
    return 0;
}

/* A bit for each control socket that shares its route with a link. If all of these are silent the peer is
 * lost, even if another network still reaches it. A link with no socket of its own makes them all count. */
static uint32_t sockets_of_links(const struct round *round)
{
    uint32_t bits = 0;
    for (size_t i = 0; i < round->event->link_count; i++) {
        uint8_t number = round->ours.devices[round->devices[i]].reached;
        bits |= number ? (uint32_t)1 << (number - 1) : UINT32_MAX;
    }
    return bits;
}

static void describe_late_link(const struct round *round, size_t link)
{
    const struct port_set *ports = &round->session->control->ports;
    const char *name = round->ours.devices[round->devices[link]].name;
    struct link_plan *plan = &round->event->links[link];
    plan->device = ports->lists[round->choice.provider]->at;
    while (plan->device->fabric != round->choice.fabric || strcmp(plan->device->name, name) != 0)
        plan->device++;
    plan->nic = ports->topo ? topo_find_nic(ports->topo, name) : NULL;
}

struct control_event *round_finish(struct negotiation *negotiation)
{
    struct round *round = negotiation->round;
    struct control_event *event = round->event;
    for (size_t i = 0; i < event->link_count; i++)
        if (!event->links[i].port)
            describe_late_link(round, i);
    if (round->session->sockets)
        control_sockets_require(round->session->sockets, sockets_of_links(round));
    round->event = NULL;
    round_end(negotiation);
    return event;
}

void round_end(struct negotiation *negotiation)
{
    list_remove(&negotiation->waiter.node);
    streams_stop(&negotiation->streams);
    if (negotiation->round)
        control_event_free(negotiation->round->event);
    free(negotiation->round);
    negotiation->round = NULL;
}

#include "control/negotiate.h"
#include "base/text.h"
#include "control/lifeline.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* Enough to load a provider, open a port and connect it. */
#define PROVIDER_FDS 32
/* Long enough for TCP to repeat a lost SYN. */
#define STALL_PATIENCE_MS 2500

enum stage { STAGE_OFFERS, STAGE_LINKS };

struct round {
    struct session_state *state;
    struct port_waiter waiter;
    struct control_event *event; /* its links are filled in as the round goes */
    enum stage stage;
    bool sent, received; /* in this stage */
    bool failed;
    struct offer ours, theirs;
    uint8_t devices[LINKS_MAX]; /* of our offer */
    size_t links_received;
    char versions[LINKS_MAX][64]; /* the peer's */
};

struct kept_address {
    struct list node;
    unsigned char bytes[];
};

static const struct choice *choice_of(const struct session_state *state)
{
    return &policy_choices[state->choice];
}

static unsigned next_choice(const struct session_state *state, unsigned from)
{
    const struct control *control = state->control;
    return policy_next(from, control->providers & state->providers, control->fabrics & state->fabrics);
}

static bool on_one_host(const struct session_state *state)
{
    return !state->connection || state->connection->local;
}

int negotiation_check(const struct session_state *state)
{
    if (next_choice(state, 0) < CHOICE_COUNT)
        return 0;
    char ours[32], theirs[32];
    const char *shm = "";
    if (state->control->providers & state->providers & 1U << PROVIDER_SHM)
        shm = on_one_host(state) ? ", and shm needs one user" : ", and shm needs one host";
    return fail(-ENOTSUP, "no provider in common with %s: XFER_PROVIDERS allows %s here and %s there%s",
                state->session.name, policy_describe(state->control->providers, ours, sizeof ours),
                policy_describe(state->providers, theirs, sizeof theirs), shm);
}

static void note_reason(struct session_state *state, const char *side, const char *text)
{
    char reason[ERROR_MAX];
    snprintf(reason, sizeof reason, "%s on %s%s: %.400s", provider_names[choice_of(state)->provider],
             fabric_name(choice_of(state)->fabric), side, text);
    log_line(state->control->log, XFER_LOG_INFO, "with %s, giving up %s", state->session.name, reason);
    text_append(state->reasons, sizeof state->reasons, "; ", "%s", reason);
}

static int take_link(struct round *round, const struct step_link *link)
{
    struct kept_address *address = malloc(sizeof *address + link->address_length);
    if (!address)
        return fail_memory();
    list_append(&round->state->addresses, &address->node);
    struct link_plan *plan = &round->event->links[round->links_received];
    plan->remote_token = link->token;
    plan->address_length = link->address_length;
    plan->address = memcpy(address->bytes, link->address, link->address_length);
    memcpy(round->versions[round->links_received], link->version, sizeof link->version);
    round->received = ++round->links_received == round->event->link_count;
    return 0;
}

static int take_step(struct round *round, const struct step *step)
{
    if (!round || round->received)
        return fail(-EPROTO, "a handshake message came out of turn");
    if (step->type == STEP_LINK && round->stage == STAGE_LINKS)
        return take_link(round, &step->link);
    if (step->type == STEP_OFFER && round->stage == STAGE_OFFERS) {
        round->theirs = step->offer;
    } else if (step->type == STEP_UNABLE) {
        /* Often both fail alike, and the sentence has little room. */
        if (!round->failed || !strstr(round->state->reasons, step->reason.text))
            note_reason(round->state, ", there", step->reason.text);
        round->failed = true;
    } else {
        return fail(-EPROTO, "a handshake message came out of turn");
    }
    round->received = true;
    return 0;
}

/* An agent that dials itself hears its own steps. */
static int send_step(struct round *round, const struct step *step)
{
    if (!round->state->connection)
        return take_step(round, step);
    connection_send(round->state->connection, step, NULL);
    return 0;
}

static int send_offer(struct round *round)
{
    struct session_state *state = round->state;
    struct control *control = state->control;
    const struct device_list *list;
    const struct interfaces *interfaces;
    int status = port_set_devices(control, choice_of(state)->provider, &round->waiter, &list);
    if (!status && (!on_one_host(state) || choice_of(state)->fabric != FABRIC_TCP))
        status = port_set_topology(control, &round->waiter);
    if (!status)
        status = control_interfaces(control, &interfaces);
    if (status)
        return status;
    offer_make(&round->ours, choice_of(state)->fabric, list->at, list->count, control->settings->devices,
               interfaces);
    if (state->lifelines)
        lifelines_mark(state, &round->ours);
    if (control->ports.topo)
        offer_grade(&round->ours, control->ports.topo);
    if (round->ours.count)
        return send_step(round, &(struct step){.type = STEP_OFFER, .offer = round->ours});
    char names[ERROR_MAX / 4] = "";
    for (size_t i = 0; i < list->count; i++)
        text_append(names, sizeof names, ", ", "%s", list->at[i].name);
    return fail(-ENODEV, "none of its devices (%s) is of that kind, up and allowed by XFER_DEVICES", names);
}

static int pair_offers(struct round *round)
{
    const struct session_state *state = round->state;
    bool dialed = state->session.dialed;
    struct pair pairs[LINKS_MAX];
    size_t count = pair_devices(choice_of(state)->fabric, dialed ? &round->ours : &round->theirs,
                                dialed ? &round->theirs : &round->ours, on_one_host(state), pairs,
                                state->session.self ? 1 : LINKS_MAX);
    for (size_t i = 0; i < count; i++) {
        round->devices[i] = dialed ? pairs[i].dialer : pairs[i].acceptor;
        round->event->links[i].standby = pairs[i].standby;
    }
    round->event->link_count = count;
    if (count)
        return 0;
    char ours[ERROR_MAX / 4], theirs[ERROR_MAX / 4];
    return fail(-EHOSTUNREACH,
                "the allowed devices (XFER_DEVICES) share no network that answers: %s here, and %s there",
                offer_describe(&round->ours, ours, sizeof ours),
                offer_describe(&round->theirs, theirs, sizeof theirs));
}

static int open_ports(struct round *round)
{
    struct session_state *state = round->state;
    for (size_t i = 0; i < round->event->link_count; i++) {
        const struct offered_device *offered = &round->ours.devices[round->devices[i]];
        struct provider_device device = {.fabric = choice_of(state)->fabric};
        memcpy(device.name, offered->name, sizeof device.name);
        struct port **port = &round->event->links[i].port;
        int status = port_set_open(state->control, choice_of(state)->provider, &device, &offered->ip,
                                   &round->waiter, port);
        if (status)
            return status;
        if (state->control->settings->rma == RMA_NATIVE && !(*port)->traits.rma_max)
            return fail(-ENOTSUP, "XFER_RMA is native, which %s lacks", device.name);
    }
    return 0;
}

static int send_links(struct round *round)
{
    int status = open_ports(round);
    for (size_t i = 0; i < round->event->link_count && !status; i++) {
        struct link_plan *plan = &round->event->links[i];
        const struct provider_traits *traits = &plan->port->traits;
        randombytes_buf(&plan->local_token, sizeof plan->local_token);
        struct step step = {
            .type = STEP_LINK,
            .link = {.token = plan->local_token, .address_length = (uint32_t)traits->address_length}};
        snprintf(step.link.version, sizeof step.link.version, "%s", traits->version);
        memcpy(step.link.address, traits->address, traits->address_length);
        status = send_step(round, &step);
    }
    return status;
}

static int compare_versions(const struct round *round)
{
    for (size_t i = 0; i < round->event->link_count; i++) {
        const char *ours = round->event->links[i].port->traits.version;
        if (strcmp(ours, round->versions[i]) != 0)
            return fail(-ENOTSUP, "its version is %s here and %s there", ours, round->versions[i]);
    }
    return 0;
}

/* A peer whose links are all silent is lost, even if some other network still reaches it. */
static uint32_t lifelines_of_links(const struct round *round)
{
    uint32_t bits = 0;
    for (size_t i = 0; i < round->event->link_count; i++) {
        uint8_t number = round->ours.devices[round->devices[i]].reached;
        bits |= number ? (uint32_t)1 << (number - 1) : UINT32_MAX;
    }
    return bits;
}

static void settle(struct round *round)
{
    struct session_state *state = round->state;
    struct control_event *event = round->event;
    char devices[ERROR_MAX] = "";
    for (size_t i = 0; i < event->link_count; i++)
        text_append(devices, sizeof devices, ",", "%s%s", event->links[i].port->device.name,
                    event->links[i].standby ? " (standby)" : "");
    log_line(state->control->log, *state->reasons ? XFER_LOG_WARN : XFER_LOG_INFO,
             "connected to %s over %s on %s%s%s", state->session.name,
             provider_names[choice_of(state)->provider], devices, *state->reasons ? ", after giving up " : "",
             state->reasons);
    if (state->lifelines)
        state->lifelines->vital = lifelines_of_links(round);
    state->stalls = 0;
    state->stall_unanswered = false;
    round->event = NULL;
    negotiation_stop(state);
    session_post_plan(state, event);
}

/* Returns whether this side's part of the stage is done. */
static bool send_stage(struct round *round)
{
    int status = round->stage == STAGE_OFFERS ? send_offer(round) : send_links(round);
    if (status == -EINPROGRESS)
        return false;
    if (status) {
        struct step unable = step_of_error(STEP_UNABLE, status);
        if (!round->failed || !strstr(round->state->reasons, unable.reason.text))
            note_reason(round->state, ", here", unable.reason.text);
        round->failed = true;
        send_step(round, &unable);
    }
    return true;
}

enum outcome { ROUND_WAITS, ROUND_AGREED, ROUND_FAILED };

static enum outcome play(struct round *round)
{
    for (;; round->stage = STAGE_LINKS, round->sent = round->received = false) {
        if (!round->sent)
            round->sent = send_stage(round);
        if (!round->sent || !round->received)
            return ROUND_WAITS;
        if (round->failed)
            return ROUND_FAILED;
        if ((round->stage == STAGE_OFFERS ? pair_offers(round) : compare_versions(round)) != 0) {
            note_reason(round->state, "", xfer_error());
            return ROUND_FAILED;
        }
        if (round->stage == STAGE_LINKS)
            return ROUND_AGREED;
    }
}

static void resume(struct port_waiter *waiter);

/* Returns NULL if that was the end of the session. */
static struct round *begin_round(struct session_state *state, unsigned from)
{
    negotiation_stop(state);
    state->choice = next_choice(state, from);
    if (state->choice == CHOICE_COUNT) {
        session_fail(state, fail(state->plans_posted ? -EHOSTUNREACH : -ENOTSUP, "no path to %s: %s",
                                 state->session.name, state->reasons));
        return NULL;
    }
    struct round *round = calloc(1, sizeof *round);
    if (!round || !(round->event = news_new())) {
        free(round);
        session_abort(state, fail_memory());
        return NULL;
    }
    round->state = state;
    round->waiter.retry = resume;
    list_init(&round->waiter.node);
    return state->round = round;
}

static void advance(struct round *round)
{
    while (round) {
        enum outcome outcome = play(round);
        if (outcome == ROUND_AGREED)
            settle(round);
        if (outcome != ROUND_FAILED)
            return;
        round = begin_round(round->state, round->state->choice + 1);
    }
}

static void resume(struct port_waiter *waiter)
{
    advance(CONTAINER(waiter, struct round, waiter));
}

/* A provider that runs out of fds may abort the process, as UCX does, or stop accepting for good. */
static int check_spare_fds(const struct control *control)
{
    int fds[PROVIDER_FDS], count = 0;
    while (count < PROVIDER_FDS && (fds[count] = fcntl(control->config.wake_fd, F_DUPFD_CLOEXEC, 0)) >= 0)
        count++;
    int status = count == PROVIDER_FDS
                     ? 0
                     : fail_errno("a network link needs %d spare file descriptors (ulimit -n)", PROVIDER_FDS);
    while (count)
        close(fds[--count]);
    return status;
}

void negotiation_start(struct session_state *state)
{
    int status = check_spare_fds(state->control);
    if (status)
        session_abort(state, status);
    else
        advance(begin_round(state, 0));
}

void negotiation_receive(struct session_state *state, const struct step *step)
{
    if (step->type == STEP_STALLED) {
        state->stall_unanswered = false;
        return;
    }
    /* Both sides may give up the same links at once. */
    if (step->type == STEP_RELINK && step->reason.choice < state->choice)
        return;
    if (step->type == STEP_RELINK && !state->round) {
        note_reason(state, ", there", step->reason.text);
        advance(begin_round(state, state->choice + 1));
        return;
    }
    int status = take_step(state->round, step);
    if (status)
        session_abort(state, status);
    else
        advance(state->round);
}

void negotiation_restart(struct session_state *state, int status)
{
    struct step step = step_of_error(STEP_RELINK, status);
    step.reason.choice = state->choice;
    if (state->connection)
        connection_send(state->connection, &step, NULL);
    note_reason(state, ", here", step.reason.text);
    advance(begin_round(state, state->choice + 1));
}

/* The two sides report in turn, so a peer that is only busy is waited for however long it takes. */
void negotiation_stall(struct session_state *state)
{
    bool is_last = next_choice(state, state->choice + 1) == CHOICE_COUNT;
    int patience_ms = MAX(STALL_PATIENCE_MS, is_last ? state->control->settings->peer_timeout_ms : 0);
    if (state->stall_unanswered)
        return;
    if (++state->stalls > (unsigned)patience_ms / STALL_REPORT_MS) {
        negotiation_restart(
            state,
            fail(-EHOSTUNREACH,
                 "no link came up in %d ms, though both sides made progress: is a firewall in the way?",
                 patience_ms));
    } else if (state->connection) {
        connection_send(state->connection, &(struct step){.type = STEP_STALLED}, NULL);
        state->stall_unanswered = true;
    }
}

void negotiation_stop(struct session_state *state)
{
    if (!state->round)
        return;
    list_remove(&state->round->waiter.node);
    control_event_free(state->round->event);
    free(state->round);
    state->round = NULL;
}

void negotiation_free_addresses(struct session_state *state)
{
    LIST_EACH (address, &state->addresses, struct kept_address, node)
        free(address);
}

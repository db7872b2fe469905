/* Tries the choices of provider and fabric in order, and moves on when the links of one never come up. */
#include "control/session/negotiation.h"
#include "base/text.h"
#include "control/session/late_links.h"
#include "control/session/parallel_streams.h"
#include <stdlib.h>
#include <sys/param.h>

/* Long enough for TCP to repeat a lost SYN. */
#define STALL_TIMEOUT_MS 2500
/* The same where the tcp provider can take over, and the least that both sides must have polled of it. This
 * one is by the clock, since a provider may block while it connects. */
#define FALLBACK_MS 2000
#define FALLBACK_STALLS 2
/* For the links that open at once to come up, before the late ones are tried too. */
#define EARLY_STALLS 4

static void post_links(struct control_session *session)
{
    struct negotiation *negotiation = session->setup_data;
    struct control_event *event = round_finish(negotiation);
    const char *reasons = negotiation->reasons;
    char devices[ERROR_MAX] = "";
    for (size_t i = 0; i < event->link_count; i++)
        text_append(devices, sizeof devices, ",", "%s%s", link_plan_device(&event->links[i])->name,
                    event->links[i].standby ? " (standby)" : "");
    log_line(session->control->log, *reasons ? XFER_LOG_WARN : XFER_LOG_INFO,
             "connected to %s over %s on %s%s%s", session->base.name,
             provider_name(negotiation->choices.at[negotiation->current].provider), devices,
             *reasons ? ", after giving up " : "", reasons);
    negotiation->posted_at = clock_now();
    negotiation->stalls = 0;
    negotiation->awaiting_stall = false;
    late_links_begin(negotiation, event);
    session_post_links(session, event);
}

/* Runs rounds, from the current choice on, until one has to wait, one succeeds, or none is left. */
static void advance(struct control_session *session)
{
    struct negotiation *negotiation = session->setup_data;
    for (; negotiation->current < negotiation->choices.count; negotiation->current++) {
        if (!negotiation->round && round_begin(negotiation) != 0) {
            session_abort(session, fail_memory());
            return;
        }
        enum round_outcome outcome = round_advance(negotiation->round);
        if (outcome == ROUND_AGREED)
            post_links(session);
        if (outcome != ROUND_FAILED)
            return;
        round_end(negotiation);
    }
    session_fail(session, fail(session->state == SESSION_RELINKING ? -EHOSTUNREACH : -ENOTSUP,
                               "no path to %s: %s", session->base.name, negotiation->reasons));
}

static void resume(struct port_waiter *waiter)
{
    advance(CONTAINER(waiter, struct negotiation, waiter)->session);
}

int negotiation_open(struct control_session *session, const struct ctl_hello *theirs)
{
    const struct control *control = session->control;
    struct negotiation *negotiation = session->setup_data = calloc(1, sizeof *negotiation);
    if (!negotiation)
        return fail_memory();
    negotiation->session = session;
    negotiation->waiter.retry = resume;
    list_init(&negotiation->waiter.node);
    list_init(&negotiation->addresses);
    streams_init(&negotiation->streams, PROVIDER_STREAMS);
    parallel_streams_init(negotiation);
    struct choices *choices = &negotiation->choices;
    policy_agree(&control->providers, &theirs->providers, control->fabrics & theirs->fabrics, choices);
    /* The tcp provider has no native RMA. It stays if it is the only choice, for the sake of the error. */
    if ((control->settings->rma == RMA_NATIVE || theirs->rma == RMA_NATIVE) && choices->count > 1)
        choices->count -= provider_is_on_streams(choices->at[choices->count - 1].provider);
    return choices->count ? 0 : -ENOTSUP;
}

static void start(struct control_session *session)
{
    int status = ports_check_spare_fds(session->control, 0);
    if (status)
        session_abort(session, status);
    else
        advance(session);
}

/* Whether the current choice is UCX or libfabric over TCP, and the tcp provider is there to take over. */
static bool can_fall_back(const struct negotiation *negotiation)
{
    const struct choices *choices = &negotiation->choices;
    return choices->at[negotiation->current].fabric == FABRIC_TCP &&
           negotiation->current + 1 < choices->count &&
           provider_is_on_streams(choices->at[choices->count - 1].provider);
}

/* A firewall that blocks one library's ports blocks the other's too, so it is not waited for a second time.
 */
static void give_up_links(struct control_session *session, const char *side, const char *reason)
{
    struct negotiation *negotiation = session->setup_data;
    round_note_failure(negotiation, side, reason);
    late_links_end(negotiation);
    negotiation->current =
        can_fall_back(negotiation) ? negotiation->choices.count - 1 : negotiation->current + 1;
    session_set_state(session, SESSION_RELINKING);
    advance(session);
}

static void relink(struct control_session *session, int status)
{
    const struct negotiation *negotiation = session->setup_data;
    struct control_message message = control_message_of_error(CTL_RELINK, status);
    message.reason.choice = negotiation->current;
    session_send_message(session, &message);
    give_up_links(session, ", here", message.reason.text);
}

/* A nudge is only a hint, so it is dropped if memory is short. */
static void post_nudge(struct control_session *session)
{
    struct control_event *event =
        session_has_connected(session) ? calloc(1, sizeof(struct control_event)) : NULL;
    if (!event)
        return;
    event->session = &session->base;
    control_event_post(session->control, &event, CONTROL_NUDGED, 0);
}

static void receive(struct control_session *session, const struct control_message *message)
{
    struct negotiation *negotiation = session->setup_data;
    /* If both sides give up the same links at once, each has moved on before the other's message arrives. */
    if (message->type == CTL_RELINK && message->reason.choice < negotiation->current)
        return;
    if (message->type == CTL_NUDGE) {
        post_nudge(session);
    } else if (message->type == CTL_LATE_LINK) {
        late_link_receive(negotiation, &message->link);
    } else if (message->type == CTL_STALLED) {
        negotiation->awaiting_stall = false;
    } else if (session->state != SESSION_CONNECTED) {
        int status = round_receive(negotiation->round, message);
        if (status)
            session_abort(session, status);
        else
            advance(session);
    } else if (message->type == CTL_RELINK) {
        give_up_links(session, ", there", message->reason.text);
    } else {
        session_abort(session, fail_out_of_turn());
    }
}

/* An RDMA fabric that has reached another peer is more likely busy than blocked, as it is while a large job
 * starts. Leaving it would put this peer on TCP for good. */
static bool is_worth_waiting_for(const struct negotiation *negotiation)
{
    const struct choice *choice = &negotiation->choices.at[negotiation->current];
    return negotiation->current + 1 == negotiation->choices.count ||
           (choice->fabric != FABRIC_TCP &&
            port_set_is_proven(&negotiation->session->control->ports, choice->provider, choice->fabric));
}

/* A stall counts only after the peer has reported one too. A peer that is merely busy reports none, so it
 * is waited for however long it takes. */
static void stalled(struct control_session *session)
{
    struct negotiation *negotiation = session->setup_data;
    bool hurried = can_fall_back(negotiation);
    int longest_ms = is_worth_waiting_for(negotiation) ? session->control->settings->peer_timeout_ms : 0;
    int timeout_ms = hurried ? FALLBACK_MS : MAX(STALL_TIMEOUT_MS, longest_ms);
    if (negotiation->awaiting_stall)
        return;
    if (++negotiation->stalls == EARLY_STALLS && late_links_open_all(negotiation))
        negotiation->stalls = 0;
    if (hurried ? negotiation->stalls > FALLBACK_STALLS &&
                      clock_now() - negotiation->posted_at >= FALLBACK_MS * MILLISECOND
                : negotiation->stalls > (unsigned)timeout_ms / STALL_REPORT_MS) {
        relink(session,
               fail(-EHOSTUNREACH,
                    "no link came up in %d ms, though both sides made progress: is a firewall in the way?",
                    timeout_ms));
    } else if (!session->base.self) {
        session_send_message(session, &(struct control_message){.type = CTL_STALLED});
        negotiation->awaiting_stall = true;
    }
}

static int admit(struct control_session *session, struct connection *connection,
                 const struct ctl_join *request)
{
    struct negotiation *negotiation = session->setup_data;
    return streams_admit(negotiation->round ? &negotiation->streams : &negotiation->parallel.streams,
                         connection, request);
}

static void open_link(struct control_session *session, size_t link)
{
    late_link_open(session->setup_data, link);
}

static void stop(struct control_session *session)
{
    struct negotiation *negotiation = session->setup_data;
    if (!negotiation)
        return;
    round_end(negotiation);
    late_links_end(negotiation);
    streams_stop(&negotiation->parallel.streams);
}

static void release(struct control_session *session)
{
    struct negotiation *negotiation = session->setup_data;
    if (!negotiation)
        return;
    LIST_EACH (address, &negotiation->addresses, struct kept_address, node)
        free(address);
    streams_close(&negotiation->streams, session->fell_silent);
    streams_close(&negotiation->parallel.streams, true);
    free(negotiation);
}

const struct transport_setup network_setup = {.start = start,
                                              .receive = receive,
                                              .relink = relink,
                                              .admit = admit,
                                              .stalled = stalled,
                                              .open_link = open_link,
                                              .stop = stop,
                                              .release = release};

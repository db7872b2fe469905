#include "control/session/parallel_streams.h"
#include "control/handshake/export.h"
#include <sodium.h>
#include <stdlib.h>

/* Without memory for the event, the data side stops waiting by itself. */
static void report_if_dialed(struct port_waiter *waiter)
{
    struct negotiation *negotiation = CONTAINER(waiter, struct negotiation, parallel.waiter);
    int status = streams_dial_status(&negotiation->parallel.streams);
    if (status == -EINPROGRESS)
        return;
    struct control_event *event = calloc(1, sizeof *event);
    if (event) {
        event->session = &negotiation->session->base;
        event->ticket = negotiation->parallel.token;
        control_event_post(negotiation->session->control, &event, CONTROL_STREAMS_DIALED, status);
    }
    streams_stop(&negotiation->parallel.streams);
}

void parallel_streams_init(struct negotiation *negotiation)
{
    negotiation->parallel.waiter.retry = report_if_dialed;
    streams_init(&negotiation->parallel.streams, 0);
}

/* Takes the control side's lock. */
static struct negotiation *enter(struct control *control, struct session *base)
{
    reactor_lock(&control->reactor);
    return CONTAINER(base, struct control_session, base)->setup_data;
}

static int leave(struct control *control, int status)
{
    reactor_unlock(&control->reactor);
    return status;
}

static int begin(struct negotiation *negotiation, const struct stream_offer *offer)
{
    const struct control_session *session = negotiation->session;
    if (session->state != SESSION_CONNECTED || session->base.self ||
        (session->sockets && !negotiation->route))
        return fail(-ENOTSUP, "no control socket shares the link's route");
    streams_init(&negotiation->parallel.streams, offer->count);
    negotiation->parallel.token = offer->token;
    return ports_check_spare_fds(session->control, offer->count);
}

int control_expect_streams(struct control *control, struct session *session, struct stream_offer *offer)
{
    struct negotiation *negotiation = enter(control, session);
    randombytes_buf(&offer->token, sizeof offer->token);
    offer->token |= 1;
    int status = begin(negotiation, offer);
    if (status || (status = export_open_port(&control->listeners)))
        return leave(control, status);
    offer->port = control->local.address.port;
    negotiation->parallel.streams.token = offer->token;
    return leave(control, 0);
}

int control_dial_streams(struct control *control, struct session *session, const struct stream_offer *offer)
{
    struct negotiation *negotiation = enter(control, session);
    int status = begin(negotiation, offer);
    if (status)
        return leave(control, status);
    struct connector aimed = negotiation_aim(negotiation, offer->port);
    status =
        streams_dial(&negotiation->parallel.streams, &aimed, offer->token, &negotiation->parallel.waiter);
    return leave(control, status == -EINPROGRESS ? 0 : status);
}

int control_take_streams(struct control *control, struct session *session, int *fds, size_t count)
{
    struct streams *streams = &enter(control, session)->parallel.streams;
    int status = streams_take(streams, fds, count);
    streams_stop(streams);
    streams_close(streams, true);
    return leave(control, status);
}

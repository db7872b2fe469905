#include "control/session/late_links.h"
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

enum late_state {
    LATE_SETTLED, /* it has been reported, or is no late link */
    LATE_UNWANTED,
    LATE_OPENING,
    LATE_OFFERED, /* the peer's address is still to come */
};

struct late_links {
    struct negotiation *negotiation;
    struct port_waiter waiter;
    size_t count;
    struct late_link {
        enum late_state state;
        struct link_plan plan;
    } at[];
};

static void report(struct late_links *links, struct late_link *link, int status)
{
    struct control_session *session = links->negotiation->session;
    struct control_event *event = calloc(1, sizeof *event);
    if (status)
        log_line(session->control->log, XFER_LOG_WARN, "there is no link to %s on %s: %s", session->base.name,
                 link->plan.device->name, xfer_error());
    if (event && !status)
        event->links[event->link_count++] = link->plan;
    else
        port_release(link->plan.port);
    link->plan.port = NULL;
    link->state = LATE_SETTLED;
    if (!event) /* the data side stops waiting by itself */
        return;
    event->session = &session->base;
    event->ticket = (uint64_t)(link - links->at);
    control_event_post(session->control, &event, CONTROL_LINK_OPENED, status);
}

static void offer(struct late_links *links, struct late_link *link)
{
    struct negotiation *negotiation = links->negotiation;
    struct link_plan *plan = &link->plan;
    int status =
        port_set_open(negotiation->session->control, negotiation->choices.at[negotiation->current].provider,
                      plan->device, &(struct ip){0}, &links->waiter, &plan->port);
    if (status == -EINPROGRESS)
        return;
    struct control_message message = {
        .type = CTL_LATE_LINK,
        .link = {.choice = (uint16_t)negotiation->current, .index = (uint16_t)(link - links->at)}};
    link->state = LATE_OFFERED;
    if (status) {
        report(links, link, status);
    } else {
        randombytes_buf(&plan->local_token, sizeof plan->local_token);
        message.link.token = plan->local_token;
        message.link.address_length = (uint32_t)plan->port->traits.address_length;
        memcpy(message.link.address, plan->port->traits.address, message.link.address_length);
    }
    /* The primary socket may run over the very NIC that this link is to replace. */
    if (negotiation->session->sockets)
        control_sockets_send_on_all(negotiation->session->sockets, &message);
    else
        session_send_message(negotiation->session, &message);
}

static void advance(struct port_waiter *waiter)
{
    struct late_links *links = CONTAINER(waiter, struct late_links, waiter);
    for (struct late_link *link = links->at; link < links->at + links->count; link++) {
        if (link->state == LATE_OPENING)
            offer(links, link);
        if (link->state == LATE_OFFERED && link->plan.address)
            report(links, link, 0);
    }
}

void late_links_begin(struct negotiation *negotiation, const struct control_event *event)
{
    for (size_t i = 0; i < event->link_count; i++) {
        if (event->links[i].port)
            continue;
        if (!negotiation->late) {
            struct late_links *links = calloc(1, sizeof *links + event->link_count * sizeof *links->at);
            if (!(negotiation->late = links))
                return;
            links->negotiation = negotiation;
            links->count = event->link_count;
            links->waiter.retry = advance;
            list_init(&links->waiter.node);
        }
        negotiation->late->at[i] = (struct late_link){LATE_UNWANTED, event->links[i]};
    }
}

void late_link_open(struct negotiation *negotiation, size_t index)
{
    struct late_links *links = negotiation->late;
    if (!links || index >= links->count)
        return;
    if (links->at[index].state == LATE_UNWANTED)
        links->at[index].state = LATE_OPENING;
    advance(&links->waiter);
}

bool late_links_open_all(struct negotiation *negotiation)
{
    const struct late_links *links = negotiation->late;
    bool any = false;
    for (size_t i = 0; links && i < links->count; i++) {
        any |= links->at[i].state == LATE_UNWANTED;
        late_link_open(negotiation, i);
    }
    return any;
}

/* One for links that have been given up may still be on its way. */
void late_link_receive(struct negotiation *negotiation, const struct ctl_link *theirs)
{
    struct late_links *links = negotiation->late;
    if (!links || theirs->choice != negotiation->current || theirs->index >= links->count)
        return;
    struct late_link *link = &links->at[theirs->index];
    if (link->state == LATE_SETTLED || link->plan.address)
        return;
    int status = theirs->address_length ? negotiation_keep_link(negotiation, theirs, &link->plan)
                                        : fail(-ENODEV, "it cannot open its own device for that link");
    if (status)
        report(links, link, status);
    else
        late_link_open(negotiation, theirs->index);
}

void late_links_end(struct negotiation *negotiation)
{
    struct late_links *links = negotiation->late;
    if (!links)
        return;
    list_remove(&links->waiter.node);
    for (size_t i = 0; i < links->count; i++)
        port_release(links->at[i].plan.port);
    free(links);
    negotiation->late = NULL;
}

/* The queue from the control side to the data side. */
#include "control/session.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

struct control_event *news_new(void)
{
    return calloc(1, sizeof(struct control_event));
}

void control_event_free(struct control_event *event)
{
    for (size_t i = 0; event && i < event->link_count; i++)
        port_release(event->links[i].port);
    free(event);
}

void news_post(struct control *control, struct control_event *event, enum control_event_type type, int status)
{
    event->type = type;
    event->status = status;
    if (status)
        snprintf(event->text, sizeof event->text, "%s", xfer_error());
    list_append(&control->event, &event->node);
    atomic_store(control->config.has_control_events, true);
    eventfd_write(control->config.wake_fd, 1);
}

void news_drop(struct control *control, const struct session *session)
{
    LIST_EACH (event, &control->event, struct control_event, node) {
        if (event->session == session) {
            list_remove(&event->node);
            control_event_free(event);
        }
    }
}

struct control_event *control_take_event(struct control *control)
{
    reactor_lock(&control->reactor);
    struct control_event *event =
        list_empty(&control->event) ? NULL : LIST_POP(&control->event, struct control_event, node);
    if (event && (event->type == CONTROL_CONNECTED || event->type == CONTROL_RELINKED))
        session_state_of(event->session)->plans_taken++;
    if (list_empty(&control->event))
        atomic_store(control->config.has_control_events, false);
    reactor_unlock(&control->reactor);
    return event;
}

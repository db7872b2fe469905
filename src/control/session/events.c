/* Queues events for the data side, and wakes it. */
#include "control/session/events.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

void control_event_free(struct control_event *event)
{
    for (size_t i = 0; event && i < event->link_count; i++)
        port_release(event->links[i].port);
    free(event);
}

void control_event_post(struct control *control, struct control_event **place, enum control_event_type type,
                        int status)
{
    struct control_event *event = *place;
    *place = NULL;
    event->type = type;
    event->status = status;
    if (status)
        snprintf(event->text, sizeof event->text, "%s", xfer_error());
    list_append(&control->events, &event->node);
    atomic_store(control->config.has_control_events, true);
    eventfd_write(control->config.wake_fd, 1);
}

struct control_event *control_event_remove(struct control *control, struct control_event *event)
{
    list_remove(&event->node);
    atomic_store(control->config.has_control_events, !list_empty(&control->events));
    return event;
}

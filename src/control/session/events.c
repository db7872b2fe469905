/* Queues events for the data side, and wakes it. */
#include "control/session/events.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

struct control_event *control_event_new(void)
{
    return calloc(1, sizeof(struct control_event));
}

void control_event_free(struct control_event *event)
{
    for (size_t i = 0; event && i < event->link_count; i++)
        port_release(event->links[i].port);
    free(event);
}

void control_event_post(struct control *control, struct control_event *event, enum control_event_type type,
                        int status)
{
    event->type = type;
    event->status = status;
    if (status)
        snprintf(event->text, sizeof event->text, "%s", xfer_error());
    list_append(&control->events, &event->node);
    atomic_store(control->config.has_control_events, true);
    eventfd_write(control->config.wake_fd, 1);
}

static void clear_flag_if_empty(struct control *control)
{
    if (list_empty(&control->events))
        atomic_store(control->config.has_control_events, false);
}

struct control_event *control_event_pop(struct control *control)
{
    struct control_event *event =
        list_empty(&control->events) ? NULL : LIST_POP(&control->events, struct control_event, node);
    clear_flag_if_empty(control);
    return event;
}

void control_event_drop(struct control *control, struct control_event *event)
{
    list_remove(&event->node);
    control_event_free(event);
    clear_flag_if_empty(control);
}

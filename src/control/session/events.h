/* The queue of events from the control side to the data side. */
#pragma once
#include "control/session/context.h"

/* Queues *place, and sets that to NULL. With a status other than 0, its text is this thread's error. */
void control_event_post(struct control *control, struct control_event **place, enum control_event_type type,
                        int status);
/* Takes an event out of the queue, and returns it. */
struct control_event *control_event_remove(struct control *control, struct control_event *event);

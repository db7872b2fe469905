/* The queue of events from the control side to the data side. */
#pragma once
#include "control/session/context.h"

/* Returns NULL if it is out of memory. */
struct control_event *control_event_new(void);
/* With a status other than 0, the event gets this thread's error as its text. */
void control_event_post(struct control *control, struct control_event *event, enum control_event_type type,
                        int status);
/* Removes and returns the oldest event, or NULL. */
struct control_event *control_event_pop(struct control *control);
/* Removes and frees a queued event. */
void control_event_drop(struct control *control, struct control_event *event);

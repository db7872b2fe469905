/* The fds that two processes of one host give each other: for shm the doorbells and the dialer's memfd, and
 * then a pidfd, which shows a death even before it is reaped, or in another PID namespace. */
#pragma once
#include "control/connection.h"
#include "control/state.h"

bool handles_same_user(const struct connection *connection);

int handles_send(const struct control *control, struct session *session, struct connection *connection);
/* Takes those of the step just read. `pidfd` is left alone if there is none. */
int handles_take(struct session *session, struct connection *connection, int *pidfd);
int handles_of_self(const struct control *control, struct session *session);
/* For a session that never reached the data side. */
void handles_close(struct session *session);

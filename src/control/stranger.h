/* Accepted connections, until they have proved a secret. They cost a bounded amount, and delay nobody. */
#pragma once
#include "control/listen.h"
#include "control/socket.h"

#define STRANGERS_MAX 128

/* Takes the fd. */
void stranger_admit(struct listening *listening, int fd, const struct socket_address *from);
/* Frees an fd by dropping the oldest, if that has had time enough for a handshake. */
bool stranger_evict_idle(struct control *control);
void stranger_drop_all(const struct listening *listening);

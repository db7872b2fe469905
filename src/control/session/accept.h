/* Serves the first request on each connection that has authenticated. */
#pragma once
#include "control/handshake/pending.h"

/* For pending_set.authenticated. */
void accept_request(struct pending_set *set, const struct service *service, struct connection *connection,
                    const struct control_message *request);

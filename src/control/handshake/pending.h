/* Holds accepted connections until they authenticate. Their number and their lifetime are bounded. */
#pragma once
#include "control/handshake/local.h"

#define PENDING_MAX 128

/* What a listening socket is for. One that serves PURPOSE_RESOLVE serves dials too, since its port may be the
 * only one that can be reached. */
struct service {
    enum purpose purpose;
    uint64_t listener; /* PURPOSE_RESOLVE: the id that control_listen was given */
};

struct pending_set {
    struct local_agent *local;
    /* Takes over a connection whose first message decrypted, and is a request that the service allows. */
    void (*authenticated)(struct pending_set *set, const struct service *service,
                          struct connection *connection, const struct control_message *request);
    struct list connections; /* oldest first */
    size_t count;
};

/* Takes the fd. `service` must stay valid until pending_drop_all. */
void pending_add(struct pending_set *set, const struct service *service, int fd,
                 const struct socket_address *from);
/* Frees an fd by dropping the oldest connection, unless that one has not yet had time for a handshake. */
bool pending_evict_idle(struct pending_set *set);
void pending_drop_all(struct pending_set *set, const struct service *service);

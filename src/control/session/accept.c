/* The accepting side: the data side's calls to listen, and the responses to incoming requests. */
#include "control/handshake/container.h"
#include "control/handshake/export.h"
#include "control/io/targets.h"
#include "control/session/dial.h"
#include "control/session/establish.h"

_Static_assert(LISTENER_ADDRESS_MAX == SOCKET_TEXT_MAX, "a listener's address is a socket's text");

/* A client on this host needs no IP address, so no TCP socket is opened for its sake. */
static struct control_message address_for(struct control *control, const struct connection *connection,
                                          uint64_t listener, uint64_t client_host)
{
    struct control_message response = {.type = CTL_ADDRESS, .address.listener = listener};
    if (client_host == control->local.address.host && !control->local.exported.count) {
        address_encode(&control->local.address, response.address.bytes);
        return response;
    }
    struct socket_address own = socket_own_address(connection->watch.fd);
    struct ip reached = ip_of(&own.any);
    int status = export_address(&control->listeners, &reached, response.address.bytes);
    return status ? control_message_of_error(CTL_ABORT, status) : response;
}

static int join_session(struct control *control, struct connection *connection,
                        const struct control_message *request)
{
    struct control_session *session = session_find(control, request->join.incarnation);
    if (request->type == CTL_JOIN)
        return control_sockets_admit(session ? session->sockets : NULL, connection, &request->join);
    return session && session->setup->admit ? session->setup->admit(session, connection, &request->join)
                                            : fail(-ENOENT, "it has no such session");
}

/* Either a session takes the connection, or it is closed after one response. */
void accept_request(struct pending_set *set, const struct service *service, struct connection *connection,
                    const struct control_message *request)
{
    struct control *control = CONTAINER(set, struct control, listeners.pending);
    struct control_message response = {.type = CTL_COLLISION};
    if (request->type == CTL_RESOLVE) {
        response = address_for(control, connection, service->listener, request->host);
    } else if (request->type != CTL_HELLO) {
        int status = request->type == CTL_FOLDERS
                         ? container_offer(&control->listeners, connection, &request->folders)
                         : join_session(control, connection, request);
        if (!status)
            return;
        response = control_message_of_error(CTL_ABORT, status);
    } else if (!session_find(control, request->hello.incarnation) &&
               !dial_wins(control, request->hello.incarnation)) {
        response = establish_hello(control, connection, 0);
        connection_send(connection, &response, NULL);
        establish_session(control, connection, &request->hello, NULL);
        return;
    }
    connection_send(connection, &response, NULL);
    connection_close(connection);
}

int control_export(struct control *control, void *address)
{
    reactor_lock(&control->reactor);
    int status = export_address(&control->listeners, NULL, address);
    reactor_unlock(&control->reactor);
    return status;
}

static int listen_at(struct control *control, struct socket_address *address, uint64_t id, char *bound)
{
    struct ip ip = ip_of(&address->any);
    if (!ip_is_loopback(&ip) && control->settings->key_mode == KEY_UNSET)
        return fail(
            -EACCES,
            "listening on %s, beyond loopback, needs a shared key: set XFER_KEY on both sides, or set it "
            "to none to let anyone in",
            socket_text(address, bound));
    reactor_lock(&control->reactor);
    int status = listeners_listen(&control->listeners, address, id);
    reactor_unlock(&control->reactor);
    socket_text(address, bound);
    return status;
}

int control_listen(struct control *control, const char *where, uint64_t id, char bound[LISTENER_ADDRESS_MAX])
{
    struct host_port parsed;
    struct targets targets;
    int status = host_port_parse(where, &parsed);
    if (!status)
        status = host_port_look_up(&parsed, false, &targets);
    if (status)
        return status;
    status = -EADDRNOTAVAIL;
    for (size_t i = 0; i < targets.count && status == -EADDRNOTAVAIL; i++)
        status = listen_at(control, &targets.at[i], id, bound);
    return status;
}

void control_unlisten(struct control *control, uint64_t id)
{
    reactor_lock(&control->reactor);
    listeners_remove(&control->listeners, id);
    reactor_unlock(&control->reactor);
}

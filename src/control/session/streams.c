/* Connects and admits the sockets of the tcp provider. */
#include "control/session/streams.h"
#include "base/process.h"
#include "base/socket_reset.h"
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>

struct stream_dial {
    struct streams *streams;
    struct connector connector;
    struct port_waiter *waiter;
    struct ctl_join request;
    unsigned resets;
    int status;
    char reason[ERROR_MAX];
};

void streams_init(struct streams *streams)
{
    *streams = (struct streams){.fds = {-1, -1}};
}

/* The control sockets decide when a peer is lost. A stream must outlast a receiver that does not read. */
static int take_socket(struct connection *connection)
{
    int fd = connection_detach(connection);
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){0}, sizeof(int));
    return fd;
}

static void send_request(struct connector *connector)
{
    const struct stream_dial *dial = CONTAINER(connector, struct stream_dial, connector);
    connection_send(connector->connection, &(struct control_message){CTL_STREAM, .join = dial->request},
                    NULL);
}

static void receive_response(struct connector *connector, const struct control_message *response, int status)
{
    struct stream_dial *dial = CONTAINER(connector, struct stream_dial, connector);
    if (status == -ECONNRESET && dial->resets < CONNECTOR_RESETS_MAX) {
        connector_start(connector, connector_retry_time(dial->resets++));
        return;
    }
    if (response && response->type != CTL_JOINED)
        status = fail(-EPROTO, "%s", response->type == CTL_ABORT ? response->reason.text : OUT_OF_TURN);
    if (status) {
        snprintf(dial->reason, sizeof dial->reason, "%s", xfer_error());
    } else {
        dial->streams->fds[dial->request.index] = take_socket(connector->connection);
        connector->connection = NULL;
    }
    dial->status = status;
    connector_stop(connector);
    dial->waiter->retry(dial->waiter);
}

static int start(struct streams *streams, const struct connector *aimed, uint64_t token,
                 struct port_waiter *waiter)
{
    streams->dials = calloc(STREAMS, sizeof *streams->dials);
    if (!streams->dials)
        return fail_memory();
    for (uint8_t i = 0; i < STREAMS; i++) {
        struct stream_dial *dial = &streams->dials[i];
        *dial = (struct stream_dial){streams, *aimed, waiter,
                                     .request = {aimed->local->address.incarnation, token, .index = i}};
        dial->connector.send_request = send_request;
        dial->connector.ended = receive_response;
        connector_start(&dial->connector, 0);
    }
    return -EINPROGRESS;
}

static bool are_connected(const struct streams *streams)
{
    return streams->fds[0] >= 0 && streams->fds[1] >= 0;
}

int streams_dial(struct streams *streams, const struct connector *aimed, uint64_t token,
                 struct port_waiter *waiter)
{
    if (!streams->dials)
        return start(streams, aimed, token, waiter);
    for (const struct stream_dial *dial = streams->dials; dial < streams->dials + STREAMS; dial++)
        if (dial->status)
            return fail(dial->status, "%s", dial->reason);
    return are_connected(streams) ? 0 : -EINPROGRESS;
}

int streams_admit(struct streams *streams, struct connection *connection, const struct ctl_join *request)
{
    if (!streams->token || streams->token != request->token || request->index >= STREAMS)
        return fail(-ENOENT, "it has no such session");
    connection_send(connection, &(struct control_message){.type = CTL_JOINED}, NULL);
    /* The dialer repeats one whose response was lost. */
    process_close_fd(streams->fds[request->index]);
    streams->fds[request->index] = take_socket(connection);
    return 0;
}

int streams_lend(const struct streams *streams, bool dialed, struct provider_streams *lent)
{
    *lent = (struct provider_streams){.in = streams->fds[dialed], .out = streams->fds[!dialed]};
    return are_connected(streams) ? 0 : fail_out_of_turn();
}

void streams_stop(struct streams *streams)
{
    for (size_t i = 0; i < STREAMS && streams->dials; i++)
        connector_stop(&streams->dials[i].connector);
    free(streams->dials);
    streams->dials = NULL;
    streams->token = 0;
}

void streams_close(struct streams *streams, bool reset)
{
    for (size_t i = 0; i < STREAMS; i++) {
        if (reset && streams->fds[i] >= 0)
            socket_reset(streams->fds[i]);
        process_close_fd(streams->fds[i]);
    }
}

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

void streams_init(struct streams *streams, size_t count)
{
    *streams = (struct streams){.count = count};
    for (size_t i = 0; i < count; i++)
        streams->fds[i] = -1;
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
        dial->streams->fds[dial->request.index] = connection_detach(connector->connection);
        connector->connection = NULL;
    }
    dial->status = status;
    connector_stop(connector);
    dial->waiter->retry(dial->waiter);
}

static int start(struct streams *streams, const struct connector *aimed, uint64_t token,
                 struct port_waiter *waiter)
{
    streams->dials = calloc(streams->count, sizeof *streams->dials);
    if (!streams->dials)
        return fail_memory();
    for (size_t i = 0; i < streams->count; i++) {
        struct stream_dial *dial = &streams->dials[i];
        *dial =
            (struct stream_dial){streams, *aimed, waiter,
                                 .request = {aimed->local->address.incarnation, token, .index = (uint8_t)i}};
        dial->connector.send_request = send_request;
        dial->connector.ended = receive_response;
        connector_start(&dial->connector, 0);
    }
    return -EINPROGRESS;
}

static bool are_connected(const struct streams *streams, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (i >= streams->count || streams->fds[i] < 0)
            return false;
    return true;
}

int streams_dial_status(const struct streams *streams)
{
    for (const struct stream_dial *dial = streams->dials; dial < streams->dials + streams->count; dial++)
        if (dial->status)
            return fail(dial->status, "%s", dial->reason);
    return are_connected(streams, streams->count) ? 0 : -EINPROGRESS;
}

int streams_dial(struct streams *streams, const struct connector *aimed, uint64_t token,
                 struct port_waiter *waiter)
{
    return streams->dials ? streams_dial_status(streams) : start(streams, aimed, token, waiter);
}

int streams_admit(struct streams *streams, struct connection *connection, const struct ctl_join *request)
{
    if (!streams->token || streams->token != request->token || request->index >= streams->count)
        return fail(-ENOENT, "it has no such session");
    connection_send(connection, &(struct control_message){.type = CTL_JOINED}, NULL);
    /* The dialer repeats one whose response was lost. */
    process_close_fd(streams->fds[request->index]);
    streams->fds[request->index] = connection_detach(connection);
    return 0;
}

/* The control sockets decide when a peer is lost, so the provider's must outlast a receiver that does not
 * read. */
int streams_lend(const struct streams *streams, bool dialed, struct provider_streams *lent)
{
    if (!are_connected(streams, PROVIDER_STREAMS))
        return fail_out_of_turn();
    for (size_t i = 0; i < PROVIDER_STREAMS; i++)
        setsockopt(streams->fds[i], IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){0}, sizeof(int));
    *lent = (struct provider_streams){.in = streams->fds[dialed], .out = streams->fds[!dialed]};
    return 0;
}

int streams_take(struct streams *streams, int *fds, size_t count)
{
    if (!are_connected(streams, count))
        return fail(-ENOTCONN, "a stream has not arrived");
    for (size_t i = 0; i < count; i++) {
        fds[i] = streams->fds[i];
        streams->fds[i] = -1;
    }
    return 0;
}

void streams_stop(struct streams *streams)
{
    for (size_t i = 0; i < streams->count && streams->dials; i++)
        connector_stop(&streams->dials[i].connector);
    free(streams->dials);
    streams->dials = NULL;
    streams->token = 0;
}

void streams_close(struct streams *streams, bool reset)
{
    for (size_t i = 0; i < streams->count; i++) {
        if (reset && streams->fds[i] >= 0)
            socket_reset(streams->fds[i]);
        process_close_fd(streams->fds[i]);
    }
    streams->count = 0;
}

/* Frames, encrypts and buffers the messages of one control socket. */
#include "control/handshake/connection.h"
#include "base/process.h"
#include "base/socket_reset.h"
#include <stdlib.h>
#include <string.h>

/* Sent in place of a length, to say that a message did not decrypt. It is sent in the clear, because the
 * two ends share no key. */
#define WRONG_SECRET UINT32_MAX

static void fail_sending(struct connection *connection, int cause)
{
    if (!connection->send_error)
        connection->send_error = cause;
    connection->unsent_length = 0;
    shutdown(connection->watch.fd, SHUT_RDWR);
}

static void send_unsent(struct connection *connection)
{
    ssize_t sent = socket_send(connection->watch.fd, connection->unsent, connection->unsent_length, NULL);
    if (sent >= 0) {
        connection->unsent_length -= (size_t)sent;
        memmove(connection->unsent, connection->unsent + sent, connection->unsent_length);
    } else if (sent != -EAGAIN) {
        fail_sending(connection, (int)-sent);
    }
}

static void serve(struct watch *watch)
{
    struct connection *connection = CONTAINER(watch, struct connection, watch);
    if (connection->unsent_length)
        send_unsent(connection);
    if (connection->unsent && !connection->unsent_length) {
        free(connection->unsent);
        connection->unsent = NULL;
        watch_change(connection->reactor, watch, EPOLLIN);
    }
    connection->ready(connection);
}

int connection_open(struct reactor *reactor, int fd, const struct socket_address *remote,
                    void (*ready)(struct connection *), void *owner, struct connection **opened)
{
    struct connection *connection = calloc(1, sizeof *connection);
    int status = connection ? watch_start(reactor, &connection->watch, fd, serve) : fail_memory();
    if (status) {
        free(connection);
        process_close_fd(fd);
        return status;
    }
    connection->ready = ready;
    connection->owner = owner;
    connection->reactor = reactor;
    connection->local = remote->any.sa_family == AF_UNIX;
    socket_text(remote, connection->remote);
    *opened = connection;
    return 0;
}

int connection_detach(struct connection *connection)
{
    int fd = connection->watch.fd;
    watch_stop(connection->reactor, &connection->watch);
    passed_fds_close(&connection->fds);
    free(connection->unsent);
    free(connection->partial);
    sodium_memzero(connection, sizeof *connection);
    free(connection);
    return fd;
}

void connection_close(struct connection *connection)
{
    if (connection)
        process_close_fd(connection_detach(connection));
}

void connection_reset(struct connection *connection)
{
    if (connection)
        socket_reset(connection->watch.fd);
    connection_close(connection);
}

void connection_time_out(struct connection *connection)
{
    connection->send_error = ETIMEDOUT;
    socket_reset(connection->watch.fd);
}

void connection_stop_reading(struct connection *connection)
{
    watch_stop(connection->reactor, &connection->watch);
}

void connection_stop_writing(struct connection *connection)
{
    shutdown(connection->watch.fd, SHUT_WR);
}

void connection_derive_keys(struct connection *connection, const struct settings *settings,
                            const struct agent_address *agent, const struct greeting *ours,
                            const struct greeting *theirs, bool is_client)
{
    struct greeting both[2] = {is_client ? *ours : *theirs, is_client ? *theirs : *ours};
    unsigned char keys[2][crypto_secretbox_KEYBYTES];
    unsigned char secret[sizeof settings->key + sizeof agent->secret] = {0};
    connection->uses_key = greetings_use_key(ours, theirs);
    if (connection->uses_key)
        memcpy(secret, settings->key, sizeof settings->key);
    if (agent)
        memcpy(secret + sizeof settings->key, agent->secret, sizeof agent->secret);
    crypto_generichash((unsigned char *)keys, sizeof keys, (const unsigned char *)both, sizeof both, secret,
                       sizeof secret);
    sodium_memzero(secret, sizeof secret);
    memcpy(connection->sending.key, keys[is_client], sizeof *keys);
    memcpy(connection->receiving.key, keys[!is_client], sizeof *keys);
    sodium_memzero(keys, sizeof keys);
    connection->state = CONNECTION_KEYED;
}

static void send_bytes(struct connection *connection, const void *bytes, size_t length,
                       const struct passed_fds *fds)
{
    ssize_t sent =
        connection->unsent_length ? -EAGAIN : socket_send(connection->watch.fd, bytes, length, fds);
    if (sent == -EAGAIN)
        sent = fds && fds->count ? -ENOBUFS : 0;
    if (sent < 0) {
        fail_sending(connection, (int)-sent);
        return;
    }
    size_t rest = length - (size_t)sent;
    if (!rest)
        return;
    unsigned char *unsent = realloc(connection->unsent, connection->unsent_length + rest);
    if (!unsent) {
        fail_sending(connection, ENOMEM);
        return;
    }
    memcpy(unsent + connection->unsent_length, (const unsigned char *)bytes + sent, rest);
    connection->unsent = unsent;
    connection->unsent_length += rest;
    watch_change(connection->reactor, &connection->watch, EPOLLIN | EPOLLOUT);
}

void connection_greet(struct connection *connection, const struct settings *settings,
                      const struct agent_address *agent)
{
    connection->greeting = greeting_make(settings, agent);
    send_bytes(connection, &connection->greeting, sizeof connection->greeting, NULL);
}

void connection_send(struct connection *connection, const struct control_message *message,
                     const struct passed_fds *fds)
{
    struct connection_direction *sending = &connection->sending;
    unsigned char sealed[SEALED_MESSAGE_MAX];
    uint32_t length = (uint32_t)control_message_length(message);
    memcpy(sealed, &length, sizeof length);
    crypto_secretbox_easy(sealed + sizeof length, (const unsigned char *)message, length, sending->nonce,
                          sending->key);
    sodium_increment(sending->nonce, sizeof sending->nonce);
    send_bytes(connection, sealed, sizeof length + crypto_secretbox_MACBYTES + length, fds);
}

static int keep_partial(struct connection *connection, const unsigned char *received)
{
    if (!connection->received_length)
        return -EAGAIN;
    if (!(connection->partial = malloc(connection->received_length)))
        return fail_memory();
    memcpy(connection->partial, received, connection->received_length);
    return -EAGAIN;
}

/* Never reads past `length`, so that passed fds belong to the message that is being read. */
static int receive_up_to(struct connection *connection, unsigned char *received, size_t length)
{
    if (connection->partial)
        memcpy(received, connection->partial, connection->received_length);
    free(connection->partial);
    connection->partial = NULL;
    while (connection->received_length < length) {
        ssize_t count =
            socket_receive(connection->watch.fd, received + connection->received_length,
                           length - connection->received_length,
                           connection->state == CONNECTION_AUTHENTICATED ? &connection->fds : NULL);
        if (count == -EAGAIN)
            return keep_partial(connection, received);
        if (count <= 0) {
            int cause = connection->send_error ? connection->send_error : (int)-count;
            if (!cause)
                connection->state = CONNECTION_ENDED;
            if (!cause || cause == EPIPE || cause == ECONNRESET)
                return fail(-ECONNRESET, "it closed the connection");
            return fail(-cause, "%s", strerror(cause));
        }
        connection->received_length += (size_t)count;
    }
    return 0;
}

int connection_read_greeting(struct connection *connection, const struct settings *settings,
                             const struct agent_address *agent, bool is_client)
{
    struct greeting theirs = {0};
    int status = receive_up_to(connection, (unsigned char *)&theirs, sizeof theirs);
    if (!greeting_begins(&theirs, connection->received_length))
        return fail(-EBADMSG, "it does not speak xfer's protocol");
    if (status)
        return status;
    connection->received_length = 0;
    if (connection->resolves && theirs.purpose == PURPOSE_RESOLVE)
        agent = NULL;
    /* A server responds even to a greeting that it will refuse, so that the client can see why. */
    if (!is_client)
        connection_greet(connection, settings, agent);
    status = greeting_check(&connection->greeting, &theirs, is_client);
    if (theirs.incarnation != connection->greeting.incarnation)
        connection->state = CONNECTION_MISDIRECTED;
    if (!status)
        connection_derive_keys(connection, settings, agent, &connection->greeting, &theirs, is_client);
    return status;
}

int connection_read(struct connection *connection, struct control_message *message)
{
    unsigned char received[SEALED_MESSAGE_MAX] = {0};
    uint32_t length;
    if (!connection->received_length)
        passed_fds_close(&connection->fds);
    int status = receive_up_to(connection, received, sizeof length);
    if (status)
        return status;
    memcpy(&length, received, sizeof length);
    if (length == WRONG_SECRET && connection->state == CONNECTION_KEYED)
        return fail(-EACCES, "it has another secret");
    if (length > sizeof *message)
        return fail(-EPROTO, "it sent a handshake message of %u bytes, and the limit is %zu", length,
                    sizeof *message);
    status = receive_up_to(connection, received, sizeof length + crypto_secretbox_MACBYTES + length);
    if (status)
        return status;
    connection->received_length = 0;

    struct connection_direction *receiving = &connection->receiving;
    unsigned char plain[sizeof *message];
    if (crypto_secretbox_open_easy(plain, received + sizeof length, crypto_secretbox_MACBYTES + length,
                                   receiving->nonce, receiving->key) != 0) {
        if (connection->state == CONNECTION_AUTHENTICATED)
            return fail(-EPROTO, "a message from it was altered on the way");
        send_bytes(connection, &(uint32_t){WRONG_SECRET}, sizeof length, NULL);
        return fail(-EACCES, "it has another secret");
    }
    sodium_increment(receiving->nonce, sizeof receiving->nonce);
    if (connection->state == CONNECTION_KEYED)
        connection->state = CONNECTION_AUTHENTICATED;
    return control_message_parse(plain, length, message);
}

/* One control socket: two greetings, and then encrypted messages. Its errors call the other end "it". */
#pragma once
#include "control/handshake/message.h"
#include "control/io/reactor.h"
#include "control/io/socket.h"
#include <sodium.h>

#define SEALED_MESSAGE_MAX (sizeof(uint32_t) + crypto_secretbox_MACBYTES + sizeof(struct control_message))

struct connection_direction {
    unsigned char key[crypto_secretbox_KEYBYTES];
    unsigned char nonce[crypto_secretbox_NONCEBYTES]; /* a counter */
};

enum connection_state {
    CONNECTION_GREETING,      /* the greetings are being exchanged */
    CONNECTION_MISDIRECTED,   /* the other end is not the agent that was dialed */
    CONNECTION_KEYED,         /* it has its keys, but nothing from the other end has decrypted yet */
    CONNECTION_AUTHENTICATED, /* the other end has proved that it has the secret */
    CONNECTION_ENDED,         /* the other end has closed it in good order */
};

struct connection {
    /* Called while there is input. It reads one greeting or message, and may close the connection. */
    void (*ready)(struct connection *connection);
    void *owner;
    bool local;    /* a unix socket */
    bool resolves; /* a server's, on a port from xfer_listen */
    bool uses_key; /* XFER_KEY is part of its secret */
    char remote[SOCKET_TEXT_MAX];
    struct passed_fds fds; /* those of the last message. Set their count to 0 to take them over */

    struct reactor *reactor;
    struct watch watch;
    enum connection_state state;
    int send_error;
    struct greeting greeting; /* ours */
    struct connection_direction sending, receiving;
    unsigned char *unsent;
    size_t unsent_length;
    size_t received_length;
    unsigned char *partial; /* an incomplete message. It is allocated on demand, to keep idle peers small */
};

/* Takes the fd, even if it fails. */
int connection_open(struct reactor *reactor, int fd, const struct socket_address *remote,
                    void (*ready)(struct connection *), void *owner, struct connection **opened);
void connection_close(struct connection *connection);
/* Frees it, and returns its socket, which is then the caller's. */
int connection_detach(struct connection *connection);
/* Closes it so that the other end sees an error, and not an orderly end. */
void connection_reset(struct connection *connection);
/* The same, but it stays open, and the next read gives -ETIMEDOUT. */
void connection_time_out(struct connection *connection);
void connection_stop_reading(struct connection *connection);
/* The other end sees an orderly end, and can still send. */
void connection_stop_writing(struct connection *connection);
/* The secret is that of the `agent` that is dialed, if there is one, and XFER_KEY if either greeting needs
 * it. */
void connection_derive_keys(struct connection *connection, const struct settings *settings,
                            const struct agent_address *agent, const struct greeting *ours,
                            const struct greeting *theirs, bool is_client);

/* A send that fails ends the connection, which the next read reports. */
void connection_greet(struct connection *connection, const struct settings *settings,
                      const struct agent_address *agent);
void connection_send(struct connection *connection, const struct control_message *message,
                     const struct passed_fds *fds);

/* These return -EAGAIN if the input is incomplete, -ECONNRESET if the other end closed, -EBADMSG if it is
 * not xfer, and -EACCES if the secrets differ, which the other end is told too. The first also checks the
 * greeting, responds to it on a server, and derives the keys. */
int connection_read_greeting(struct connection *connection, const struct settings *settings,
                             const struct agent_address *agent, bool is_client);
int connection_read(struct connection *connection, struct control_message *message);

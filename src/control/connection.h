/* A control socket: two greetings, and then sealed steps. Its sentences call the other end "it". */
#pragma once
#include "control/handshake.h"
#include "control/reactor.h"
#include "control/socket.h"
#include <sodium.h>

#define SEALED_STEP_MAX (sizeof(uint32_t) + crypto_secretbox_MACBYTES + sizeof(struct step))

struct connection_direction {
    unsigned char key[crypto_secretbox_KEYBYTES];
    unsigned char nonce[crypto_secretbox_NONCEBYTES]; /* a counter */
};

struct connection {
    /* Called while there is something to read. It reads one greeting or step, and may close the connection.
     */
    void (*ready)(struct connection *connection);
    void *owner;
    bool local; /* a unix socket */
    char remote[SOCKET_TEXT_MAX];
    struct passed_fds fds; /* that came with the last step; empty it to keep them */

    struct reactor *reactor;
    struct watch watch;
    struct timer unanswered;
    bool proven; /* a step of the other end's has opened */
    bool ended;  /* the other end has closed it in good order */
    int send_error;
    struct connection_direction sending, receiving;
    unsigned char *unsent;
    size_t unsent_length;
    size_t received_length;
    unsigned char *partial; /* what has come of a step; room for a whole one would outweigh an idle peer */
};

/* Takes the fd, also if it fails. */
int connection_open(struct reactor *reactor, int fd, const struct socket_address *remote,
                    void (*ready)(struct connection *), void *owner, struct connection **opened);
void connection_close(struct connection *connection);
/* Closes it so that the other end sees an error, and not `ended`. */
void connection_reset(struct connection *connection);
void connection_secure(struct connection *connection, const void *secret, size_t length,
                       const struct greeting *ours, const struct greeting *theirs, bool calling);

/* A send that fails ends the connection, which the next read reports. */
void connection_greet(struct connection *connection, const struct greeting *greeting);
void connection_send(struct connection *connection, const struct step *step, const struct passed_fds *fds);

/* -EAGAIN: not whole yet. -ECONNRESET: the other end closed. -EBADMSG: it is not xfer.
 * -EACCES: the secrets differ, which the other end is told. */
int connection_read_greeting(struct connection *connection, struct greeting *greeting);
int connection_read(struct connection *connection, struct step *step);

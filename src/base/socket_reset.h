#pragma once
#include <sys/socket.h>

/* Resets a TCP connection and leaves its fd open, to report the error. What it has not delivered is
 * discarded, so neither that nor an orderly end arrives if a silent host comes back. */
static inline void socket_reset(int fd)
{
    (void)connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
    shutdown(fd, SHUT_RD); /* makes it readable, as a reset from outside does */
}

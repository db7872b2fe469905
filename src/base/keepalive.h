/* TCP keep-alive. The kernel sends the probes and answers them, so they go on while a process is busy or
 * stopped, and keep an idle connection in a firewall's table. */
#pragma once
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/param.h>

/* Well within the shortest time for which firewalls remember an idle flow. */
#define KEEPALIVE_SECONDS_MAX 5
/* The kernel's limit. Control sockets decide when a host is lost, so no other should give up first. */
#define KEEPALIVE_PROBES 127

/* The time between probes, if there are to be this many in a timeout. */
static inline int keepalive_seconds(int timeout_ms, int probes)
{
    return MIN(MAX(timeout_ms / 1000 / probes, 1), KEEPALIVE_SECONDS_MAX);
}

/* Sockets that a listening socket accepts inherit this. */
static inline void keepalive_enable(int fd, int seconds)
{
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof seconds);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){KEEPALIVE_PROBES}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

/* Cuts an endpoint's stream into packets. */
#include "base/error.h"
#include "module/tcp/tcp.h"
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/socket.h>

/* A read takes this much, or else the rest of a longer packet and the next prefix. So little is left over
 * that it can be moved to the front of the buffer. */
#define READ_AHEAD ((size_t)16 * 1024)
#define BUFFER_SIZE (LARGE_PACKET + 2 * TCP_PREFIX)

static uint64_t length_at(const unsigned char *prefix)
{
    uint64_t length;
    memcpy(&length, prefix, sizeof length);
    return length;
}

static void give_back_buffer(struct provider_endpoint *endpoint)
{
    if (endpoint->port->spare)
        free(endpoint->buffer);
    else
        endpoint->port->spare = endpoint->buffer;
    endpoint->buffer = NULL;
}

void tcp_stop_reading(struct provider_endpoint *endpoint)
{
    if (endpoint->reading)
        epoll_ctl(endpoint->port->epoll_fd, EPOLL_CTL_DEL, endpoint->streams.in, NULL);
    endpoint->reading = false;
    give_back_buffer(endpoint);
}

/* Delivers the whole packets in the buffer. Returns why the stream cannot go on, or NULL. */
static const char *deliver(struct provider_endpoint *endpoint)
{
    const struct provider_config *config = endpoint->port->config;
    const unsigned char *at = endpoint->buffer;
    while (endpoint->received >= TCP_PREFIX) {
        uint64_t length = length_at(at);
        if (length > LARGE_PACKET)
            return "it sent a malformed packet";
        if (endpoint->received < TCP_PREFIX + length)
            break;
        config->received(config->owner, at + TCP_PREFIX, length);
        at += TCP_PREFIX + length;
        endpoint->received -= TCP_PREFIX + length;
    }
    if (at != endpoint->buffer)
        memmove(endpoint->buffer, at, endpoint->received);
    return NULL;
}

static bool end_stream(struct provider_endpoint *endpoint, const char *reason)
{
    tcp_stop_reading(endpoint);
    endpoint->port->config->endpoint_failed(endpoint->owner, reason);
    return true;
}

bool tcp_receive(struct provider_endpoint *endpoint)
{
    if (!endpoint->reading)
        return false;
    if (!endpoint->buffer) {
        endpoint->buffer = endpoint->port->spare ? endpoint->port->spare : malloc(BUFFER_SIZE);
        endpoint->port->spare = NULL;
        if (!endpoint->buffer)
            return end_stream(endpoint, "out of memory for its packets");
    }
    size_t end = endpoint->received < TCP_PREFIX ? 0 : length_at(endpoint->buffer) + 2 * TCP_PREFIX;
    ssize_t count = recv(endpoint->streams.in, endpoint->buffer + endpoint->received,
                         MAX(end, READ_AHEAD) - endpoint->received, 0);
    if (!count || (count < 0 && errno != EAGAIN))
        return end_stream(endpoint, count ? strerror(errno) : "it closed the connection");
    endpoint->received += (size_t)MAX(count, 0);
    const char *failure = deliver(endpoint);
    if (failure)
        return end_stream(endpoint, failure);
    if (!endpoint->received)
        give_back_buffer(endpoint);
    return count > 0;
}

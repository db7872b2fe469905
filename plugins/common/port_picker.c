#include "port_picker.h"
#include "base/clock.h"
#include "base/keepalive.h"
#include "guest.h"
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

/* Far cheaper than a try by the library, which has the last word. */
static bool looks_free(const struct port_picker *picker, const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return true;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){picker->reuses_addresses}, sizeof(int));
    bool taken = bind(fd, address->ai_addr, address->ai_addrlen) && (errno == EADDRINUSE || errno == EACCES);
    close(fd);
    return !taken;
}

static int try_port(const struct port_picker *picker, uint16_t number, port_listener *listen, void *context)
{
    char service[8];
    struct addrinfo *address;
    const struct addrinfo hints = {.ai_flags = AI_PASSIVE | AI_NUMERICHOST | AI_NUMERICSERV,
                                   .ai_socktype = SOCK_STREAM};
    snprintf(service, sizeof service, "%u", number);
    if (getaddrinfo(picker->config->ip, service, &hints, &address))
        return listen(context, number);
    int status = looks_free(picker, address) ? listen(context, number) : -EADDRINUSE;
    /* Accepted sockets inherit it, so those of a host that has crashed end soon after it is back. */
    if (!status && picker->config->keepalive_seconds)
        keepalive_enable(guest_find_listener(address->ai_addr), picker->config->keepalive_seconds);
    freeaddrinfo(address);
    return status;
}

/* Both libraries know a peer by its port, and take a newcomer there for the last one while that one's
 * connection lingers. So the ports are used in turn, and each process starts somewhere else. */
int port_pick(struct port_picker *picker, port_listener *listen, void *context)
{
    const struct provider_config *config = picker->config;
    if (!ports_are_limited(config))
        return listen(context, 0);

    bool first = !picker->next;
    if (first)
        picker->next = 1 + (unsigned)(clock_now() / MICROSECOND % UINT16_MAX);
    unsigned count = config->ports.high - config->ports.low + 1U;
    for (unsigned tries = 0; tries < count; tries++) {
        uint16_t number = (uint16_t)(config->ports.low + picker->next++ % count);
        int status =
            number == config->reserved_port ? -EADDRINUSE : try_port(picker, number, listen, context);
        if (status != -EADDRINUSE)
            return status;
    }
    int status =
        picker->services->fail(-EADDRINUSE, "XFER_PORTS (%u-%u) has no free port left for %s on %s",
                               config->ports.low, config->ports.high, picker->library, config->device.name);
    /* A later socket is for native RMA, whose transfers just take the next method. */
    if (!first && !picker->warned)
        picker->services->log(config->log, XFER_LOG_WARN, "%s, so native RMA gives way",
                              picker->services->error());
    picker->warned = true;
    return status;
}

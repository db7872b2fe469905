/* Resolves a host and port with getaddrinfo. */
#include "control/io/targets.h"
#include "base/error.h"
#include <netdb.h>
#include <stdio.h>
#include <string.h>

static void collect(const struct addrinfo *found, int family, size_t room, struct targets *targets)
{
    for (; found && targets->count < room; found = found->ai_next) {
        if (found->ai_family == family) {
            struct socket_address *address = &targets->at[targets->count++];
            address->length = found->ai_addrlen;
            memcpy(&address->local, found->ai_addr, found->ai_addrlen);
        }
    }
}

int host_port_look_up(const struct host_port *where, bool numeric, struct targets *targets)
{
    char port[8];
    snprintf(port, sizeof port, "%u", where->port);
    struct addrinfo *found,
        hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV | (numeric ? AI_NUMERICHOST : 0)};
    int cause = getaddrinfo(where->host, port, &hints, &found);
    if (cause == EAI_SYSTEM)
        return fail_errno("cannot look up the host %s", where->host);
    if (cause)
        return fail(cause == EAI_MEMORY ? -ENOMEM : -EHOSTUNREACH, "cannot look up the host %s: %s",
                    where->host, gai_strerror(cause));
    targets->count = 0;
    collect(found, AF_INET, TARGETS_MAX - 1, targets);
    collect(found, AF_INET6, TARGETS_MAX, targets);
    freeaddrinfo(found);
    return targets->count ? 0 : fail(-EHOSTUNREACH, "the host %s has no IP address", where->host);
}

/* Parses "host:port", and resolves it with getaddrinfo. */
#include "control/io/host_port.h"
#include "base/error.h"
#include "base/text.h"
#include <ctype.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

static int refuse(const char *text, const char *why)
{
    return fail(-EINVAL, "\"%.300s\" is not host:port: %s", text, why);
}

int host_port_parse(const char *text, struct host_port *parsed)
{
    if (!text)
        return fail(-EINVAL, "the host:port is NULL");
    if (strstr(text, "://"))
        return refuse(text, "leave out the scheme");
    const char *colon = strrchr(text, ':');
    if (!colon || strchr(colon, ']'))
        return refuse(text, "it has no port");

    size_t length = (size_t)(colon - text);
    const char *host = text_trim(text, &length);
    if (length >= 2 && host[0] == '[' && host[length - 1] == ']') {
        length -= 2;
        host = text_trim(host + 1, &length);
        if (!length)
            return refuse(text, "its brackets are empty");
    } else if (memchr(host, ':', length)) {
        return refuse(text, "write an IPv6 address in brackets, as in [::1]:5555");
    }
    if (length > HOST_MAX)
        return refuse(text, "the host is longer than 255 bytes");
    for (size_t i = 0; i < length; i++)
        if (isspace((unsigned char)host[i]) || iscntrl((unsigned char)host[i]) || strchr("[]/,", host[i]))
            return refuse(text, "the host has a character that no name or IP address has");

    static const struct text_unit plain[] = {{"", 1}, {NULL, 0}};
    uint64_t port;
    if (!text_to_number(colon + 1, plain, &port) || port > UINT16_MAX)
        return refuse(text, "the port must be a number up to 65535");
    parsed->port = (uint16_t)port;
    if (!length || (length == 1 && *host == '*'))
        snprintf(parsed->host, sizeof parsed->host, "0.0.0.0");
    else
        snprintf(parsed->host, sizeof parsed->host, "%.*s", (int)length, host);
    return 0;
}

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

#include "base/host_port.h"
#include "base/error.h"
#include "base/text.h"
#include <arpa/inet.h>
#include <ctype.h>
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

int host_parse(const char *text, struct host_port *parsed)
{
    char completed[2 * HOST_MAX];
    const char *colon = strrchr(text, ':');
    bool bare_v6 = inet_pton(AF_INET6, text, &(struct in6_addr){0}) == 1;
    if (colon && !bare_v6 && !strchr(colon, ']'))
        return host_port_parse(text, parsed);
    snprintf(completed, sizeof completed, bare_v6 ? "[%.300s]:0" : "%.300s:0", text);
    return host_port_parse(completed, parsed);
}

/* Addresses that name a node and a service. Such an address is the text "xfer://IP:PORT", padded with zeros
 * to the length of an agent's address, and stands for the xfer listener there. */
#include "provider.h"
#include <netdb.h>
#include <stdio.h>

#define PREFIX PROVIDER_NAME "://"

int name_resolve(const char *node, const char *service, uint64_t flags, void *address)
{
    struct addrinfo wanted = {.ai_flags = flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0,
                              .ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    char ip[NI_MAXHOST], port[NI_MAXSERV];
    /* getaddrinfo would take a port above 65,535, and drop its upper bits. */
    if ((service && strtoul(service, NULL, 10) > UINT16_MAX) ||
        getaddrinfo(node, service ? service : "0", &wanted, &found))
        return -FI_ENODATA;
    /* IPv4 if there is any, since a listener with no node has only that. */
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    int status = getnameinfo(chosen->ai_addr, chosen->ai_addrlen, ip, sizeof ip, port, sizeof port,
                             NI_NUMERICHOST | NI_NUMERICSERV);
    freeaddrinfo(found);
    if (status)
        return -FI_ENODATA;
    memset(address, 0, XFER_ADDRESS_SIZE);
    int length = snprintf(address, XFER_ADDRESS_SIZE, strchr(ip, ':') ? PREFIX "[%s]:%s" : PREFIX "%s:%s",
                          !node && flags & FI_SOURCE ? "*" : ip, port);
    return length < XFER_ADDRESS_SIZE ? 0 : -FI_ENODATA;
}

const char *name_in(const void *address)
{
    const char *text = address;
    return memcmp(text, PREFIX, strlen(PREFIX)) == 0 && !text[XFER_ADDRESS_SIZE - 1] ? text + strlen(PREFIX)
                                                                                     : NULL;
}

void name_nowhere(void *address)
{
    strncpy(address, PREFIX "*:0", XFER_ADDRESS_SIZE);
}

int name_listen(struct agent *agent, const void *address, xfer_listener **listener)
{
    const char *where = name_in(address), *port = where ? strrchr(where, ':') : NULL;
    char loopback[XFER_ADDRESS_SIZE];
    if (!port)
        return memcmp(address, agent->address, XFER_ADDRESS_SIZE) == 0 ? 0 : -FI_EADDRNOTAVAIL;
    if (strcmp(port, ":0") == 0)
        return 0;
    int status = xfer_listen(agent->handle, where, listener);
    if (status == -EACCES && *where == '*') {
        FI_WARN(&provider, FI_LOG_EP_CTRL, "listening on loopback only: %s\n", xfer_error());
        snprintf(loopback, sizeof loopback, "127.0.0.1%s", port);
        status = xfer_listen(agent->handle, loopback, listener);
    }
    return status ? report(status, "listen at the source address") : 0;
}

#include "topology/ip.h"
#include <arpa/inet.h>
#include <string.h>

struct ip ip_of(const struct sockaddr *address)
{
    struct ip ip = {0};
    if (address && address->sa_family == AF_INET) {
        ip.length = 4;
        memcpy(ip.bytes, &((const struct sockaddr_in *)(const void *)address)->sin_addr, 4);
    } else if (address && address->sa_family == AF_INET6) {
        const struct in6_addr *v6 = &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr;
        ip.length = IN6_IS_ADDR_V4MAPPED(v6) ? 4 : 16;
        memcpy(ip.bytes, v6->s6_addr + 16 - ip.length, ip.length);
    }
    return ip;
}

struct socket_address ip_with_port(const struct ip *ip, uint16_t port)
{
    struct socket_address address = {0};
    if (ip->length == 4) {
        address.length = sizeof address.v4;
        address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&address.v4.sin_addr, ip->bytes, 4);
    } else {
        address.length = sizeof address.v6;
        address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        memcpy(&address.v6.sin6_addr, ip->bytes, 16);
    }
    return address;
}

const char *ip_text(const struct ip *ip, char text[INET6_ADDRSTRLEN])
{
    return inet_ntop(ip->length == 4 ? AF_INET : AF_INET6, ip->bytes, text, INET6_ADDRSTRLEN);
}

bool ip_equal(const struct ip *a, const struct ip *b)
{
    return ip_share_prefix(a, b, 8U * a->length);
}

bool ip_is_loopback(const struct ip *ip)
{
    if (ip->length == 16)
        return memcmp(ip->bytes, &in6addr_loopback, 16) == 0;
    return ip->length == 4 && ip->bytes[0] == IN_LOOPBACKNET;
}

bool ip_share_prefix(const struct ip *a, const struct ip *b, unsigned bits)
{
    if (!a->length || a->length != b->length || bits > 8U * a->length)
        return false;
    unsigned whole = bits / 8, rest = bits % 8;
    return memcmp(a->bytes, b->bytes, whole) == 0 &&
           (!rest || (a->bytes[whole] ^ b->bytes[whole]) >> (8 - rest) == 0);
}

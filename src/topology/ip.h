/* An IP address of either family, in the form that travels in handshakes. */
#pragma once
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

struct ip {
    uint8_t length; /* 4 or 16; 0 for none */
    uint8_t bytes[16];
};

struct socket_address {
    socklen_t length;
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
};

/* An IPv4 address that is mapped into IPv6 comes back as IPv4. */
struct ip ip_of(const struct sockaddr *address);
struct socket_address ip_with_port(const struct ip *ip, uint16_t port);
const char *ip_text(const struct ip *ip, char text[INET6_ADDRSTRLEN]);

bool ip_equal(const struct ip *a, const struct ip *b);
bool ip_is_loopback(const struct ip *ip);
bool ip_share_prefix(const struct ip *a, const struct ip *b, unsigned bits);

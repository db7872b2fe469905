/* The NICs that the kernel shows and XFER_DEVICES allows, found with no provider. */
#pragma once
#include "base/settings.h"
#include "module/provider.h"
#include "topology/ip.h"
#include <net/if.h>

#define INTERFACES_MAX 64

/* One address of an interface that is up. */
struct interface {
    char name[IF_NAMESIZE];
    struct ip ip;
    uint8_t prefix;     /* of its subnet, in bits */
    uint8_t preference; /* its place in the order below */
};

/* In this order: that of the default route, the rest of IPv4, IPv6 (again the default route's first), those
 * with no carrier, and loopback. */
struct interfaces {
    size_t count;
    struct interface at[INTERFACES_MAX];
};

/* Fails, listing what exists, if XFER_DEVICES matches nothing. Warns of each name that matches nothing. */
int devices_check(const struct settings *settings);
/* Of the RDMA device with this folder in sysfs. */
enum fabric fabric_at(const char *folder);
/* A bit for each enum fabric of which there is an allowed device. */
unsigned devices_fabrics(const struct settings *settings);
/* The interfaces for control sockets. An RDMA name stands for its interface. If XFER_DEVICES names only RDMA
 * devices that have no IP address, handshakes still need one, so all are listed. */
int devices_interfaces(const struct settings *settings, struct interfaces *interfaces);

/* This agent as its sockets need it: its thread, its settings, its identity and its interfaces. */
#pragma once
#include "control/handshake/connection.h"
#include "topology/allowed.h"

struct local_agent {
    struct reactor *reactor;
    const struct settings *settings;
    struct agent_address address; /* without IP addresses */
    struct interfaces exported;   /* those that listen on address.port */
    struct interfaces advertised; /* the IP addresses of XFER_ADVERTISE */
    struct interfaces interfaces; /* the cache behind local_interfaces */
    uint64_t interfaces_expire;
    uint64_t neighbour_waits_resume; /* for the route check */
};

/* The interfaces that XFER_DEVICES allows. The list may be up to 100 ms old. */
int local_interfaces(struct local_agent *local, const struct interfaces **interfaces);

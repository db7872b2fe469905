/* XFER_PORTS. */
#pragma once
#include <stdint.h>

/* The TCP ports on which a socket may listen, both ends included. With {0, 0} the kernel picks one. */
struct port_range {
    uint16_t low, high;
};

/* etcd://host[:port][,host[:port]]...[/prefix][?ttl=seconds] */
#pragma once
#include "module/module.h"

#define ENDPOINTS_MAX 16
#define ENDPOINT_MAX 272
#define PREFIX_MAX 255

struct etcd_url {
    size_t endpoint_count;
    char endpoints[ENDPOINTS_MAX][ENDPOINT_MAX]; /* "host:port" */
    char prefix[PREFIX_MAX + sizeof "//"];       /* starts and ends with a slash */
    int ttl_seconds;
};

int etcd_url_parse(const struct module_services *services, const char *text, struct etcd_url *url);

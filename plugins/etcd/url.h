/* etcd://[user[:password]@]host[:port][,host[:port]]...[/prefix][?option=value[&option=value]...] */
#pragma once
#include "module/module.h"
#include <limits.h>
#include <stdbool.h>

#define ENDPOINTS_MAX 16
#define ENDPOINT_MAX 272
#define PREFIX_MAX 255
#define CREDENTIAL_MAX 1024

struct etcd_url {
    size_t endpoint_count;
    char endpoints[ENDPOINTS_MAX][ENDPOINT_MAX]; /* "host:port" */
    char prefix[PREFIX_MAX + sizeof "//"];       /* starts and ends with a slash */
    int ttl_seconds;
    bool tls;
    /* Each of these is empty if it was not given. */
    char user[CREDENTIAL_MAX], password[CREDENTIAL_MAX];
    char cacert[PATH_MAX], cert[PATH_MAX], key[PATH_MAX], password_file[PATH_MAX];
};

int etcd_url_parse(const struct module_services *services, const char *text, struct etcd_url *url);

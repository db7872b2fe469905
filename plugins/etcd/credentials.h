/* The files that the URL names. They are read at each use, so that they can be replaced while agents run. */
#pragma once
#include "url.h"

/* Fails, through the `fail` service, if one of them cannot be read now. */
int credentials_check(const struct module_services *services, const struct etcd_url *url);
/* Makes the body of auth/authenticate, which the caller frees; it is NULL if memory ran out. A failure is
 * described in `cause`. */
int credentials_request(const struct etcd_url *url, char **body, char *cause, size_t size);

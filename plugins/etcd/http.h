/* One request to one member of etcd, over HTTP or HTTPS. */
#pragma once
#include "url.h"
#include <curl/curl.h>
#include <stdatomic.h>

#define REPLY_MAX 8192

/* One thread's connections. */
struct http_client {
    const atomic_bool *stopped, *abandoned; /* either interrupts a request; NULL for never */
    CURLM *connections;
};

struct http_request {
    const struct etcd_url *url;
    const char *endpoint, *method; /* "host:port" and "kv/range" */
    const char *body;              /* NULL if it could not be built */
    const char *token;             /* or NULL */
    uint64_t deadline;
};

struct http_response {
    long status;
    size_t length;
    char body[REPLY_MAX + 1];         /* ends with a NUL */
    char cause[CURL_ERROR_SIZE + 96]; /* of a failure */
};

/* Succeeds whatever the HTTP status is. Fails with -EHOSTUNREACH if trying again may help, with -EACCES if
 * the two sides' TLS settings do not fit, or with -ECANCELED, -EREMOTEIO or -ENOMEM. */
int http_post(struct http_client *client, const struct http_request *request, struct http_response *response);
void http_close(struct http_client *client);

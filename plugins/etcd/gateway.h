/* Calls to etcd v3's JSON gateway, on whichever endpoint answers. */
#pragma once
#include "url.h"
#include <curl/curl.h>
#include <errno.h>
#include <jansson.h>
#include <stdatomic.h>

#define PROBLEM_MAX 512

struct cluster {
    struct etcd_url url;
    atomic_size_t preferred; /* the endpoint to try first */
};

/* One thread's conversation with a cluster. Set the first three members, and zero the rest. */
struct gateway {
    struct cluster *cluster;
    const atomic_bool *stopped, *abandoned; /* either interrupts a call; NULL for never */
    const char *endpoint;                   /* that answered the last call */
    char problem[PROBLEM_MAX];              /* why the last call failed, with the endpoints */
    CURLM *connections;
};

/* Tries each endpoint once, so `request` must be safe to repeat. Takes over `request`, which is NULL if it
 * could not be built. `reply` may be NULL. Sets no error sentence. Fails with:
 *   -EHOSTUNREACH  no endpoint could serve it
 *   -ECANCELED     interrupted
 *   -EEXIST        the lease exists already
 *   -ESTALE        the lease does not exist
 *   -EREMOTEIO     etcd refused it for another reason
 *   -ENOMEM */
int gateway_call(struct gateway *gateway, const char *method, json_t *request, uint64_t deadline,
                 json_t **reply);
void gateway_close(struct gateway *gateway);

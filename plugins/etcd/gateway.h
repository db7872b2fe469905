/* Calls to etcd v3's JSON gateway, on whichever endpoint answers. */
#pragma once
#include "http.h"
#include <errno.h>
#include <jansson.h>
#include <pthread.h>

#define PROBLEM_MAX 512
#define TOKEN_MAX REPLY_MAX

struct cluster {
    struct etcd_url url;
    atomic_size_t preferred; /* the endpoint to try first */
    pthread_mutex_t token_lock;
    char token[TOKEN_MAX]; /* from the last authentication, or empty */
};

/* One thread's conversation with a cluster. Set the cluster and what interrupts the client, and zero the
 * rest. */
struct gateway {
    struct cluster *cluster;
    struct http_client client;
    const char *endpoint;      /* that answered the last call */
    char problem[PROBLEM_MAX]; /* why the last call failed, with the endpoints */
};

/* Tries each endpoint once, so `request` must be safe to repeat. Takes over `request`, which is NULL if it
 * could not be built. `reply` may be NULL. Sets no error sentence. Fails with:
 *   -EHOSTUNREACH  no endpoint could serve it
 *   -EACCES        TLS or the password file failed, on every endpoint
 *   -ECANCELED     interrupted
 *   -EEXIST        the lease exists already
 *   -ESTALE        the lease does not exist
 *   -EREMOTEIO     etcd refused it for another reason
 *   -ENOMEM */
int gateway_call(struct gateway *gateway, const char *method, json_t *request, uint64_t deadline,
                 json_t **reply);
void gateway_close(struct gateway *gateway);

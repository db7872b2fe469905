#include "gateway.h"
#include "base/clock.h"
#include "credentials.h"
#include <stdlib.h>
#include <string.h>

#define ATTEMPT_MAX (5 * SECOND)
/* Statuses that do not leave this file. */
#define NEEDS_TOKEN (-EKEYEXPIRED)
#define NEEDS_NO_TOKEN (-ENOKEY)

enum grpc_code {
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_FAILED_PRECONDITION = 9,
    GRPC_UNAUTHENTICATED = 16,
};

static int note_problem(struct gateway *gateway, int status, const char *cause)
{
    size_t used = strlen(gateway->problem);
    snprintf(gateway->problem + used, sizeof gateway->problem - used, "%s%s: %s", used ? "; " : "etcd at ",
             gateway->endpoint, cause);
    return status;
}

/* One gRPC code covers many causes, so this also looks at the text, as etcd's own client does. */
static int status_of_refusal(json_int_t code, const char *message)
{
    if (strstr(message, "user name is empty") || strstr(message, "invalid auth token") ||
        strstr(message, "revision of auth store is old") || strstr(message, "revision in header is old"))
        return NEEDS_TOKEN;
    if (strstr(message, "authentication is not enabled"))
        return NEEDS_NO_TOKEN;
    switch (code) {
    case GRPC_NOT_FOUND:
        return -ESTALE;
    case GRPC_FAILED_PRECONDITION: /* from 3.6, also a learner or a member that is still starting */
        return strstr(message, "lease already exists") ? -EEXIST : -EHOSTUNREACH;
    case GRPC_RESOURCE_EXHAUSTED:
        return strstr(message, "too many requests") ? -EHOSTUNREACH : -EREMOTEIO;
    case GRPC_INVALID_ARGUMENT:
    case GRPC_PERMISSION_DENIED:
    case GRPC_UNAUTHENTICATED:
        return -EREMOTEIO;
    default: /* such as a member with no leader: another may do better */
        return -EHOSTUNREACH;
    }
}

static int interpret(struct gateway *gateway, const struct http_response *response, json_t **reply)
{
    /* A streaming method sends a series of objects, each wrapped in "result" or "error". */
    json_t *root = json_loadb(response->body, response->length, JSON_DISABLE_EOF_CHECK, NULL);
    json_t *result = json_object_get(root, "result"), *error = json_object_get(root, "error");
    json_t *answer = result ? result : json_is_object(error) ? error : root;
    const char *message = json_string_value(json_object_get(answer, "message"));
    int status = 0;
    if (json_object_get(answer, "header")) {
        if (reply)
            *reply = json_incref(answer);
    } else if (message) {
        status = status_of_refusal(json_integer_value(json_object_get(answer, "code")), message);
        note_problem(gateway, status, message);
    } else if (strstr(response->body, "CommonName")) {
        status =
            note_problem(gateway, -EACCES,
                         "with authentication on, it takes only a client certificate with no Common Name");
    } else {
        char cause[80];
        snprintf(cause, sizeof cause, "not etcd's v3 JSON gateway (HTTP status %ld)", response->status);
        status = note_problem(gateway, -EHOSTUNREACH, cause);
    }
    json_decref(root);
    return status;
}

static int post(struct gateway *gateway, const char *method, const char *body, const char *token,
                uint64_t deadline, json_t **reply)
{
    struct http_request request = {&gateway->cluster->url, gateway->endpoint, method, body,
                                   *token ? token : NULL,  deadline};
    struct http_response response;
    int status = http_post(&gateway->client, &request, &response);
    return status ? note_problem(gateway, status, response.cause) : interpret(gateway, &response, reply);
}

static void copy_token(struct cluster *cluster, char *to, const char *from)
{
    pthread_mutex_lock(&cluster->token_lock);
    snprintf(to, TOKEN_MAX, "%s", from);
    pthread_mutex_unlock(&cluster->token_lock);
}

/* The token is empty if etcd has authentication off. */
static int authenticate(struct gateway *gateway, uint64_t deadline, char token[TOKEN_MAX])
{
    const struct etcd_url *url = &gateway->cluster->url;
    char cause[PROBLEM_MAX], *body;
    if (credentials_request(url, &body, cause, sizeof cause))
        return note_problem(gateway, -EACCES, cause);
    json_t *reply = NULL;
    int status = post(gateway, "auth/authenticate", body, "", deadline, &reply);
    const char *given = json_string_value(json_object_get(reply, "token"));
    snprintf(token, TOKEN_MAX, "%s", given ? given : "");
    json_decref(reply);
    free(body);
    return status == NEEDS_NO_TOKEN ? 0 : status;
}

/* Authenticates only when etcd asks for it. That one rule covers the first call, a token that has expired, a
 * change of roles and a restart. */
static int call_endpoint(struct gateway *gateway, const char *method, const char *body, uint64_t deadline,
                         json_t **reply)
{
    struct cluster *cluster = gateway->cluster;
    size_t earlier_problems = strlen(gateway->problem);
    char token[TOKEN_MAX];
    copy_token(cluster, token, cluster->token);
    int status = post(gateway, method, body, token, deadline, reply);
    if (status != NEEDS_TOKEN && status != NEEDS_NO_TOKEN)
        return status;
    gateway->problem[earlier_problems] = '\0';
    if (!*cluster->url.user)
        return note_problem(gateway, -EREMOTEIO, "it wants a user and a password");
    status = authenticate(gateway, deadline, token);
    if (!status) {
        gateway->problem[earlier_problems] = '\0';
        copy_token(cluster, cluster->token, token);
        status = post(gateway, method, body, token, deadline, reply);
    }
    /* A change of roles can outdate even a new token, so the caller may try again. */
    return status == NEEDS_TOKEN || status == NEEDS_NO_TOKEN ? -EHOSTUNREACH : status;
}

/* Shares out the time that is left, so that a silent endpoint leaves some for the others. */
static uint64_t attempt_deadline(uint64_t deadline, size_t endpoints_left)
{
    uint64_t now = clock_now();
    uint64_t share = deadline > now ? (deadline - now) / endpoints_left : 0;
    return now + (share < ATTEMPT_MAX ? share : ATTEMPT_MAX);
}

int gateway_call(struct gateway *gateway, const char *method, json_t *request, uint64_t deadline,
                 json_t **reply)
{
    struct cluster *cluster = gateway->cluster;
    size_t count = cluster->url.endpoint_count, first = cluster->preferred;
    char *body = request ? json_dumps(request, JSON_COMPACT) : NULL;
    json_decref(request);
    gateway->problem[0] = '\0';
    int status = -EHOSTUNREACH;
    size_t misfits = 0;
    for (size_t tried = 0; tried < count && status == -EHOSTUNREACH; tried++) {
        size_t index = (first + tried) % count;
        gateway->endpoint = cluster->url.endpoints[index];
        status = call_endpoint(gateway, method, body, attempt_deadline(deadline, count - tried), reply);
        if (!status)
            cluster->preferred = index;
        /* One member's bad certificate is an outage of that member. */
        if (status == -EACCES && ++misfits < count)
            status = -EHOSTUNREACH;
    }
    /* A token holds an index of etcd's log. An etcd that has lost its data does not refuse such a token, but
     * waits in silence for its log to get that far. */
    if (status == -EHOSTUNREACH)
        copy_token(cluster, cluster->token, "");
    free(body);
    return status;
}

void gateway_close(struct gateway *gateway)
{
    http_close(&gateway->client);
}

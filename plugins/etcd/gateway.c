#include "gateway.h"
#include "base/clock.h"
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define ATTEMPT_MAX (5 * SECOND)
#define INTERRUPT_CHECK_MS 20
#define REPLY_MAX 8192

enum grpc_code {
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_FAILED_PRECONDITION = 9,
    GRPC_UNAUTHENTICATED = 16,
};

struct response {
    long http_status;
    size_t length;
    char body[REPLY_MAX];
};

static int note_problem(struct gateway *gateway, int status, const char *cause)
{
    size_t used = strlen(gateway->problem);
    snprintf(gateway->problem + used, sizeof gateway->problem - used, "%s%s: %s", used ? "; " : "etcd at ",
             gateway->endpoint, cause);
    return status;
}

static bool is_interrupted(const struct gateway *gateway)
{
    return (gateway->stopped && *gateway->stopped) || (gateway->abandoned && *gateway->abandoned);
}

static size_t collect(char *data, size_t one, size_t length, void *context)
{
    struct response *response = context;
    (void)one;
    if (length > sizeof response->body - response->length)
        return 0;
    memcpy(response->body + response->length, data, length);
    response->length += length;
    return length;
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)context;
    (void)purpose;
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static CURL *prepare(const char *url, const char *body, struct response *response)
{
    CURL *transfer = curl_easy_init();
    if (!transfer)
        return NULL;
    /* The empty proxy overrides http_proxy and its kin. Without QUICK_EXIT, giving up on a transfer would
     * wait for its name lookup. */
    if (curl_easy_setopt(transfer, CURLOPT_URL, url) || curl_easy_setopt(transfer, CURLOPT_PROXY, "") ||
        curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L) ||
        curl_easy_setopt(transfer, CURLOPT_QUICK_EXIT, 1L) ||
        curl_easy_setopt(transfer, CURLOPT_OPENSOCKETFUNCTION, open_socket) ||
        curl_easy_setopt(transfer, CURLOPT_POSTFIELDS, body) ||
        curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, collect) ||
        curl_easy_setopt(transfer, CURLOPT_WRITEDATA, response)) {
        curl_easy_cleanup(transfer);
        return NULL;
    }
    return transfer;
}

/* curl_easy_perform would notice an interruption only once a second. */
static int drive(struct gateway *gateway, uint64_t deadline)
{
    for (;;) {
        int count;
        if (is_interrupted(gateway))
            return note_problem(gateway, -ECANCELED, "the request was cancelled");
        CURLMcode code = curl_multi_perform(gateway->connections, &count);
        const CURLMsg *done = curl_multi_info_read(gateway->connections, &count);
        if (done && done->data.result == CURLE_WRITE_ERROR)
            return note_problem(gateway, -EREMOTEIO, "the reply is too long to be an entry of xfer's");
        if (done && done->data.result)
            return note_problem(gateway, -EHOSTUNREACH, curl_easy_strerror(done->data.result));
        if (done)
            return 0;
        int left_ms = clock_timeout_ms(deadline);
        if (!left_ms)
            return note_problem(gateway, -EHOSTUNREACH, "no answer in time");
        if (!code)
            code = curl_multi_poll(gateway->connections, NULL, 0,
                                   left_ms < INTERRUPT_CHECK_MS ? left_ms : INTERRUPT_CHECK_MS, NULL);
        if (code)
            return note_problem(gateway, -EHOSTUNREACH, curl_multi_strerror(code));
    }
}

static int post(struct gateway *gateway, const char *method, const char *body, uint64_t deadline,
                struct response *response)
{
    char url[ENDPOINT_MAX + 64];
    snprintf(url, sizeof url, "http://%s/v3/%s", gateway->endpoint, method);
    if (!gateway->connections)
        gateway->connections = curl_multi_init();
    CURL *transfer = body && gateway->connections ? prepare(url, body, response) : NULL;
    if (!transfer || curl_multi_add_handle(gateway->connections, transfer)) {
        curl_easy_cleanup(transfer);
        return note_problem(gateway, -ENOMEM, "out of memory");
    }
    int status = drive(gateway, deadline);
    curl_easy_getinfo(transfer, CURLINFO_RESPONSE_CODE, &response->http_status);
    curl_multi_remove_handle(gateway->connections, transfer);
    curl_easy_cleanup(transfer);
    return status;
}

/* One gRPC code covers many causes, so this also looks at the text, as etcd's own client does. */
static int status_of_refusal(json_int_t code, const char *message)
{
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

static int interpret(struct gateway *gateway, const struct response *response, json_t **reply)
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
    } else {
        char cause[80];
        snprintf(cause, sizeof cause, "not etcd's v3 JSON gateway (HTTP status %ld)", response->http_status);
        status = note_problem(gateway, -EHOSTUNREACH, cause);
    }
    json_decref(root);
    return status;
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
    for (size_t tried = 0; tried < count && status == -EHOSTUNREACH; tried++) {
        size_t index = (first + tried) % count;
        struct response response = {0};
        gateway->endpoint = cluster->url.endpoints[index];
        status = post(gateway, method, body, attempt_deadline(deadline, count - tried), &response);
        if (!status)
            status = interpret(gateway, &response, reply);
        if (!status)
            cluster->preferred = index;
    }
    free(body);
    return status;
}

void gateway_close(struct gateway *gateway)
{
    if (gateway->connections)
        curl_multi_cleanup(gateway->connections);
    gateway->connections = NULL;
}

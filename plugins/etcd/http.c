#include "http.h"
#include "base/clock.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define INTERRUPT_CHECK_MS 20
#define HTTP_OK 200
#define HTTP_BAD_REQUEST 400

/* What libcurl reads and writes during one transfer. */
struct exchange {
    bool tls;
    long tls_versions;       /* 0 for any */
    const char *path, *body; /* a probe has no body, and its connection is not kept */
    struct curl_slist *headers;
    struct http_response *response;
    char detail[CURL_ERROR_SIZE];
};

static size_t collect(char *data, size_t one, size_t length, void *context)
{
    struct http_response *response = context;
    (void)one;
    if (length > REPLY_MAX - response->length)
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

/* libcurl verifies the server's certificate and name by default. A private CA replaces the system's, which
 * takes clearing CAPATH. The empty passphrase keeps OpenSSL from asking for one on the terminal. */
static bool set_certificates(CURL *transfer, const struct etcd_url *url)
{
    if (*url->cacert && (curl_easy_setopt(transfer, CURLOPT_CAINFO, url->cacert) ||
                         curl_easy_setopt(transfer, CURLOPT_CAPATH, NULL) == CURLE_OUT_OF_MEMORY))
        return false;
    return !*url->cert || !(curl_easy_setopt(transfer, CURLOPT_SSLCERT, url->cert) ||
                            curl_easy_setopt(transfer, CURLOPT_SSLKEY, *url->key ? url->key : url->cert) ||
                            curl_easy_setopt(transfer, CURLOPT_KEYPASSWD, ""));
}

static CURL *prepare(const struct http_request *request, struct exchange *exchange)
{
    char url[ENDPOINT_MAX + 64];
    snprintf(url, sizeof url, "%s://%s/%s", exchange->tls ? "https" : "http", request->endpoint,
             exchange->path);
    CURL *transfer = curl_easy_init();
    if (!transfer)
        return NULL;
    /* The empty proxy overrides http_proxy and its kin. Without QUICK_EXIT, giving up on a transfer would
     * wait for its name lookup. */
    if (curl_easy_setopt(transfer, CURLOPT_URL, url) || curl_easy_setopt(transfer, CURLOPT_PROXY, "") ||
        curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L) ||
        curl_easy_setopt(transfer, CURLOPT_QUICK_EXIT, 1L) ||
        curl_easy_setopt(transfer, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
        (exchange->tls_versions && curl_easy_setopt(transfer, CURLOPT_SSLVERSION, exchange->tls_versions)) ||
        curl_easy_setopt(transfer, CURLOPT_OPENSOCKETFUNCTION, open_socket) ||
        curl_easy_setopt(transfer, CURLOPT_ERRORBUFFER, exchange->detail) ||
        curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, exchange->headers) ||
        (exchange->body && curl_easy_setopt(transfer, CURLOPT_POSTFIELDS, exchange->body)) ||
        curl_easy_setopt(transfer, CURLOPT_FORBID_REUSE, (long)!exchange->body) ||
        curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, collect) ||
        curl_easy_setopt(transfer, CURLOPT_WRITEDATA, exchange->response) ||
        !set_certificates(transfer, request->url)) {
        curl_easy_cleanup(transfer);
        return NULL;
    }
    return transfer;
}

/* curl_easy_perform would notice an interruption only once a second. */
static CURLcode drive(struct http_client *client, uint64_t deadline)
{
    for (;;) {
        int count;
        if ((client->stopped && *client->stopped) || (client->abandoned && *client->abandoned))
            return CURLE_ABORTED_BY_CALLBACK;
        CURLMcode code = curl_multi_perform(client->connections, &count);
        const CURLMsg *done = curl_multi_info_read(client->connections, &count);
        if (done)
            return done->data.result;
        int left_ms = clock_timeout_ms(deadline);
        if (!left_ms)
            return CURLE_OPERATION_TIMEDOUT;
        if (code || curl_multi_poll(client->connections, NULL, 0,
                                    left_ms < INTERRUPT_CHECK_MS ? left_ms : INTERRUPT_CHECK_MS, NULL))
            return CURLE_UNRECOVERABLE_POLL;
    }
}

static CURLcode perform(struct http_client *client, const struct http_request *request,
                        struct exchange *exchange)
{
    if (!client->connections)
        client->connections = curl_multi_init();
    CURL *transfer = client->connections ? prepare(request, exchange) : NULL;
    if (!transfer || curl_multi_add_handle(client->connections, transfer)) {
        curl_easy_cleanup(transfer);
        return CURLE_OUT_OF_MEMORY;
    }
    CURLcode code = drive(client, request->deadline);
    curl_easy_getinfo(transfer, CURLINFO_RESPONSE_CODE, &exchange->response->status);
    curl_multi_remove_handle(client->connections, transfer);
    curl_easy_cleanup(transfer);
    return code;
}

/* libcurl has no code for the server's TLS alert. */
static bool is_certificate_alert(const char *detail)
{
    const char *alert = strstr(detail, " alert ");
    return alert && (strstr(alert, "certificate") || strstr(alert, "unknown ca"));
}

/* etcd hangs up on a client of the wrong protocol, just as it does when it dies. To tell the two apart, this
 * asks for its version in the other protocol. That request carries no token and no password. */
static bool speaks_other_protocol(struct http_client *client, const struct http_request *request)
{
    struct http_response response = {0};
    struct exchange probe = {.tls = !request->url->tls, .path = "version", .response = &response};
    CURLcode code = perform(client, request, &probe);
    return response.status == HTTP_OK || code == CURLE_PEER_FAILED_VERIFICATION ||
           code == CURLE_SSL_CACERT_BADFILE || is_certificate_alert(probe.detail);
}

/* Under TLS 1.3, a server that rejects our certificate may reset the connection before we have read why.
 * Under TLS 1.2 its alert is part of the handshake, so this asks again that way, with no token and no
 * password. */
static void recover_alert(struct http_client *client, const struct http_request *request,
                          char detail[CURL_ERROR_SIZE])
{
    struct http_response response = {0};
    struct exchange probe = {
        .tls = true, .tls_versions = CURL_SSLVERSION_MAX_TLSv1_2, .path = "version", .response = &response};
    if (perform(client, request, &probe) && is_certificate_alert(probe.detail))
        memcpy(detail, probe.detail, sizeof probe.detail);
}

static int explain(struct http_response *response, int status, const char *cause, const char *detail)
{
    snprintf(response->cause, sizeof response->cause, "%s%s%s", cause, *detail ? ": " : "", detail);
    return status;
}

static int explain_failure(const struct http_request *request, const struct exchange *exchange, CURLcode code)
{
    struct http_response *response = exchange->response;
    if (is_certificate_alert(exchange->detail))
        return explain(response, -EACCES,
                       *request->url->cert ? "it rejects the client certificate"
                                           : "it wants a client certificate (cert= and key=)",
                       exchange->detail);
    switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
        return explain(response, -EACCES, "cannot verify its certificate", exchange->detail);
    case CURLE_SSL_CACERT_BADFILE:
        return explain(response, -EACCES, "cannot load the CA's certificate", exchange->detail);
    case CURLE_SSL_CERTPROBLEM:
        return explain(response, -EACCES, "cert= and key= are not a matching, unencrypted PEM pair",
                       exchange->detail);
    case CURLE_ABORTED_BY_CALLBACK:
        return explain(response, -ECANCELED, "the request was cancelled", "");
    case CURLE_WRITE_ERROR:
        return explain(response, -EREMOTEIO, "the reply is too long to be an entry of xfer's", "");
    case CURLE_OUT_OF_MEMORY:
        return explain(response, -ENOMEM, "out of memory", "");
    case CURLE_OPERATION_TIMEDOUT:
        return explain(response, -EHOSTUNREACH, "no answer in time", "");
    default:
        return explain(response, -EHOSTUNREACH, curl_easy_strerror(code),
                       code == CURLE_SSL_CONNECT_ERROR ? exchange->detail : "");
    }
}

static struct curl_slist *authorization(const char *token)
{
    char header[sizeof "Authorization: " + REPLY_MAX];
    snprintf(header, sizeof header, "Authorization: %s", token);
    return curl_slist_append(NULL, header);
}

int http_post(struct http_client *client, const struct http_request *request, struct http_response *response)
{
    char path[40];
    bool tls = request->url->tls;
    snprintf(path, sizeof path, "v3/%s", request->method);
    *response = (struct http_response){0};
    struct exchange exchange = {.tls = tls, .path = path, .body = request->body, .response = response};
    exchange.headers = request->token ? authorization(request->token) : NULL;
    bool is_built = request->body && (!request->token || exchange.headers);
    CURLcode code = is_built ? perform(client, request, &exchange) : CURLE_OUT_OF_MEMORY;
    curl_slist_free_all(exchange.headers);

    if (tls && (code == CURLE_SEND_ERROR || code == CURLE_RECV_ERROR) &&
        !is_certificate_alert(exchange.detail))
        recover_alert(client, request, exchange.detail);
    int status = code ? explain_failure(request, &exchange, code) : 0;
    bool hung_up =
        tls ? code == CURLE_SSL_CONNECT_ERROR : code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR;
    /* Go's own HTTPS server, and many a proxy, says so instead of hanging up. */
    bool was_told = !tls && response->status == HTTP_BAD_REQUEST && strstr(response->body, "HTTPS");
    if (was_told || (hung_up && status == -EHOSTUNREACH && speaks_other_protocol(client, request)))
        return explain(response, -EACCES,
                       tls ? "it speaks plain HTTP, but the URL asks for TLS"
                           : "it speaks TLS, so the URL needs cacert= or tls=on",
                       "");
    return status;
}

void http_close(struct http_client *client)
{
    if (client->connections)
        curl_multi_cleanup(client->connections);
    client->connections = NULL;
}

#include "directory/server.h"
#include <arpa/inet.h>
#include <curl/curl.h>
#include <fcntl.h>
#include <ftw.h>
#include <jansson.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define TEXT_MAX 1024
#define EXIT_NOT_FOUND 127
#define ROOT "{\"name\":\"root\",\"password\":\"root\"}"

static struct {
    struct process process;
    char endpoint[ENDPOINT_TEXT_MAX], tls_endpoint[ENDPOINT_TEXT_MAX], folder[64];
    int reservation, tls_reservation, previous_folder;
    enum etcd_tls tls;
    bool has_users;
    unsigned generation; /* of its data */
} server;

int reserve_endpoint(bool listening, char endpoint[ENDPOINT_TEXT_MAX])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
    assert_return_code(fd, errno);
    /* With this, a server that sets it too can listen on the port, and nobody else is given it. */
    assert_return_code(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), errno);
    assert_return_code(bind(fd, (struct sockaddr *)&address, length), errno);
    assert_return_code(getsockname(fd, (struct sockaddr *)&address, &length), errno);
    if (listening)
        assert_return_code(listen(fd, 64), errno);
    snprintf(endpoint, ENDPOINT_TEXT_MAX, "127.0.0.1:%u", ntohs(address.sin_port));
    return fd;
}

void use_directory(const char *format, ...)
{
    char url[TEXT_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(url, sizeof url, format, arguments);
    va_end(arguments);
    assert_return_code(setenv("XFER_DIRECTORY", url, 1), errno);
}

/* NULL unless etcd answered well. */
static json_t *try_post(const char *method, const char *body, struct curl_slist *headers)
{
    char url[TEXT_MAX], *text = NULL;
    size_t length = 0;
    snprintf(url, sizeof url, "http://%s/v3/%s", server.endpoint, method);
    FILE *stream = open_memstream(&text, &length);
    CURL *transfer = curl_easy_init();
    assert_true(stream && transfer);
    curl_easy_setopt(transfer, CURLOPT_URL, url);
    curl_easy_setopt(transfer, CURLOPT_PROXY, "");
    curl_easy_setopt(transfer, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(transfer, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(transfer, CURLOPT_TIMEOUT_MS, (long)PATIENCE_MS);
    curl_easy_setopt(transfer, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(transfer, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(transfer, CURLOPT_WRITEDATA, stream);
    CURLcode code = curl_easy_perform(transfer);
    curl_easy_cleanup(transfer);
    fclose(stream);
    json_t *reply = code ? NULL : json_loads(text, 0, NULL);
    free(text);
    return reply;
}

static json_t *try_as_root(const char *method, const char *body)
{
    char header[TEXT_MAX];
    json_t *login = try_post("auth/authenticate", ROOT, NULL);
    const char *token = json_string_value(json_object_get(login, "token"));
    snprintf(header, sizeof header, "Authorization: %s", token ? token : "");
    json_decref(login);
    struct curl_slist *headers = curl_slist_append(NULL, header);
    json_t *reply = try_post(method, body, headers);
    curl_slist_free_all(headers);
    return reply;
}

void etcd_administer(const char *method, const char *body)
{
    json_t *reply = try_as_root(method, body);
    if (!reply)
        fail_at(HERE, "etcd refused %s; its log is in %s", method, server.folder);
    json_decref(reply);
}

void etcd_enable_authentication(void)
{
    etcd_administer("auth/user/add", ROOT);
    etcd_administer("auth/role/add", "{\"name\":\"root\"}");
    etcd_administer("auth/user/grant", "{\"user\":\"root\",\"role\":\"root\"}");
    etcd_administer("auth/enable", "{}");
    server.has_users = true;
}

static json_t *try_call(const char *method, const char *key, const char *value)
{
    char path[TEXT_MAX], key64[TEXT_MAX], value64[TEXT_MAX], body[3 * TEXT_MAX];
    sodium_bin2base64(key64, sizeof key64, (const void *)key, strlen(key), sodium_base64_VARIANT_ORIGINAL);
    if (value) {
        sodium_bin2base64(value64, sizeof value64, (const void *)value, strlen(value),
                          sodium_base64_VARIANT_ORIGINAL);
        snprintf(body, sizeof body, "{\"key\":\"%s\",\"value\":\"%s\"}", key64, value64);
    } else {
        snprintf(body, sizeof body, "{\"key\":\"%s\"}", key64);
    }
    snprintf(path, sizeof path, "kv/%s", method);
    return server.has_users ? try_as_root(path, body) : try_post(path, body, NULL);
}

static json_t *call(const char *method, const char *key, const char *value)
{
    json_t *reply = try_call(method, key, value);
    assert_non_null(reply);
    return reply;
}

bool etcd_has(const char *key)
{
    json_t *reply = call("range", key, NULL);
    bool found = json_object_get(reply, "kvs");
    json_decref(reply);
    return found;
}

void etcd_put(const char *key, const char *value)
{
    json_decref(call("put", key, value));
}

void etcd_delete(const char *key)
{
    json_decref(call("deleterange", key, NULL));
}

long etcd_revision(void)
{
    const char *text = "";
    json_t *reply = call("range", "any", NULL);
    assert_int_equal(json_unpack(reply, "{s{ss}}", "header", "revision", &text), 0);
    long revision = strtol(text, NULL, 10);
    json_decref(reply);
    return revision;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    assert_return_code(nftw(server.folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), errno);
}

static bool answers(void)
{
    int status;
    if (waitpid(server.process.pid, &status, WNOHANG) > 0) {
        if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_FOUND) {
            remove_folder();
            test_skip("etcd is not installed");
        }
        fail_at(HERE, "etcd ended; its log is in %s", server.folder);
    }
    json_t *reply = try_call("range", "any", NULL);
    json_decref(reply);
    return reply;
}

void etcd_restart(bool keep_data)
{
    char data[TEXT_MAX], log[TEXT_MAX], clients[TEXT_MAX];
    server.generation += !keep_data;
    server.has_users &= keep_data;
    snprintf(data, sizeof data, "%s/%u", server.folder, server.generation);
    snprintf(log, sizeof log, "%s/log", server.folder);
    snprintf(clients, sizeof clients, server.tls ? "http://%s,https://%s" : "http://%s", server.endpoint,
             server.tls_endpoint);
    server.process = (struct process){fork(), -1};
    assert_return_code(server.process.pid, errno);
    if (server.process.pid == 0) {
        int fd = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(fd, STDOUT_FILENO);
        dup2(fd, STDERR_FILENO);
        if (chdir(server.folder))
            _exit(EXIT_FAILURE);
        if (server.tls) {
            setenv("ETCD_CERT_FILE", "server.crt", 1);
            setenv("ETCD_KEY_FILE", "server.key", 1);
        }
        if (server.tls == MUTUAL_TLS) {
            setenv("ETCD_TRUSTED_CA_FILE", "ca.crt", 1);
            setenv("ETCD_CLIENT_CERT_AUTH", "true", 1);
        }
        /* The shortest lease that etcd grants is one and a half election timeouts. */
        execlp("etcd", "etcd", "--data-dir", data, "--listen-client-urls", clients, "--advertise-client-urls",
               clients, "--listen-peer-urls=http://127.0.0.1:0",
               "--initial-advertise-peer-urls=http://127.0.0.1:0",
               "--initial-cluster=default=http://127.0.0.1:0", "--heartbeat-interval=10",
               "--election-timeout=100", "--bcrypt-cost=4", "--auth-token-ttl=1", NULL);
        _exit(EXIT_NOT_FOUND);
    }
    assert_soon(answers());
}

static void make_certificate(const char *name, const char *subject, const char *options)
{
    char command[TEXT_MAX];
    snprintf(command, sizeof command,
             "cd %s && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "
             "-keyout %s.key -out %s.crt -subj %s %s 2>>log",
             server.folder, name, name, subject, options);
    int status = system(command);
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_FOUND) {
        remove_folder();
        test_skip("openssl is not installed");
    }
    assert_int_equal(status, 0);
}

static void start(enum etcd_tls tls)
{
    strcpy(server.folder, P_tmpdir "/xfer-etcd-XXXXXX");
    assert_non_null(mkdtemp(server.folder));
    server.reservation = reserve_endpoint(false, server.endpoint);
    server.tls_reservation = reserve_endpoint(false, server.tls_endpoint);
    server.tls = tls;
    if (tls) {
        make_certificate("ca", "/CN=ca", "");
        make_certificate("stranger", "/CN=stranger", "");
        make_certificate("server", "/CN=server",
                         "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1");
        make_certificate("client", "/O=xfer", "-CA ca.crt -CAkey ca.key");
    }
    etcd_restart(false);
}

void etcd_start(const char *url_suffix)
{
    start(NO_TLS);
    use_directory("etcd://%s%s", server.endpoint, url_suffix);
}

const char *etcd_start_tls(enum etcd_tls tls)
{
    start(tls);
    server.previous_folder = open(".", O_PATH | O_CLOEXEC);
    assert_return_code(chdir(server.folder), errno);
    return server.tls_endpoint;
}

const char *etcd_endpoint(void)
{
    return server.endpoint;
}

void etcd_kill(void)
{
    child_kill(&server.process);
}

void etcd_freeze(void)
{
    child_freeze(&server.process);
}

void etcd_thaw(void)
{
    child_thaw(&server.process);
}

void etcd_finish(void)
{
    if (server.process.pid)
        etcd_kill();
    close(server.reservation);
    close(server.tls_reservation);
    if (server.tls) {
        assert_return_code(fchdir(server.previous_folder), errno);
        close(server.previous_folder);
    }
    remove_folder();
    unsetenv("XFER_DIRECTORY");
}

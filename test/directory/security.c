/* An etcd that wants TLS, a client certificate or a password. */
#include "directory/lookup.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SECRET "sesame"
#define PASSWORD SECRET " /@\xc3\xa9"
#define ENCODED_PASSWORD SECRET "%%20%%2F%%40%%C3%%A9" /* for a format */
#define CLIENT "cacert=ca.crt&cert=client.crt&key=client.key"
#define TOKEN_EXPIRY_MS 2500

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

/* The user may use the keys from /xfer/ up to /xfer0, which are given in base64. */
static void require_a_user(void)
{
    etcd_administer("auth/user/add", "{\"name\":\"job\",\"password\":\"" PASSWORD "\"}");
    etcd_administer("auth/role/add", "{\"name\":\"job\"}");
    etcd_administer("auth/role/grant", "{\"name\":\"job\",\"perm\":{\"permType\":\"READWRITE\","
                                       "\"key\":\"L3hmZXIv\",\"range_end\":\"L3hmZXIw\"}}");
    etcd_administer("auth/user/grant", "{\"user\":\"job\",\"role\":\"job\"}");
    etcd_enable_authentication();
}

static void assert_works(void)
{
    xfer_agent *agent = named_agent("a");
    assert_leads_to("a", agent);
    agent_close(agent);
    assert_false(etcd_has("/xfer/a"));
}

static void assert_open_fails(int status, const char *cause)
{
    xfer_agent *agent;
    assert_status(xfer_agent_open(CONFIG(.name = "a"), &agent), status);
    assert_error_names(cause);
    assert_null(strstr(xfer_error(), SECRET));
}

/* The lookup has no timeout, so retrying a hopeless request would meet the watchdog. */
static void assert_fails_at_once(int status, const char *cause)
{
    xfer_peer *peer;
    assert_open_fails(status, cause);
    xfer_agent *seeker = agent_open(NULL);
    assert_status(xfer_connect(seeker, "a", -1, &peer), status);
    assert_error_names(cause);
    agent_close(seeker);
}

TEST(the_server_is_verified)
{
    const char *endpoint = etcd_start_tls(SERVER_TLS), *port = strchr(endpoint, ':');
    use_directory("etcd://%s? CACert = ca%%2Ecrt & ttl=5\r\n", endpoint);
    assert_works();
    use_directory("etcd://localhost%s,%s,%s?cacert=ca.crt", port, etcd_endpoint(), endpoint);
    assert_works();

    use_directory("etcd://%s?tls=on", endpoint);
    assert_fails_at_once(-EACCES, "issuer");
    use_directory("etcd://%s?cacert=stranger.crt", endpoint);
    assert_fails_at_once(-EACCES, "issuer");
    use_directory("etcd://localhost%s?cacert=ca.crt", port);
    assert_fails_at_once(-EACCES, "host name");
    use_directory("etcd://%s?cacert=ca.key", endpoint);
    assert_fails_at_once(-EACCES, "cannot load the CA");
    use_directory("etcd://%s", endpoint);
    assert_fails_at_once(-EACCES, "it speaks TLS");
    use_directory("etcd://%s?cacert=ca.crt", etcd_endpoint());
    assert_fails_at_once(-EACCES, "it speaks plain HTTP");
    etcd_finish();
}

TEST(a_client_certificate_is_presented)
{
    const char *endpoint = etcd_start_tls(MUTUAL_TLS);
    use_directory("etcd://%s?" CLIENT, endpoint);
    assert_works();

    use_directory("etcd://%s?cacert=ca.crt", endpoint);
    assert_fails_at_once(-EACCES, "wants a client certificate");
    use_directory("etcd://%s?cacert=ca.crt&cert=stranger.crt&key=stranger.key", endpoint);
    assert_fails_at_once(-EACCES, "rejects the client certificate");
    use_directory("etcd://%s?cacert=ca.crt&cert=client.crt&key=stranger.key", endpoint);
    assert_fails_at_once(-EACCES, "not a matching");

    require_a_user();
    use_directory("etcd://job:" ENCODED_PASSWORD "@%s?" CLIENT, endpoint);
    assert_works();
    use_directory("etcd://job:" ENCODED_PASSWORD "@%s?cacert=ca.crt&cert=server.crt&key=server.key",
                  endpoint);
    assert_fails_at_once(-EACCES, "Common Name");
    etcd_finish();
}

TEST(a_user_logs_in)
{
    static const char *const files[] = {PASSWORD, PASSWORD "\n", PASSWORD "\r\n"};
    const char *endpoint = etcd_start_tls(SERVER_TLS);
    require_a_user();
    use_directory("etcd://job@%s?cacert=ca.crt&password-file=password", endpoint);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        write_file("password", files[i]);
        assert_works();
    }
    write_file("password", SECRET);
    assert_fails_at_once(-EREMOTEIO, "invalid user ID or password");
    write_file("password", "\n");
    assert_open_fails(-EINVAL, "empty");
    use_directory("etcd://%s?cacert=ca.crt", endpoint);
    assert_fails_at_once(-EREMOTEIO, "wants a user and a password");
    use_directory("etcd://job:" ENCODED_PASSWORD "@%s/other?cacert=ca.crt", endpoint);
    assert_fails_at_once(-EREMOTEIO, "permission denied");
    etcd_finish();
}

TEST(a_token_is_renewed)
{
    const char *endpoint = etcd_start_tls(SERVER_TLS);
    require_a_user();
    write_file("password", PASSWORD);
    use_directory("etcd://job@%s?cacert=ca.crt&password-file=password&ttl=1", endpoint);
    xfer_agent *agent = named_agent("a"), *seeker = agent_open(NULL);
    assert_soon(xfer_connect(seeker, "absent", LOOKUP_MS, &(xfer_peer *){NULL}) == -ENOENT);
    sleep_ms(TOKEN_EXPIRY_MS);
    connect_by_name(seeker, "a", agent);
    agent_close(seeker);

    etcd_administer("auth/user/changepw", "{\"name\":\"job\",\"password\":\"new\"}");
    write_file("password", "new");
    etcd_delete("/xfer/a");
    assert_soon(etcd_has("/xfer/a"));

    for (int keep_data = 1; keep_data >= 0; keep_data--) {
        etcd_kill();
        etcd_restart(keep_data);
        etcd_delete("/xfer/a");
        assert_soon(etcd_has("/xfer/a"));
    }
    agent_close(agent);
    etcd_finish();
}

TEST(a_file_that_cannot_be_read_is_named)
{
    static const char *const options[] = {"cacert", "cert", "cert=/proc/self/exe&key", "password-file"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const char *user = strcmp(options[i], "password-file") == 0 ? "job@" : "";
        use_directory("etcd://%s127.0.0.1:1?%s=/proc/self/absent", user, options[i]);
        assert_open_fails(-ENOENT, "=/proc/self/absent");
        use_directory("etcd://%s127.0.0.1:1?%s=/", user, options[i]);
        assert_open_fails(-EINVAL, "not a regular file");
    }
    unsetenv("XFER_DIRECTORY");
}

static void check_fact(void *shown, const xfer_fact *fact)
{
    if (strcmp(fact->name, "XFER_DIRECTORY") != 0)
        return;
    assert_contains(fact->value, "127.0.0.1:");
    assert_null(strstr(fact->value, SECRET));
    *(bool *)shown = true;
}

TEST(a_password_is_never_shown)
{
    static const char *const mistakes[][2] = {
        {"etcd://job:" SECRET "@127.0.0.1:port", "127.0.0.1:port"},
        {"etcd://job:" SECRET "/" SECRET "@127.0.0.1:1", "%2F"},
        {"etcd://job:a?" SECRET "@127.0.0.1:1", "%3F"},
        {"etcd://job:a@" SECRET "@127.0.0.1:1?ttl=0", "ttl"},
        {"etcd://job@127.0.0.1:1?password=" SECRET, "password-file"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        bool shown = false;
        use_directory("%s", mistakes[i][0]);
        assert_open_fails(-EINVAL, mistakes[i][1]);
        assert_ok(xfer_list_facts(NULL, NULL, check_fact, &shown));
        assert_true(shown);
    }
    unsetenv("XFER_DIRECTORY");
}

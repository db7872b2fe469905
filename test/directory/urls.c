/* XFER_DIRECTORY as people type it, and what it may point at. */
#include "directory/lookup.h"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void assert_published_as(const char *key)
{
    xfer_agent *agent = named_agent("a");
    assert_true(etcd_has(key));
    agent_close(agent);
}

TEST(untidy_urls_mean_the_same)
{
    static const char *const spellings[][3] = {
        {"etcd://", "/", "/xfer/a"},
        {" ETCD://", " \r\n", "/xfer/a"},
        {"etcd:// ", " , ?TTL = 5 ", "/xfer/a"},
        {"etcd://", "/Jobs/7", "/Jobs/7/a"},
        {"etcd://", "//Jobs/7/ ?ttl=5", "/Jobs/7/a"},
    };
    etcd_start("");
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        use_directory("%s%s%s", spellings[i][0], etcd_endpoint(), spellings[i][1]);
        assert_published_as(spellings[i][2]);
    }
    use_directory("etcd://LocalHost%s", strchr(etcd_endpoint(), ':'));
    assert_published_as("/xfer/a");
    etcd_finish();
}

static void assert_refused(const char *url, const char *cause)
{
    xfer_agent *agent;
    assert_status(xfer_agent_open(CONFIG(.directory = url), &agent), -EINVAL);
    assert_error_names(cause);
}

/* An agent without a name sends nothing as it opens, so none of these is ever contacted. */
TEST(bad_urls_are_refused_with_the_cause)
{
    char url[1024];
    assert_refused("etcd://", "no host");
    assert_refused("etcd:///prefix", "no host");
    assert_refused("etcd://127.0.0.1:port", "127.0.0.1:port");
    assert_refused("etcd://127.0.0.1:0", "127.0.0.1:0");
    assert_refused("etcd://127.0.0.1:65536", "65536");
    assert_refused("etcd://::1:1", "::1:1");
    assert_refused("etcd://127.0.0.1:1 127.0.0.1:2", "not a host:port");
    assert_refused("etcd://127.0.0.1:1,etcd://127.0.0.1:2", "scheme once");
    assert_refused("etcd://127.0.0.1:1?ttl=0", "ttl");
    assert_refused("etcd://127.0.0.1:1?ttl=", "ttl");
    assert_refused("etcd://127.0.0.1:1?ttl=1.5", "1.5");
    assert_refused("etcd://127.0.0.1:1?ttl=99999999999999999999", "86400");
    assert_refused("etcd://127.0.0.1:1?lease=5", "lease");
    assert_refused("etcd://127.0.0.1:1?tls=maybe", "tls=on");
    assert_refused("etcd://127.0.0.1:1?tls=off&cacert=ca", "contradicts");
    assert_refused("etcd://127.0.0.1:1?cacert=", "cacert");
    assert_refused("etcd://127.0.0.1:1?key=key", "needs cert=");
    assert_refused("etcd://127.0.0.1:1?password-file=file", "needs a user");
    assert_refused("etcd://root@127.0.0.1:1", "password-file=");
    assert_refused("etcd://root:a@127.0.0.1:1?password-file=file", "not both");
    assert_refused("etcd://root:a%00b@127.0.0.1:1", "%00");
    assert_refused("etcd://root:%ff@127.0.0.1:1", "UTF-8");
    snprintf(url, sizeof url, "etcd://127.0.0.1:1/%0256d", 0);
    assert_refused(url, "255");
    snprintf(url, sizeof url, "etcd://%0300d", 0);
    assert_refused(url, "too long");
    char *end = stpcpy(url, "etcd://");
    for (int i = 0; i < 17; i++)
        end = stpcpy(end, "[::1]:1,");
    assert_refused(url, "16");
    end[-(int)strlen("[::1]:1,")] = '\0';
    agent_close(agent_open(CONFIG(.directory = url)));
}

TEST(prefixes_keep_jobs_apart)
{
    etcd_start("/one");
    xfer_agent *one = named_agent("a");
    use_directory("etcd://%s/two", etcd_endpoint());
    xfer_agent *two = named_agent("b");
    assert_lookup_fails(two, "a", -ENOENT);
    agent_close(one);
    agent_close(two);
    etcd_finish();
}

TEST(dead_and_silent_endpoints_are_passed_over)
{
    char dead[ENDPOINT_TEXT_MAX], silent[ENDPOINT_TEXT_MAX];
    int fds[] = {reserve_endpoint(false, dead), reserve_endpoint(true, silent)};
    xfer_peer *peer;
    etcd_start("");
    use_directory("etcd://%s,%s,%s", dead, silent, etcd_endpoint());
    xfer_agent *agent = named_agent("a"), *seeker = agent_open(NULL);
    assert_ok(xfer_connect(seeker, "a", 4000, &peer));

    etcd_kill();
    assert_lookup_fails(seeker, "absent", -EHOSTUNREACH);
    assert_error_names(dead);
    assert_error_names(silent);
    assert_error_names(etcd_endpoint());
    agent_close(seeker);
    agent_close(agent);
    close(fds[0]);
    close(fds[1]);
    etcd_finish();
}

TEST(a_named_agent_does_not_open_without_etcd)
{
    char dead[ENDPOINT_TEXT_MAX], url[64];
    int fd = reserve_endpoint(false, dead);
    xfer_agent *agent;
    snprintf(url, sizeof url, "etcd://%s", dead);
    assert_status(xfer_agent_open(CONFIG(.name = "a", .directory = url, .peer_timeout_ms = 1000), &agent),
                  -EHOSTUNREACH);
    assert_error_names(dead);
    close(fd);
}

#define BODY_MAX 128

static void serve_one_page(struct process *parent)
{
    char endpoint[ENDPOINT_TEXT_MAX] = "", request[1024], body[BODY_MAX], page[2 * BODY_MAX];
    hear(parent, body, sizeof body);
    snprintf(page, sizeof page, "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\n\r\n%s", strlen(body), body);
    int listener = reserve_endpoint(true, endpoint);
    tell(parent, endpoint, sizeof endpoint);
    for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(fd))
        while (recv(fd, request, sizeof request, 0) > 0)
            send(fd, page, strlen(page), MSG_NOSIGNAL);
}

static struct process *start_answering(const char *text, char endpoint[ENDPOINT_TEXT_MAX])
{
    char body[BODY_MAX] = "";
    snprintf(body, sizeof body, "%s", text);
    struct process *server = child_start(serve_one_page);
    tell(server, body, sizeof body);
    hear(server, endpoint, ENDPOINT_TEXT_MAX);
    return server;
}

TEST(a_member_that_cannot_serve_now_is_passed_over)
{
    static const char *const refusals[] = {
        "{\"code\":9,\"message\":\"etcdserver: rpc not supported for learner\"}",
        "{\"code\":8,\"message\":\"etcdserver: too many requests\"}",
    };
    etcd_start("");
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        char member[ENDPOINT_TEXT_MAX];
        struct process *server = start_answering(refusals[i], member);
        use_directory("etcd://%s,%s", member, etcd_endpoint());
        assert_published_as("/xfer/a");
        child_kill(server);
    }
    etcd_finish();
}

TEST(a_server_that_is_not_etcd_is_named)
{
    char endpoint[ENDPOINT_TEXT_MAX], url[64];
    struct process *server = start_answering("<html>", endpoint);
    snprintf(url, sizeof url, "etcd://%s", endpoint);
    xfer_agent *seeker = agent_open(CONFIG(.directory = url));
    assert_lookup_fails(seeker, "absent", -EHOSTUNREACH);
    assert_error_names("not etcd");
    agent_close(seeker);
    child_kill(server);
}

static void meet_despite_a_proxy(struct process *parent)
{
    char dead[ENDPOINT_TEXT_MAX];
    struct sigaction action;
    (void)parent;
    reserve_endpoint(false, dead);
    setenv("http_proxy", dead, 1);
    setenv("ALL_PROXY", dead, 1);
    unsetenv("no_proxy");
    unsetenv("NO_PROXY");
    signal(SIGPIPE, SIG_DFL);
    xfer_agent *agent = named_agent("a");
    assert_leads_to("a", agent);
    assert_true(sigaction(SIGPIPE, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    assert_true(sigaction(SIGALRM, NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    agent_close(agent);
}

TEST(proxies_are_ignored_and_signals_untouched)
{
    etcd_start("");
    child_finish(child_start(meet_despite_a_proxy));
    etcd_finish();
}

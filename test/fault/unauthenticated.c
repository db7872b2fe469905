/* Clients that never authenticate, and blobs that were damaged on their way. */
#include "work.h"
#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define KEY "open sesame"
#define NEVER_MS 600000
#define PENDING_MAX 128 /* as xfer-failures(7) states */

static void serve(struct process *parent)
{
    char where[80] = "";
    xfer_listener *listener;
    xfer_agent *agent = agent_open(CONFIG(.key = KEY, .peer_timeout_ms = (int)hear_number(parent)));
    assert_ok(xfer_listen(agent, "127.0.0.1:0", &listener));
    region_register(agent, NULL, 0, ACCESS(.name = "area"));
    strncpy(where, xfer_listener_address(listener), sizeof where - 1);
    tell(parent, where, sizeof where);
    barrier(parent);
    assert_soon(agent_info(agent).peers == 0);
    agent_close(agent);
}

struct server {
    struct process *process;
    char where[80];
};

static struct server server_start(int peer_timeout_ms)
{
    struct server server = {.process = child_start(serve)};
    tell_number(server.process, (uint64_t)peer_timeout_ms);
    hear(server.process, server.where, sizeof server.where);
    return server;
}

static void expect_service(const struct server *server)
{
    xfer_peer *peer;
    xfer_agent *agent = agent_open(CONFIG(.key = KEY));
    assert_ok(xfer_connect(agent, server->where, PATIENCE_MS, &peer));
    region_find(peer, "area");
    agent_close(agent);
}

static int connect_and_send(const struct server *server, const char *text)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port =
                                      htons((uint16_t)strtol(strchr(server->where, ':') + 1, NULL, 10)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_return_code(connect(fd, (struct sockaddr *)&address, sizeof address), errno);
    assert_int_equal(send(fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
    return fd;
}

static bool is_dropped(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, timeout_ms) == 1;
}

TEST(a_wrong_or_missing_key_is_refused)
{
    const char *keys[] = {"open sesamE", "none", NULL};
    struct server server = server_start(NEVER_MS);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        xfer_peer *peer;
        xfer_agent *agent = agent_open(CONFIG(.key = keys[i]));
        assert_status(xfer_connect(agent, server.where, PATIENCE_MS, &peer), -EACCES);
        assert_error_names("XFER_KEY");
        assert_ok(xfer_agent_close(agent, 0, PATIENCE_MS));
    }
    expect_service(&server);
    barrier(server.process);
}

/* The server would wait ten minutes for a silent client, so being served at all means not being delayed. */
TEST(noise_is_dropped_at_once_and_silence_delays_nobody)
{
    const char *noises[] = {"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n", "\x01\x02\x03"};
    struct server server = server_start(NEVER_MS);
    int silent = connect_and_send(&server, "");
    close(connect_and_send(&server, ""));
    for (size_t i = 0; i < COUNT_OF(noises); i++) {
        int fd = connect_and_send(&server, noises[i]);
        expect_service(&server);
        assert_true(is_dropped(fd, PATIENCE_MS));
        close(fd);
    }
    assert_false(is_dropped(silent, 0));
    close(silent);
    barrier(server.process);
}

TEST(a_silent_client_is_dropped_in_time)
{
    struct server server = server_start(1000);
    int fd = connect_and_send(&server, "");
    assert_true(is_dropped(fd, PATIENCE_MS));
    close(fd);
    barrier(server.process);
}

TEST(pending_handshakes_are_limited_and_the_oldest_make_room)
{
    int fds[2 * PENDING_MAX];
    struct server server = server_start(NEVER_MS);
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        fds[i] = connect_and_send(&server, "");
    expect_service(&server);
    for (size_t i = 0; i < PENDING_MAX; i++)
        assert_true(is_dropped(fds[i], PATIENCE_MS));
    assert_false(is_dropped(fds[COUNT_OF(fds) - 1], 0));
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        close(fds[i]);
    barrier(server.process);
}

typedef int blob_user(struct end *end, const void *blob, size_t length);

static int use_address(struct end *end, const void *blob, size_t length)
{
    return xfer_connect_address(end->agent, blob, length, PATIENCE_MS, &(xfer_peer *){0});
}

static int use_key(struct end *end, const void *blob, size_t length)
{
    return xfer_region_import(end->peer, blob, length, &(xfer_region *){0});
}

static int use_table(struct end *end, const void *blob, size_t length)
{
    return xfer_table_import(end->peer, blob, length, &(xfer_table *){0});
}

static void damage_in_every_way(struct end *end, blob_user *use, unsigned char *blob, size_t length)
{
    for (size_t kept = 0; kept < length; kept++) {
        /* A block of its own, so that a sanitizer sees a read past the end. */
        void *start = memcpy(malloc(kept + 1), blob, kept);
        assert_status(use(end, start, kept), -EINVAL);
        free(start);
    }
    for (size_t bit = 0; bit < 8 * length; bit++) {
        blob[bit / 8] ^= 1U << bit % 8;
        assert_status(use(end, blob, length), -EINVAL);
        blob[bit / 8] ^= 1U << bit % 8;
    }
    assert_ok(use(end, blob, length));
}

TEST(every_truncation_and_every_flipped_bit_of_a_blob_is_refused)
{
    struct duo duo = duo_open((struct setup){.length = SMALL_AREA});
    struct end *end = &duo.end;
    xfer_table *table;
    void *exported;
    size_t length;
    assert_ok(xfer_table_create(&(xfer_span){end->remote, 0, KIB, 4, 0}, 1, &table));
    assert_ok(xfer_table_export(table, &exported, &length));
    damage_in_every_way(end, use_address, duo.other.card.address, XFER_ADDRESS_SIZE);
    damage_in_every_way(end, use_key, duo.other.card.key, XFER_REGION_KEY_SIZE);
    damage_in_every_way(end, use_table, exported, length);
    free(exported);
    work_all(end);
    duo_close(&duo);
}

/* Getting an address through host:port, and unauthenticated connections. */
#include "unit/control_rig.h"

#include "control/handshake/pending.h"
#include "control/io/targets.h"
#include <stdio.h>
#include <sys/resource.h>

#define LISTENER 7
#define TICKET 9

static struct side *listening(struct side *side, const char *where)
{
    assert_ok(control_listen(side->control, where, LISTENER, side->where));
    return side;
}

static const struct control_event *resolve(struct side *side, const char *where, int timeout_ms, int status)
{
    assert_ok(control_resolve(side->control, where, TICKET, clock_deadline(timeout_ms)));
    assert_int_equal(side_expect(side, CONTROL_RESOLVED, status)->ticket, TICKET);
    return &side->last;
}

static struct socket_address address_of(const char *where)
{
    struct host_port parsed;
    struct targets targets;
    assert_ok(host_port_parse(where, &parsed));
    assert_ok(host_port_look_up(&parsed, true, &targets));
    return targets.at[0];
}

static int connect_and_send(const struct side *side, const void *bytes, size_t length)
{
    struct socket_address address = address_of(side->where);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_ok(connect(fd, &address.any, address.length));
    assert_int_equal(write(fd, bytes, length), length);
    return fd;
}

static void assert_dropped(int fd)
{
    char bytes[sizeof(struct greeting)];
    do
        assert_true(becomes_readable(fd, PATIENCE_MS));
    while (read(fd, bytes, sizeof bytes) > 0);
    close(fd);
}

/* A bound socket that refuses connections until it listens. Nothing else can take its port meanwhile. */
static int reserve_port(char where[SOCKET_TEXT_MAX])
{
    struct socket_address address = address_of("127.0.0.1:0");
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_ok(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)));
    assert_ok(bind(fd, &address.any, address.length));
    address = socket_own_address(fd);
    socket_text(&address, where);
    return fd;
}

UNIT(a_listener_gives_out_its_address)
{
    for (int far = 0; far < 2; far++) {
        struct side *a = SIDE(.key = "k"), *b = listening(SIDE(.key = "k"), "localhost:0");
        if (far)
            side_move_away(a);
        char where[32];
        snprintf(where, sizeof where, " LOCALHOST%s\r\n", strchr(b->where, ':'));
        const struct control_event *event = resolve(a, where, PATIENCE_MS, 0);
        struct agent_address address;
        assert_ok(address_decode(event->address, sizeof event->address, &address));
        assert_int_equal(address.port != 0, far);
        assert_ok(control_dial(a->control, event->address, &event->via, patience()));
        assert_int_equal(side_expect(a, CONTROL_CONNECTED, 0)->session->listener, 0);
        assert_int_equal(side_expect(b, CONTROL_CONNECTED, 0)->session->listener, LISTENER);

        assert_status(control_listen(a->control, b->where, 1, a->where), -EADDRINUSE);
        control_unlisten(b->control, LISTENER);
        assert_ok(control_listen(a->control, b->where, 1, a->where));
        side_expect_nothing(a);
        side_close(a);
        side_close(b);
    }
}

UNIT(keys_that_differ_are_explained_to_both)
{
    static const char *const cases[][4] = {{"one", "two", "has another key", "has another key"},
                                           {NULL, "two", "needs a key", "it has no key"},
                                           {"one", "none", "the listener has none", "this agent has none"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct side *a = SIDE(.key = cases[i][0]), *b = listening(SIDE(.key = cases[i][1]), "127.0.0.1:0");
        assert_contains(resolve(a, b->where, PATIENCE_MS, -EACCES)->text, cases[i][2]);
        side_expect_log(b, cases[i][3]);
        side_close(a);
        side_close(b);
    }
}

UNIT(bad_places_fail_at_once)
{
    struct side *a = SIDE();
    assert_status(control_listen(a->control, "0.0.0.0:0", 1, a->where), -EACCES);
    assert_contains(xfer_error(), "XFER_KEY");
    assert_status(control_resolve(a->control, "127.0.0.1:0", TICKET, NEVER), -EINVAL);
    assert_status(control_resolve(a->control, "prefill", TICKET, NEVER), -EINVAL);
    assert_contains(xfer_error(), "XFER_DIRECTORY");
    side_expect_nothing(a);
    side_close(a);
}

UNIT(a_refused_connection_is_tried_again)
{
    struct side *a = SIDE(.peer_timeout_ms = 50), *b = SIDE();
    char where[SOCKET_TEXT_MAX];
    int reserved = reserve_port(where);
    assert_contains(resolve(a, where, 400, -ECONNREFUSED)->text, where);
    resolve(a, where, XFER_FOREVER, -ECONNREFUSED);
    assert_ok(control_resolve(a->control, where, TICKET + 1, patience()));
    assert_ok(control_resolve(a->control, where, TICKET, patience()));
    side_expect_nothing(a);
    control_forget(a->control, TICKET + 1);
    listening(b, where);
    assert_int_equal(side_expect(a, CONTROL_RESOLVED, 0)->ticket, TICKET);
    side_expect_nothing(a);
    close(reserved);
    side_close(a);
    side_close(b);
}

UNIT(a_server_of_another_kind_is_named)
{
    struct greeting newer = greeting_make(&(struct settings){0}, NULL);
    newer.version++;
    const struct {
        const void *response;
        size_t length;
        const char *text;
    } cases[] = {{"HTTP/1.1 400", 12, "does not speak"}, {&newer, sizeof newer, "version"}};
    struct side *a = SIDE();
    char where[SOCKET_TEXT_MAX];
    int server = reserve_port(where);
    assert_ok(listen(server, 4));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(control_resolve(a->control, where, TICKET, patience()));
        int fd = accept(server, NULL, NULL);
        assert_int_equal(write(fd, cases[i].response, cases[i].length), cases[i].length);
        assert_contains(side_expect(a, CONTROL_RESOLVED, -EPROTO)->text, cases[i].text);
        close(fd);
    }
    assert_contains(resolve(a, where, 50, -ETIMEDOUT)->text, "did not answer");
    close(server);
    side_close(a);
}

UNIT(unauthenticated_connections_are_dropped_and_delay_nobody)
{
    struct side *a = SIDE(), *b = listening(SIDE(.peer_timeout_ms = 10 * PATIENCE_MS), "127.0.0.1:0");
    assert_dropped(connect_and_send(b, "GET / HTTP/1.1\r\n\r\n", 18));
    assert_dropped(connect_and_send(b, "\1\2\3", 3));
    struct {
        struct greeting greeting;
        uint64_t length;
    } opening = {greeting_make(&b->settings, NULL), 1 << 30};
    assert_dropped(connect_and_send(b, &opening, sizeof opening));
    opening.greeting.version++;
    assert_dropped(connect_and_send(b, &opening, sizeof opening.greeting));
    side_expect_log(b, "version");

    int silent[PENDING_MAX + 1];
    for (size_t i = 0; i < COUNT_OF(silent); i++)
        silent[i] = connect_and_send(b, "xf", i % 3);
    assert_dropped(silent[0]);
    assert_false(becomes_readable(silent[1], GLANCE_MS));
    resolve(a, b->where, PATIENCE_MS, 0);
    control_unlisten(b->control, LISTENER);
    for (size_t i = 1; i < COUNT_OF(silent); i++)
        assert_dropped(silent[i]);
    side_expect_nothing(b);
    side_close(a);
    side_close(b);
}

static size_t count_lines(struct side *side)
{
    size_t count = 1;
    pthread_mutex_lock(&side->log_lock);
    for (const char *each = side->log; *each; each++)
        count += *each == '\n';
    pthread_mutex_unlock(&side->log_lock);
    return count;
}

UNIT(a_listener_rests_at_the_fd_limit_and_recovers)
{
    struct side *a = SIDE(), *b = listening(SIDE(), "127.0.0.1:0");
    struct socket_address address = address_of(b->where);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    struct rlimit before;
    assert_ok(getrlimit(RLIMIT_NOFILE, &before));
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)fd, before.rlim_max}));
    uint64_t start = clock_now();
    assert_ok(connect(fd, &address.any, address.length));
    side_expect_log(b, "Too many open files");
    resolve(a, b->where, PATIENCE_MS, -EMFILE);
    usleep(GLANCE_MS * 1000);
    assert_ok(setrlimit(RLIMIT_NOFILE, &before));
    size_t tries = count_lines(b);
    assert_true(tries <= 2 + (clock_now() - start) / (10 * MILLISECOND));
    resolve(a, b->where, PATIENCE_MS, 0);
    close(fd);
    side_close(a);
    side_close(b);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_listener_gives_out_its_address),
        cmocka_unit_test(keys_that_differ_are_explained_to_both),
        cmocka_unit_test(bad_places_fail_at_once),
        cmocka_unit_test(a_refused_connection_is_tried_again),
        cmocka_unit_test(a_server_of_another_kind_is_named),
        cmocka_unit_test(unauthenticated_connections_are_dropped_and_delay_nobody),
        cmocka_unit_test(a_listener_rests_at_the_fd_limit_and_recovers),
    };
    return rig_run(tests, COUNT_OF(tests));
}

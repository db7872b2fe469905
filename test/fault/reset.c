/* A provider's connection is reset, as by a firewall that forgot it, while both processes live. */
#include "namespaces.h"
#include "work.h"
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define FDS_CHECKED 256
#define LENGTH 8

static bool is_tcp_connection(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_state == TCP_ESTABLISHED;
}

static void reset(int fd)
{
    assert_return_code(socket_disconnect(fd), errno);
    shutdown(fd, SHUT_RDWR); /* makes it readable, as a reset from outside does */
}

/* Returns how many of this process's connections it reset. */
static int reset_those_with_unread_data(void)
{
    int count = 0;
    for (int fd = 0, unread; fd < FDS_CHECKED; fd++) {
        if (is_tcp_connection(fd) && ioctl(fd, FIONREAD, &unread) == 0 && unread) {
            reset(fd);
            count++;
        }
    }
    return count;
}

static int64_t ask_and_wait(struct end *end, struct process *parent, int64_t unused)
{
    (void)unused;
    xfer_request *answer = post_recv((struct side){end->agent, end->peer}, 0, NULL, 0, NULL);
    barrier(parent);
    barrier(parent);
    assert_done(post_send(end->peer, 0, end->data, LENGTH, NULL));
    barrier(parent);
    return xfer_wait(answer, PATIENCE_MS, NULL);
}

/* Nothing follows the lost message, so no gap shows it. */
TEST(and_takes_the_last_message_with_it_and_neither_side_waits_for_ever)
{
    struct other other = other_start((struct setup){.length = SMALL_AREA});
    struct end end = end_open((struct setup){.length = SMALL_AREA, .agent_flags = XFER_MANUAL});
    end_dial(&end, &other.card);
    struct side side = {end.agent, end.peer};
    errand_start(&other, errand_dial_and_greet, 0);
    tell(other.process, &end.card, sizeof end.card);
    assert_done(post_recv(side, 0, NULL, 0, NULL));
    errand_wait(&other);

    errand_start(&other, ask_and_wait, 0);
    barrier(other.process);
    xfer_request *question = post_recv(side, 0, end.data, LENGTH, NULL);
    assert_pending(question);
    barrier(other.process);
    barrier(other.process);
    int resets = 0;
    assert_soon(resets += reset_those_with_unread_data());
    assert_status(xfer_wait(question, PATIENCE_MS, NULL), -ECONNRESET);
    assert_status((int)errand_wait(&other), -ECONNRESET);

    assert_ok(xfer_region_close(end.remote, 0));
    assert_ok(xfer_peer_close(end.peer, 0, PATIENCE_MS));
    assert_ok(run_trial(&end, &other.card, PATIENCE_MS).status);
    other_finish(&other);
    end_close(&end);
}

/* A socket under repair ends without a word to its other end. */
static int64_t reset_silently(struct end *end, struct process *parent, int64_t unused)
{
    int resets = 0;
    (void)end, (void)parent, (void)unused;
    for (int fd = 0; fd < FDS_CHECKED; fd++) {
        if (is_tcp_connection(fd)) {
            assert_return_code(setsockopt(fd, IPPROTO_TCP, TCP_REPAIR, &(int){1}, sizeof(int)), errno);
            reset(fd);
            resets++;
        }
    }
    assert_true(resets > 0);
    return 0;
}

static void reset_one_side_and_send(struct process *parent)
{
    (void)parent;
    enter_namespaces(CLONE_NEWNET);
    shell("ip link set lo up");
    struct other other = other_start((struct setup){.length = SMALL_AREA});
    struct end end = end_open((struct setup){.length = SMALL_AREA, .agent_flags = XFER_MANUAL});
    end_dial(&end, &other.card);
    assert_ok(work_try(&end, WORK_SEND, PATIENCE_MS));
    assert_pending(post_recv((struct side){end.agent, end.peer}, 0, NULL, 0, NULL));
    reset_silently(&end, NULL, 0);
    int status = work_try(&end, WORK_SEND, PATIENCE_MS);
    if (status)
        assert_status(status, -ECONNRESET);
    other_finish(&other);
    end_close(&end);
}

TEST(on_the_senders_side_alone_and_its_next_request_ends)
{
    require_namespaces(CLONE_NEWNET);
    child_finish(child_start(reset_one_side_and_send));
}

/* Whatever it says would go to the old connections, and show that they are dead. */
static int64_t drop_peer(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    assert_ok(xfer_region_close(end->remote, 0));
    assert_ok(xfer_peer_close(end->peer, XFER_ABORT, PATIENCE_MS));
    return 0;
}

static int64_t work_by_the_usual_method(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    assert_done(work_post(end, WORK_PUT, NULL));
    work_all(end);
    assert_method(assert_done(work_post(end, WORK_PUT, NULL)).method);
    return 0;
}

static void reset_and_redial(struct duo *duo, bool theirs)
{
    sleep_ms(GLANCE_MS); /* for the last acknowledgements */
    if (theirs)
        errand_run(&duo->other, reset_silently, 0);
    else
        reset_silently(&duo->end, NULL, 0);
    sleep_ms(GLANCE_MS);
    drop_peer(&duo->end, NULL, 0);
    errand_run(&duo->other, drop_peer, 0);
    end_dial(&duo->end, &duo->other.card);
    other_dial(&duo->other, &duo->end);
}

/* All peers share what starts native RMA, so it cannot simply be replaced now. */
static void put_while_another_peer_is_stopped(const struct end *end)
{
    struct other stopped = other_start(end->setup);
    struct end beside = end_beside(end);
    end_dial(&beside, &stopped.card);
    work_all(&beside);
    child_freeze(stopped.process);
    xfer_request *get = work_post(&beside, WORK_GET, NULL);
    assert_done(work_post(end, WORK_PUT, NULL));
    child_thaw(stopped.process);
    assert_done(get);
    other_finish(&stopped);
    area_close(&beside);
}

static void reset_and_connect_again(struct process *parent)
{
    if (hear_number(parent))
        setenv("XFER_PROVIDER_OPTIONS", "ofi.provider=rxm", 1);
    enter_namespaces(CLONE_NEWNET);
    shell("ip link set lo up");
    /* No keepalive comes to the rescue. */
    struct duo duo = duo_open((struct setup){.length = SMALL_AREA, .peer_timeout_ms = 600000});
    for (int round = 0; round < 3; round++) {
        work_by_the_usual_method(&duo.end, NULL, 0);
        errand_run(&duo.other, work_by_the_usual_method, 0);
        reset_and_redial(&duo, round == 1);
    }
    if (testing_native_network())
        put_while_another_peer_is_stopped(&duo.end);
    duo_close(&duo);
}

TEST(on_either_side_alone_and_the_next_connect_works)
{
    require_namespaces(CLONE_NEWNET);
    for (int rxm = 0; rxm <= (testing_provider("ofi") && is_thorough()); rxm++) {
        struct process *child = child_start(reset_and_connect_again);
        tell_number(child, (uint64_t)rxm);
        child_finish(child);
    }
}

static void put_with_no_new_connection(struct process *parent)
{
    (void)parent;
    enter_namespaces(CLONE_NEWNET);
    shell("ip link set lo up");
    struct duo duo = duo_open((struct setup){.length = SMALL_AREA});
    shell("nft 'table inet test { chain in { type filter hook input priority 0; "
          "tcp flags & (syn | ack) == syn drop; }; }'");
    assert_string_equal(assert_done(work_post(&duo.end, WORK_PUT, NULL)).method, "served");
    shell("nft delete table inet test");
    const char *usual = testing_native_network() ? "native" : "served";
    assert_soon(strcmp(assert_done(work_post(&duo.end, WORK_PUT, NULL)).method, usual) == 0);
    duo_close(&duo);
}

TEST(or_never_made_for_native_rma_and_the_put_is_served)
{
    require_namespaces(CLONE_NEWNET);
    child_finish(child_start(put_with_no_new_connection));
}

/* A sender sees its sends end well, and exits without closing. */
#include "two_hosts.h"
#include <sys/syscall.h>
#include <unistd.h>

#define SENDS 1000
#define LENGTH KIB
#define BUSY_MS 300

static int64_t send_and_exit(struct end *end, struct process *parent, int64_t count)
{
    (void)parent;
    for (int64_t i = 0; i < count; i++)
        assert_done(post_send(end->peer, (uint64_t)i, end->data, LENGTH, NULL));
    return syscall(SYS_exit_group, 0); /* ThreadSanitizer would pause for a second in _exit */
}

static void expect_messages_and_then_the_end(struct duo *duo, int count)
{
    struct side side = {duo->end.agent, duo->end.peer};
    unsigned char *data = buffer_new(LENGTH);
    for (int i = 0; i < count; i++) {
        xfer_request *receive;
        int status =
            xfer_recv(side.agent, side.peer, (uint64_t)i, XFER_EXACT_TAG, data, LENGTH, NULL, &receive);
        if (status || xfer_wait(receive, PATIENCE_MS, NULL))
            fail_at(HERE, "%d of %d messages arrived: %s", i, count, xfer_error());
        assert_pattern(data, LENGTH, AREA_SEED, 0);
    }
    assert_soon(xfer_progress(side.agent, 0) >= 0 && peer_info(side.peer).status == -ECONNRESET);
    end_close(&duo->end);
}

static struct duo open_manual_receiver(void)
{
    struct duo duo = {end_open((struct setup){.agent_flags = XFER_MANUAL}), other_start((struct setup){0})};
    end_dial(&duo.end, &duo.other.card);
    errand_start(&duo.other, errand_dial_and_greet, 0);
    tell(duo.other.process, &duo.end.card, sizeof duo.end.card);
    assert_done(post_recv((struct side){duo.end.agent, duo.end.peer}, 0, NULL, 0, NULL));
    errand_wait(&duo.other);
    return duo;
}

TEST(while_its_receiver_is_busy_and_every_message_arrives)
{
    struct duo duo = open_manual_receiver();
    errand_start(&duo.other, send_and_exit, SENDS);
    sleep_ms(BUSY_MS);
    expect_messages_and_then_the_end(&duo, SENDS);
}

/* These few end although the receiver makes no call. Its second write to the closed socket then fails. */
TEST(and_a_receiver_that_sends_before_it_looks_loses_nothing)
{
    struct duo duo = open_manual_receiver();
    errand_start(&duo.other, send_and_exit, 8);
    child_finish(duo.other.process);
    for (int i = 0; i < 32; i++) {
        int status = xfer_send(duo.end.peer, 3, duo.end.data, 64 * KIB, NULL, NULL);
        assert_true(status == 0 || status == -ECONNRESET);
    }
    expect_messages_and_then_the_end(&duo, 8);
}

/* The control socket ends first, and the dead sender's kernel sends the messages again 200 ms later. */
static void lose_the_last_messages_once(struct process *parent)
{
    int count = (int)hear_number(parent);
    struct duo duo = two_hosts_open((struct setup){.agent_flags = XFER_MANUAL}, (struct setup){0});
    while (xfer_progress(duo.end.agent, GLANCE_MS) > 0)
        continue;
    outage_await_data(150);
    errand_start(&duo.other, send_and_exit, count);
    child_finish(duo.other.process);
    expect_messages_and_then_the_end(&duo, count);
}

TEST(on_another_host_and_what_the_network_lost_still_arrives)
{
    TWO_HOSTS_RUN(1, lose_the_last_messages_once);
}

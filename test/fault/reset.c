/* A provider's connection is reset, as by a firewall that forgot it, while both processes live. */
#include "work.h"
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define FDS_CHECKED 256
#define LENGTH 8

/* Returns how many of this process's TCP connections it reset. */
static int reset_those_with_unread_data(void)
{
    int count = 0;
    for (int fd = 0; fd < FDS_CHECKED; fd++) {
        int protocol = 0, unread = 0;
        getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol});
        if (protocol != IPPROTO_TCP || ioctl(fd, FIONREAD, &unread) != 0 || !unread)
            continue;
        count += connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) == 0;
        shutdown(fd, SHUT_RDWR); /* makes it readable, as a reset from outside does */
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

static int64_t dial_and_greet(struct end *end, struct process *parent, int64_t unused)
{
    struct card card;
    (void)unused;
    hear(parent, &card, sizeof card);
    end_dial(end, &card);
    assert_done(post_send(end->peer, 0, NULL, 0, NULL));
    return 0;
}

/* Nothing follows the lost message, so no gap shows it. */
TEST(and_takes_the_last_message_with_it_and_neither_side_waits_for_ever)
{
    struct other other = other_start((struct setup){.length = SMALL_AREA});
    struct end end = end_open((struct setup){.length = SMALL_AREA, .agent_flags = XFER_MANUAL});
    end_dial(&end, &other.card);
    struct side side = {end.agent, end.peer};
    errand_start(&other, dial_and_greet, 0);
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
    assert_ok(visit(&end, &other.card, PATIENCE_MS).status);
    other_finish(&other);
    end_close(&end);
}

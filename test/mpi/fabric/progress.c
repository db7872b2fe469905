/* Data moves while the application makes no call. The two nodes here are not partners, so a wait at one gives
 * the other no progress. */
#include "rig.h"
#include <stdlib.h>

#define BURST 4
#define LONG (4 << 20)

static struct fi_context context;

static struct node *connected_pair(struct node **b)
{
    struct node *a = pair_of_nodes(0, b);
    assert_posts(fi_recv((*b)->endpoint, NULL, 0, NULL, (*b)->peer, &context));
    assert_posts(fi_send(a->endpoint, NULL, 0, NULL, a->peer, &context));
    expect(a, &context, 0);
    expect(*b, &context, 0);
    a->partner = (*b)->partner = NULL;
    return a;
}

static void post_burst(struct node *from, struct node *to, unsigned char *sent, unsigned char *room,
                       size_t length)
{
    for (size_t i = 0; i < BURST; i++)
        assert_posts(fi_recv(to->endpoint, room + i * length, length, NULL, to->peer, &context));
    for (size_t i = 0; i < BURST; i++)
        assert_posts(fi_send(from->endpoint, sent + i * length, length, NULL, from->peer, &context));
}

static void expect_burst(struct node *node)
{
    for (size_t i = 0; i < BURST; i++)
        expect(node, &context, 0);
}

TEST(a_burst_arrives_while_its_sender_or_its_receiver_is_away)
{
    struct node *b, *a = connected_pair(&b);
    unsigned char *sent = buffer_patterned(LONG, 1), *room = buffer_new(LONG);
    for (size_t length = 4; length <= LONG / BURST; length *= 8) {
        for (int sender_is_away = 0; sender_is_away < 2; sender_is_away++) {
            buffer_blank(room, BURST * length);
            post_burst(sender_is_away ? a : b, sender_is_away ? b : a, sent, room, length);
            expect_burst(b);
            expect_burst(a);
            assert_pattern(room, BURST * length, 1, 0);
        }
    }
    node_close(a);
    node_close(b);
}

/* Such calls keep the thread from taking the application for absent, which leaves only the timer. */
TEST(a_burst_leaves_during_calls_that_make_no_progress)
{
    struct node *b, *a = connected_pair(&b);
    unsigned char *sent = buffer_patterned(BURST, 1), *room = buffer_new(BURST);
    struct fi_cq_tagged_entry entry;
    post_burst(a, b, sent, room, 1);
    for (int arrived = 0; arrived < BURST; arrived += fi_cq_read(b->queue, &entry, 1) == 1)
        assert_posts(fi_cntr_add(a->transfers, 0));
    assert_pattern(room, BURST, 1, 0);
    node_close(a);
    node_close(b);
}

static void read_from_a(struct node *a, struct node *b, bool is_served)
{
    unsigned char *theirs = buffer_patterned(LONG, 1), *room = buffer_new(LONG);
    struct fid_mr *remote = expose(a, theirs, LONG, FI_REMOTE_READ);
    assert_posts(
        fi_read(b->endpoint, room, LONG, NULL, b->peer, (uintptr_t)theirs, fi_mr_key(remote), &context));
    if (!is_served) {
        expect_nothing(b);
        b->partner = a;
    }
    expect(b, &context, 0);
    b->partner = NULL;
    assert_pattern(room, LONG, 1, 0);
    assert_posts(fi_close(&remote->fid));
}

TEST(memory_is_served_while_its_owner_is_away)
{
    struct node *b, *a = connected_pair(&b);
    for (int round = 0; round < 3; round++) {
        read_from_a(a, b, true);
        sleep_ms(GLANCE_MS); /* for the thread to fall asleep */
        fi_cq_read(a->queue, NULL, 0);
    }
    node_close(a);
    node_close(b);
}

static void run_without_the_thread(struct process *parent)
{
    (void)parent;
    setenv("FI_XFER_PROGRESS_THREAD", "0", 1);
    struct node *b, *a = connected_pair(&b);
    read_from_a(a, b, false);
    node_close(a);
    node_close(b);
}

TEST(the_thread_can_be_turned_off)
{
    child_finish(child_start(run_without_the_thread));
}

static void exit_while_the_thread_works(struct process *parent)
{
    (void)parent;
    struct node *b, *a = connected_pair(&b);
    static unsigned char sent[LONG], room[LONG];
    static struct node *volatile still_open[2];
    still_open[0] = a, still_open[1] = b;
    post_burst(still_open[0], still_open[1], sent, room, LONG / BURST);
}

TEST(a_process_may_exit_with_everything_open)
{
    child_finish(child_start(exit_while_the_thread_works));
}

#include "rig.h"
#include <string.h>

#define LONG (1 << 20)

static struct fi_context sending, receiving, other;

static void send_text(struct node *from, const char *text, uint64_t tag)
{
    assert_posts(fi_tsend(from->endpoint, text, strlen(text) + 1, NULL, from->peer, tag, &sending));
    expect(from, &sending, 0);
}

static void send_untagged(struct node *from, const void *data, size_t length)
{
    assert_posts(fi_send(from->endpoint, data, length, NULL, from->peer, &sending));
    expect(from, &sending, 0);
}

static void receive_with(struct node *node, struct iovec room, uint64_t tag, void *context, uint64_t flags)
{
    struct fi_msg_tagged message = {&room, NULL, 1, node->peer, tag, 0, context, 0};
    assert_posts(fi_trecvmsg(node->endpoint, &message, flags | FI_COMPLETION));
}

static void peek(struct node *node, uint64_t tag, void *context, uint64_t flags)
{
    receive_with(node, (struct iovec){NULL, 0}, tag, context, FI_PEEK | flags);
}

static void post_multi(struct node *node, void *room, size_t length, void *context)
{
    struct fi_msg message = {&(struct iovec){room, length}, NULL, 1, FI_ADDR_UNSPEC, context, 0};
    assert_posts(fi_recvmsg(node->endpoint, &message, FI_MULTI_RECV | FI_COMPLETION));
}

/* What `from` had sent has then arrived. */
static void catch_up(struct node *from, struct node *to)
{
    char room[1];
    send_text(from, "", UINT32_MAX);
    receive_with(to, (struct iovec){room, sizeof room}, UINT32_MAX, &other, 0);
    expect(to, &other, 0);
}

TEST(a_completion_has_the_tag_the_length_and_the_data)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    char room[16];
    assert_posts(fi_trecv(a->endpoint, room, sizeof room, NULL, FI_ADDR_UNSPEC, 0x500, 0xff, &receiving));
    send_untagged(b, "untagged", 9);
    send_text(b, "no match", 0x601);
    assert_posts(fi_tsenddata(b->endpoint, "match", 6, NULL, 0xfedcba98, b->peer, 0x542, &sending));
    assert_int_equal(expect(b, &sending, 0).flags, FI_TAGGED | FI_SEND);
    struct fi_cq_err_entry entry = expect(a, &receiving, 0);
    assert_int_equal(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
    assert_true(entry.tag == 0x542 && entry.len == 6 && entry.data == 0xfedcba98);
    assert_string_equal(room, "match");

    assert_posts(fi_recv(a->endpoint, room, sizeof room, NULL, a->peer, &receiving));
    assert_int_equal(expect(a, &receiving, 0).flags, FI_MSG | FI_RECV);
    assert_string_equal(room, "untagged");
    node_close(a);
    node_close(b);
}

TEST(a_peek_finds_claims_or_discards)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    char room[16];
    peek(a, 1, &receiving, 0);
    expect(a, &receiving, FI_ENOMSG);
    send_text(b, "claimed", 1);
    send_text(b, "discarded", 1);
    send_text(b, "left", 1);
    catch_up(b, a);
    peek(a, 1, &receiving, FI_CLAIM);
    assert_int_equal(expect(a, &receiving, 0).len, sizeof "claimed");
    peek(a, 1, &other, FI_DISCARD);
    assert_int_equal(expect(a, &other, 0).len, sizeof "discarded");
    peek(a, 1, &other, 0);
    assert_int_equal(expect(a, &other, 0).len, sizeof "left");
    receive_with(a, (struct iovec){room, sizeof room}, 99, &receiving, FI_CLAIM);
    assert_int_equal(expect(a, &receiving, 0).tag, 1);
    assert_string_equal(room, "claimed");
    node_close(a);
    node_close(b);
}

TEST(truncation_fills_the_buffer_and_tells_what_was_lost)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    unsigned char *sent = buffer_patterned(LONG, 1);
    for (size_t length = 64; length <= LONG; length *= 128) {
        unsigned char *room = buffer_new(length - 10);
        receive_with(a, (struct iovec){room, length - 10}, 7, &receiving, 0);
        assert_posts(fi_tsend(b->endpoint, sent, length, NULL, b->peer, 7, &sending));
        struct fi_cq_err_entry entry = expect(a, &receiving, FI_ETRUNC);
        assert_true(entry.tag == 7 && entry.len == length - 10 && entry.olen == 10);
        assert_contains(fi_cq_strerror(a->queue, entry.prov_errno, entry.err_data, NULL, 0),
                        "receive is for");
        assert_pattern(room, length - 10, 1, 0);
        expect(b, &sending, 0);
    }
    node_close(a);
    node_close(b);
}

static struct fi_cq_err_entry read_error_into(struct node *node, char *text, size_t length)
{
    struct fi_cq_err_entry entry = {.err_data = text, .err_data_size = length};
    assert_soon(fi_cq_read(node->queue, NULL, 0) == -FI_EAVAIL);
    assert_returns(fi_cq_readerr(node->queue, &entry, 0), 1);
    assert_ptr_equal(entry.err_data, text);
    return entry;
}

TEST(the_callers_room_for_an_error_gets_a_text_or_is_left_alone)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    char text[] = "untouched", room[1];
    peek(a, 1, &receiving, 0);
    struct fi_cq_err_entry entry = read_error_into(a, text, sizeof text);
    assert_int_equal(entry.err_data_size, 0);
    assert_string_equal(text, "untouched");
    assert_string_equal(fi_cq_strerror(a->queue, entry.prov_errno, entry.err_data, NULL, 0),
                        fi_strerror(FI_ENOMSG));
    send_text(b, "too long", 1);
    receive_with(a, (struct iovec){room, sizeof room}, 1, &receiving, 0);
    assert_int_equal(read_error_into(a, text, 5).err_data_size, 5);
    assert_int_equal(strlen(text), 4);
    assert_string_equal(text + 5, "ched");
    node_close(a);
    node_close(b);
}

TEST(a_cancel_ends_only_its_receive_and_loses_no_message)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    unsigned char *sent = buffer_patterned(LONG, 1), *room = buffer_new(LONG);
    receive_with(a, (struct iovec){room, LONG}, 1, &receiving, 0);
    receive_with(a, (struct iovec){NULL, 0}, 2, &other, 0);
    assert_posts(fi_cancel(&a->endpoint->fid, &other));
    expect(a, &other, FI_ECANCELED);
    expect_nothing(a);
    assert_posts(fi_cancel(&a->endpoint->fid, &receiving));
    expect(a, &receiving, FI_ECANCELED);

    assert_posts(fi_tsend(b->endpoint, sent, LONG, NULL, b->peer, 1, &other));
    catch_up(b, a);
    receive_with(a, (struct iovec){room, LONG}, 1, &receiving, 0);
    assert_posts(fi_cancel(&a->endpoint->fid, &receiving));
    expect(a, &receiving, 0);
    assert_pattern(room, LONG, 1, 0);
    expect(b, &other, 0);
    node_close(a);
    node_close(b);
}

TEST(a_multi_receive_buffer_is_filled_and_released_before_the_next)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    unsigned char *sent = buffer_patterned(100, 1), *first = buffer_new(250), *second = buffer_new(250);
    assert_posts(
        fi_setopt(&a->endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &(size_t){100}, sizeof(size_t)));
    send_untagged(b, sent, 61);
    post_multi(a, first, 250, &receiving);
    post_multi(a, second, 250, &other);
    send_untagged(b, sent, 100);
    send_untagged(b, sent, 5);
    const struct fi_cq_err_entry wanted[] = {{&receiving, .len = 61, .buf = first},
                                             {&receiving, FI_MULTI_RECV, .len = 100, .buf = first + 64},
                                             {&other, .len = 5, .buf = second}};
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        struct fi_cq_err_entry entry = expect(a, wanted[i].op_context, 0);
        assert_int_equal(entry.flags, FI_MSG | FI_RECV | wanted[i].flags);
        assert_true(entry.buf == wanted[i].buf && entry.len == wanted[i].len);
        assert_pattern(entry.buf, entry.len, 1, 0);
    }
    post_multi(a, first, 250, &receiving);
    assert_posts(fi_cancel(&a->endpoint->fid, &receiving));
    assert_true(expect(a, &receiving, FI_ECANCELED).flags & FI_MULTI_RECV);
    assert_posts(fi_cancel(&a->endpoint->fid, &other));
    assert_true(expect(a, &other, FI_ECANCELED).flags & FI_MULTI_RECV);
    node_close(a);
    node_close(b);
}

TEST(injects_and_unselected_sends_arrive_with_no_completion)
{
    struct node *b, *a = pair_of_nodes(FI_SELECTIVE_COMPLETION, &b);
    char text[] = "first", room[8];
    assert_soon(fi_tinject(a->endpoint, text, sizeof text, a->peer, 1) == 0);
    text[0] = 'w';
    assert_posts(fi_tsend(a->endpoint, text, sizeof text, NULL, a->peer, 1, &sending));
    for (int i = 0; i < 2; i++) {
        receive_with(b, (struct iovec){room, sizeof room}, 1, &receiving, 0);
        expect(b, &receiving, 0);
        assert_string_equal(room, i ? "wirst" : "first");
    }
    expect_nothing(a);
    node_close(a);
    node_close(b);
}

TEST(a_match_complete_send_waits_for_its_receive)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    struct fi_msg_tagged message = {.addr = a->peer, .tag = 1, .context = &sending};
    catch_up(a, b);
    assert_posts(fi_tsendmsg(a->endpoint, &message, FI_MATCH_COMPLETE | FI_COMPLETION));
    expect_nothing(a);
    receive_with(b, (struct iovec){NULL, 0}, 1, &receiving, 0);
    expect(a, &sending, 0);
    expect(b, &receiving, 0);
    node_close(a);
    node_close(b);
}

static void waits_until_cancelled(struct node *node)
{
    for (int i = 0; i < 2; i++) {
        receive_with(node, (struct iovec){NULL, 0}, 2, &receiving, 0);
        expect_nothing(node);
        peek(node, 2, &other, 0);
        expect(node, &other, FI_ENOMSG);
        assert_posts(fi_cancel(&node->endpoint->fid, &receiving));
        expect(node, &receiving, FI_ECANCELED);
    }
}

TEST(a_peer_that_has_closed_leaves_its_messages_and_no_error)
{
    struct node *a = node_open(FI_PROGRESS_AUTO, 0), *b = node_open(FI_PROGRESS_MANUAL, 0);
    char room[16];
    nodes_join(a, b);
    send_text(b, "farewell", 1);
    node_close(b);
    receive_with(a, (struct iovec){room, sizeof room}, 1, &receiving, 0);
    expect(a, &receiving, 0);
    assert_string_equal(room, "farewell");
    waits_until_cancelled(a);
    receive_with(a, (struct iovec){NULL, 0}, 2, &receiving, 0);
    node_close(a);
}

TEST(a_peer_that_closed_unmet_fails_only_sends)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    node_close(b);
    assert_posts(fi_tsend(a->endpoint, NULL, 0, NULL, a->peer, 1, &sending));
    expect(a, &sending, FI_EHOSTUNREACH);
    waits_until_cancelled(a);
    node_close(a);
}

static void send_and_wait_to_die(struct process *parent)
{
    struct node *node = node_open(FI_PROGRESS_AUTO, 0);
    char name[sizeof node->name];
    hear(parent, name, sizeof name);
    tell(parent, node->name, sizeof name);
    node->peer = node_learn(node, name);
    send_text(node, "", 1);
    sleep_forever();
}

TEST(a_killed_peer_fails_the_receives_that_name_it)
{
    struct process *child = child_start(send_and_wait_to_die);
    struct node *node = node_open(FI_PROGRESS_MANUAL, 0);
    char name[sizeof node->name], room[1];
    tell(child, node->name, sizeof name);
    hear(child, name, sizeof name);
    node->peer = node_learn(node, name);
    receive_with(node, (struct iovec){room, sizeof room}, 1, &receiving, 0);
    expect(node, &receiving, 0);
    receive_with(node, (struct iovec){room, sizeof room}, 1, &receiving, 0);
    child_kill(child);
    expect(node, &receiving, FI_ECONNRESET);
    node_close(node);
}

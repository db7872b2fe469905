#include "rig.h"
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

TEST(an_address_is_usable_from_its_insertion_to_its_removal)
{
    struct node *node = node_open(FI_PROGRESS_MANUAL, 0);
    char name[sizeof node->name];
    size_t length = 0;
    assert_returns(fi_getname(&node->endpoint->fid, NULL, &length), -FI_ETOOSMALL);
    assert_int_equal(length, sizeof name);
    assert_returns(fi_send(node->endpoint, NULL, 0, NULL, 0, NULL), -FI_EINVAL);
    fi_addr_t address = node_learn(node, node->name);
    assert_posts(fi_av_lookup(node->addresses, address, name, &length));
    assert_memory_equal(name, node->name, sizeof name);
    assert_posts(fi_av_remove(node->addresses, &address, 1, 0));
    assert_returns(fi_send(node->endpoint, NULL, 0, NULL, address, NULL), -FI_EINVAL);
    name[20] ^= 1;
    assert_returns(fi_send(node->endpoint, NULL, 0, NULL, node_learn(node, name), NULL), -FI_EINVAL);
    node_close(node);
}

TEST(an_index_that_is_used_again_leads_to_its_new_address)
{
    struct node *b, *a = pair_of_nodes(0, &b), *c = node_open(FI_PROGRESS_AUTO, 0);
    struct node *receivers[] = {b, c};
    for (size_t i = 0; i < COUNT_OF(receivers); i++) {
        assert_posts(fi_av_remove(a->addresses, &a->peer, 1, 0));
        assert_int_equal(node_learn(a, receivers[i]->name), a->peer);
        assert_posts(fi_recv(receivers[i]->endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
        assert_posts(fi_send(a->endpoint, NULL, 0, NULL, a->peer, NULL));
        expect(a, NULL, 0);
        expect(receivers[i], NULL, 0);
    }
    node_close(a);
    node_close(b);
    node_close(c);
}

TEST(each_endpoint_of_a_domain_has_its_own_messages)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    struct fid_ep *second;
    char name[sizeof a->name], rooms[2] = {0};
    a->info->caps &= ~(FI_RMA | FI_ATOMIC);
    assert_posts(fi_endpoint(a->domain, a->info, &second, NULL));
    assert_posts(fi_ep_bind(second, &a->addresses->fid, 0));
    assert_posts(fi_ep_bind(second, &a->queue->fid, FI_TRANSMIT | FI_RECV));
    assert_posts(fi_enable(second));
    assert_posts(fi_getname(&second->fid, name, &(size_t){sizeof name}));
    assert_posts(fi_recv(a->endpoint, &rooms[0], 1, NULL, a->peer, &rooms[0]));
    assert_posts(fi_recv(second, &rooms[1], 1, NULL, a->peer, &rooms[1]));
    assert_posts(fi_send(b->endpoint, "2", 1, NULL, node_learn(b, name), NULL));
    expect(a, &rooms[1], 0);
    assert_posts(fi_send(b->endpoint, "1", 1, NULL, b->peer, NULL));
    expect(a, &rooms[0], 0);
    assert_memory_equal(rooms, "12", 2);
    assert_posts(fi_close(&second->fid));
    node_close(a);
    node_close(b);
}

static void open_more_than_the_soft_limit_allows(struct process *parent)
{
    struct rlimit limit;
    struct node *others[8];
    (void)parent;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = 3 * COUNT_OF(others);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    struct node *node = node_open(FI_PROGRESS_AUTO, 0);
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        others[i] = node_open(FI_PROGRESS_AUTO, 0);
        assert_posts(fi_send(node->endpoint, NULL, 0, NULL, node_learn(node, others[i]->name), NULL));
        expect(node, NULL, 0);
    }
    node_close(node);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        node_close(others[i]);
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_true(limit.rlim_cur >= 100000 || limit.rlim_cur == limit.rlim_max);
}

TEST(peers_are_not_limited_by_the_soft_limit_on_open_files)
{
    child_finish(child_start(open_more_than_the_soft_limit_allows));
}

TEST(what_is_in_use_stays_open_and_an_endpoint_closes_with_work_pending)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    struct fid_ep *second;
    unsigned char *sent = buffer_patterned(1 << 20, 1);
    assert_returns(fi_endpoint(a->domain, a->info, &second, NULL), -FI_EBUSY);
    assert_returns(fi_close(&a->queue->fid), -FI_EBUSY);
    assert_returns(fi_close(&a->addresses->fid), -FI_EBUSY);
    assert_returns(fi_close(&a->domain->fid), -FI_EBUSY);
    assert_returns(fi_close(&a->fabric->fid), -FI_EBUSY);
    assert_posts(fi_tsend(a->endpoint, sent, 1 << 20, NULL, a->peer, 1, NULL));
    assert_posts(fi_trecv(a->endpoint, NULL, 0, NULL, a->peer, 1, 0, NULL));
    expect_nothing(a);
    node_close(a);
    node_close(b);
}

TEST(a_blocking_read_ends_with_an_entry_a_signal_or_its_timeout)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    struct fi_cq_tagged_entry entry;
    assert_returns(fi_cq_sread(a->queue, &entry, 1, NULL, GLANCE_MS), -FI_EAGAIN);
    assert_posts(fi_cq_signal(a->queue));
    assert_returns(fi_cq_sread(a->queue, &entry, 1, NULL, -1), -FI_EAGAIN);
    assert_posts(fi_trecv(a->endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, 4, 0, NULL));
    assert_posts(fi_tsend(b->endpoint, NULL, 0, NULL, b->peer, 4, NULL));
    assert_returns(fi_cq_sread(a->queue, &entry, 1, NULL, PATIENCE_MS), 1);
    assert_int_equal(entry.tag, 4);
    node_close(a);
    node_close(b);
}

static atomic_bool has_registered_enough;

static void *register_repeatedly(void *domain)
{
    static char memory[64];
    for (int i = 0; i < 300; i++) {
        struct fid_mr *registration;
        assert_posts(fi_mr_reg(domain, memory, sizeof memory, FI_REMOTE_READ, 0, 0, 0, &registration, NULL));
        assert_posts(fi_close(&registration->fid));
    }
    has_registered_enough = true;
    return NULL;
}

TEST(control_calls_may_overlap_the_data_calls_of_a_serial_domain)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, register_repeatedly, a->domain), 0);
    for (uint64_t sent = 1, received = 0; !has_registered_enough || sent < 10; sent++) {
        assert_posts(fi_send(a->endpoint, &sent, sizeof sent, NULL, a->peer, &sent));
        assert_posts(fi_recv(b->endpoint, &received, sizeof received, NULL, b->peer, &received));
        expect(a, &sent, 0);
        expect(b, &received, 0);
        assert_int_equal(received, sent);
    }
    pthread_join(thread, NULL);
    node_close(a);
    node_close(b);
}

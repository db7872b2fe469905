#include "rig.h"

static int status_of(struct fi_info *hints)
{
    struct fi_info *info = NULL;
    int status = offer(hints, &info);
    fi_freeinfo(info);
    fi_freeinfo(hints);
    return status;
}

TEST(hints_that_cannot_be_met_get_no_offer)
{
    struct fi_info *hints[5];
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        hints[i] = hints_new();
    hints[0]->caps |= FI_HMEM;
    hints[1]->ep_attr->type = FI_EP_MSG;
    hints[2]->domain_attr->mr_mode = 0;
    hints[3]->domain_attr->cq_data_size = 8;
    hints[4]->tx_attr->msg_order = FI_ORDER_RAW;
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        assert_returns(status_of(hints[i]), -FI_ENODATA);
    assert_posts(status_of(hints_new()));
}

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

/* Event queues and poll sets. */
#include "rig.h"
#include <poll.h>

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 1;
}

TEST(an_event_queue_returns_what_was_written_in_order)
{
    struct node *node = node_open(FI_PROGRESS_MANUAL, 0);
    struct fid_eq *events;
    uint32_t type;
    char room[8];
    int fd;
    assert_posts(fi_eq_open(node->fabric, &(struct fi_eq_attr){.flags = FI_WRITE, .wait_obj = FI_WAIT_FD},
                            &events, NULL));
    assert_posts(fi_control(&events->fid, FI_GETWAIT, &fd));
    assert_posts(fi_trywait(node->fabric, &(struct fid *){&events->fid}, 1));
    assert_returns(fi_eq_sread(events, &type, room, sizeof room, GLANCE_MS, 0), -FI_EAGAIN);
    assert_returns(fi_eq_write(events, 1, "first", 6, 0), 6);
    assert_returns(fi_eq_write(events, 2, "second", 7, 0), 7);
    assert_returns(fi_trywait(node->fabric, &(struct fid *){&events->fid}, 1), -FI_EAGAIN);
    assert_returns(fi_eq_read(events, &type, room, 5, 0), -FI_ETOOSMALL);
    assert_returns(fi_eq_read(events, &type, room, sizeof room, FI_PEEK), 6);
    assert_returns(fi_eq_read(events, &type, room, sizeof room, 0), 6);
    assert_true(type == 1 && is_readable(fd));
    assert_string_equal(room, "first");
    assert_returns(fi_eq_sread(events, &type, room, sizeof room, -1, 0), 7);
    assert_true(type == 2 && !is_readable(fd));
    assert_returns(fi_eq_readerr(events, &(struct fi_eq_err_entry){0}, 0), -FI_EAGAIN);
    assert_posts(fi_close(&events->fid));
    node_close(node);
}

TEST(an_event_queue_stays_open_while_it_is_bound)
{
    struct node *node = node_open(FI_PROGRESS_MANUAL, 0);
    struct fid_domain *domain;
    struct fid_ep *endpoint;
    struct fid_eq *events;
    assert_posts(fi_eq_open(node->fabric, &(struct fi_eq_attr){0}, &events, NULL));
    assert_returns(fi_eq_write(events, 1, "unread", 7, 0), 7);
    assert_posts(fi_domain(node->fabric, node->info, &domain, NULL));
    assert_posts(fi_endpoint(domain, node->info, &endpoint, NULL));
    assert_posts(fi_domain_bind(domain, &events->fid, 0));
    assert_posts(fi_ep_bind(endpoint, &events->fid, 0));
    assert_posts(fi_close(&endpoint->fid));
    assert_returns(fi_close(&events->fid), -FI_EBUSY);
    assert_posts(fi_close(&domain->fid));
    assert_posts(fi_close(&events->fid));
    node_close(node);
}

TEST(a_poll_set_names_a_queue_until_it_is_read_and_a_counter_once)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    struct fid_poll *set;
    void *contexts[2];
    a->queue->fid.context = a->queue;
    a->transfers->fid.context = a->transfers;
    assert_posts(fi_poll_open(a->domain, &(struct fi_poll_attr){0}, &set));
    assert_posts(fi_poll_add(set, &a->queue->fid, 0));
    assert_posts(fi_poll_add(set, &a->transfers->fid, 0));
    assert_returns(fi_poll_add(set, &a->queue->fid, 0), -FI_EALREADY);
    assert_returns(fi_poll_add(set, &b->queue->fid, 0), -FI_EINVAL);
    assert_returns(fi_poll(set, contexts, 2), 0);
    assert_posts(fi_send(a->endpoint, NULL, 0, NULL, a->peer, NULL));
    assert_soon(fi_poll(set, contexts, 2) == 1);
    assert_posts(fi_cntr_add(a->transfers, 1));
    assert_returns(fi_poll(set, contexts, 2), 2);
    assert_true(contexts[0] == a->queue && contexts[1] == a->transfers);
    assert_posts(fi_poll_del(set, &a->queue->fid, 0));
    assert_returns(fi_poll(set, contexts, 2), 0);
    assert_posts(fi_close(&set->fid));
    node_close(a);
    node_close(b);
}

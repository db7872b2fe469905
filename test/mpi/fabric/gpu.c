/* FI_HMEM. The buffers of the harness are on the GPU. */
#include "support/gpu.h"
#include "rig.h"
#include <stdlib.h>
#include <string.h>

#define LONG (1 << 20)

static struct fi_context context;

static struct fi_info *hints_for_gpu(int mr_mode)
{
    struct fi_info *hints = hints_new();
    hints->caps |= FI_HMEM;
    hints->domain_attr->mr_mode |= mr_mode;
    return hints;
}

static struct node *pair_for_gpu(int mr_mode, struct node **b)
{
    struct node *a = node_open_as(offer_for(hints_for_gpu(mr_mode)), 0);
    *b = node_open_as(offer_for(hints_for_gpu(mr_mode)), 0);
    assert_int_equal(a->info->domain_attr->mr_mode & FI_MR_HMEM, mr_mode);
    nodes_join(a, *b);
    return a;
}

static int register_on(enum fi_hmem_iface interface, struct node *node, struct iovec buffer, uint64_t access,
                       struct fid_mr **registration)
{
    struct fi_mr_attr attr = {&buffer, 1, access, .iface = interface};
    return fi_mr_regattr(node->domain, &attr, 0, registration);
}

static enum fi_hmem_iface our_interface(void)
{
    return gpu_kind() == XFER_MEMORY_CUDA ? FI_HMEM_CUDA : FI_HMEM_ROCR;
}

static struct fid_mr *expose_on_gpu(struct node *node, void *data, size_t length, uint64_t access)
{
    struct fid_mr *registration;
    assert_posts(register_on(our_interface(), node, (struct iovec){data, length}, access, &registration));
    return registration;
}

static void pass(struct node *from, const void *sent, struct fid_mr *of_sent, void *room,
                 struct fid_mr *of_room, size_t length)
{
    struct node *to = from->partner;
    assert_posts(
        fi_trecv(to->endpoint, room, length, of_room ? fi_mr_desc(of_room) : NULL, to->peer, 1, 0, &context));
    assert_posts(fi_tsend(from->endpoint, sent, length, of_sent ? fi_mr_desc(of_sent) : NULL, from->peer, 1,
                          &context));
    expect(to, &context, 0);
    expect(from, &context, 0);
}

TEST(without_fi_mr_hmem_a_gpu_buffer_needs_no_descriptor)
{
    struct node *b, *a = pair_for_gpu(0, &b);
    for (size_t length = 1; length <= LONG; length *= 32) {
        unsigned char *sent = buffer_patterned(length, 1), *room = buffer_new(length);
        pass(a, sent, NULL, room, NULL, length);
        assert_pattern(room, length, 1, 0);
    }
    node_close(a);
    node_close(b);
}

TEST(with_it_the_driver_hears_only_of_buffers_with_a_descriptor)
{
    struct node *b, *a = pair_for_gpu(FI_MR_HMEM, &b);
    unsigned char *sent = buffer_patterned(LONG, 1), *room = buffer_new(LONG);
    const _Atomic long *calls = gpu_control("stand_in_calls");
    char on_host[5];
    long before = *calls;
    pass(a, "host", NULL, on_host, NULL, sizeof on_host);
    assert_string_equal(on_host, "host");
    assert_int_equal(*calls, before);

    struct fid_mr *of_sent = expose_on_gpu(a, sent, LONG, FI_SEND),
                  *of_room = expose_on_gpu(b, room, LONG, FI_RECV);
    for (size_t length = 1; length <= LONG; length *= 32) {
        pass(a, sent, of_sent, room, of_room, length);
        assert_pattern(room, length, 1, 0);
    }
    assert_posts(fi_close(&of_sent->fid));
    assert_posts(fi_close(&of_room->fid));
    node_close(a);
    node_close(b);
}

static void receive_twice(struct process *parent)
{
    struct node *node = node_open_as(offer_for(hints_for_gpu(0)), 0);
    const _Atomic long *views = gpu_symbol("stand_in_views"); /* NULL on a real driver */
    unsigned char *room = buffer_new(LONG);
    tell(parent, node->name, sizeof node->name);
    for (int round = 0; round < 2; round++) {
        assert_posts(fi_recv(node->endpoint, room, LONG, NULL, FI_ADDR_UNSPEC, &context));
        expect(node, &context, 0);
        assert_pattern(room, LONG, 1, 0);
        buffer_blank(room, LONG);
        assert_true(!views || *views == 1);
        barrier(parent);
        assert_soon(!views || *views == 0);
        barrier(parent);
    }
    node_close(node);
}

/* The receiver maps the sender's memory for as long as its registration serves messages. */
TEST(a_registration_for_messages_gives_way_to_one_that_overlaps_it)
{
    struct process *child = child_start(receive_twice);
    struct node *node = node_open_as(offer_for(hints_for_gpu(FI_MR_HMEM)), 0);
    unsigned char *sent = buffer_patterned(LONG, 1);
    struct fid_mr *registrations[3] = {expose_on_gpu(node, sent, LONG, FI_SEND | FI_RECV)};
    char name[sizeof node->name];
    hear(child, name, sizeof name);
    node->peer = node_learn(node, name);
    for (int round = 0; round < 2; round++) {
        assert_posts(
            fi_send(node->endpoint, sent, LONG, fi_mr_desc(registrations[round]), node->peer, &context));
        expect(node, &context, 0);
        barrier(child);
        registrations[round + 1] = expose_on_gpu(node, sent, round ? 1 : LONG, FI_SEND | FI_RECV);
        barrier(child);
    }
    for (size_t i = 0; i < COUNT_OF(registrations); i++)
        assert_posts(fi_close(&registrations[i]->fid));
    node_close(node);
}

static void receive_late(struct process *parent)
{
    struct node *node = node_open_as(offer_for(hints_for_gpu(0)), 0);
    unsigned char *room = buffer_new(LONG);
    tell(parent, node->name, sizeof node->name);
    for (int round = 0; round < 2; round++) {
        assert_posts(fi_recv(node->endpoint, room, LONG, NULL, FI_ADDR_UNSPEC, &context));
        expect(node, &context, 0);
        assert_pattern(room, LONG, 1, 0);
        buffer_blank(room, LONG);
        barrier(parent);
    }
    node_close(node);
}

TEST(a_message_under_way_outlives_its_displaced_registration)
{
    struct process *child = child_start(receive_late);
    struct node *node = node_open_as(offer_for(hints_for_gpu(FI_MR_HMEM)), 0);
    unsigned char *sent = buffer_patterned(LONG, 1);
    struct fid_mr *old = expose_on_gpu(node, sent, LONG, FI_SEND | FI_RECV);
    char name[sizeof node->name];
    hear(child, name, sizeof name);
    node->peer = node_learn(node, name);
    for (int i = 0; i < 2; i++)
        assert_posts(fi_send(node->endpoint, sent, LONG, fi_mr_desc(old), node->peer, &context));
    expect(node, &context, 0);
    struct fid_mr *new = expose_on_gpu(node, sent, 1, FI_SEND | FI_RECV);
    barrier(child);
    expect(node, &context, 0);
    barrier(child);
    assert_posts(fi_close(&old->fid));
    assert_posts(fi_close(&new->fid));
    node_close(node);
}

TEST(gpu_memory_is_written_and_read_but_is_no_operand)
{
    struct node *b, *a = pair_for_gpu(0, &b);
    unsigned char *sent = buffer_patterned(LONG, 1), *theirs = buffer_new(LONG), *back = buffer_new(LONG);
    struct fid_mr *remote = expose_on_gpu(b, theirs, LONG, FI_REMOTE_READ | FI_REMOTE_WRITE);
    uint64_t address = (uintptr_t)theirs, key = fi_mr_key(remote);
    assert_posts(fi_write(a->endpoint, sent, LONG, NULL, a->peer, address, key, &context));
    expect(a, &context, 0);
    assert_posts(fi_read(a->endpoint, back, LONG, NULL, a->peer, address, key, &context));
    expect(a, &context, 0);
    assert_pattern(back, LONG, 1, 0);
    assert_returns(fi_atomic(a->endpoint, sent, 1, NULL, a->peer, address, key, FI_UINT64, FI_SUM, &context),
                   -FI_EOPNOTSUPP);
    assert_posts(fi_close(&remote->fid));
    struct iovec on_host = {&context, sizeof context};
    assert_returns(register_on(our_interface(), a, on_host, FI_SEND, &remote), -FI_EINVAL);
    assert_returns(register_on(FI_HMEM_ZE, a, on_host, FI_SEND, &remote), -FI_ENOSYS);
    node_close(a);
    node_close(b);
}

static void list_with_no_hints(struct process *parent)
{
    struct fi_info *list;
    (void)parent;
    setenv("FI_PROVIDER", "xfer", 1);
    assert_posts(offer(NULL, &list));
    assert_int_equal(list->caps & (FI_HMEM | FI_ATOMIC), FI_ATOMIC);
    assert_non_null(list->next);
    assert_int_equal(list->next->caps & (FI_HMEM | FI_ATOMIC), FI_HMEM);
    fi_freeinfo(list);
}

static void ask_with_no_driver(struct process *parent)
{
    struct fi_info *hints = hints_for_gpu(0), *info;
    (void)parent;
    setenv("XFER_MEMORY_KINDS", "host", 1);
    assert_returns(offer(hints, &info), -FI_ENODATA);
    fi_freeinfo(hints);
}

TEST(it_is_offered_only_by_name_with_a_driver_and_with_no_injects)
{
    struct fi_info *hints = hints_for_gpu(0), *list = NULL;
    hints->tx_attr->inject_size = 8;
    assert_returns(offer(hints, &list), -FI_ENODATA);
    hints->tx_attr->inject_size = 0;
    free(hints->fabric_attr->prov_name);
    hints->fabric_attr->prov_name = NULL;
    offer(hints, &list);
    for (const struct fi_info *info = list; info; info = info->next)
        assert_string_not_equal(info->fabric_attr->prov_name, "xfer");
    fi_freeinfo(list);
    fi_freeinfo(hints);
    child_finish(child_start(list_with_no_hints));
    child_finish(child_start(ask_with_no_driver));
}

#include "rig.h"
#include <stdlib.h>
#include <string.h>

__attribute__((constructor)) static void find_the_provider(void)
{
    const char *moved = getenv("TEST_PROVIDER_PATH"); /* by test/gpu/pack */
    setenv("FI_PROVIDER_PATH", moved ? moved : BUILT_PROVIDERS, 1);
}

struct fi_info *hints_new(void)
{
    struct fi_info *hints = fi_allocinfo();
    assert_non_null(hints);
    hints->caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_RMA | FI_ATOMIC;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup("xfer");
    return hints;
}

int offer(const struct fi_info *hints, struct fi_info **info)
{
    return fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, info);
}

struct fi_info *offer_for(struct fi_info *hints)
{
    struct fi_info *info;
    assert_posts(offer(hints, &info));
    fi_freeinfo(hints);
    return info;
}

struct node *node_open(enum fi_progress progress, uint64_t bind_flags)
{
    struct fi_info *hints = hints_new();
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = progress;
    return node_open_as(offer_for(hints), bind_flags);
}

struct node *node_open_as(struct fi_info *info, uint64_t bind_flags)
{
    struct node *node = calloc(1, sizeof *node);
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
    assert_non_null(node);
    node->info = info;
    assert_posts(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
    assert_posts(fi_domain(node->fabric, node->info, &node->domain, NULL));
    assert_posts(fi_av_open(node->domain, &(struct fi_av_attr){0}, &node->addresses, NULL));
    assert_posts(fi_cq_open(node->domain, &queue, &node->queue, NULL));
    assert_posts(fi_cntr_open(node->domain, &(struct fi_cntr_attr){0}, &node->transfers, NULL));
    assert_posts(fi_endpoint(node->domain, node->info, &node->endpoint, NULL));
    assert_posts(fi_ep_bind(node->endpoint, &node->addresses->fid, 0));
    assert_posts(fi_ep_bind(node->endpoint, &node->queue->fid, FI_TRANSMIT | FI_RECV | bind_flags));
    assert_posts(fi_ep_bind(node->endpoint, &node->transfers->fid, FI_READ | FI_WRITE));
    assert_posts(fi_enable(node->endpoint));
    assert_posts(fi_getname(&node->endpoint->fid, node->name, &(size_t){sizeof node->name}));
    return node;
}

fi_addr_t node_learn(struct node *node, const void *name)
{
    fi_addr_t address;
    assert_returns(fi_av_insert(node->addresses, name, 1, &address, 0, NULL), 1);
    return address;
}

void node_close(struct node *node)
{
    struct fid *objects[] = {&node->endpoint->fid,  &node->transfers->fid, &node->queue->fid,
                             &node->addresses->fid, &node->domain->fid,    &node->fabric->fid};
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        assert_posts(fi_close(objects[i]));
    if (node->partner)
        node->partner->partner = NULL;
    fi_freeinfo(node->info);
    free(node);
}

void nodes_join(struct node *a, struct node *b)
{
    a->peer = node_learn(a, b->name);
    b->peer = node_learn(b, a->name);
    a->partner = b;
    b->partner = a;
}

struct node *pair_of_nodes(uint64_t bind_flags, struct node **b)
{
    struct node *a = node_open(FI_PROGRESS_MANUAL, bind_flags);
    *b = node_open(FI_PROGRESS_AUTO, 0);
    nodes_join(a, *b);
    return a;
}

struct fid_mr *expose(struct node *node, void *data, size_t length, uint64_t access)
{
    struct fid_mr *registration;
    assert_posts(fi_mr_reg(node->domain, data, length, access, 0, 0, 0, &registration, NULL));
    return registration;
}

static bool read_next(struct node *node, struct fi_cq_err_entry *entry)
{
    if (node->partner)
        fi_cq_read(node->partner->queue, NULL, 0);
    ssize_t count = fi_cq_read(node->queue, entry, 1);
    if (count == -FI_EAVAIL)
        count = fi_cq_readerr(node->queue, entry, 0);
    assert_true(count == 1 || count == -FI_EAGAIN);
    return count == 1;
}

struct fi_cq_err_entry expect(struct node *node, void *context, int error)
{
    struct fi_cq_err_entry entry = {0};
    assert_soon(read_next(node, &entry));
    assert_int_equal(entry.err, error);
    assert_ptr_equal(entry.op_context, context);
    return entry;
}

void expect_nothing(struct node *node)
{
    struct fi_cq_err_entry entry = {0};
    for (int i = 0; i < GLANCE_MS; i++) {
        assert_false(read_next(node, &entry));
        sleep_ms(1);
    }
}

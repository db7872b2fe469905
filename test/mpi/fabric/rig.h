/* Endpoints of the provider, opened through libfabric as an MPI would. Each step asserts success. */
#pragma once
#include "support/harness.h"
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define assert_returns(call, expected) assert_int_equal((int)(call), expected)
#define assert_posts(call) assert_returns(call, 0)

struct node {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    struct fid_cq *queue;
    struct fid_cntr *transfers; /* counts reads, writes and atomics */
    struct fid_ep *endpoint;
    char name[XFER_ADDRESS_SIZE];
    struct node *partner; /* in this process, and given progress while this one waits */
    fi_addr_t peer;
};

/* These ask for every capability. */
struct fi_info *hints_new(void);
int offer(const struct fi_info *hints, struct fi_info **info);
/* Frees the hints. */
struct fi_info *offer_for(struct fi_info *hints);

/* `bind_flags` are for the queue. */
struct node *node_open(enum fi_progress progress, uint64_t bind_flags);
/* Takes the info. */
struct node *node_open_as(struct fi_info *info, uint64_t bind_flags);
fi_addr_t node_learn(struct node *node, const void *name);
void node_close(struct node *node);
void nodes_join(struct node *a, struct node *b);
/* The two are each other's `peer`. `b` always has a thread, so that closing `a` need not wait for it. */
struct node *pair_of_nodes(uint64_t bind_flags, struct node **b);

struct fid_mr *expose(struct node *node, void *data, size_t length, uint64_t access);

/* The next completion, which must have this context and this error, or 0. */
struct fi_cq_err_entry expect(struct node *node, void *context, int error);
void expect_nothing(struct node *node);

/* What fi_getinfo offers, and to whom. test/mpi/run checks what an MPI is offered. */
#include "rig.h"
#include <stdlib.h>
#include <string.h>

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
    hints[0]->caps |= FI_RMA_EVENT;
    hints[1]->ep_attr->type = FI_EP_MSG;
    hints[2]->domain_attr->mr_mode = 0;
    hints[3]->domain_attr->cq_data_size = 8;
    hints[4]->tx_attr->msg_order = FI_ORDER_RAW;
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        assert_returns(status_of(hints[i]), -FI_ENODATA);
    assert_posts(status_of(hints_new()));
}

TEST(either_kind_of_address_vector_is_offered)
{
    for (enum fi_av_type type = FI_AV_UNSPEC; type <= FI_AV_TABLE; type++) {
        struct fi_info *hints = hints_new();
        hints->domain_attr->av_type = type;
        struct fi_info *info = offer_for(hints);
        assert_int_equal(info->domain_attr->av_type, type);
        fi_freeinfo(info);
    }
}

/* Where it is listed, it must come after tcp, which is libfabric's last resort. */
static bool is_listed(const char *node)
{
    struct fi_info *list;
    bool found = false;
    assert_posts(fi_getinfo(FI_VERSION(1, 17), node, NULL, node ? FI_SOURCE : 0, NULL, &list));
    for (const struct fi_info *info = list; info; info = info->next) {
        assert_false(found && strcmp(info->fabric_attr->prov_name, "tcp") == 0);
        found |= strcmp(info->fabric_attr->prov_name, "xfer") == 0;
    }
    fi_freeinfo(list);
    return found;
}

static void look_without_asking(struct process *parent)
{
    (void)parent;
    unsetenv("FI_PROVIDER");
    assert_true(is_listed(NULL));
    assert_false(is_listed("127.0.0.1"));
}

static void ask_by_variable(struct process *parent)
{
    (void)parent;
    setenv("FI_PROVIDER", "tcp,XFER", 1);
    assert_true(is_listed("127.0.0.1"));
}

/* In children, since libfabric reads the variable only once. */
TEST(a_program_that_did_not_ask_sees_the_provider_late_and_never_for_an_address)
{
    child_finish(child_start(look_without_asking));
    child_finish(child_start(ask_by_variable));
}

static void talk_with_no_other_provider_listed(struct process *parent)
{
    (void)parent;
    setenv("FI_PROVIDER", "xfer", 1);
    struct node *b, *a = pair_of_nodes(0, &b);
    assert_posts(fi_recv(b->endpoint, NULL, 0, NULL, b->peer, NULL));
    assert_posts(fi_send(a->endpoint, NULL, 0, NULL, a->peer, NULL));
    expect(a, NULL, 0);
    expect(b, NULL, 0);
    node_close(a);
    node_close(b);
}

TEST(choosing_the_provider_hides_no_other_from_xfer_itself)
{
    child_finish(child_start(talk_with_no_other_provider_listed));
}

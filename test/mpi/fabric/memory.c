#include "rig.h"

#define LENGTH (1 << 20)

static struct fi_context context;

/* The target's thread has touched its memory, and ThreadSanitizer cannot follow that through frames. */
static void synchronise(struct node *target)
{
    fi_cq_read(target->queue, NULL, 0);
}

TEST(writes_and_reads_move_data_and_are_counted)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    unsigned char *sent = buffer_patterned(LENGTH, 1), *theirs = buffer_new(LENGTH),
                  *back = buffer_new(LENGTH);
    struct fid_mr *local = expose(a, sent, LENGTH, FI_WRITE);
    struct fid_mr *remote = expose(b, theirs, LENGTH, FI_REMOTE_READ | FI_REMOTE_WRITE);
    uint64_t address = (uintptr_t)theirs, key = fi_mr_key(remote);
    assert_posts(
        fi_write(a->endpoint, sent + 3, LENGTH - 8, fi_mr_desc(local), a->peer, address + 8, key, &context));
    assert_int_equal(expect(a, &context, 0).flags, FI_RMA | FI_WRITE);
    assert_posts(fi_inject_write(a->endpoint, sent, 4, a->peer, address, key));
    assert_posts(fi_cntr_wait(a->transfers, 2, PATIENCE_MS));
    assert_posts(fi_read(a->endpoint, back, LENGTH, NULL, a->peer, address, key, &context));
    assert_int_equal(expect(a, &context, 0).flags, FI_RMA | FI_READ);
    assert_pattern(back, 4, 1, 0);
    assert_blank(back + 4, 4);
    assert_pattern(back + 8, LENGTH - 8, 1, 3);
    assert_int_equal(fi_cntr_read(a->transfers), 3);
    assert_returns(fi_cntr_wait(a->transfers, 4, GLANCE_MS), -FI_ETIMEDOUT);
    assert_posts(fi_close(&local->fid));
    assert_posts(fi_close(&remote->fid));
    assert_bytes(theirs, back, LENGTH);
    node_close(a);
    node_close(b);
}

TEST(a_write_with_data_completes_at_its_target_too)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    unsigned char *sent = buffer_patterned(LENGTH, 1), *theirs = buffer_new(LENGTH);
    struct fid_mr *remote = expose(b, theirs, LENGTH, FI_REMOTE_WRITE);
    uint64_t address = (uintptr_t)theirs, key = fi_mr_key(remote);
    assert_posts(fi_writedata(a->endpoint, sent, LENGTH, NULL, 1, a->peer, address + 1, key, &context));
    expect(a, &context, FI_EACCES);
    assert_posts(fi_writedata(a->endpoint, sent, LENGTH, NULL, 0xfedcba98, a->peer, address, key, &context));
    struct fi_cq_err_entry entry = expect(b, NULL, 0);
    assert_int_equal(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    assert_true(entry.data == 0xfedcba98 && entry.len == LENGTH);
    assert_pattern(theirs, LENGTH, 1, 0);
    expect(a, &context, 0);
    assert_posts(fi_close(&remote->fid));
    node_close(a);
    node_close(b);
}

TEST(access_beyond_a_registration_its_rights_or_its_life_is_refused)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    unsigned char *ours = buffer_patterned(64, 1), *theirs = buffer_new(64);
    struct fid_mr *remote = expose(b, theirs, 32, FI_REMOTE_READ);
    uint64_t address = (uintptr_t)theirs, key = fi_mr_key(remote);
    assert_posts(fi_write(a->endpoint, ours, 8, NULL, a->peer, address, key, &context));
    expect(a, &context, FI_EACCES);
    assert_posts(fi_atomic(a->endpoint, ours, 1, NULL, a->peer, address, key, FI_UINT64, FI_SUM, &context));
    expect(a, &context, FI_EACCES);
    assert_posts(fi_read(a->endpoint, ours, 33, NULL, a->peer, address, key, &context));
    expect(a, &context, FI_EACCES);
    assert_posts(fi_read(a->endpoint, ours, 32, NULL, a->peer, address, key, &context));
    expect(a, &context, 0);
    assert_posts(fi_close(&remote->fid));
    assert_posts(fi_read(a->endpoint, ours, 32, NULL, a->peer, address, key, &context));
    expect(a, &context, FI_EACCES);
    assert_int_equal(fi_cntr_readerr(a->transfers), 4);
    assert_blank(theirs, 64);
    node_close(a);
    node_close(b);
}

/* A narrow atomic must ignore the upper half of its operand, and leave the next word alone. */
TEST(each_atomic_changes_its_word_and_returns_the_old_one)
{
    static const struct {
        enum fi_datatype type;
        enum fi_op op;
        int64_t before, operand, after;
    } cases[] = {
        {FI_INT64, FI_SUM, 5, -7, -2},          {FI_UINT32, FI_SUM, 0x7ffffffff, 0x100000002, 0x700000001},
        {FI_INT64, FI_PROD, 6, -7, -42},        {FI_UINT32, FI_PROD, 0x780000001, 2, 0x700000002},
        {FI_INT64, FI_MIN, 5, -7, -7},          {FI_UINT64, FI_MIN, 5, -7, 5},
        {FI_INT32, FI_MAX, 0xfffffff0, 3, 3},   {FI_UINT32, FI_MAX, 0xfffffff0, 3, 0xfffffff0},
        {FI_UINT64, FI_BAND, 12, 10, 8},        {FI_UINT64, FI_BOR, 12, 10, 14},
        {FI_UINT64, FI_BXOR, 12, 10, 6},        {FI_UINT64, FI_LAND, 12, 3, 1},
        {FI_UINT64, FI_LOR, 12, 0, 1},          {FI_UINT64, FI_LXOR, 12, 3, 0},
        {FI_UINT64, FI_ATOMIC_READ, 12, 3, 12}, {FI_UINT64, FI_ATOMIC_WRITE, 12, 3, 3}};
    struct node *b, *a = pair_of_nodes(0, &b);
    int64_t word;
    struct fid_mr *remote = expose(b, &word, sizeof word, FI_REMOTE_READ | FI_REMOTE_WRITE);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bool narrow = cases[i].type == FI_INT32 || cases[i].type == FI_UINT32;
        int64_t found = 0;
        word = cases[i].before;
        synchronise(b);
        assert_posts(fi_fetch_atomic(a->endpoint, &cases[i].operand, 1, NULL, &found, NULL, a->peer,
                                     (uintptr_t)&word, fi_mr_key(remote), cases[i].type, cases[i].op,
                                     &context));
        expect(a, &context, 0);
        synchronise(b);
        assert_int_equal(word, cases[i].after);
        assert_int_equal(found, narrow ? (uint32_t)cases[i].before : cases[i].before);
    }
    assert_posts(fi_close(&remote->fid));
    node_close(a);
    node_close(b);
}

TEST(a_compare_and_swap_swaps_only_on_a_match)
{
    struct node *b, *a = pair_of_nodes(0, &b);
    uint64_t word = 5, found;
    size_t count;
    struct fid_mr *remote = expose(b, &word, sizeof word, FI_REMOTE_READ | FI_REMOTE_WRITE);
    for (uint64_t expected = 4; expected <= 6; expected++) {
        assert_posts(fi_compare_atomic(a->endpoint, &(uint64_t){10 * expected}, 1, NULL, &expected, NULL,
                                       &found, NULL, a->peer, (uintptr_t)&word, fi_mr_key(remote), FI_UINT64,
                                       FI_CSWAP, &context));
        expect(a, &context, 0);
        assert_int_equal(found, expected == 6 ? 50 : 5);
    }
    assert_returns(fi_atomicvalid(a->endpoint, FI_DOUBLE, FI_SUM, &count), -FI_EOPNOTSUPP);
    assert_returns(fi_compare_atomicvalid(a->endpoint, FI_UINT64, FI_CSWAP_GT, &count), -FI_EOPNOTSUPP);
    assert_posts(fi_close(&remote->fid));
    node_close(a);
    node_close(b);
}

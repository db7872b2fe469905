/* On an RDMA device too, the library leaves the program's process alone. */
#include "verbs/provider/fixtures.h"
#include <sys/wait.h>
#include <unistd.h>

#define LENGTH (256 * KIB)

static void get_natively(struct pair *pair, xfer_region *target, unsigned char *into)
{
    xfer_entry entry = {region_register(pair->a.agent, into, LENGTH, NULL), 0,
                        region_import(pair->a.peer, target), 0, LENGTH};
    assert_string_equal(assert_done(post_rma(XFER_READ, entry, NULL)).method, "native");
}

TEST(ordinary_use_logs_no_warning)
{
    static struct warnings warnings;
    struct pair pair = pair_open(WATCHED(&warnings), WATCHED(&warnings));
    pair_exchange(&pair);
    get_natively(&pair, region_register(pair.b.agent, buffer_new(LENGTH), LENGTH, NULL), buffer_new(LENGTH));
    pair_close(&pair);
    assert_string_equal(warnings.text, "");
}

TEST(a_forked_child_keeps_registered_memory_and_the_parent_its_key)
{
    static struct warnings warnings;
    struct pair pair = pair_open(WATCHED(&warnings), WATCHED(&warnings));
    unsigned char *pages = pages_patterned(LENGTH, 1), *copy = buffer_new(LENGTH);
    xfer_region *target = region_register(pair.b.agent, pages, LENGTH, NULL);
    get_natively(&pair, target, copy);

    int status;
    pid_t child = fork();
    assert_return_code(child, errno);
    if (!child)
        _exit(memcmp(pages, copy, LENGTH) != 0);
    pattern_fill(pages, LENGTH, 2, 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    get_natively(&pair, target, copy);
    assert_pattern(copy, LENGTH, 2, 0);
    pair_close(&pair);
    assert_string_equal(warnings.text, "");
}

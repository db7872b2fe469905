/* Direct pointers to a peer's region, and telling the kinds of memory apart. */
#include "conformance/fixtures.h"
#include <sys/mman.h>
#include <unistd.h>

#define LENGTH 10000

static bool can_map(void)
{
    return testing_provider("shm") && strcmp(tested_rma(), "served") != 0;
}

TEST(a_pointer_reaches_the_region_and_lasts_as_long_as_the_handle)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_region *own;
    char *theirs, *mapped = NULL, *again;
    assert_ok(xfer_allocate(pair.b.agent, LENGTH, NULL, (void **)&theirs, &own));
    xfer_region *remote = region_import(pair.a.peer, own);
    assert_status(xfer_region_map(remote, PATIENCE_MS, (void **)&mapped), can_map() ? 0 : -ENOTSUP);
    if (mapped) {
        theirs[0] = 'a';
        mapped[LENGTH - 1] = 'z';
        assert_true(mapped[0] == 'a' && theirs[LENGTH - 1] == 'z');
        assert_ok(xfer_region_map(remote, 0, (void **)&again));
        assert_ptr_equal(again, mapped);

        assert_ok(xfer_region_close(own, PATIENCE_MS));
        pair_exchange(&pair);
        assert_status(xfer_region_map(remote, PATIENCE_MS, (void **)&again), -ESTALE);
        mapped[LENGTH - 1] = mapped[0];
        assert_ok(xfer_region_close(remote, 0));
        assert_int_equal(msync(mapped, LENGTH, MS_ASYNC), -1);
        assert_status(xfer_region_map(remote, 0, (void **)&again), -EBADF);
    }
    pair_close(&pair);
}

TEST(a_pointer_has_only_the_rights_of_the_region)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_region *own = region_register(pair.b.agent, buffer_new(LENGTH), LENGTH, NULL);
    void *theirs, *mapped = NULL;
    assert_status(xfer_region_map(own, 0, &mapped), -EINVAL);
    assert_status(xfer_region_map(region_import(pair.a.peer, own), 0, NULL), -EINVAL);
    assert_status(xfer_region_map(region_import(pair.a.peer, own), 0, &mapped), -ENOTSUP);
    assert_ok(xfer_allocate(pair.b.agent, LENGTH, ACCESS(.flags = XFER_WRITE), &theirs, &own));
    assert_status(xfer_region_map(region_import(pair.a.peer, own), 0, &mapped), -EACCES);
    assert_ok(xfer_allocate(pair.b.agent, LENGTH, ACCESS(.flags = XFER_READ), &theirs, &own));
    assert_status(xfer_region_map(region_import(pair.a.peer, own), PATIENCE_MS, &mapped),
                  can_map() ? 0 : -ENOTSUP);
    if (mapped) {
        int ends[2];
        assert_return_code(pipe(ends), errno);
        assert_int_equal(write(ends[1], mapped, 1), 1);
        assert_int_equal(read(ends[0], mapped, 1), -1);
        close(ends[0]);
        close(ends[1]);
    }
    pair_close(&pair);
}

TEST(a_buffer_is_located_without_being_registered)
{
    xfer_agent *agent = agent_open(NULL);
    xfer_memory memory;
    assert_ok(xfer_locate(agent, buffer_new(LENGTH), LENGTH, &memory));
    assert_int_equal(memory, buffer_memory());
    assert_ok(xfer_locate(agent, &memory, sizeof memory, &memory));
    assert_int_equal(memory, XFER_MEMORY_HOST);
    assert_status(xfer_locate(agent, &memory, 1, NULL), -EINVAL);
    assert_int_equal(agent_info(agent).regions, 0);
    agent_close(agent);
}

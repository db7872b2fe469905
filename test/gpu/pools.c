#include "gpu/pools.h"
#include "fault/namespaces.h"

long counted(const char *name)
{
    const _Atomic long *count = gpu_symbol(name);
    return count ? *count : -1;
}

unsigned char *pool_of(enum kind kind)
{
    static unsigned char host[2][POOL];
    static unsigned turn;
    if (kind == HOST)
        return host[turn++ % 2];
#ifdef HAVE_CUDA
    if (kind >= BY_FD)
        return cuda_pool_of(kind) + INSIDE;
#endif
    if (kind == SECOND_GPU && gpu_count() < 2)
        test_skip("there is one GPU");
    return gpu_allocate(kind == SECOND_GPU, INSIDE + POOL) + INSIDE;
}

const char *staged(void)
{
    return testing_provider("shm") ? "ring" : "served";
}

const char *on_one_host(void)
{
    return testing_provider("shm") ? "ipc" : "served";
}

const char *move_reversed(unsigned direction, xfer_region *local, xfer_region *remote, unsigned flags)
{
    static xfer_entry entries[PIECES];
    for (size_t i = 0; i < PIECES; i++)
        entries[i] = (xfer_entry){local, i * PIECE, remote, (PIECES - 1 - i) * PIECE, PIECE};
    return assert_done(post_batch(direction, entries, PIECES, OPTIONS(.flags = flags))).method;
}

static void assert_reversed(const unsigned char *pool, uint64_t seed)
{
    for (size_t i = 0; i < PIECES; i++)
        assert_pattern(pool + i * PIECE, PIECE, seed, (PIECES - 1 - i) * PIECE);
}

static void own_a_pool(struct process *parent)
{
    unsigned char *pool = pool_of((enum kind)hear_number(parent));
    struct side side = side_accept(parent, NULL);
    pattern_fill(pool, POOL, 1, 0);
    xfer_region *region = region_register(side.agent, pool, POOL, ACCESS(.name = "pool"));
    barrier(parent);
    assert_reversed(pool, 2);
    assert_done(post_send(side.peer, 1, pool + PIECE, POOL - PIECE, NULL));
    assert_ok(xfer_region_close(region, PATIENCE_MS));
    barrier(parent);
    barrier(parent);
    agent_close(side.agent);
}

static void own_a_pool_in_a_container(struct process *parent)
{
    enter_namespaces(CLONE_NEWNET);
    own_a_pool(parent);
}

static void with_owner(child_main *owner, enum kind ours, enum kind theirs, const char *method)
{
    unsigned char *pool = pool_of(ours);
    if (theirs == BY_FABRIC)
        pool_of(theirs); /* skips here, where the child could only fail */
    struct process *child = child_start(owner);
    tell_number(child, theirs);
    struct side side = side_dial(child, NULL);
    xfer_region *local = region_register(side.agent, pool, POOL, NULL),
                *remote = region_find(side.peer, "pool");
    assert_int_equal(region_info(local).memory, ours == HOST ? XFER_MEMORY_HOST : gpu_kind());
    assert_int_equal(region_info(remote).memory, theirs == HOST ? XFER_MEMORY_HOST : gpu_kind());

    assert_string_equal(move_reversed(XFER_READ, local, remote, XFER_UNCANCELLABLE), method);
    assert_reversed(pool, 1);
    long imports = counted("stand_in_imports"), submissions = counted("stand_in_submissions");
    pattern_fill(pool, POOL, 2, 0);
    assert_string_equal(move_reversed(XFER_WRITE, local, remote, 0), method);
    /* Two submissions, a kernel and its list, for the whole batch or for each bounce buffer of it. */
    assert_in_range(counted("stand_in_submissions") - submissions, 0,
                    strcmp(method, "ipc") == 0 ? 2 : PIECES / 32);
    barrier(child);

    xfer_result message = assert_done(post_recv(side, 1, pool + PIECE, POOL - PIECE, NULL));
    assert_string_equal(message.method, testing_provider("shm") ? method : "served");
    for (size_t i = 1; i < PIECES; i++)
        assert_pattern(pool + i * PIECE, PIECE, 2, (PIECES - 1 - i) * PIECE);
    assert_int_equal(counted("stand_in_imports"), imports);
    barrier(child);
    /* Its owner may free the memory now, which the driver forbids while it is open here. */
    assert_true(counted("stand_in_views") <= 0);
    assert_ends(post_rma(XFER_READ, (xfer_entry){local, 0, remote, 0, 1}, NULL), -ESTALE);
    barrier(child);
    agent_close(side.agent);
    child_finish(child);
}

void between_processes(enum kind ours, enum kind theirs, const char *method)
{
    with_owner(own_a_pool, ours, theirs, method);
}

void between_containers(enum kind ours, enum kind theirs)
{
    require_namespaces(CLONE_NEWNET);
    if (testing_provider("shm"))
        with_owner(own_a_pool_in_a_container, ours, theirs, "ipc");
}

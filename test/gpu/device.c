/* What is particular to GPU memory. The conformance suite, with TEST_MEMORY=cuda, covers the rest. */
#include "../../plugins/common/gpu_context.h"
#include "conformance/fixtures.h"
#include "fault/namespaces.h"
#include "support/cuda_driver.h"

#define POOL (4 * MIB)
#define PIECE ((uint64_t)4096)
#define PIECES (POOL / PIECE)
#define INSIDE 12288 /* where a pool starts in its allocation */

enum kind { HOST, PLAIN, SECOND_GPU, BY_FD, BY_FABRIC, UNSHARED, MANAGED };

/* A count that the stand-in keeps, or -1 on a real driver. */
static long counted(const char *name)
{
    const _Atomic long *count = cuda_symbol(name);
    return count ? *count : -1;
}

static bool is_stand_in(void)
{
    return counted("stand_in_views") >= 0;
}

/* Three physical allocations side by side, as a framework's growing segment has. */
static CUdeviceptr map_virtual(CUmemAllocationHandleType handles)
{
    CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, handles,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr base;
    size_t each;
    CUDA(cuMemGetAllocationGranularity, &each, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    each = each > POOL / 2 ? each : POOL / 2;
    CUDA(cuMemAddressReserve, &base, 3 * each, 0, 0, 0);
    for (size_t i = 0; i < 3; i++) {
        CUmemGenericAllocationHandle physical;
        CUresult created = CUDA_TRY(cuMemCreate, &physical, each, &kind, 0);
        if (created && handles == CU_MEM_HANDLE_TYPE_FABRIC)
            test_skip("this GPU has no fabric handles");
        assert_int_equal(created, CUDA_SUCCESS);
        CUDA(cuMemMap, base + i * each, each, 0, physical, 0);
        CUDA(cuMemRelease, physical);
    }
    CUDA(cuMemSetAccess, base, 3 * each, &access, 1);
    return base;
}

/* It lasts as long as the process. */
static unsigned char *pool_of(enum kind kind)
{
    static unsigned char host[2][POOL];
    static unsigned turn;
    CUdeviceptr base;
    int gpus;
    if (kind == HOST)
        return host[turn++ % 2];
    cuda_enter(0);
    CUDA(cuDeviceGetCount, &gpus);
    if (kind == SECOND_GPU && gpus < 2)
        test_skip("there is one GPU");
    cuda_enter(kind == SECOND_GPU);
    if (kind == PLAIN || kind == SECOND_GPU)
        CUDA(cuMemAlloc, &base, INSIDE + POOL);
    else if (kind == MANAGED)
        CUDA(cuMemAllocManaged, &base, INSIDE + POOL, CU_MEM_ATTACH_GLOBAL);
    else
        base = map_virtual(kind == BY_FD       ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                           : kind == BY_FABRIC ? CU_MEM_HANDLE_TYPE_FABRIC
                                               : CU_MEM_HANDLE_TYPE_NONE);
    cuda_leave();
    cuda_leave();
    return (unsigned char *)(uintptr_t)base + INSIDE;
}

static const char *staged(void)
{
    return testing_provider("shm") ? "ring" : "served";
}

static const char *on_one_host(void)
{
    return testing_provider("shm") ? "ipc" : "served";
}

/* Moves a pool into another with its pieces in reverse order, so that none merge. */
static const char *move_reversed(unsigned direction, xfer_region *local, xfer_region *remote, unsigned flags)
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
    assert_int_equal(region_info(local).memory, ours == HOST ? XFER_MEMORY_HOST : XFER_MEMORY_CUDA);
    assert_int_equal(region_info(remote).memory, theirs == HOST ? XFER_MEMORY_HOST : XFER_MEMORY_CUDA);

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

static void between_processes(enum kind ours, enum kind theirs, const char *method)
{
    with_owner(own_a_pool, ours, theirs, method);
}

TEST(memory_is_opened_in_another_network_namespace)
{
    require_namespaces(CLONE_NEWNET);
    /* That namespace has no network, so only shm reaches it. */
    for (int by_fd = 0; by_fd <= 1 && testing_provider("shm"); by_fd++)
        with_owner(own_a_pool_in_a_container, PLAIN, by_fd ? BY_FD : PLAIN, "ipc");
}

TEST(part_of_an_allocation_is_opened_once_and_closed_with_its_region)
{
    between_processes(PLAIN, PLAIN, on_one_host());
}

TEST(a_second_gpu_opens_the_memory_of_the_first)
{
    between_processes(SECOND_GPU, PLAIN, on_one_host());
}

TEST(virtual_memory_is_shared_by_fd)
{
    between_processes(BY_FD, BY_FD, on_one_host());
}

TEST(a_fabric_handle_is_opened_over_any_provider)
{
    between_processes(PLAIN, BY_FABRIC, "ipc");
}

TEST(memory_with_no_handle_is_staged)
{
    between_processes(PLAIN, UNSHARED, staged());
}

TEST(managed_memory_is_staged_and_never_given_to_a_nic)
{
    assert_false(gpu_context_enter(pool_of(MANAGED), &(struct gpu_context){0}));
    between_processes(PLAIN, MANAGED, staged());
}

TEST(host_and_gpu_memory_mix_between_processes)
{
    between_processes(HOST, PLAIN, staged());
    between_processes(PLAIN, HOST, staged());
}

static void close_under_an_idle_peer(struct process *parent)
{
    struct side side = side_accept(parent, NULL);
    xfer_region *region = region_register(side.agent, pool_of(PLAIN), POOL, ACCESS(.name = "pool"));
    barrier(parent);
    int status = xfer_region_close(region, GLANCE_MS);
    assert_status(status, testing_provider("shm") ? -EBUSY : 0);
    barrier(parent);
    assert_ok(status ? xfer_region_close(region, PATIENCE_MS) : 0);
    assert_done(post_send(side.peer, 1, NULL, 0, NULL));
    barrier(parent);
    assert_ok(xfer_agent_close(side.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
}

TEST(closing_is_busy_while_an_idle_peer_has_the_memory_open)
{
    struct process *child = child_start(close_under_an_idle_peer);
    struct side side = side_dial(child, CONFIG(.flags = XFER_MANUAL));
    xfer_region *local = region_register(side.agent, pool_of(PLAIN), POOL, NULL);
    assert_string_equal(move_reversed(XFER_READ, local, region_find(side.peer, "pool"), 0), on_one_host());
    barrier(child);
    barrier(child);
    assert_done(post_recv(side, 1, NULL, 0, NULL));
    barrier(child);
    assert_ok(xfer_agent_close(side.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    child_finish(child);
}

/* Each of the two kinds has every other piece, so that one request has both. */
static void mix_in_one_request(enum kind other)
{
    unsigned char *pools[] = {pool_of(PLAIN), pool_of(other)}, *far = buffer_patterned(POOL, 3);
    struct pair pair = pair_open(NULL, NULL);
    xfer_region *remote = region_import(pair.a.peer, region_register(pair.b.agent, far, POOL, NULL));
    xfer_region *locals[] = {region_register(pair.a.agent, pools[0], POOL, NULL),
                             region_register(pair.a.agent, pools[1], POOL, NULL)};
    enum { COUNT = 64, LENGTH = 5001 };
    xfer_entry entries[COUNT];
    xfer_part parts[COUNT];
    xfer_request *send, *receive;
    for (size_t i = 0; i < COUNT; i++) {
        entries[i] = (xfer_entry){locals[i / 16 % 2], 2 * i * LENGTH, remote, i * LENGTH, LENGTH};
        parts[i] = (xfer_part){pools[i / 16 % 2] + 2 * i * LENGTH, LENGTH};
    }
    assert_done(post_batch(XFER_READ, entries, COUNT, NULL));
    for (size_t i = 0; i < COUNT; i++)
        assert_pattern(parts[i].data, LENGTH, 3, i * LENGTH);

    buffer_blank(far, POOL);
    assert_ok(xfer_sendv(pair.a.peer, 1, parts, COUNT, NULL, &send));
    assert_done(post_recv(pair.b, 1, far, POOL, NULL));
    assert_done(send);
    assert_pattern(far, COUNT * LENGTH, 3, 0);

    pattern_fill(far, POOL, 4, 0);
    assert_ok(xfer_recvv(pair.a.agent, pair.a.peer, 2, XFER_EXACT_TAG, parts, COUNT, NULL, &receive));
    assert_done(post_send(pair.b.peer, 2, far, COUNT * LENGTH, NULL));
    assert_done(receive);
    for (size_t i = 0; i < COUNT; i++)
        assert_pattern(parts[i].data, LENGTH, 4, i * LENGTH);
    pair_close(&pair);
}

TEST(one_request_has_host_and_gpu_pieces)
{
    mix_in_one_request(HOST);
}

TEST(one_request_has_pieces_on_two_gpus)
{
    mix_in_one_request(SECOND_GPU);
}

static void get_from_second_gpu(const char *require, int status)
{
    unsigned char *ours = pool_of(PLAIN), *theirs = pool_of(SECOND_GPU);
    struct pair pair = pair_open(CONFIG(.require = require), NULL);
    pattern_fill(theirs, PIECE, 5, 0);
    xfer_entry entry = {region_register(pair.a.agent, ours, PIECE, NULL), 0,
                        region_import(pair.a.peer, region_register(pair.b.agent, theirs, PIECE, NULL)), 0,
                        PIECE};
    xfer_result result = assert_ends(post_rma(XFER_READ, entry, NULL), status);
    if (!status) {
        assert_string_equal(result.method, on_one_host());
        assert_pattern(ours, PIECE, 5, 0);
    }
    pair_close(&pair);
}

/* Without it the driver copies through host memory. */
TEST(two_gpus_of_one_process_get_peer_access_and_gpudirect_needs_it)
{
    _Atomic bool *refuses = cuda_symbol("stand_in_refuses_peer_access");
    get_from_second_gpu(NULL, 0);
    if (!refuses || !testing_provider("shm"))
        return;
    assert_true(counted("stand_in_peer_accesses") > 0);
    get_from_second_gpu("gpudirect", 0);
    *refuses = true;
    get_from_second_gpu(NULL, 0);
    get_from_second_gpu("gpudirect", -ENOTSUP);
    *refuses = false;
}

TEST(the_callers_context_is_used_and_left_as_it_was)
{
    struct pair pair = pair_open(NULL, NULL);
    CUcontext before, after, owner;
    xfer_region *region;
    void *memory;
    int gpus;
    cuda_enter(0);
    CUDA(cuDeviceGetCount, &gpus);
    cuda_enter(gpus - 1);
    CUDA(cuCtxGetCurrent, &before);
    assert_ok(xfer_allocate(pair.a.agent, POOL, ACCESS(.memory = XFER_MEMORY_CUDA), &memory, &region));
    CUDA(cuPointerGetAttribute, &owner, CU_POINTER_ATTRIBUTE_CONTEXT, (uintptr_t)memory);
    assert_ptr_equal(owner, before);
    assert_zeroed(memory, POOL);
    EACH_PROTOCOL (length) {
        send_pattern(pair.b.peer, 1, length);
        assert_done(post_recv(pair.a, 1, memory, length, NULL));
        assert_pattern(memory, length, 1, 0);
    }
    assert_ok(xfer_region_close(region, PATIENCE_MS));
    CUDA(cuCtxGetCurrent, &after);
    assert_ptr_equal(after, before);
    cuda_leave();
    cuda_leave();
    CUDA(cuCtxGetCurrent, &after);
    assert_null(after);
    pair_close(&pair);
}

static void assert_provider_enters(enum kind kind, int ordinal)
{
    struct gpu_context context;
    CUcontext current;
    CUdevice gpu;
    assert_true(gpu_context_enter(pool_of(kind), &context));
    CUDA(cuCtxGetDevice, &gpu);
    assert_int_equal(gpu, ordinal);
    assert_int_equal(context.ordinal, ordinal);
    gpu_context_leave(&context);
    CUDA(cuCtxGetCurrent, &current);
    assert_null(current);
}

TEST(a_provider_registers_memory_in_its_context)
{
    assert_provider_enters(PLAIN, 0);
    assert_provider_enters(BY_FD, 0);
    assert_false(gpu_context_enter(pool_of(HOST), &(struct gpu_context){0}));
    assert_provider_enters(SECOND_GPU, 1);
}

struct flush_case {
    int has_rdma, ordering, status;
};

/* Runs in its own process, since the module reads a GPU's attributes only once. */
static void flush_without_driver_support(struct process *parent)
{
    struct flush_case given;
    hear(parent, &given, sizeof given);
    *(int *)cuda_symbol("stand_in_has_rdma") = given.has_rdma;
    *(int *)cuda_symbol("stand_in_write_ordering") = given.ordering;
    *(int *)cuda_symbol("stand_in_flush_options") = 0;
    xfer_agent *agent = agent_open(NULL);
    xfer_region *region = region_register(agent, pool_of(PLAIN), POOL, NULL);
    assert_status(xfer_gpu_flush(region), given.status);
    assert_ok(xfer_region_close(region, PATIENCE_MS));
    agent_close(agent);
}

TEST(a_gpu_with_no_flush_fails_only_if_it_needs_one)
{
    static const struct flush_case cases[] = {
        {false, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE, 0},
        {true, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 0},
        {true, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE, -EIO},
    };
    if (!is_stand_in())
        test_skip("a real GPU's attributes cannot be set");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct process *child = child_start(flush_without_driver_support);
        tell(child, &cases[i], sizeof cases[i]);
        child_finish(child);
    }
}

TEST(a_transfer_waits_for_the_callers_event_and_holds_up_only_later_sends)
{
    struct arena arena = arena_open(POOL, NULL);
    unsigned char *received = buffer_new(PIECE), *seen = buffer_new(PIECE);
    xfer_entry other = arena_entry(&arena, 2 * PIECE, 2 * PIECE, PIECE);
    _Atomic uint32_t *go;
    CUstream stream;
    CUevent event;
    assert_done(post_rma(XFER_READ, other, NULL));
    cuda_enter(0);
    CUDA(cuMemHostAlloc, (void **)&go, sizeof *go, CU_MEMHOSTALLOC_DEVICEMAP);
    *go = 0;
    CUDA(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, 0);
    CUDA(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    CUDA(cuMemsetD8Async, (uintptr_t)seen, 0, PIECE, stream); /* its first use may load a kernel, and wait */
    CUDA(cuStreamSynchronize, stream);
    CUDA(cuStreamWaitValue32, stream, (uintptr_t)go, 1, CU_STREAM_WAIT_VALUE_EQ);
    CUDA(cuMemsetD8Async, (uintptr_t)arena.near, 0, PIECE, stream);
    CUDA(cuEventRecord, event, stream);
    cuda_leave();

    const xfer_options *gated = OPTIONS(.cuda_event = event);
    xfer_request *put = post_rma(XFER_WRITE, arena_entry(&arena, 0, 0, PIECE), gated);
    xfer_request *dropped = post_send(arena.pair.a.peer, 1, seen, 1, gated);
    xfer_request *first = post_send(arena.pair.a.peer, 1, arena.near, PIECE, gated);
    xfer_request *second = post_send(arena.pair.a.peer, 1, "host", 4, NULL);
    assert_ends(post_rma(XFER_WRITE, other, OPTIONS(.cuda_event = event, .deadline_ms = 5)), -ETIMEDOUT);
    assert_ok(xfer_cancel(dropped));
    assert_ends(dropped, -ECANCELED);
    assert_done(post_rma(XFER_READ, other, NULL));
    assert_pending(put);
    assert_no_message(arena.pair.b, 0);
    assert_status(xfer_recv(arena.pair.a.agent, NULL, 1, 0, seen, 1, gated, NULL), -EINVAL);

    *go = 1;
    assert_done(put);
    assert_zeroed(arena.far, PIECE);
    assert_int_equal(assert_done(post_recv(arena.pair.b, 1, received, PIECE, NULL)).length, PIECE);
    assert_zeroed(received, PIECE);
    assert_int_equal(assert_done(post_recv(arena.pair.b, 1, seen, PIECE, NULL)).length, 4);
    assert_done(first);
    assert_done(second);
    cuda_enter(0);
    CUDA(cuEventDestroy, event);
    CUDA(cuStreamDestroy, stream);
    CUDA(cuMemFreeHost, (void *)go);
    cuda_leave();
    pair_close(&arena.pair);
}

TEST(memory_that_is_not_what_the_caller_says_is_refused)
{
    struct pair pair = pair_open(NULL, NULL);
    const xfer_access *cuda = ACCESS(.memory = XFER_MEMORY_CUDA);
    unsigned char *pool = pool_of(PLAIN);
    xfer_region *region;
    void *memory;
    assert_status(xfer_register(pair.a.agent, pool_of(HOST), POOL, cuda, &region), -EINVAL);
    assert_error_names("not CUDA memory");
    assert_status(xfer_register(pair.a.agent, pool, 1024 * POOL, NULL, &region), -EINVAL);
    assert_status(xfer_send(pair.a.peer, 1, pool, 1024 * POOL, NULL, NULL), -EINVAL);
    assert_error_names("beyond their CUDA allocation");
    assert_status(xfer_allocate(pair.a.agent, (uint64_t)1 << 46, cuda, &memory, &region), -ENOMEM);
    assert_status(
        xfer_register(pair.a.agent, pool, POOL, ACCESS(.flags = XFER_DMABUF, .dmabuf_fd = -1), &region),
        -EBADF);
    assert_int_equal(agent_info(pair.a.agent).regions, 0);
    pair_close(&pair);
}

static void ask_with_no_gpu(struct process *parent)
{
    xfer_region *region;
    void *memory;
    (void)parent;
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    xfer_agent *agent = agent_open(NULL);
    assert_status(xfer_allocate(agent, 1, ACCESS(.memory = XFER_MEMORY_CUDA), &memory, &region), -ENODEV);
    assert_error_names("cannot find a GPU");
    assert_int_equal(region_info(region_register(agent, &memory, sizeof memory, NULL)).memory,
                     XFER_MEMORY_HOST);
    agent_close(agent);
}

TEST(a_driver_with_no_gpu_says_so_and_host_memory_works)
{
    child_finish(child_start(ask_with_no_gpu));
}

TEST(a_copy_that_the_driver_refuses_fails_its_request_alone)
{
    if (!is_stand_in())
        test_skip("a real driver cannot be made to refuse");
    _Atomic bool *refuses = cuda_symbol("stand_in_refuses_copies");
    struct arena arena = arena_open(POOL, NULL);
    struct pair *pair = &arena.pair;
    unsigned char *host = pool_of(HOST);
    xfer_region *locals[] = {arena.local, region_register(pair->a.agent, host, POOL, NULL)};
    *refuses = true;
    EACH_DIRECTION (direction)
        for (size_t i = 0; i < COUNT_OF(locals); i++)
            assert_ends(post_rma(direction, (xfer_entry){locals[i], 0, arena.remote, 0, POOL}, NULL), -EIO);
    assert_ends(post_send(pair->a.peer, 1, arena.near, SHORT_LENGTH, NULL), -EIO);
    assert_error_names("CUDA cannot start a copy");
    xfer_request *send = post_send(pair->a.peer, 1, arena.near, LONG_LENGTH, NULL);
    assert_ends(post_recv(pair->b, 1, host, POOL, NULL), -EIO);
    assert_ends(send, -EIO);
    EACH_PROTOCOL (length) {
        send = post_send(pair->a.peer, 1, host, length, NULL);
        assert_ends(post_recv(pair->b, 1, arena.far, POOL, NULL), -EIO);
        assert_int_not_equal(xfer_wait(send, PATIENCE_MS, NULL), -EINPROGRESS);
    }
    *refuses = false;
    arena_prepare(&arena, XFER_READ);
    assert_done(post_rma(XFER_READ, arena_entry(&arena, 0, 0, POOL), NULL));
    assert_pattern(arena.near, POOL, FAR_SEED, 0);
    pair_close(pair);
}

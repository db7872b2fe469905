/* What is particular to CUDA: its contexts, its virtual and managed memory, and its flush. */
#include "../../plugins/common/gpu_context.h"
#include "gpu/cuda_driver.h"
#include "gpu/pools.h"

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

unsigned char *cuda_pool_of(enum kind kind)
{
    CUdeviceptr base;
    gpu_enter(0);
    if (kind == MANAGED)
        CUDA(cuMemAllocManaged, &base, INSIDE + POOL, CU_MEM_ATTACH_GLOBAL);
    else
        base = map_virtual(kind == BY_FD       ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                           : kind == BY_FABRIC ? CU_MEM_HANDLE_TYPE_FABRIC
                                               : CU_MEM_HANDLE_TYPE_NONE);
    gpu_leave(0);
    return (unsigned char *)(uintptr_t)base;
}

CUDA_TEST(virtual_memory_is_opened_in_another_network_namespace)
{
    between_containers(PLAIN, BY_FD);
}

CUDA_TEST(virtual_memory_is_shared_by_fd)
{
    between_processes(BY_FD, BY_FD, on_one_host());
}

CUDA_TEST(a_fabric_handle_is_opened_over_any_provider)
{
    between_processes(PLAIN, BY_FABRIC, "ipc");
}

CUDA_TEST(memory_with_no_handle_is_staged)
{
    between_processes(PLAIN, UNSHARED, staged());
}

CUDA_TEST(managed_memory_is_staged_and_never_given_to_a_nic)
{
    assert_false(gpu_context_enter(pool_of(MANAGED), &(struct gpu_context){0}));
    between_processes(PLAIN, MANAGED, staged());
}

CUDA_TEST(a_signal_word_may_be_managed_memory)
{
    struct arena arena = arena_open(PIECE, NULL);
    unsigned char *word = pool_of(MANAGED);
    uint64_t value;
    xfer_region *remote =
        region_import(arena.pair.a.peer, region_register(arena.pair.b.agent, word, sizeof value, NULL));
    assert_done(
        post_rma(XFER_WRITE, arena_entry(&arena, 0, 0, PIECE), OPTIONS(.signal = remote, .signal_value = 7)));
    buffer_read(word, &value, sizeof value);
    assert_int_equal(value, 7);
    pair_close(&arena.pair);
}

CUDA_TEST(the_callers_context_is_used_and_left_as_it_was)
{
    struct pair pair = pair_open(NULL, NULL);
    CUcontext before, after, owner;
    xfer_region *region;
    void *memory;
    int gpus;
    gpu_enter(0);
    CUDA(cuDeviceGetCount, &gpus);
    gpu_enter(gpus - 1);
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
    gpu_leave(0);
    gpu_leave(0);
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

CUDA_TEST(a_provider_registers_memory_in_its_context)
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
    *(int *)gpu_symbol("stand_in_has_rdma") = given.has_rdma;
    *(int *)gpu_symbol("stand_in_write_ordering") = given.ordering;
    *(int *)gpu_symbol("stand_in_flush_options") = 0;
    xfer_agent *agent = agent_open(NULL);
    xfer_region *region = region_register(agent, pool_of(PLAIN), POOL, NULL);
    assert_status(xfer_gpu_flush(region), given.status);
    assert_ok(xfer_region_close(region, PATIENCE_MS));
    agent_close(agent);
}

CUDA_TEST(a_gpu_with_no_flush_fails_only_if_it_needs_one)
{
    static const struct flush_case cases[] = {
        {false, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE, 0},
        {true, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 0},
        {true, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE, -EIO},
    };
    gpu_control("stand_in_flush_options");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct process *child = child_start(flush_without_driver_support);
        tell(child, &cases[i], sizeof cases[i]);
        child_finish(child);
    }
}

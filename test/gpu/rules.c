/* The rules that the stand-in for CUDA enforces. On a real driver these show whether it has them right. */
#include "gpu/cuda_driver.h"
#include <fcntl.h>
#include <unistd.h>

static CUdeviceptr allocate(void)
{
    CUdeviceptr memory;
    gpu_enter(0);
    CUDA(cuMemAlloc, &memory, 4 * MIB);
    gpu_leave(0);
    return memory;
}

CUDA_TEST(the_cpu_cannot_read_device_memory)
{
    int ends[2];
    assert_return_code(pipe2(ends, O_CLOEXEC), errno);
    assert_int_equal(write(ends[1], (void *)(uintptr_t)allocate(), 1), -1);
    assert_int_equal(errno, EFAULT);
    close(ends[0]);
    close(ends[1]);
}

CUDA_TEST(a_call_needs_a_current_context)
{
    CUdeviceptr memory = allocate();
    assert_int_equal(CUDA_TRY(cuMemAlloc, &memory, 1), CUDA_ERROR_INVALID_CONTEXT);
}

CUDA_TEST(a_process_cannot_open_its_own_handle)
{
    CUdeviceptr memory = allocate(), opened;
    CUipcMemHandle handle;
    gpu_enter(0);
    CUDA(cuIpcGetMemHandle, &handle, memory);
    assert_int_not_equal(CUDA_TRY(cuIpcOpenMemHandle, &opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                         CUDA_SUCCESS);
    gpu_leave(0);
}

CUDA_TEST(a_pointer_tells_its_allocation_with_no_current_context)
{
    CUdeviceptr memory = allocate(), base;
    CUDA(cuPointerGetAttribute, &base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, memory + MIB);
    assert_int_equal(base, memory);
}

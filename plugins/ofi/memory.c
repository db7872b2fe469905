/* Registered memory. */
#include "../common/gpu_context.h"
#include "../common/locked.h"
#include "ofi.h"
#include <stdlib.h>
#include <sys/random.h>

#define KEY_ATTEMPTS 8

/* FI_MR_DMABUF and struct fi_mr_dmabuf of libfabric 1.20, which older headers lack. */
#define BY_DMABUF (1ULL << 40)
struct dmabuf {
    int fd;
    uint64_t offset;
    size_t length;
    void *base;
};

/* OFI_MR_NOCACHE, which is in no public header, but the same from 1.17 to 2.6. */
#define UNCACHED (1ULL << 60)

/* verbs would keep a closed registration in its cache, with the pages pinned and the key valid. A dma-buf is
 * never cached. For other GPU memory the flag will not do: verbs then takes it for the host's. */
static uint64_t flags_for(const struct provider_port *port, const struct dmabuf *dmabuf, xfer_memory kind)
{
    return dmabuf ? BY_DMABUF : port->connected && kind == XFER_MEMORY_HOST ? UNCACHED : 0;
}

/* Where the key is ours to choose it is random, since over TCP it is all that guards the memory. */
static int register_with_key(struct provider_port *port, struct fi_mr_attr *attributes, uint64_t flags,
                             struct fid_mr **mr)
{
    const struct fi_domain_attr *domain = port->info->domain_attr;
    if (domain->mr_mode & FI_MR_PROV_KEY)
        return fi_mr_regattr(port->domain, attributes, flags, mr);

    int status = -FI_ENOKEY;
    for (int attempt = 0; attempt < KEY_ATTEMPTS && status == -FI_ENOKEY; attempt++) {
        if (getrandom(&attributes->requested_key, sizeof attributes->requested_key, 0) < 0)
            return -errno;
        if (domain->mr_key_size && domain->mr_key_size < sizeof(uint64_t))
            attributes->requested_key >>= 64 - 8 * domain->mr_key_size;
        status = fi_mr_regattr(port->domain, attributes, flags, mr);
    }
    return status;
}

static int register_range(struct provider_port *port, const struct iovec *range, const struct dmabuf *dmabuf,
                          unsigned rights, xfer_memory kind, struct fid_mr **mr)
{
    /* Later versions append to this struct, and not all of their providers check the API version. */
    union {
        struct fi_mr_attr attributes;
        char room[256];
    } request = {.room = {0}};
    struct fi_mr_attr *attributes = &request.attributes;
    attributes->mr_iov = dmabuf ? (const void *)dmabuf : range;
    attributes->iov_count = 1;
    attributes->access = FI_SEND | FI_WRITE | (rights & PAGES_READ_ONLY ? 0 : FI_RECV | FI_READ) |
                         (rights & XFER_READ ? FI_REMOTE_READ : 0) |
                         (rights & XFER_WRITE ? FI_REMOTE_WRITE : 0);
    attributes->iface = kind == XFER_MEMORY_CUDA   ? FI_HMEM_CUDA
                        : kind == XFER_MEMORY_ROCM ? FI_HMEM_ROCR
                                                   : FI_HMEM_SYSTEM;

    struct gpu_context context = {0};
    if (kind == XFER_MEMORY_CUDA && !gpu_context_enter(range->iov_base, &context))
        return -FI_ENODEV;
    attributes->device.cuda = context.ordinal;
    int status = register_with_key(port, attributes, flags_for(port, dmabuf, kind), mr);
    if (kind == XFER_MEMORY_CUDA)
        gpu_context_leave(&context);
    if (status || !(port->info->domain_attr->mr_mode & FI_MR_ENDPOINT))
        return status;

    status = fi_mr_bind(*mr, &port->lanes[LANE_MAIN].ep->fid, 0);
    if (!status)
        status = fi_mr_enable(*mr);
    if (status)
        fi_close(&(*mr)->fid);
    return status;
}

static int fail_to_register(const struct provider_memory *memory, int status)
{
    size_t span = locked_span(memory->range.iov_base, memory->range.iov_len);
    if ((status == -ENOMEM || status == -EPERM) && locked_check(ofi_services, span, "a registration"))
        return -ENOMEM;
    return ofi_fail(status, "register memory");
}

static int register_with_libfabric(struct provider_port *port, struct provider_memory *memory,
                                   const struct dmabuf *dmabuf, unsigned rights)
{
    struct fid_mr *mr;
    int status = register_range(port, &memory->range, dmabuf, rights, memory->kind, &mr);
    if (status)
        return status;
    memory->mr = mr;
    memory->descriptor = port->uses_descriptors ? fi_mr_desc(mr) : NULL;
    if (!memory->exact)
        memory->key = fi_mr_key(mr);
    return 0;
}

int ofi_register_for_local_use(struct provider_port *port, struct provider_memory *memory)
{
    int status = register_with_libfabric(port, memory, NULL, memory->rights & PAGES_READ_ONLY);
    return status ? fail_to_register(memory, status) : 0;
}

/* The verbs provider gives a dma-buf the rights that it is asked for. It gives all other memory every right,
 * and caches the registration of GPU memory. */
static bool needs_exact_key(const struct provider_port *port, const struct provider_memory *memory)
{
    unsigned remote = memory->rights & (XFER_READ | XFER_WRITE);
    return port->verbs.domain && remote &&
           (remote != (XFER_READ | XFER_WRITE) || memory->kind != XFER_MEMORY_HOST);
}

/* Beside an exact key, operations need libfabric's own registration of their local side. Making that at the
 * first one holds up the port, so it is put off only if it will not be needed, counts against a limit, or
 * may fail: verbs asks for the right to write even to read-only pages. */
static bool puts_off_local_use(const struct provider_memory *memory)
{
    return memory->kind == XFER_MEMORY_HOST &&
           (memory->rights & (PAGES_OF_A_MESSAGE | PAGES_READ_ONLY) || locked_limit() != SIZE_MAX);
}

static int add_memory(struct provider_port *port, void *address, size_t length, const struct dmabuf *dmabuf,
                      unsigned rights, xfer_memory kind, struct provider_memory **registered)
{
    if (kind != XFER_MEMORY_HOST && !(port->gpu_kinds & 1U << kind))
        return ofi_services->fail(-ENOTSUP, "libfabric's %s cannot reach GPU memory through this device",
                                  port->info->fabric_attr->prov_name);
    struct provider_memory *memory = malloc(sizeof *memory);
    if (!memory)
        return ofi_fail(-FI_ENOMEM, "register memory");
    *memory = (struct provider_memory){.range = {address, length}, .rights = rights, .kind = kind};
    bool exact = !dmabuf && needs_exact_key(port, memory);
    /* GPU memory goes to libfabric in any case, which checks that a NIC may use it. */
    int status =
        exact && puts_off_local_use(memory) ? 0 : register_with_libfabric(port, memory, dmabuf, rights);
    if (!status && exact && (status = ofi_register_exactly(port, memory)) && memory->mr)
        fi_close(&memory->mr->fid);
    if (status) {
        status = fail_to_register(memory, status);
        free(memory);
        return status;
    }
    memory->base = port->info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? 0 : (uintptr_t)address;
    memory->users = 1;
    *registered = memory;
    return 0;
}

int ofi_register(struct provider_port *port, void *address, size_t length, unsigned rights, xfer_memory kind,
                 struct provider_memory **registered)
{
    if (rights & PAGES_OF_A_MESSAGE && locked_begin_message(ofi_services, address, length))
        return -ENOMEM;
    int status = add_memory(port, address, length, NULL, rights, kind, registered);
    if (rights & PAGES_OF_A_MESSAGE)
        locked_end_message(address, length);
    return status;
}

int ofi_register_dmabuf(struct provider_port *port, void *address, size_t length, unsigned rights,
                        xfer_memory kind, int fd, uint64_t offset, struct provider_memory **registered)
{
    struct dmabuf dmabuf = {fd, offset, length, (void *)((uintptr_t)address - offset)};
    if (fi_version() < FI_VERSION(1, 20))
        return ofi_services->fail(-ENOTSUP, "libfabric takes a dma-buf only from version 1.20");
    /* cxi exports one of its own. Before 2.5 it ignores the flag, and reads the struct as an iovec. */
    if (port->kind == FABRIC_SLINGSHOT)
        return ofi_services->fail(-ENOTSUP, "libfabric's cxi takes GPU memory by its address");
    return add_memory(port, address, length, &dmabuf, rights, kind, registered);
}

void ofi_deregister(struct provider_port *port, struct provider_memory *memory)
{
    if (--memory->users)
        return;
    int status = memory->mr ? fi_close(&memory->mr->fid) : 0;
    if (memory->exact && port->verbs.deregister_mr(memory->exact))
        status = -FI_EBUSY;
    if (status)
        ofi_services->log(port->log, XFER_LOG_WARN, "libfabric cannot deregister memory: %s",
                          fi_strerror(-status));
    free(memory);
}

/* Keys with exactly the rights that were asked for, on verbs.
 *
 * Unless the user has turned its cache off, libfabric's verbs provider registers all memory with every right,
 * even when it is told not to cache it. So a region that lacks a right is registered for peers with
 * libibverbs itself, in the protection domain of libfabric's own registrations. No call gives that domain,
 * so it is read from one of them. */
#include "ofi.h"
#include <dlfcn.h>

/* From libibverbs' ABI, which a provider is built without. */
enum { IBV_LOCAL_WRITE = 1, IBV_REMOTE_WRITE = 2, IBV_REMOTE_READ = 4 };
struct verbs_mr {
    void *context, *pd, *address;
    size_t length;
    uint32_t handle, lkey, rkey;
};

/* How the verbs provider's struct vrb_mem_desc begins. */
struct verbs_descriptor {
    struct fid_mr fid;
    const struct verbs_mr *mr;
};

/* It is private, but the same in each release from 1.17 to 2.6. A later one is checked as far as it can be,
 * and a hook provider, which wraps the registration, gives a descriptor that is not the registration. */
static void *domain_of(struct fid_mr *mr, const void *address)
{
    const struct verbs_descriptor *descriptor = fi_mr_desc(mr);
    if (descriptor != (const void *)mr || !descriptor->mr)
        return NULL;
    return descriptor->mr->address == address && descriptor->mr->rkey == fi_mr_key(mr) ? descriptor->mr->pd
                                                                                       : NULL;
}

void ofi_find_verbs(struct provider_port *port)
{
    static char sample;
    struct verbs *verbs = &port->verbs;
    struct provider_memory *memory;
    void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (library && (*(void **)&verbs->register_mr = dlsym(library, "ibv_reg_mr")) &&
        (*(void **)&verbs->deregister_mr = dlsym(library, "ibv_dereg_mr")) &&
        !ofi_register(port, &sample, sizeof sample, 0, XFER_MEMORY_HOST, &memory)) {
        verbs->domain = domain_of(memory->mr, &sample);
        ofi_deregister(port, memory);
    }
    if (library)
        dlclose(library);
    if (!verbs->domain)
        ofi_services->log(port->log, XFER_LOG_WARN,
                          "the NIC may not enforce the rights of regions: set FI_MR_CACHE_MAX_COUNT=0");
}

int ofi_register_exactly(struct provider_port *port, struct provider_memory *memory)
{
    int access = (memory->rights & XFER_READ ? IBV_REMOTE_READ : 0) |
                 (memory->rights & XFER_WRITE ? IBV_REMOTE_WRITE : 0) |
                 (memory->rights & PAGES_READ_ONLY ? 0 : IBV_LOCAL_WRITE);
    memory->exact =
        port->verbs.register_mr(port->verbs.domain, memory->range.iov_base, memory->range.iov_len, access);
    if (!memory->exact)
        return -errno;
    memory->key = memory->exact->rkey;
    return 0;
}

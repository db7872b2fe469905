#include "gpu.h"

static bool has_driver;

/* xfer refuses to take host memory for a GPU's with -EINVAL only if it has that GPU's driver to ask. This
 * does not initialise the driver. */
static void look_for_driver(void)
{
    xfer_agent *agent;
    xfer_region *region;
    if (xfer_agent_open(&(xfer_config){.size = sizeof(xfer_config), .flags = XFER_SINGLE_THREAD}, &agent))
        return;
    for (xfer_memory kind = XFER_MEMORY_CUDA; kind <= XFER_MEMORY_ROCM; kind++) {
        xfer_access access = {.size = sizeof access, .flags = XFER_LOCAL, .memory = kind};
        has_driver |= xfer_register(agent, &access, 1, &access, &region) == -EINVAL;
    }
    xfer_agent_close(agent, XFER_FORCE | XFER_ABORT, 0);
}

bool gpu_memory_works(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, look_for_driver);
    return has_driver;
}

int gpu_kind_of(enum fi_hmem_iface interface, xfer_memory *kind)
{
    *kind = interface == FI_HMEM_CUDA   ? XFER_MEMORY_CUDA
            : interface == FI_HMEM_ROCR ? XFER_MEMORY_ROCM
                                        : XFER_MEMORY_HOST;
    if (*kind == XFER_MEMORY_HOST && interface != FI_HMEM_SYSTEM)
        return report_cause(-FI_ENOSYS, "register memory", "it is neither CUDA's nor ROCm's");
    return 0;
}

bool gpu_holds(const struct endpoint *endpoint, const void *buffer)
{
    xfer_memory kind;
    return buffer && endpoint->caps & FI_HMEM &&
           xfer_locate(endpoint->agent->handle, buffer, 1, &kind) == 0 && kind != XFER_MEMORY_HOST;
}

static void unlist(struct registration **link)
{
    (*link)->is_cached = false;
    *link = (*link)->next_cached;
}

/* A close withdraws the region even if it cannot finish yet, and then the owner's own close does the rest. */
void gpu_cache_add(struct registration *added)
{
    struct domain *domain = added->domain;
    for (struct registration **link = &domain->cached, *old; (old = *link);) {
        if (old->start >= added->start + added->length || added->start >= old->start + old->length) {
            link = &old->next_cached;
            continue;
        }
        unlist(link);
        if (xfer_region_close(old->region, 0) == 0)
            old->region = NULL;
    }
    added->is_cached = true;
    added->next_cached = domain->cached;
    domain->cached = added;
}

void gpu_cache_remove(struct registration *registration)
{
    struct registration **link = &registration->domain->cached;
    if (!registration->is_cached)
        return;
    while (*link != registration)
        link = &(*link)->next_cached;
    unlist(link);
}

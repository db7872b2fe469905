/* A stand-in for the ucx module, whose ports reach the stand-in driver's memory. It is the real module in all
 * else. So it shows what xfer asks of a NIC with GPUDirect, and nothing of what such a NIC does. */
#include "module/provider.h"
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

__attribute__((visibility("default"))) struct provider xfer_module;
static const struct provider *real;
static const struct module_services *services;

static int start(const struct module_services *given)
{
    services = given;
    return real->module.start(given);
}

static int open_port(const struct provider_config *config, struct provider_traits *traits,
                     struct provider_port **port)
{
    int status = real->open(config, traits, port);
    traits->gpu_direct = true;
    return status;
}

static void *driver_symbol(const char *name)
{
    void *driver = dlopen("libamdhip64.so.7", RTLD_NOW | RTLD_NOLOAD);
    if (!driver)
        driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return driver ? dlsym(driver, name) : NULL;
}

static int register_memory(struct provider_port *port, void *address, size_t length, unsigned rights,
                           xfer_memory kind, struct provider_memory **memory)
{
    if (kind != XFER_MEMORY_HOST) {
        bool (*pin)(void *, size_t) = (bool (*)(void *, size_t))driver_symbol("stand_in_pin");
        if (!pin || !pin(address, length))
            return services->fail(-ENOMEM, "the stand-in NIC cannot pin this GPU memory");
    }
    return real->register_memory(port, address, length, rights, XFER_MEMORY_HOST, memory);
}

static int rma(struct provider_endpoint *endpoint, struct provider_op *op)
{
    _Atomic int *failures = driver_symbol("stand_in_nic_failures");
    if (!failures || *failures <= 0)
        return real->rma(endpoint, op);
    --*failures;
    return services->fail(-EIO, "the stand-in NIC fails this operation");
}

__attribute__((constructor)) static void wrap(void)
{
    void *library = dlopen(REAL_MODULE, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library || !(real = dlsym(library, MODULE_SYMBOL)))
        abort();
    xfer_module = *real;
    xfer_module.module.start = start;
    xfer_module.rma = rma;
    xfer_module.open = open_port;
    xfer_module.register_memory = register_memory;
}

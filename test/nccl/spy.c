#include "nccl/spy.h"
#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

struct spy spy;

int xfer_list_devices(const xfer_config *config, const char *topology,
                      void (*visit)(void *context, const xfer_device *device), void *context)
{
    if (!spy.devices)
        return REAL(xfer_list_devices)(config, topology, visit, context);
    for (size_t i = 0; i < spy.device_count; i++)
        visit(context, &spy.devices[i]);
    return 0;
}

int xfer_agent_open(const xfer_config *config, xfer_agent **agent)
{
    xfer_config used = *config;
    snprintf(spy.names, sizeof spy.names, "%s", config->devices);
    snprintf(spy.options, sizeof spy.options, "%s", config->provider_options);
    snprintf(spy.require, sizeof spy.require, "%s", config->require);
    if (spy.devices) {
        used.devices = strstr(config->devices, "broken") ? "broken" : tested_devices();
        used.providers = tested_provider();
        used.provider_options = NULL;
        used.require = "none";
    }
    int status = REAL(xfer_agent_open)(&used, agent);
    spy.agent = status ? NULL : *agent;
    return status;
}

__attribute__((visibility("default"))) int glob(const char *pattern, int flags,
                                                int (*errfunc)(const char *, int), glob_t *pglob)
{
    if (strstr(pattern, "/sys/bus/pci/drivers/"))
        pattern = spy.data_direct ? "/" : "";
    return REAL(glob)(pattern, flags, errfunc, pglob);
}

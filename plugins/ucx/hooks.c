/* Keeps UCX from patching mmap, munmap and the rest of libc for xfer's sake. Only its registration caches
 * need that, and in 1.13 it breaks mremap with MREMAP_FIXED for the whole process.
 *
 * UCX's own switch is a variable that libucs reads while it loads, and would hold for the program's use of
 * UCX too. So this module stands in for two calls that libucs makes to libucm. They bind here only if it is
 * this module that loads UCX. */
#include "ucx.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <ucm/api/ucm.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

static _Thread_local bool refusing;

/* The first call patches libc at once, unless events are off. Otherwise the first handler that needs the
 * patches brings them. The struct grows with the version, so it is changed in place. */
EXPORTED void ucm_set_global_opts(const ucm_global_config_t *ucm_opts)
{
    __typeof__(ucm_set_global_opts) *set;
    *(void **)&set = dlsym(RTLD_NEXT, "ucm_set_global_opts");
    int *enabled = (int *)&ucm_opts->enable_events, wanted = *enabled;
    *enabled = 0;
    set(ucm_opts);
    *enabled = wanted;
    set(ucm_opts);
}

/* A memory domain then does without its cache, as it does under UCX_MEM_EVENTS=n. */
EXPORTED ucs_status_t ucm_set_event_handler(int events, int priority, ucm_event_callback_t cb, void *arg)
{
    __typeof__(ucm_set_event_handler) *set;
    *(void **)&set = dlsym(RTLD_NEXT, "ucm_set_event_handler");
    return refusing && events & UCM_EVENT_VM_UNMAPPED ? UCS_ERR_UNSUPPORTED : set(events, priority, cb, arg);
}

static bool mention_a_cache(const char *const *settings, const char *prefix)
{
    for (; settings && *settings; settings++)
        if (strncmp(*settings, prefix, strlen(prefix)) == 0 &&
            (strcasestr(*settings, "RCACHE") || strcasestr(*settings, "REG_METHODS")))
            return true;
    return false;
}

void ucx_refuse_hooks(const struct provider_config *config)
{
    /* Newer versions give up GDRCopy, their fast way to small pieces of GPU memory, if it has no cache. */
    bool has_gdrcopy = config && config->device.fabric != FABRIC_TCP && access("/dev/gdrdrv", F_OK) == 0;
    refusing = !has_gdrcopy && !mention_a_cache((const char *const *)environ, "UCX_") &&
               !(config && mention_a_cache(config->options, ""));
}

void ucx_allow_hooks(void)
{
    refusing = false;
}

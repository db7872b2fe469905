/* What the back end's two libraries export. */
#pragma once

#include <xfer.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* libplugin_XFER.so */
void *nixl_plugin_init(void);
void nixl_plugin_fini(void);

/* libxfer-nixl.so */
void *xfer_nixl_plugin(void);
/* xfer_list_counters, for the agent behind this process's NIXL agent of that name, or -ENOENT. */
int xfer_nixl_list_counters(const char *name, void (*visit)(void *context, const xfer_counter *counter),
                            void *context);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

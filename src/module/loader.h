/* Finds and loads modules, once a process. They are never unloaded. */
#pragma once
#include "module/module.h"
#include <limits.h>
#include <signal.h>

/* Where xfer-<name>.so is, without loading it. */
int module_locate(const char *name, char path[PATH_MAX]);
/* May take most of a second. A module that was skipped gives its reason on every call. The tcp
 * provider is built in, and is found without a file. */
int module_load(const char *name, const struct module **module);

/* Libraries install signal handlers as they load and open. These two bracket such a call and put the
 * handlers back. One bracket is open at a time in a process, and module_load has its own. */
struct signal_guard {
    struct sigaction before[NSIG];
};

void signal_guard_enter(struct signal_guard *guard);
void signal_guard_leave(const struct signal_guard *guard);

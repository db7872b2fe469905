/* RDMA devices pin the memory that they use, and Linux counts it against `ulimit -l` for the whole process.
 */
#pragma once
#include "module/module.h"

/* The limit in bytes, or SIZE_MAX if none applies to this process. */
size_t locked_limit(void);
/* Returns 0 if this many more bytes can be pinned now. Otherwise it fails with -ENOMEM, and a sentence that
 * names the limit and the amount needed. `purpose` continues "... more locked memory for". */
int locked_check(const struct module_services *services, size_t bytes, const char *purpose);
/* What registering this range pins: whole pages. */
size_t locked_span(const void *address, size_t length);

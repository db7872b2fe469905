/* RDMA devices pin the memory that they use, and Linux counts it against `ulimit -l` for the whole process.
 */
#pragma once
#include "module/module.h"

/* The limit in bytes, or SIZE_MAX if none applies to this process. */
size_t locked_limit(void);
/* How many more bytes can be pinned now, or SIZE_MAX. */
size_t locked_room(void);
/* Returns 0 if this many more bytes can be pinned now. Otherwise it fails with -ENOMEM, and a sentence that
 * names the limit and the amount needed. `purpose` is what needs it, such as "a registration". */
int locked_check(const struct module_services *services, size_t bytes, const char *purpose);
/* The same failure, for a caller that has found out by trying. */
int locked_fail(const struct module_services *services, size_t bytes, size_t room, const char *purpose);
/* What registering this range pins: whole pages. */
size_t locked_span(const void *address, size_t length);
/* As locked_check, for a range with PAGES_OF_A_MESSAGE. It leaves room for the queues of new connections. */
int locked_begin_message(const struct module_services *services, const void *address, size_t length);
/* Unless that has failed, once the registration has ended in either way. */
void locked_end_message(const void *address, size_t length);
/* For provider_traits. */
size_t locked_packet_budget(void);

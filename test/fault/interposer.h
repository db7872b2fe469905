/* Makes allocations fail in libxfer and its modules, and nowhere else: UCX and libfabric do not survive it.
 */
#pragma once
#include <stdbool.h>

/* Redirects the allocation calls of those that are loaded by now. No agent may be open. */
void interposer_install(void);
/* After `spared` more allocations, the next `count` fail. */
void interposer_fail(int spared, int count);
/* Returns whether any did. */
bool interposer_stop(void);

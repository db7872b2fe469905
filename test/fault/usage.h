/* What this process holds, as /proc tells it. */
#pragma once
#include "support/check.h"
#include "support/sanitized.h"

struct usage {
    size_t fds, threads, mappings, resident_bytes;
};

struct usage usage_now(void);
size_t count_entries(const char *folder);

/* Namespaces of a test's own. */
#pragma once
#include "support/child.h"
#include <sched.h>

/* Skips the test unless a child could enter these. */
void require_namespaces(int kinds);
/* For a child that has one thread. It also gets its own mounts, with /sys and /proc to match. With
 * CLONE_NEWPID it returns in a new process, for which the first one waits. */
void enter_namespaces(int kinds);
/* Runs a shell command, which must succeed. */
void shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* UCX's log, which goes to the agents' unless the user has set it up. */
#include "../common/locked.h"
#include "ucx.h"
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucs/debug/log_def.h>

/* UCX may repeat an error on every pass. Those beyond this rate are logged as debugging lines. */
#define WARNINGS_MAX 16
#define WARNING_PERIOD (60 * SECOND)

static bool forwards;
static _Thread_local bool hushed, out_of_memory;

void ucx_hush(void)
{
    hushed = true;
    out_of_memory = false;
}

void ucx_unhush(void)
{
    hushed = false;
}

bool ucx_ran_out_of_memory(void)
{
    return out_of_memory;
}

static bool may_warn(void)
{
    static _Atomic uint64_t period;
    static atomic_uint warnings;
    uint64_t now = coarse_now() / WARNING_PERIOD;
    if (atomic_exchange(&period, now) != now)
        warnings = 0;
    return warnings < WARNINGS_MAX && ++warnings;
}

/* Linux gives EPERM if the limit is 0. */
static bool tells_of_no_memory(const char *text)
{
    return strstr(text, strerror(ENOMEM)) || (strstr(text, strerror(EPERM)) && locked_limit() == 0);
}

__attribute__((format(printf, 6, 0))) static ucs_log_func_rc_t
handle_line(const char *file, unsigned line, const char *function, ucs_log_level_t level,
            const ucs_log_component_config_t *component, const char *format, va_list arguments)
{
    (void)file, (void)line, (void)component;
    /* The process's last words, or output that was asked for. */
    if (level == UCS_LOG_LEVEL_FATAL || level == UCS_LOG_LEVEL_PRINT || (!forwards && !hushed))
        return UCS_LOG_FUNC_RC_CONTINUE;
    /* UCX 1.13 warns of every fork, though FORK_INIT is turned off only where the kernel makes that safe. */
    if (strcmp(function, "uct_ib_fork_warn") == 0 && ucx_fork_is_safe())
        return UCS_LOG_FUNC_RC_STOP;

    char text[512];
    vsnprintf(text, sizeof text, format, arguments);
    out_of_memory |= level <= UCS_LOG_LEVEL_ERROR && tells_of_no_memory(text);
    if (!forwards)
        return UCS_LOG_FUNC_RC_CONTINUE;
    bool warns = level <= UCS_LOG_LEVEL_WARN && !(hushed && out_of_memory) && may_warn();
    ucx_services->log(NULL, warns ? XFER_LOG_WARN : XFER_LOG_DEBUG, "UCX: %s", text);
    return UCS_LOG_FUNC_RC_STOP;
}

void ucx_start_log(void)
{
    forwards = !getenv("UCX_LOG_LEVEL") && !getenv("UCX_LOG_FILE");
    ucs_log_push_handler(handle_line);
}

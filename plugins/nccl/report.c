#include "report.h"
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static nccl_logger *_Atomic nccl_log;

void report_to(nccl_logger *logger)
{
    nccl_log = logger;
}

static void say(int level, const char *text, const char *cause)
{
    nccl_logger *logger = nccl_log;
    unsigned long subsystems = level == NCCL_LOG_WARN ? ~0UL : NCCL_SUBSYSTEM_INIT | NCCL_SUBSYSTEM_NET;
    if (logger)
        logger(level, subsystems, "xfer", 0, "NET/xfer: %s%s%s", text, *cause ? ": " : "", cause);
}

static void say_formatted(int level, const char *cause, const char *format, va_list arguments)
{
    char text[512];
    vsnprintf(text, sizeof text, format, arguments);
    say(level, text, cause);
}

void report_info(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_formatted(NCCL_LOG_INFO, "", format, arguments);
    va_end(arguments);
}

nccl_result report_error(nccl_result result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_formatted(NCCL_LOG_WARN, "", format, arguments);
    va_end(arguments);
    return result;
}

nccl_result result_of(int status)
{
    switch (-status) {
    case ECANCELED: /* by the peer, since nobody hears of our own cancels */
    case ECONNRESET:
    case EHOSTUNREACH:
    case ESHUTDOWN:
    case ESTALE:
    case ETIMEDOUT:
        return NCCL_REMOTE_ERROR;
    case EINVAL:
    case ERANGE:
        return NCCL_INVALID_ARGUMENT;
    case EMSGSIZE:
        return NCCL_INVALID_USAGE;
    default:
        return NCCL_SYSTEM_ERROR;
    }
}

nccl_result report_failure(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_formatted(NCCL_LOG_WARN, xfer_error(), format, arguments);
    va_end(arguments);
    return result_of(status);
}

nccl_result report_no_memory(void)
{
    return report_error(NCCL_SYSTEM_ERROR, "out of memory");
}

void report_line(void *context, xfer_log_level level, const char *line)
{
    (void)context;
    say(level <= XFER_LOG_WARN ? NCCL_LOG_WARN : NCCL_LOG_INFO, line, "");
}

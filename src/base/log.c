#include "base/log.h"
#include "base/error.h"
#include "base/process.h"
#include <stdarg.h>
#include <stdio.h>

static struct list open_logs = {&open_logs, &open_logs};
static unsigned open_logs_generation;

/* A forked child must not write to its parent's sinks. */
static void lock_logs(void)
{
    process_lock();
    if (open_logs_generation != process_generation)
        list_init(&open_logs);
    open_logs_generation = process_generation;
}

void log_open(struct log *log)
{
    lock_logs();
    list_append(&open_logs, &log->node);
    process_unlock();
}

void log_close(struct log *log)
{
    lock_logs();
    list_remove(&log->node);
    process_unlock();
}

static void write_line(const struct log *log, xfer_log_level level, const char *line)
{
    static const char *const names[] = {"", "error", "warn", "info", "debug"};
    if ((int)level > log->level)
        return;
    if (log->sink)
        log->sink(log->context, level, line);
    else
        fprintf(stderr, "xfer %s %s: %s\n", log->name, names[level], line);
}

void log_line(const struct log *log, xfer_log_level level, const char *format, ...)
{
    if (log && (int)level > log->level)
        return;
    char line[2 * ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    make_printable(line);
    if (log) {
        write_line(log, level, line);
        return;
    }
    lock_logs();
    LIST_EACH (each, &open_logs, struct log, node)
        write_line(each, level, line);
    process_unlock();
}

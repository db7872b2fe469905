/* An agent's log. Silent unless asked. */
#pragma once
#include "base/list.h"
#include <xfer.h>

struct log {
    int level; /* 0 for none */
    const char *name;
    void (*sink)(void *context, xfer_log_level level, const char *line); /* NULL for stderr */
    void *context;
    struct list node;
};

/* While it is open, a log also gets the lines that belong to no agent. */
void log_open(struct log *log);
void log_close(struct log *log);

/* With a NULL log, the line goes to every open one. */
void log_line(const struct log *log, xfer_log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

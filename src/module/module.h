/* What every loadable module shares with libxfer. This ABI is private: versions must match exactly. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <xfer.h>

#define MODULE_ABI 5
#define MODULE_SYMBOL "xfer_module"

/* One agent's log. */
struct log;

struct module_services {
    /* Sets this thread's error message and returns `status`. */
    int (*fail)(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
    /* This thread's error message. */
    const char *(*error)(void);
    /* Pass a NULL log for a library's process-wide messages. They go to every agent whose level admits
     * them. */
    void (*log)(const struct log *log, xfer_log_level level, const char *format, ...)
        __attribute__((format(printf, 3, 4)));
};

/* The first member of the one struct that a module exports, as MODULE_SYMBOL. */
struct module {
    unsigned abi;
    const char *name;
    /* Called once in each process, before any other call. */
    int (*start)(const struct module_services *services);
};

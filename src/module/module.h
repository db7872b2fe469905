/* What every loadable module shares with libxfer. This ABI is private: versions must match exactly. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <xfer.h>

#define MODULE_ABI 4
#define MODULE_SYMBOL "xfer_module"

/* The sink of one agent. */
struct log;

struct module_services {
    /* Sets this thread's error sentence and returns `status`. */
    int (*fail)(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
    /* With a NULL log, for a library's process-wide messages, it goes to every agent that asks for it. */
    void (*log)(const struct log *log, xfer_log_level level, const char *format, ...)
        __attribute__((format(printf, 3, 4)));
};

/* The first member of the one struct that a module exports, as MODULE_SYMBOL. */
struct module {
    unsigned abi;
    const char *name;
    /* Once a process, before any other call. */
    int (*start)(const struct module_services *services);
};

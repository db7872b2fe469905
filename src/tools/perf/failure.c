#include "failure.h"
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

char cause[CAUSE_SIZE];

void set_cause(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
}

void print_cause(void)
{
    /* Part of the text may come from the other side, so remove any terminal escapes. */
    for (char *c = cause; *c; c++)
        if (iscntrl((unsigned char)*c))
            *c = '?';
    fprintf(stderr, "xfer_perf: %s\n", cause);
}

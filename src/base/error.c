#include "base/error.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <xfer.h>

static _Thread_local char message[ERROR_MAX];
static _Thread_local const char *constant;

const char *xfer_error(void)
{
    return constant ? constant : message;
}

void error_set_constant(const char *text)
{
    constant = text;
}

void make_printable(char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            *text = '?';
}

void error_set(const char *format, ...)
{
    char text[ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    make_printable(text);
    memcpy(message, text, strlen(text) + 1);
    constant = NULL;
}

int fail_errno(const char *format, ...)
{
    int cause = errno ? errno : EIO;
    char text[ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return fail(-cause, "%s: %s", text, strerror(cause));
}

/* Setting the calling thread's error message, which xfer_error() returns. */
#pragma once
#include <errno.h>

#define ERROR_MAX 512

/* Sets the message. xfer_error() may be among the arguments. Control characters are replaced, since names
 * come from users and peers. */
void error_set(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

/* Sets the message without formatting or copying it, for results that a polling caller gets millions of
 * times. */
void error_set_constant(const char *text);

/* Sets the message and yields `status`. It is a macro so that compilers and analysers can see that value. */
#define fail(status, ...) (error_set(__VA_ARGS__), (status))

/* Returns -errno, and adds its description to the message. */
int fail_errno(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

#define fail_memory() fail(-ENOMEM, "out of memory")

void make_printable(char *text);

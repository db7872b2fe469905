/* The sentence behind xfer_error(). */
#pragma once
#include <errno.h>

#define ERROR_MAX 512

/* Sets this thread's sentence. xfer_error() may be among the arguments. Control characters are replaced,
 * since names come from users and peers. */
void error_set(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

/* For answers that a polling caller gets millions of times. */
void error_set_constant(const char *text);

/* A macro, so that compilers and analysers see which status comes back. */
#define fail(status, ...) (error_set(__VA_ARGS__), (status))

/* Returns -errno, with its text after the sentence. */
int fail_errno(const char *format, ...) __attribute__((format(printf, 1, 2), cold));

#define fail_memory() fail(-ENOMEM, "out of memory")

void make_printable(char *text);

/* A function that fails returns -1, and leaves the cause here for main to print. */
#pragma once
#include <stddef.h>

#define CAUSE_SIZE 512
#define EXIT_USAGE 2

extern char cause[CAUSE_SIZE];

void set_cause(const char *format, ...) __attribute__((format(printf, 1, 2)));
void print_cause(void);

#define fail(...) (set_cause(__VA_ARGS__), -1)
/* For a call of xfer. */
#define checked(status) ((status) < 0 ? fail("%s", xfer_error()) : 0)

/* Parsing values as people type them: in any letter case, and with spaces around. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns the start of the text without its surrounding spaces, and shortens `length` to match. */
const char *text_trim(const char *text, size_t *length);

struct text_unit {
    const char *suffix;
    uint64_t factor;
};

/* Parses a whole number and one of `units`, a list that ends with a NULL suffix. False on error or
 * overflow. */
bool text_to_number(const char *text, const struct text_unit *units, uint64_t *number);

/* The trimmed items that are not empty, NULL-terminated, in one allocation to free(). */
char **text_split(const char *text, const char *separators);
/* A NULL list allows every name. */
bool text_list_allows(char *const *list, const char *name);

/* Makes a URL fit to show, even a malformed one: "etcd://user:password@host" becomes "etcd://user@host". */
void text_drop_password(char *url);

/* Appends to `text`, as far as there is room. `separator` goes first, unless `text` is empty. */
void text_append(char *text, size_t room, const char *separator, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

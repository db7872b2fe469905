#include "base/text.h"
#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *text_trim(const char *text, size_t *length)
{
    while (*length && isspace((unsigned char)text[*length - 1]))
        --*length;
    for (; *length && isspace((unsigned char)*text); text++)
        --*length;
    return text;
}

bool text_to_number(const char *text, const struct text_unit *units, uint64_t *number)
{
    size_t length = strlen(text);
    text = text_trim(text, &length);
    if (!isdigit((unsigned char)*text))
        return false;
    char *end;
    errno = 0;
    uint64_t count = strtoull(text, &end, 10);
    if (errno)
        return false;
    length = strlen(end);
    const char *suffix = text_trim(end, &length);
    for (; units->suffix; units++)
        if (strlen(units->suffix) == length && strncasecmp(units->suffix, suffix, length) == 0)
            return !__builtin_mul_overflow(count, units->factor, number);
    return false;
}

char **text_split(const char *text, const char *separators)
{
    size_t size = strlen(text) + 1, most = size / 2 + 1, count = 0;
    char **items = calloc(1, most * sizeof *items + size);
    if (!items)
        return NULL;
    char *rest = memcpy(items + most, text, size);
    for (char *item; (item = strsep(&rest, separators));) {
        size_t length = strlen(item);
        item += text_trim(item, &length) - item;
        item[length] = '\0';
        if (length)
            items[count++] = item;
    }
    return items;
}

bool text_list_allows(char *const *list, const char *name)
{
    if (!list)
        return true;
    for (; *list; list++)
        if (strcasecmp(*list, name) == 0)
            return true;
    return false;
}

void text_drop_password(char *url)
{
    char *scheme_end = strstr(url, "://"), *at = strrchr(url, '@');
    char *colon = strchr(scheme_end ? scheme_end + 1 : url, ':');
    if (colon && at && colon < at)
        memmove(colon, at, strlen(at) + 1);
    /* There is no such option, but it is an easy guess. */
    char *option = strcasestr(url, "password=");
    if (option)
        option[strlen("password=")] = '\0';
}

void text_append(char *text, size_t room, const char *separator, const char *format, ...)
{
    size_t used = strlen(text);
    if (used) {
        snprintf(text + used, room - used, "%s", separator);
        used = strlen(text);
    }
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, room - used, format, arguments);
    va_end(arguments);
}

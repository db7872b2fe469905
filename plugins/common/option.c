#include "option.h"
#include <ctype.h>
#include <string.h>

static bool copy_trimmed(char *to, size_t room, const char *start, const char *end)
{
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    size_t length = (size_t)(end - start);
    if (length == 0 || length >= room)
        return false;
    memcpy(to, start, length);
    to[length] = '\0';
    return true;
}

bool option_parse(const char *text, struct provider_option *option)
{
    const char *equals = strchr(text, '=');
    if (!equals || !copy_trimmed(option->name, sizeof option->name, text, equals) ||
        !copy_trimmed(option->value, sizeof option->value, equals + 1, equals + strlen(equals)))
        return false;
    for (char *letter = option->name; *letter; letter++)
        if (*letter >= 'a' && *letter <= 'z') /* toupper depends on the host's locale */
            *letter += 'A' - 'a';
    return true;
}

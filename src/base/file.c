#include "base/file.h"
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

const char *file_text(char *text, size_t room, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(text, 1, room - 1, file) : 0;
    if (file)
        fclose(file);
    text[length && text[length - 1] == '\n' ? length - 1 : length] = '\0';
    return text;
}

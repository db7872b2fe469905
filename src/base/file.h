/* Reading the small files of /proc and /sys. */
#pragma once
#include <stddef.h>

/* Fills and returns `text`, without the last newline. It is empty if the file cannot be read. */
const char *file_text(char *text, size_t room, const char *path_format, ...)
    __attribute__((format(printf, 3, 4)));

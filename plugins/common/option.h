/* One of provider_config.options. */
#pragma once
#include <stdbool.h>

struct provider_option {
    char name[128]; /* in upper case */
    char value[256];
};

/* Splits "name = value". False if a part is missing or too long. */
bool option_parse(const char *text, struct provider_option *option);

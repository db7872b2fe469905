#include "usage.h"
#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

size_t count_entries(const char *folder)
{
    size_t count = 0;
    DIR *listing = opendir(folder);
    assert_non_null(listing);
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += entry->d_name[0] != '.';
    closedir(listing);
    return count;
}

static size_t count_mappings(void)
{
    size_t count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    assert_non_null(maps);
    for (int letter; (letter = getc_unlocked(maps)) != EOF;)
        count += letter == '\n';
    fclose(maps);
    return count;
}

static size_t resident_bytes(void)
{
    char line[256];
    malloc_trim(0); /* or the pools that a provider has freed would count */
    FILE *statm = fopen("/proc/self/statm", "re");
    assert_non_null(statm);
    assert_non_null(fgets(line, sizeof line, statm));
    fclose(statm);
    return strtoull(strchr(line, ' '), NULL, 10) * (size_t)getpagesize();
}

struct usage usage_now(void)
{
    return (struct usage){count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
                          SANITIZED ? 0 : count_mappings(), SANITIZED ? 0 : resident_bytes()};
}

/* libplugin_XFER.so, the file that NIXL loads. It checks NIXL's release, and then loads the back end.
 *
 * It is a file of its own because it is installed as a symbolic link among NIXL's plugins. The dynamic loader
 * would look for libxfer beside the link, whereas this file can look beside itself. */
#include "exports.h"
#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The releases that abi.h describes. Run test/compat/run on a new one before you raise this. */
#define KNOWN_MAJOR 1
#define NEWEST_MINOR 5

/* NIXL has no call that gives its release. It logs it, so the number follows this text in its library. */
static const char label[] = "NIXL version: ";

struct search {
    char release[32];
    bool unknown;
};

static bool is_known(const char *release)
{
    char *end;
    return strtol(release, &end, 10) == KNOWN_MAJOR && *end == '.' &&
           strtoul(end + 1, &end, 10) <= NEWEST_MINOR && *end == '.';
}

/* Looks at every copy of NIXL in the process, since any of them may be the caller. */
static int search_library(struct dl_phdr_info *library, size_t size, void *context)
{
    struct search *search = context;
    (void)size;
    if (!strstr(library->dlpi_name, "/libnixl_common"))
        return 0;
    search->release[0] = 0;
    for (int i = 0; i < library->dlpi_phnum && !search->release[0]; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || (segment->p_flags & (PF_R | PF_W)) != PF_R)
            continue;
        const char *start = (const char *)(library->dlpi_addr + segment->p_vaddr);
        const char *found = memmem(start, segment->p_filesz, label, sizeof label);
        if (!found)
            continue;
        found += sizeof label;
        snprintf(search->release, sizeof search->release, "%.*s", (int)(start + segment->p_filesz - found),
                 found);
    }
    search->unknown = !is_known(search->release);
    return search->unknown;
}

static bool host_is_known(void)
{
    struct search search = {.unknown = true};
    dl_iterate_phdr(search_library, &search);
    if (search.unknown)
        fprintf(stderr,
                "xfer: the XFER back end knows the binary layout of NIXL %d.0 to %d.%d, but this NIXL is %s. "
                "Install one of those, or a newer xfer, or run the program under python -m xfer.compat.\n",
                KNOWN_MAJOR, KNOWN_MAJOR, NEWEST_MINOR,
                search.release[0] ? search.release : "of an unknown release");
    return !search.unknown;
}

void *nixl_plugin_init(void)
{
    char own[PATH_MAX], path[PATH_MAX + 32];
    Dl_info info;
    if (!host_is_known() || !dladdr(label, &info) || !realpath(info.dli_fname, own))
        return NULL;
    snprintf(path, sizeof path, "%s/libxfer-nixl.so", dirname(own));
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    void *(*plugin)(void) = library ? (void *(*)(void))dlsym(library, "xfer_nixl_plugin") : NULL;
    if (plugin)
        return plugin();
    fprintf(stderr, "xfer: %s. Link to libplugin_XFER.so where it was installed; do not copy it.\n",
            dlerror());
    return NULL;
}

void nixl_plugin_fini(void)
{
}

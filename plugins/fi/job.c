#include "job.h"
#include "provider.h"
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

struct search {
    const char *prefix;
    char path[PATH_MAX];
};

static int visit_library(struct dl_phdr_info *library, size_t size, void *argument)
{
    struct search *search = argument;
    const char *slash = strrchr(library->dlpi_name, '/');
    (void)size;
    if (!slash || strncmp(slash + 1, search->prefix, strlen(search->prefix)) != 0)
        return 0;
    snprintf(search->path, sizeof search->path, "%s", library->dlpi_name);
    return 1;
}

/* Also looks in a loaded library whose name starts with `prefix`, since Python loads MPI with RTLD_LOCAL. */
static void *find_symbol(const char *prefix, const char *name)
{
    struct search search = {.prefix = prefix};
    void *symbol = dlsym(RTLD_DEFAULT, name);
    if (symbol || !dl_iterate_phdr(visit_library, &search))
        return symbol;
    void *library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
    if (library) {
        symbol = dlsym(library, name);
        dlclose(library);
    }
    return symbol;
}

bool mpi_is_open_mpi(void)
{
    return find_symbol("libopen-pal", "mca_base_var_get_value");
}

bool mpi_is_loaded(void)
{
    return find_symbol("libmpi", "PMPI_Init") || mpi_is_open_mpi();
}

/* Asks Open MPI itself, since the value may have come from one of its files and not from the environment. */
static const char *open_mpi_parameter(const char *name)
{
    int (*find)(const char *, int *) = find_symbol("libopen-pal", "mca_base_var_find_by_name");
    int (*get)(int, const void *, void *, void *) = find_symbol("libopen-pal", "mca_base_var_get_value");
    const char **value = NULL;
    int index;
    return find && get && find(name, &index) == 0 && get(index, &value, NULL, NULL) == 0 && value ? *value
                                                                                                  : NULL;
}

/* A list that starts with ^ names the providers to leave out. */
static bool is_listed(const char *list)
{
    if (!list || *list == '^')
        return false;
    for (size_t length; *(list += strspn(list, ", ")); list += length) {
        length = strcspn(list, ", ");
        if (length == strlen(PROVIDER_NAME) && strncasecmp(list, PROVIDER_NAME, length) == 0)
            return true;
    }
    return false;
}

bool job_asks_for_provider(void)
{
    return is_listed(getenv("FI_PROVIDER")) ||
           is_listed(open_mpi_parameter("opal_common_ofi_provider_include")) ||
           is_listed(getenv("OMPI_MCA_opal_common_ofi_provider_include"));
}

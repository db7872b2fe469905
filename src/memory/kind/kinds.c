#include "memory/kind/kinds.h"
#include "base/error.h"
#include "module/loader.h"

static const struct memory_kind *_Atomic drivers[MEMORY_KINDS];

int kind_load(xfer_memory kind)
{
    const struct module *module;
    const char *title = memory_kinds[kind].title;
    if (module_load(memory_kinds[kind].name, &module))
        return fail(-ENOTSUP, "there is no %s memory without xfer's %s module: %s", title, title,
                    xfer_error());
    const struct memory_kind *driver = (const struct memory_kind *)module;
    int status = driver->find_driver();
    if (!status)
        drivers[kind] = driver;
    return status;
}

const struct memory_kind *kind_driver(xfer_memory kind)
{
    return drivers[kind];
}

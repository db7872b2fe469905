/* The entry point that libfabric loads, and the fabric object, which has no state of its own. */
#include "provider.h"

ssize_t unsupported(void)
{
    return -FI_ENOSYS;
}

static int close_fabric(struct fid *fid)
{
    struct fabric *fabric = (struct fabric *)fid;
    if (fabric->users)
        return -FI_EBUSY;
    free(fabric);
    return 0;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
    static struct fi_ops fid_ops = FID_OPS(close_fabric, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_fabric ops = {.size = sizeof ops,
                                       .domain = domain_open,
                                       .passive_ep = UNSUPPORTED,
                                       .eq_open = events_open,
                                       .wait_open = UNSUPPORTED,
                                       .trywait = events_try_wait};
    if (strcmp(attr->name, PROVIDER_NAME) != 0)
        return -FI_ENODATA;
    struct fabric *fabric = calloc(1, sizeof *fabric);
    if (!fabric)
        return -FI_ENOMEM;
    fabric->fid = (struct fid_fabric){.fid = {FI_CLASS_FABRIC, context, &fid_ops}, .ops = &ops};
    *opened = &fabric->fid;
    return 0;
}

struct fi_provider provider = {
    .version = FI_VERSION(0, 1), .name = PROVIDER_NAME, .getinfo = info_get, .fabric = open_fabric};

/* libfabric holds its own lock here, so nothing may look for devices. */
FI_EXT_INI
{
    /* libfabric skips a provider whose version is below the one that the application asks for, even if the
     * application uses nothing newer. So report libfabric's own. */
    provider.fi_version = fi_version();
    fi_param_define(&provider, "progress_thread", FI_PARAM_BOOL,
                    "Move data on a thread while the application makes no calls (default: yes)");
    return &provider;
}

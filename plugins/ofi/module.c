/* The module's table, and libfabric's errors and log. */
#include "ofi.h"
#include <rdma/fi_ext.h>
#include <stdlib.h>
#include <string.h>

const struct module_services *ofi_services;

int ofi_errno(ssize_t status)
{
    switch (-status) {
    case FI_ECANCELED: /* what a lost connection gives; from a provider, -ECANCELED means an abort */
    case FI_ENOTCONN:
        return -ECONNRESET;
    case FI_EAGAIN: /* these are not failures to the core */
    case FI_EINPROGRESS:
        return -EIO;
    default:
        return -status < FI_ERRNO_OFFSET ? (int)status : -EIO;
    }
}

int ofi_fail(ssize_t status, const char *action)
{
    return ofi_services->fail(ofi_errno(status), "libfabric cannot %s: %s", action,
                              fi_strerror((int)-status));
}

static int log_enabled(const struct fi_provider *provider, enum fi_log_level level,
                       enum fi_log_subsys subsystem, uint64_t flags)
{
    (void)provider, (void)subsystem, (void)flags;
    return level == FI_LOG_WARN;
}

/* libfabric warns of routine things, such as each provider that finds no device. */
static void forward_log(const struct fi_provider *provider, enum fi_log_level level,
                        enum fi_log_subsys subsystem, const char *function, int line, const char *text)
{
    (void)level, (void)subsystem, (void)line;
    ofi_services->log(NULL, XFER_LOG_DEBUG, "libfabric: %s: %s: %.*s", provider->name, function,
                      (int)strcspn(text, "\n"), text);
}

/* From "1.17 net". The net provider became tcp in 1.18. */
static const char *protocol_of(const char *version)
{
    const char *name = version + strcspn(version, " ");
    return strcmp(name, " net") == 0 ? " tcp" : name;
}

/* efa and tcp agree on features as they connect, cxi has had one protocol, and on verbs the protocol is
 * xfer's own. RxM's releases claim one protocol too, but 1.17 and 2.6 never finish their first exchange. */
static bool can_talk(const char *version, const char *other)
{
    const char *protocol = protocol_of(version);
    return *protocol && strcmp(protocol, protocol_of(other)) == 0 && !strstr(protocol, "rxm");
}

static int start(const struct module_services *services)
{
    static struct fi_ops_log operations = {.enabled = log_enabled, .log = forward_log};
    static struct fid_logging logging = {.ops = &operations};
    ofi_services = services;
    if (!getenv("FI_LOG_LEVEL")) /* this fails, rightly, if the host has taken the log for itself */
        fi_import_log(FI_VERSION(1, 17), 0, &logging);
    return 0;
}

__attribute__((visibility("default"))) const struct provider xfer_module = {
    .module = {.abi = MODULE_ABI, .name = "ofi", .start = start},
    .devices = ofi_devices,
    .can_talk = can_talk,
    .open = ofi_open,
    .close = ofi_close,
    .progress = ofi_progress,
    .arm = ofi_arm,
    .connect = ofi_connect,
    .disconnect = ofi_disconnect,
    .native_handle = ofi_native_handle,
    .socket = ofi_socket,
    .send = ofi_send,
    .register_memory = ofi_register,
    .register_dmabuf = ofi_register_dmabuf,
    .deregister_memory = ofi_deregister,
    .export_key = ofi_export_key,
    .import_key = ofi_import_key,
    .release_key = ofi_release_key,
    .rma = ofi_rma,
    .abort_rma = ofi_abort_rma,
};

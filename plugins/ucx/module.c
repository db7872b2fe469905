/* The module's table, and UCX's errors. */
#include "ucx.h"

const struct module_services *ucx_services;

int ucx_errno(ucs_status_t status)
{
    switch (status) {
    case UCS_OK:
        return 0;
    case UCS_ERR_NO_MEMORY:
        return -ENOMEM;
    case UCS_ERR_INVALID_PARAM:
    case UCS_ERR_INVALID_ADDR:
        return -EINVAL;
    case UCS_ERR_NO_DEVICE:
        return -ENODEV;
    case UCS_ERR_UNSUPPORTED:
        return -ENOTSUP;
    case UCS_ERR_UNREACHABLE:
        return -EHOSTUNREACH;
    case UCS_ERR_CANCELED: /* one lost peer gives any of these */
    case UCS_ERR_CONNECTION_RESET:
    case UCS_ERR_NOT_CONNECTED:
    case UCS_ERR_ENDPOINT_TIMEOUT:
        return -ECONNRESET;
    default:
        return -EIO;
    }
}

int ucx_fail(ucs_status_t status, const char *action)
{
    return ucx_services->fail(ucx_errno(status), "UCX cannot %s: %s", action, ucs_status_string(status));
}

static int start(const struct module_services *services)
{
    ucx_services = services;
    ucx_start_log();
    return ucx_create_copied_datatype();
}

__attribute__((visibility("default"))) const struct provider xfer_module = {
    .module = {.abi = MODULE_ABI, .name = "ucx", .start = start},
    .devices = ucx_devices,
    .open = ucx_open,
    .close = ucx_close,
    .progress = ucx_progress,
    .arm = ucx_arm,
    .connect = ucx_connect,
    .disconnect = ucx_disconnect,
    .native_handle = ucx_native_handle,
    .socket = ucx_socket,
    .send = ucx_send,
    .send_with_tail = ucx_send_with_tail,
    .register_memory = ucx_register,
    .deregister_memory = ucx_deregister,
    .export_key = ucx_export_key,
    .import_key = ucx_import_key,
    .release_key = ucx_release_key,
    .rma = ucx_rma,
    .abort_rma = ucx_abort_rma,
};

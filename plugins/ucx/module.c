/* The module's table, and UCX's errors and log. */
#include "ucx.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucs/debug/log_def.h>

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

__attribute__((format(printf, 6, 0))) static ucs_log_func_rc_t
forward_log(const char *file, unsigned line, const char *function, ucs_log_level_t level,
            const ucs_log_component_config_t *component, const char *format, va_list arguments)
{
    (void)file, (void)line, (void)function, (void)component;
    if (level == UCS_LOG_LEVEL_FATAL || level == UCS_LOG_LEVEL_PRINT)
        return UCS_LOG_FUNC_RC_CONTINUE; /* the process's last words, or output that was asked for */

    char text[512];
    vsnprintf(text, sizeof text, format, arguments);
    ucx_services->log(NULL, level <= UCS_LOG_LEVEL_WARN ? XFER_LOG_WARN : XFER_LOG_DEBUG, "UCX: %s", text);
    return UCS_LOG_FUNC_RC_STOP;
}

static int start(const struct module_services *services)
{
    ucx_services = services;
    if (!getenv("UCX_LOG_LEVEL") && !getenv("UCX_LOG_FILE"))
        ucs_log_push_handler(forward_log);
    return 0;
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

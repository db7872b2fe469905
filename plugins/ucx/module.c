/* The module's table, and UCX's errors. */
#include "ucx.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define OLDEST_COMPATIBLE 14
#define RELEASES_APART_MAX 8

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

/* From "1.22". It is 0 for another major version. */
static long minor_of(const char *version)
{
    return strncmp(version, "1.", 2) == 0 ? strtol(version + 2, NULL, 10) : 0;
}

/* UCX tests its releases against those from 1.14 on. An address has four bits for the release, so it tells
 * them apart only while they are close. */
static bool can_talk(const char *version, const char *other)
{
    long older = MIN(minor_of(version), minor_of(other)), newer = MAX(minor_of(version), minor_of(other));
    return older >= OLDEST_COMPATIBLE && newer - older <= RELEASES_APART_MAX;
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
    .can_talk = can_talk,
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

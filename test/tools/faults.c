/* Wrappers that do what a broken transport might, as the variable FAULT says:
 *   short      the last byte of each message or put, piece of each batch or float of each sum is lost, and
 *              so is each add
 *   misplaced  the last piece comes from, or goes to, where the first does
 *   stray      a batch also writes one byte at the start of the destination, and a sum's last float changes
 */
#include "tools/perf/session.h"
#include <stdlib.h>
#include <string.h>

__typeof__(xfer_send) __real_xfer_send;
__typeof__(xfer_batch) __real_xfer_batch;
__typeof__(xfer_table_batch) __real_xfer_table_batch;
__typeof__(xfer_put) __real_xfer_put;
__typeof__(xfer_atomic) __real_xfer_atomic;
__typeof__(xfer_allreduce) __real_xfer_allreduce;

static bool fault_is(const char *name)
{
    const char *fault = getenv("FAULT");
    return fault && strcmp(fault, name) == 0;
}

int __wrap_xfer_send(xfer_peer *peer, uint64_t tag, const void *data, uint64_t length,
                     const xfer_options *options, xfer_request **request)
{
    return __real_xfer_send(peer, tag, data, length - (tag == TAG_DATA && fault_is("short")), options,
                            request);
}

int __wrap_xfer_batch(unsigned direction, const xfer_entry *entries, size_t count,
                      const xfer_options *options, xfer_request **request)
{
    xfer_entry *changed = calloc(count + 1, sizeof *changed);
    if (!changed)
        abort();
    memcpy(changed, entries, count * sizeof *changed);
    changed[count] = (xfer_entry){entries->local, 0, entries->remote, 0, 1};
    if (fault_is("misplaced"))
        changed[count - 1].remote_offset = entries->remote_offset;
    int status = __real_xfer_batch(direction, changed, count + fault_is("stray") - fault_is("short"), options,
                                   request);
    free(changed);
    return status;
}

int __wrap_xfer_table_batch(unsigned direction, xfer_table *local, const uint32_t *local_indices,
                            xfer_table *remote, const uint32_t *remote_indices, size_t count,
                            const xfer_options *options, xfer_request **request)
{
    return __real_xfer_table_batch(direction, local, local_indices, remote,
                                   fault_is("misplaced") ? NULL : remote_indices, count - fault_is("short"),
                                   options, request);
}

int __wrap_xfer_put(xfer_region *local, uint64_t local_offset, xfer_region *remote, uint64_t remote_offset,
                    uint64_t length, const xfer_options *options, xfer_request **request)
{
    return __real_xfer_put(local, local_offset, remote, remote_offset, length - fault_is("short"), options,
                           request);
}

int __wrap_xfer_atomic(xfer_region *remote, uint64_t offset, xfer_type type, xfer_op op, uint64_t operand,
                       uint64_t expected, const xfer_options *options, xfer_request **request)
{
    return __real_xfer_atomic(remote, offset, type, op, fault_is("short") ? 0 : operand, expected, options,
                              request);
}

int __wrap_xfer_allreduce(xfer_team *team, const void *in, void *out, uint64_t count, xfer_type type,
                          xfer_op op, int timeout_ms)
{
    bool is_data = type == XFER_FLOAT;
    int status =
        __real_xfer_allreduce(team, in, out, count - (is_data && fault_is("short")), type, op, timeout_ms);
    if (is_data && fault_is("stray"))
        ((float *)out)[count - 1]++;
    return status;
}

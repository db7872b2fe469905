/* Registered memory, and the keys to that of peers. */
#include "../common/gpu_context.h"
#include "../common/locked.h"
#include "ucx.h"
#include <stdlib.h>
#include <string.h>

/* UCX unpacks a key for one ep, so the bytes are kept for the ep that follows an abort. */
struct provider_key {
    ucp_rkey_h unpacked;
    struct list node; /* in remote->keys while it is unpacked */
    unsigned char bytes[];
};

static int map(struct provider_port *port, void *address, size_t length, unsigned rights, xfer_memory kind,
               struct provider_memory **registered)
{
    struct provider_memory *memory = malloc(sizeof *memory);
    if (!memory)
        return ucx_fail(UCS_ERR_NO_MEMORY, "register memory");

    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = address,
        .length = length,
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | (rights & PAGES_READ_ONLY ? 0 : UCP_MEM_MAP_PROT_LOCAL_WRITE) |
                (rights & XFER_READ ? UCP_MEM_MAP_PROT_REMOTE_READ : 0) |
                (rights & XFER_WRITE ? UCP_MEM_MAP_PROT_REMOTE_WRITE : 0),
        .memory_type = kind == XFER_MEMORY_CUDA   ? UCS_MEMORY_TYPE_CUDA
                       : kind == XFER_MEMORY_ROCM ? UCS_MEMORY_TYPE_ROCM
                                                  : UCS_MEMORY_TYPE_HOST,
    };
    ucx_begin_pinning();
    ucx_hush();
    ucs_status_t status = ucp_mem_map(port->context, &params, &memory->handle);
    ucx_unhush();
    ucx_end_pinning();
    if (status != UCS_OK) {
        free(memory);
        if (port->network->pins_memory && kind == XFER_MEMORY_HOST &&
            locked_check(ucx_services, locked_span(address, length), "a registration"))
            return -ENOMEM;
        return ucx_fail(status, "register memory");
    }
    memory->type = params.memory_type;
    memory->users = 1;
    *registered = memory;
    return 0;
}

int ucx_register(struct provider_port *port, void *address, size_t length, unsigned rights, xfer_memory kind,
                 struct provider_memory **registered)
{
    struct gpu_context context;
    /* UCX ignores `prot`, and registers all memory with a NIC for writing. */
    if (rights & PAGES_READ_ONLY && port->network->pins_memory)
        return ucx_services->fail(-ENOTSUP, "UCX cannot register read-only pages with a NIC");
    if (rights & PAGES_OF_A_MESSAGE) {
        if (locked_begin_message(ucx_services, address, length))
            return -ENOMEM;
        int status = map(port, address, length, rights, kind, registered);
        locked_end_message(address, length);
        return status;
    }
    if (kind == XFER_MEMORY_HOST || (kind == XFER_MEMORY_ROCM && port->gpu_routes.rocm))
        return map(port, address, length, rights, kind, registered);
    if (kind != XFER_MEMORY_CUDA || port->gpu_routes.cuda == GPU_UNREACHED ||
        !gpu_context_enter(address, &context))
        return ucx_services->fail(-ENOTSUP, "UCX cannot reach this GPU memory through this device");
    int status = port->gpu_routes.cuda == GPU_BY_PEER_MEMORY || context.has_dmabuf
                     ? map(port, address, length, rights, kind, registered)
                     : ucx_services->fail(-ENOTSUP, "UCX needs nvidia-peermem for a GPU that has no dma-buf");
    gpu_context_leave(&context);
    return status;
}

void ucx_deregister(struct provider_port *port, struct provider_memory *memory)
{
    if (--memory->users)
        return;
    ucp_mem_unmap(port->context, memory->handle);
    free(memory);
}

int ucx_export_key(struct provider_port *port, struct provider_memory *memory, void *bytes)
{
    void *packed;
    size_t length;
    ucs_status_t status = ucp_rkey_pack(port->context, memory->handle, &packed, &length);
    if (status != UCS_OK)
        return ucx_fail(status, "pack a key");
    if (length <= PROVIDER_KEY_MAX)
        memcpy(bytes, packed, length);
    ucp_rkey_buffer_release(packed);
    if (length > PROVIDER_KEY_MAX)
        return ucx_services->fail(-EOVERFLOW, "UCX's key has %zu bytes, and the limit is %d", length,
                                  PROVIDER_KEY_MAX);
    return (int)length;
}

int ucx_import_key(struct provider_endpoint *endpoint, const void *bytes, size_t length,
                   struct provider_key **imported)
{
    (void)endpoint;
    if (length == 0 || length > PROVIDER_KEY_MAX)
        return ucx_services->fail(-EINVAL, "a UCX key cannot have %zu bytes", length);
    struct provider_key *key = malloc(sizeof *key + length);
    if (!key)
        return ucx_fail(UCS_ERR_NO_MEMORY, "import a key");
    list_init(&key->node);
    memcpy(key->bytes, bytes, length);
    *imported = key;
    return 0;
}

int ucx_unpack_key(struct remote *remote, struct provider_key *key, ucp_rkey_h *rkey)
{
    if (!list_linked(&key->node)) {
        ucs_status_t status = ucp_ep_rkey_unpack(remote->rma_ep, key->bytes, &key->unpacked);
        if (status != UCS_OK)
            return ucx_fail(status, "unpack a key");
        list_append(&remote->keys, &key->node);
    }
    *rkey = key->unpacked;
    return 0;
}

static void forget(struct provider_key *key)
{
    if (list_linked(&key->node))
        ucp_rkey_destroy(key->unpacked);
    list_remove(&key->node);
}

void ucx_forget_keys(struct remote *remote)
{
    LIST_EACH (key, &remote->keys, struct provider_key, node)
        forget(key);
}

void ucx_release_key(struct provider_endpoint *endpoint, struct provider_key *key)
{
    (void)endpoint;
    forget(key);
    free(key);
}

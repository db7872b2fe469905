/* Whether a NIC can move GPU memory by itself. A context says only that it knows a kind, and then emulates
 * RMA with a blocking copy for each fragment, where xfer's staging overlaps them. */
#include "ucx.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REGISTERS_DMABUF UCS_BIT(10) /* UCT_MD_FLAG_REG_DMABUF, which the headers of 1.13 lack */

#define CUDA UCS_BIT(UCS_MEMORY_TYPE_CUDA)
#define ROCM UCS_BIT(UCS_MEMORY_TYPE_ROCM)

static uint64_t known_gpu_types(ucp_context_h context)
{
    ucp_context_attr_t about = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    return ucp_context_query(context, &about) == UCS_OK ? about.memory_types & (CUDA | ROCM) : 0;
}

/* The old protocols, which are the default before 1.16, copy a short put or get with the CPU. */
static bool has_new_protocols(const ucp_config_t *settings)
{
    char *listing = NULL;
    size_t length;
    FILE *stream = open_memstream(&listing, &length);
    if (!stream)
        return false;
    ucp_config_print(settings, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    bool has = !fclose(stream) && listing && !strstr(listing, "UCX_PROTO_ENABLE=n");
    free(listing);
    return has;
}

struct search {
    char device[UCT_DEVICE_NAME_MAX];
    uint64_t known;
    struct gpu_routes routes;
};

static bool ask_domain(const struct transport *transport, void *context)
{
    struct search *search = context;
    uct_md_attr_t about;
    if (strcmp(transport->resource->dev_name, search->device) != 0 ||
        uct_md_query(transport->domain, &about) != UCS_OK)
        return false;
    uint64_t registered = about.cap.reg_mem_types & search->known;
    if (registered & CUDA)
        search->routes.cuda = GPU_BY_PEER_MEMORY;
    else if (search->known & CUDA && about.cap.flags & REGISTERS_DMABUF)
        search->routes.cuda = GPU_BY_DMABUF;
    search->routes.rocm = registered & ROCM;
    return true;
}

struct gpu_routes ucx_gpu_routes(ucp_context_h context, const ucp_config_t *settings,
                                 const struct provider_device *device)
{
    struct search search = {.known = known_gpu_types(context)};
    if (device->fabric != FABRIC_TCP && search.known && has_new_protocols(settings) &&
        !ucx_device_name(device, search.device))
        ucx_find_transport(search.device, ask_domain, &search);
    return search.routes;
}

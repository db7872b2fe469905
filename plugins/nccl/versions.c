/* The tables that NCCL looks up, each a thin adapter over the one implementation. */
#include "comm.h"
#include "report.h"
#include <string.h>

static nccl_result init_v8(nccl_logger *logger)
{
    report_to(logger);
    return devices_discover(false);
}

static nccl_result init_v9(nccl_logger *logger)
{
    report_to(logger);
    return devices_discover(true);
}

static nccl_result init_v10(nccl_logger *logger, void *profiler)
{
    (void)profiler;
    return init_v9(logger);
}

static nccl_result init_v11(void **context, uint64_t id, void *config, nccl_logger *logger, void *profiler)
{
    (void)id, (void)config, (void)profiler;
    nccl_result result = init_v9(logger);
    return result ? result : context_open(context);
}

#define PROPERTIES_OF_V8(all)                                                                                \
    .name = (all).name, .pci_path = (all).pci_path, .guid = (all).guid,                                      \
    .pointer_kinds = (all).pointer_kinds, .registration_is_global = (all).registration_is_global,            \
    .speed_mbps = (all).speed_mbps, .port = (all).port, .latency_us = (all).latency_us,                      \
    .max_comms = (all).max_comms, .max_group = (all).max_group

static nccl_result properties_v8(int device, struct nccl_properties_v8 *properties)
{
    struct nccl_properties_v12 all;
    nccl_result result = device_describe(device, &all);
    if (!result)
        *properties = (struct nccl_properties_v8){PROPERTIES_OF_V8(all)};
    return result;
}

static nccl_result properties_v9(int device, struct nccl_properties_v9 *properties)
{
    struct nccl_properties_v12 all;
    nccl_result result = device_describe(device, &all);
    if (result)
        return result;
    *properties = (struct nccl_properties_v9){
        PROPERTIES_OF_V8(all), .force_flush = all.force_flush, .fusion.count = all.fusion.count,
        .max_message = all.max_message, .max_collective = all.max_collective};
    memcpy(properties->fusion.devices, all.fusion.devices, sizeof properties->fusion.devices);
    return NCCL_SUCCESS;
}

static nccl_result properties_v11(int device, struct nccl_properties_v11 *properties)
{
    properties->max_multi_request = 1;
    return properties_v9(device, &properties->v9);
}

static nccl_result listen_v8(int device, void *handle, void **listener)
{
    return comm_listen(NULL, device, handle, listener);
}

static nccl_result connect_v8(int device, void *handle, void **comm, void **offload)
{
    return comm_connect(NULL, device, handle, comm, offload);
}

static nccl_result connect_v10(int device, void *config, void *handle, void **comm, void **offload)
{
    (void)config;
    return comm_connect(NULL, device, handle, comm, offload);
}

static nccl_result send_v8(void *comm, void *data, int size, int tag, void *memory, void **request)
{
    return request_send(comm, data, (size_t)size, tag, memory, request);
}

static nccl_result send_v10(void *comm, void *data, size_t size, int tag, void *memory, void *profile,
                            void **request)
{
    (void)profile;
    return request_send(comm, data, size, tag, memory, request);
}

static nccl_result receive_v8(void *comm, int count, void **data, int *sizes, int *tags, void **memories,
                              void **request)
{
    size_t wide[GROUP_MAX] = {0};
    for (int i = 0; i < count && i < GROUP_MAX; i++)
        wide[i] = (size_t)sizes[i];
    return request_receive(comm, count, data, wide, tags, memories, request);
}

static nccl_result receive_v10(void *comm, int count, void **data, size_t *sizes, int *tags, void **memories,
                               void **profiles, void **request)
{
    (void)profiles;
    return request_receive(comm, count, data, sizes, tags, memories, request);
}

static nccl_result fuse_v9(int *device, struct nccl_fusion_v9 *fusion)
{
    if (fusion->count > NCCL_MAX_FUSED_V9)
        return report_error(NCCL_INVALID_USAGE, "cannot fuse %d devices", fusion->count);
    return devices_fuse(fusion->devices, fusion->count, device);
}

static nccl_result fuse_v12(int *device, struct nccl_fusion_v12 *fusion)
{
    return devices_fuse(fusion->devices, fusion->count, device);
}

#define IN_EVERY_VERSION                                                                                     \
    .name = "xfer", .devices = devices_count, .accept = comm_accept, .register_memory = memory_register,     \
    .deregister = memory_deregister, .register_dmabuf = memory_register_dmabuf, .flush = request_flush,      \
    .test = request_test, .close_send = comm_close, .close_receive = comm_close,                             \
    .close_listener = comm_close

const struct nccl_net_v8 ncclNetPlugin_v8 = {
    IN_EVERY_VERSION,      .init = init_v8, .properties = properties_v8, .listen = listen_v8,
    .connect = connect_v8, .send = send_v8, .receive = receive_v8,
};

const struct nccl_net_v9 ncclNetPlugin_v9 = {
    IN_EVERY_VERSION,      .init = init_v9,      .properties = properties_v9, .listen = listen_v8,
    .connect = connect_v8, .send = request_send, .receive = request_receive,  .fuse = fuse_v9,
};

const struct nccl_net_v10 ncclNetPlugin_v10 = {
    IN_EVERY_VERSION,       .init = init_v10, .properties = properties_v9, .listen = listen_v8,
    .connect = connect_v10, .send = send_v10, .receive = receive_v10,      .fuse = fuse_v9,
};

const struct nccl_net_v11 ncclNetPlugin_v11 = {
    IN_EVERY_VERSION,       .init = init_v11,        .properties = properties_v11,
    .listen = comm_listen,  .connect = comm_connect, .send = send_v10,
    .receive = receive_v10, .fuse = fuse_v9,         .finalize = context_close,
};

const struct nccl_net_v12 ncclNetPlugin_v12 = {
    IN_EVERY_VERSION,       .init = init_v11,        .properties = device_describe,
    .listen = comm_listen,  .connect = comm_connect, .send = send_v10,
    .receive = receive_v10, .fuse = fuse_v12,        .finalize = context_close,
};

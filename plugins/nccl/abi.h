/* The binary interface of NCCL's net plugins, versions 8 to 12. NCCL installs no header for it. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define NCCL_HANDLE_SIZE 128
#define NCCL_MAX_REQUESTS 32 /* receives of one comm */
#define NCCL_MAX_FUSED_V9 4
#define NCCL_MAX_FUSED 8
/* In *request on entry to irecv: the GPU polls the buffer, and does not wait for the request. */
#define NCCL_POLLED_RECEIVE ((void *)1)

typedef enum {
    NCCL_SUCCESS,
    NCCL_SYSTEM_ERROR = 2,
    NCCL_INVALID_ARGUMENT = 4,
    NCCL_INVALID_USAGE,
    NCCL_REMOTE_ERROR,
} nccl_result;

enum { NCCL_POINTER_HOST = 1, NCCL_POINTER_CUDA = 2, NCCL_POINTER_DMABUF = 4 };
enum { NCCL_LOG_WARN = 2, NCCL_LOG_INFO };
enum { NCCL_SUBSYSTEM_INIT = 0x1, NCCL_SUBSYSTEM_NET = 0x10 };

typedef void nccl_logger(int level, unsigned long subsystems, const char *file, int line, const char *format,
                         ...);

struct nccl_fusion_v9 {
    int count, devices[NCCL_MAX_FUSED_V9];
};

struct nccl_fusion_v12 {
    int count, devices[NCCL_MAX_FUSED];
};

#define NCCL_PROPERTIES_IDENTITY                                                                             \
    const char *name, *pci_path;                                                                             \
    uint64_t guid;                                                                                           \
    int pointer_kinds, registration_is_global

#define NCCL_PROPERTIES_LINK                                                                                 \
    int speed_mbps, port;                                                                                    \
    float latency_us;                                                                                        \
    int max_comms, max_group, offload_type, offload_version

struct nccl_properties_v8 {
    NCCL_PROPERTIES_IDENTITY;
    NCCL_PROPERTIES_LINK;
};

/* Version 10 has the same. */
struct nccl_properties_v9 {
    NCCL_PROPERTIES_IDENTITY;
    int force_flush;
    NCCL_PROPERTIES_LINK;
    struct nccl_fusion_v9 fusion;
    size_t max_message, max_collective;
};

struct nccl_properties_v11 {
    struct nccl_properties_v9 v9;
    int max_multi_request;
};

struct nccl_properties_v12 {
    NCCL_PROPERTIES_IDENTITY;
    int force_flush;
    NCCL_PROPERTIES_LINK;
    struct nccl_fusion_v12 fusion;
    size_t max_message, max_collective;
    int max_multi_request;
    int16_t rail, plane;
};

/* The two groups of members that are the same in every version. `offload` is for plugins that the GPU
 * drives. */
#define NCCL_NET_ACCEPT_TO_DEREGISTER                                                                        \
    nccl_result (*accept)(void *listener, void **comm, void **offload);                                      \
    nccl_result (*register_memory)(void *comm, void *data, size_t size, int kind, void **memory);            \
    nccl_result (*register_dmabuf)(void *comm, void *data, size_t size, int kind, uint64_t offset, int fd,   \
                                   void **memory);                                                           \
    nccl_result (*deregister)(void *comm, void *memory)

#define NCCL_NET_FLUSH_TO_CONSUMED                                                                           \
    nccl_result (*flush)(void *comm, int count, void **data, int *sizes, void **memories, void **request);   \
    nccl_result (*test)(void *request, int *done, int *sizes);                                               \
    nccl_result (*close_send)(void *comm);                                                                   \
    nccl_result (*close_receive)(void *comm);                                                                \
    nccl_result (*close_listener)(void *listener);                                                           \
    nccl_result (*offload_memory)(void *comm, void *memory, void **offloaded);                               \
    nccl_result (*receive_consumed)(void *comm, int count, void *request)

/* Since version 10. */
#define NCCL_NET_PROFILED_POSTS                                                                              \
    nccl_result (*send)(void *comm, void *data, size_t size, int tag, void *memory, void *profile,           \
                        void **request);                                                                     \
    nccl_result (*receive)(void *comm, int count, void **data, size_t *sizes, int *tags, void **memories,    \
                           void **profiles, void **request)

struct nccl_net_v8 {
    const char *name;
    nccl_result (*init)(nccl_logger *logger);
    nccl_result (*devices)(int *count);
    nccl_result (*properties)(int device, struct nccl_properties_v8 *properties);
    nccl_result (*listen)(int device, void *handle, void **listener);
    nccl_result (*connect)(int device, void *handle, void **comm, void **offload);
    NCCL_NET_ACCEPT_TO_DEREGISTER;
    nccl_result (*send)(void *comm, void *data, int size, int tag, void *memory, void **request);
    nccl_result (*receive)(void *comm, int count, void **data, int *sizes, int *tags, void **memories,
                           void **request);
    NCCL_NET_FLUSH_TO_CONSUMED;
};

struct nccl_net_v9 {
    const char *name;
    nccl_result (*init)(nccl_logger *logger);
    nccl_result (*devices)(int *count);
    nccl_result (*properties)(int device, struct nccl_properties_v9 *properties);
    nccl_result (*listen)(int device, void *handle, void **listener);
    nccl_result (*connect)(int device, void *handle, void **comm, void **offload);
    NCCL_NET_ACCEPT_TO_DEREGISTER;
    nccl_result (*send)(void *comm, void *data, size_t size, int tag, void *memory, void **request);
    nccl_result (*receive)(void *comm, int count, void **data, size_t *sizes, int *tags, void **memories,
                           void **request);
    NCCL_NET_FLUSH_TO_CONSUMED;
    nccl_result (*fuse)(int *device, struct nccl_fusion_v9 *fusion);
};

struct nccl_net_v10 {
    const char *name;
    nccl_result (*init)(nccl_logger *logger, void *profiler);
    nccl_result (*devices)(int *count);
    nccl_result (*properties)(int device, struct nccl_properties_v9 *properties);
    nccl_result (*listen)(int device, void *handle, void **listener);
    nccl_result (*connect)(int device, void *config, void *handle, void **comm, void **offload);
    NCCL_NET_ACCEPT_TO_DEREGISTER;
    NCCL_NET_PROFILED_POSTS;
    NCCL_NET_FLUSH_TO_CONSUMED;
    nccl_result (*fuse)(int *device, struct nccl_fusion_v9 *fusion);
};

#define NCCL_NET_WITH_CONTEXTS(properties_type, fusion_type)                                                 \
    const char *name;                                                                                        \
    nccl_result (*init)(void **context, uint64_t id, void *config, nccl_logger *logger, void *profiler);     \
    nccl_result (*devices)(int *count);                                                                      \
    nccl_result (*properties)(int device, properties_type *properties);                                      \
    nccl_result (*listen)(void *context, int device, void *handle, void **listener);                         \
    nccl_result (*connect)(void *context, int device, void *handle, void **comm, void **offload);            \
    NCCL_NET_ACCEPT_TO_DEREGISTER;                                                                           \
    NCCL_NET_PROFILED_POSTS;                                                                                 \
    NCCL_NET_FLUSH_TO_CONSUMED;                                                                              \
    nccl_result (*fuse)(int *device, fusion_type *fusion);                                                   \
    nccl_result (*finalize)(void *context);                                                                  \
    nccl_result (*set_attributes)(void *context, void *attributes)

struct nccl_net_v11 {
    NCCL_NET_WITH_CONTEXTS(struct nccl_properties_v11, struct nccl_fusion_v9);
};

struct nccl_net_v12 {
    NCCL_NET_WITH_CONTEXTS(struct nccl_properties_v12, struct nccl_fusion_v12);
};

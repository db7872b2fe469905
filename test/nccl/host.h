/* NCCL's side of the plugin interface, for any version. It shares no declaration with the plugin: functions
 * are found by their position in the table, and properties by their offset. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OLDEST_VERSION 8
#define NEWEST_VERSION 12
#define HANDLE_SIZE 128
#define OPTIONAL_COMPLETION ((void *)1)

enum { RESULT_SYSTEM = 2, RESULT_ARGUMENT = 4, RESULT_USAGE, RESULT_REMOTE };
enum { POINTER_HOST = 1, POINTER_CUDA = 2, POINTER_DMABUF = 4 };

struct host {
    void *library;
    void *const *table;
    int version;
    void *context;
};

/* Fields that the version lacks are 0. */
struct properties {
    const char *name, *pci_path;
    uint64_t guid, max_message, max_collective;
    int pointer_kinds, global, force_flush, speed, port, max_comms, max_group, offload_type, offload_version;
    float latency;
    int member_count, members[8], max_multi_request;
    int16_t rail, plane;
    bool overran; /* the plugin wrote past the version's struct */
};

/* Opens NCCL_NET_PLUGIN, as a path or as the suffix of a library's name. Returns an error's text, or NULL. */
const char *host_load(struct host *host, int version);
void host_unload(struct host *host);
const char *host_name(const struct host *host);
/* How many lines the plugin has logged at that level, with this in them. */
int host_logged(bool warning, const char *part);
void host_forget_log(void);

/* These return the plugin's result. */
int host_init(struct host *host);
int host_finalize(struct host *host);
int host_devices(const struct host *host, int *count);
int host_properties(const struct host *host, int device, struct properties *properties);
int host_fuse(const struct host *host, const int *members, int count, int *device);
int host_listen(const struct host *host, int device, void *handle, void **listener);
int host_connect(const struct host *host, int device, void *handle, void **comm, void **offload);
int host_accept(const struct host *host, void *listener, void **comm, void **offload);
int host_register(const struct host *host, void *comm, void *data, size_t size, int kind, void **memory);
int host_register_dmabuf(const struct host *host, void *comm, void *data, size_t size, uint64_t offset,
                         int fd, void **memory);
int host_deregister(const struct host *host, void *comm, void *memory);
int host_send(const struct host *host, void *comm, void *data, size_t size, int tag, void *memory,
              void **request);
int host_receive(const struct host *host, void *comm, int count, void **data, size_t *sizes, int *tags,
                 void **memories, void **request);
int host_flush(const struct host *host, void *comm, int count, void **data, int *sizes, void **memories,
               void **request);
int host_test(const struct host *host, void *request, int *done, int *sizes);
int host_close_send(const struct host *host, void *comm);
int host_close_receive(const struct host *host, void *comm);
int host_close_listener(const struct host *host, void *listener);

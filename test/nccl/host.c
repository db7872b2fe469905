#include "nccl/host.h"
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LEVEL_WARN 2
#define UNSET_BYTE 0x5c

enum slot {
    NAME,
    INIT,
    DEVICES,
    PROPERTIES,
    LISTEN,
    CONNECT,
    ACCEPT,
    REGISTER,
    REGISTER_DMABUF,
    DEREGISTER,
    SEND,
    RECEIVE,
    FLUSH,
    TEST,
    CLOSE_SEND,
    CLOSE_RECEIVE,
    CLOSE_LISTENER,
    FUSE = 19,
    FINALIZE,
};

/* FUNCTION(slot, the types of its parameters) */
#define FUNCTION(slot, ...) ((int (*)(__VA_ARGS__))host->table[slot])

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char logs[2][1 << 16];
static int traffic_class = -1;

static void logger(int level, unsigned long subsystems, const char *file, int line, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    (void)subsystems, (void)file, (void)line;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (level == LEVEL_WARN || getenv("NCCL_DEBUG"))
        fprintf(stderr, "    %s\n", text);
    pthread_mutex_lock(&log_lock);
    char *log = logs[level == LEVEL_WARN];
    size_t used = strlen(log);
    snprintf(log + used, sizeof *logs - used, "%s\n", text);
    pthread_mutex_unlock(&log_lock);
}

int host_logged(bool warning, const char *part)
{
    int count = 0;
    pthread_mutex_lock(&log_lock);
    for (const char *at = logs[warning]; (at = strstr(at, part)); at++)
        count++;
    pthread_mutex_unlock(&log_lock);
    return count;
}

void host_forget_log(void)
{
    pthread_mutex_lock(&log_lock);
    logs[0][0] = logs[1][0] = '\0';
    pthread_mutex_unlock(&log_lock);
}

const char *host_load(struct host *host, int version)
{
    const char *setting = getenv("NCCL_NET_PLUGIN");
    char name[PATH_MAX];
    setting = setting ? setting : BUILT_PLUGIN;
    snprintf(name, sizeof name, strchr(setting, '/') ? "%s" : "libnccl-net-%s.so", setting);
    *host = (struct host){.library = dlopen(name, RTLD_NOW | RTLD_LOCAL), .version = version};
    snprintf(name, sizeof name, "ncclNetPlugin_v%d", version);
    return host->library && (host->table = dlsym(host->library, name)) ? NULL : dlerror();
}

void host_unload(struct host *host)
{
    dlclose(host->library);
}

const char *host_name(const struct host *host)
{
    return host->table[NAME];
}

int host_init(struct host *host)
{
    if (host->version < 10)
        return FUNCTION(INIT, void *)(logger);
    if (host->version == 10)
        return FUNCTION(INIT, void *, void *)(logger, NULL);
    return FUNCTION(INIT, void **, uint64_t, void *, void *, void *)(&host->context, 1, &traffic_class,
                                                                     logger, NULL);
}

int host_finalize(struct host *host)
{
    return host->version < 11 ? 0 : FUNCTION(FINALIZE, void *)(host->context);
}

int host_devices(const struct host *host, int *count)
{
    return FUNCTION(DEVICES, int *)(count);
}

int host_properties(const struct host *host, int device, struct properties *properties)
{
    static const size_t sizes[] = {[8] = 64, [9] = 104, [10] = 104, [11] = 112, [12] = 128};
    _Alignas(8) unsigned char bytes[256];
    int version = host->version, link = version == 8 ? 32 : 36, limits = version == 12 ? 104 : 88;
    memset(bytes, UNSET_BYTE, sizeof bytes);
    int result = FUNCTION(PROPERTIES, int, void *)(device, bytes);
    *properties = (struct properties){0};
    for (size_t i = sizes[version]; i < sizeof bytes; i++)
        properties->overran |= bytes[i] != UNSET_BYTE;
#define READ(field, since, offset)                                                                           \
    memcpy(&properties->field, bytes + (offset), version >= (since) ? sizeof properties->field : 0)
    READ(name, 8, 0);
    READ(pci_path, 8, 8);
    READ(guid, 8, 16);
    READ(pointer_kinds, 8, 24);
    READ(global, 8, 28);
    READ(force_flush, 9, 32);
    READ(speed, 8, link);
    READ(port, 8, link + 4);
    READ(latency, 8, link + 8);
    READ(max_comms, 8, link + 12);
    READ(max_group, 8, link + 16);
    READ(offload_type, 8, link + 20);
    READ(offload_version, 8, link + 24);
    READ(member_count, 9, 64);
    for (int i = 0; i < 8; i++)
        READ(members[i], i < 4 ? 9 : 12, 68 + 4 * i);
    READ(max_message, 9, limits);
    READ(max_collective, 9, limits + 8);
    READ(max_multi_request, 11, limits + 16);
    READ(rail, 12, 124);
    READ(plane, 12, 126);
    return result;
}

int host_fuse(const struct host *host, const int *members, int count, int *device)
{
    int fusion[9] = {count};
    memcpy(fusion + 1, members, (size_t)count * sizeof *members);
    return FUNCTION(FUSE, int *, void *)(device, fusion);
}

int host_listen(const struct host *host, int device, void *handle, void **listener)
{
    if (host->version < 11)
        return FUNCTION(LISTEN, int, void *, void **)(device, handle, listener);
    return FUNCTION(LISTEN, void *, int, void *, void **)(host->context, device, handle, listener);
}

int host_connect(const struct host *host, int device, void *handle, void **comm, void **offload)
{
    if (host->version < 10)
        return FUNCTION(CONNECT, int, void *, void **, void **)(device, handle, comm, offload);
    if (host->version == 10)
        return FUNCTION(CONNECT, int, void *, void *, void **, void **)(device, &traffic_class, handle, comm,
                                                                        offload);
    return FUNCTION(CONNECT, void *, int, void *, void **, void **)(host->context, device, handle, comm,
                                                                    offload);
}

int host_accept(const struct host *host, void *listener, void **comm, void **offload)
{
    return FUNCTION(ACCEPT, void *, void **, void **)(listener, comm, offload);
}

int host_register(const struct host *host, void *comm, void *data, size_t size, int kind, void **memory)
{
    return FUNCTION(REGISTER, void *, void *, size_t, int, void **)(comm, data, size, kind, memory);
}

int host_register_dmabuf(const struct host *host, void *comm, void *data, size_t size, uint64_t offset,
                         int fd, void **memory)
{
    return FUNCTION(REGISTER_DMABUF, void *, void *, size_t, int, uint64_t, int,
                    void **)(comm, data, size, POINTER_CUDA, offset, fd, memory);
}

int host_deregister(const struct host *host, void *comm, void *memory)
{
    return FUNCTION(DEREGISTER, void *, void *)(comm, memory);
}

int host_send(const struct host *host, void *comm, void *data, size_t size, int tag, void *memory,
              void **request)
{
    if (host->version == 8)
        return FUNCTION(SEND, void *, void *, int, int, void *, void **)(comm, data, (int)size, tag, memory,
                                                                         request);
    if (host->version == 9)
        return FUNCTION(SEND, void *, void *, size_t, int, void *, void **)(comm, data, size, tag, memory,
                                                                            request);
    return FUNCTION(SEND, void *, void *, size_t, int, void *, void *, void **)(comm, data, size, tag, memory,
                                                                                NULL, request);
}

int host_receive(const struct host *host, void *comm, int count, void **data, size_t *sizes, int *tags,
                 void **memories, void **request)
{
    int narrow[64];
    for (int i = 0; host->version == 8 && i < count; i++)
        narrow[i] = (int)sizes[i];
    if (host->version < 10)
        return FUNCTION(RECEIVE, void *, int, void **, void *, int *, void **, void **)(
            comm, count, data, host->version == 8 ? (void *)narrow : sizes, tags, memories, request);
    return FUNCTION(RECEIVE, void *, int, void **, size_t *, int *, void **, void **,
                    void **)(comm, count, data, sizes, tags, memories, NULL, request);
}

int host_flush(const struct host *host, void *comm, int count, void **data, int *sizes, void **memories,
               void **request)
{
    return FUNCTION(FLUSH, void *, int, void **, int *, void **, void **)(comm, count, data, sizes, memories,
                                                                          request);
}

int host_test(const struct host *host, void *request, int *done, int *sizes)
{
    return FUNCTION(TEST, void *, int *, int *)(request, done, sizes);
}

int host_close_send(const struct host *host, void *comm)
{
    return FUNCTION(CLOSE_SEND, void *)(comm);
}

int host_close_receive(const struct host *host, void *comm)
{
    return FUNCTION(CLOSE_RECEIVE, void *)(comm);
}

int host_close_listener(const struct host *host, void *listener)
{
    return FUNCTION(CLOSE_LISTENER, void *)(listener);
}

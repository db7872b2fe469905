#include "unit/provider_rig.h"
#include <dirent.h>
#include <dlfcn.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FLOOD_MAX 256

char rig_error[512];

__attribute__((format(printf, 2, 3))) static int keep_error(int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rig_error, sizeof rig_error, format, arguments);
    va_end(arguments);
    return status;
}

static const char *kept_error(void)
{
    return rig_error;
}

__attribute__((format(printf, 3, 4))) static void show_warning(const struct log *log, xfer_log_level level,
                                                               const char *format, ...)
{
    (void)log;
    if (level > XFER_LOG_WARN)
        return;
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

const struct provider *rig_load(enum variant variant)
{
    static const struct module_services services = {
        .fail = keep_error, .error = kept_error, .log = show_warning};
    static const struct provider *loaded[2];
    bool ucx = variant == VARIANT_UCX;
#ifndef HAVE_UCX
    if (ucx)
        test_skip("the ucx module was not built");
#endif
#ifndef HAVE_LIBFABRIC
    if (!ucx)
        test_skip("the ofi module was not built");
#endif
    if (!loaded[ucx]) {
        void *module = dlopen(ucx ? MODULE_FOLDER "/xfer-ucx.so" : MODULE_FOLDER "/xfer-ofi.so", RTLD_NOW);
        if (!module)
            fail_at(HERE, "%s", dlerror());
        loaded[ucx] = dlsym(module, MODULE_SYMBOL);
        assert_non_null(loaded[ucx]);
        assert_int_equal(loaded[ucx]->module.abi, MODULE_ABI);
        assert_int_equal(loaded[ucx]->module.start(&services), 0);
    }
    return loaded[ucx];
}

static void received(void *owner, const void *data, size_t length)
{
    assert_pattern(data, length, length, 0);
    ((struct rig *)owner)->received++;
}

static void endpoint_failed(void *owner, const char *reason)
{
    assert_true(*reason);
    ((struct rig *)owner)->failures++;
}

static enum fabric fabric_of(const struct provider *provider, const char *name)
{
    struct provider_device devices[64];
    int count = testing_rdma() ? provider->devices(devices, COUNT_OF(devices)) : 0;
    for (int i = 0; i < count; i++)
        if (strcmp(devices[i].name, name) == 0)
            return devices[i].fabric;
    return FABRIC_TCP;
}

int rig_try_open(struct rig *rig, enum variant variant, const char *device, const char *option)
{
    *rig = (struct rig){.variant = variant, .provider = rig_load(variant), .options = {option}};
    rig->config = (struct provider_config){.device.fabric = fabric_of(rig->provider, device),
                                           .ip = "127.0.0.1",
                                           .options = rig->options,
                                           .owner = rig,
                                           .received = received,
                                           .endpoint_failed = endpoint_failed};
    snprintf(rig->config.device.name, sizeof rig->config.device.name, "%s", device);
    return rig->provider->open(&rig->config, &rig->traits, &rig->port);
}

void rig_open(struct rig *rig, enum variant variant)
{
    if (rig_try_open(rig, variant, "lo", variant == VARIANT_RXM ? "provider=tcp;ofi_rxm" : NULL))
        fail_at(HERE, "%s", rig_error);
}

struct provider_endpoint *rig_connect(struct rig *rig, const struct provider_traits *other)
{
    struct provider_endpoint *endpoint;
    if (rig->provider->connect(rig->port, other->address, other->address_length, rig, &endpoint))
        fail_at(HERE, "%s", rig_error);
    return endpoint;
}

struct provider_memory *rig_register(struct rig *rig, void *data, size_t length)
{
    struct provider_memory *memory;
    if (rig->provider->register_memory(rig->port, data, length, XFER_READ | XFER_WRITE, XFER_MEMORY_HOST,
                                       &memory))
        fail_at(HERE, "%s", rig_error);
    return memory;
}

void rig_step(struct rig *rig, int fd, int limit_ms)
{
    if (rig->provider->progress(rig->port))
        return;
    int status = rig->provider->arm(rig->port);
    if (status == -EAGAIN)
        return;
    struct pollfd fds[] = {{status ? -1 : rig->traits.fd, POLLIN, 0}, {fd, POLLIN, 0}};
    if (poll(fds, 2, status ? 1 : limit_ms) == 0 && !status && limit_ms == PATIENCE_MS)
        fail_at(HERE, "the port never woke");
}

void rig_run_for(struct rig *rig, int milliseconds)
{
    for (int64_t end = now_ms() + milliseconds, now; (now = now_ms()) < end;)
        rig_step(rig, -1, (int)(end - now));
}

static void ended(struct provider_op *op, int status)
{
    struct job *job = (struct job *)op;
    assert_int_equal(job->status, -EINPROGRESS);
    job->status = status;
}

static void post(struct rig *rig, int (*call)(struct provider_endpoint *, struct provider_op *),
                 struct provider_endpoint *endpoint, struct job *job)
{
    job->op.ended = ended;
    while ((job->status = call(endpoint, &job->op)) == -EAGAIN)
        rig_step(rig, -1, 1);
}

static struct provider_op packet_of(size_t length)
{
    /* Packets in flight together have one length, so they can share their bytes. */
    static unsigned char data[LARGE_PACKET];
    static size_t filled;
    if (filled != length)
        pattern_fill(data, length, length, 0);
    filled = length;
    return (struct provider_op){.data = data, .length = length};
}

void rig_send(struct rig *rig, struct provider_endpoint *endpoint, struct job *job, size_t length)
{
    job->op = packet_of(length);
    post(rig, rig->provider->send, endpoint, job);
}

void rig_send_next(struct rig *rig, struct provider_endpoint *endpoint, struct job *job, size_t length)
{
    job->op = packet_of(length);
    job->op.previous_arrived = true;
    post(rig, rig->provider->send, endpoint, job);
}

int rig_send_with_tail(struct rig *rig, struct provider_endpoint *endpoint, struct job *job,
                       size_t tail_length)
{
    static unsigned char data[LARGE_PACKET], tail[LARGE_PACKET];
    size_t before = LARGE_PACKET - tail_length;
    pattern_fill(data, before, LARGE_PACKET, 0);
    pattern_fill(tail, tail_length, LARGE_PACKET, before);
    job->op = (struct provider_op){.data = data, .length = LARGE_PACKET, .ended = ended};
    job->status = rig->provider->send_with_tail(endpoint, &job->op, (struct iovec){tail, tail_length});
    buffer_blank(tail, tail_length);
    return job->status;
}

void rig_rma(struct rig *rig, struct peer *peer, struct job *job, struct provider_op op)
{
    job->op = op;
    job->op.key = peer->key;
    job->op.remote_address += peer->region;
    post(rig, rig->provider->rma, peer->endpoint, job);
}

void rig_send_and_wait(struct rig *rig, struct provider_endpoint *endpoint, size_t length)
{
    struct job job;
    rig_send(rig, endpoint, &job, length);
    rig_run_until(rig, job.status != -EINPROGRESS);
    assert_int_equal(job.status, 0);
}

bool all_ended(const struct job *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (jobs[i].status == -EINPROGRESS)
            return false;
    return true;
}

uint64_t count_fds(void)
{
    uint64_t count = 0;
    DIR *folder = opendir("/proc/self/fd");
    assert_non_null(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

void rig_run_until_told(struct rig *rig, struct process *other)
{
    while (poll(&(struct pollfd){other->fd, POLLIN, 0}, 1, 0) != 1)
        rig_step(rig, other->fd, PATIENCE_MS - 1);
}

static uint64_t hear_while_running(struct rig *rig, struct process *other)
{
    rig_run_until_told(rig, other);
    return hear_number(other);
}

void rig_introduce(struct rig *rig, struct process *other, void *region, struct provider_memory *memory)
{
    unsigned char key[PROVIDER_KEY_MAX] = {0};
    tell(other, &rig->traits, sizeof rig->traits);
    tell_number(other, (uintptr_t)region);
    tell_number(other, (uint64_t)rig->provider->export_key(rig->port, memory, key));
    tell(other, key, sizeof key);
}

struct server {
    struct rig rig;
    struct provider_traits parent;
    struct provider_endpoint *endpoint;
    unsigned char *region;
    struct job flood[FLOOD_MAX];
};

static uint64_t obey(struct server *server, enum order order, uint64_t argument)
{
    struct rig *rig = &server->rig;
    if (order == ORDER_RECONNECT && server->endpoint) {
        rig->provider->disconnect(server->endpoint);
        server->endpoint = NULL;
    }
    if (!server->endpoint && (order == ORDER_SEND || order == ORDER_SEND_LATE || order == ORDER_FLOOD))
        server->endpoint = rig_connect(rig, &server->parent);

    if (order == ORDER_AWAIT)
        rig_run_until(rig, rig->received >= argument);
    if (order == ORDER_SEND_LATE)
        sleep_ms(100);
    if (order == ORDER_SEND || order == ORDER_SEND_LATE)
        rig_send_and_wait(rig, server->endpoint, argument);
    for (uint64_t i = 0; order == ORDER_FLOOD && i < argument && i < FLOOD_MAX; i++)
        rig_send(rig, server->endpoint, &server->flood[i], LARGE_PACKET);
    if (order == ORDER_CHECK)
        assert_pattern(server->region, REGION_SIZE, argument, 0);
    return order == ORDER_COUNT_FDS ? count_fds() : rig->received;
}

static void serve(struct process *parent)
{
    static struct server server;
    struct rig *rig = &server.rig;
    rig_open(rig, (enum variant)hear_number(parent));
    hear(parent, &server.parent, sizeof server.parent);
    server.region = buffer_patterned(REGION_SIZE, REGION_SEED);
    struct provider_memory *memory = rig_register(rig, server.region, REGION_SIZE);
    rig_introduce(rig, parent, server.region, memory);

    for (enum order order; (order = (enum order)hear_while_running(rig, parent)) != ORDER_QUIT;)
        tell_number(parent, obey(&server, order, hear_number(parent)));
    if (server.endpoint)
        rig->provider->disconnect(server.endpoint);
    rig->provider->deregister_memory(rig->port, memory);
    rig->provider->close(rig->port);
}

void peer_start(struct rig *rig, struct peer *peer)
{
    struct process *child = child_start(serve);
    tell_number(child, rig->variant);
    tell(child, &rig->traits, sizeof rig->traits);
    peer_hear_of(rig, peer, child);
}

void peer_hear_of(struct rig *rig, struct peer *peer, struct process *process)
{
    peer->process = process;
    hear(peer->process, &peer->traits, sizeof peer->traits);
    assert_string_equal(peer->traits.version, rig->traits.version);
    peer->region = hear_number(peer->process);
    uint64_t length = hear_number(peer->process);
    assert_in_range(length, 1, PROVIDER_KEY_MAX);
    unsigned char key[PROVIDER_KEY_MAX];
    hear(peer->process, key, sizeof key);
    peer->endpoint = rig_connect(rig, &peer->traits);
    assert_int_equal(rig->provider->import_key(peer->endpoint, key, length, &peer->key), 0);
}

void peer_order(struct peer *peer, enum order order, uint64_t argument)
{
    tell(peer->process, (uint64_t[]){order, argument}, 2 * sizeof(uint64_t));
}

uint64_t peer_answer(struct rig *rig, struct peer *peer)
{
    return hear_while_running(rig, peer->process);
}

uint64_t peer_ask(struct rig *rig, struct peer *peer, enum order order, uint64_t argument)
{
    peer_order(peer, order, argument);
    return peer_answer(rig, peer);
}

void peer_disconnect(struct rig *rig, struct peer *peer)
{
    if (peer->key)
        rig->provider->release_key(peer->endpoint, peer->key);
    peer->key = NULL;
    rig->provider->disconnect(peer->endpoint);
}

void peer_finish(struct rig *rig, struct peer *peer)
{
    peer_disconnect(rig, peer);
    tell_number(peer->process, ORDER_QUIT);
    child_finish(peer->process);
}

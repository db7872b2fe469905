#include "nccl/rig.h"
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct host host_open(int version)
{
    struct host host;
    const char *error = host_load(&host, version);
    if (error)
        fail_at(HERE, "%s", error);
    host_forget_log();
    assert_ok(host_init(&host));
    return host;
}

void host_close(struct host *host)
{
    assert_ok(host_finalize(host));
    host_unload(host);
}

void pause_polling(int64_t since_ms)
{
    if (now_ms() - since_ms > 3 * PATIENCE_MS)
        fail_at(HERE, "the plugin never finished");
    usleep(20);
}

static void *connect_to(struct host *host, int device, struct process *other)
{
    /* NCCL's handles lie at any alignment. */
    char bytes[1 + HANDLE_SIZE];
    void *comm, *offload = STALE;
    hear(other, bytes + 1, HANDLE_SIZE);
    for (int64_t start = now_ms();; pause_polling(start)) {
        comm = STALE;
        assert_ok(host_connect(host, device, bytes + 1, &comm, &offload));
        assert_ptr_not_equal(comm, STALE);
        assert_ptr_equal(offload, STALE);
        if (comm)
            return comm;
    }
}

static void *accept_from(struct host *host, int device, struct process *other)
{
    unsigned char handle[HANDLE_SIZE + 1];
    void *listener, *comm;
    memset(handle, 0xff, sizeof handle);
    assert_ok(host_listen(host, device, handle, &listener));
    assert_int_equal(handle[HANDLE_SIZE], 0xff);
    tell(other, handle, HANDLE_SIZE);
    for (int64_t start = now_ms();; pause_polling(start)) {
        comm = STALE;
        assert_ok(host_accept(host, listener, &comm, NULL));
        assert_ptr_not_equal(comm, STALE);
        if (comm)
            break;
    }
    assert_ok(host_close_listener(host, listener));
    return comm;
}

int pointer_kind(void)
{
    return buffer_memory() != XFER_MEMORY_HOST ? POINTER_CUDA : POINTER_HOST;
}

bool sends_are_writes(void)
{
    return testing_native_network() || strcmp(tested_rma(), "native") == 0;
}

bool nic_reaches_gpu(void)
{
    return getenv("TEST_STAND_IN_NIC");
}

void end_register(struct end *end, size_t size)
{
    end->buffer = buffer_new(size);
    assert_ok(host_register(end->host, end->comm, end->buffer, size, pointer_kind(), &end->memory));
}

void end_register_host(struct end *end, void *data, size_t size)
{
    end->buffer = data;
    end->borrowed = true;
    assert_ok(host_register(end->host, end->comm, data, size, POINTER_HOST, &end->memory));
}

struct end end_open(struct host *host, int device, struct process *other, bool sends, size_t size)
{
    struct end end = {.host = host, .other = other, .sends = sends};
    end.comm = (sends ? connect_to : accept_from)(host, device, other);
    if (size)
        end_register(&end, size);
    return end;
}

void end_close(struct end *end)
{
    if (end->buffer) {
        assert_ok(host_deregister(end->host, end->comm, end->memory));
        if (!end->borrowed)
            buffer_free(end->buffer);
    }
    if (end->comm)
        assert_ok((end->sends ? host_close_send : host_close_receive)(end->host, end->comm));
    end->comm = end->buffer = NULL;
}

void *try_send(struct end *end, size_t offset, size_t size, int tag)
{
    void *request = STALE;
    assert_ok(host_send(end->host, end->comm, end->buffer + offset, size, tag, end->memory, &request));
    assert_ptr_not_equal(request, STALE);
    return request;
}

void *try_receive(struct end *end, size_t offset, size_t size, int tag)
{
    void *request = STALE, *data = end->buffer + offset;
    assert_ok(host_receive(end->host, end->comm, 1, &data, &size, &tag, &end->memory, &request));
    assert_ptr_not_equal(request, STALE);
    return request;
}

void *post(struct end *end, size_t offset, size_t size, int tag)
{
    void *request = (end->sends ? try_send : try_receive)(end, offset, size, tag);
    assert_non_null(request);
    return request;
}

bool is_done(struct end *end, void *request, int *sizes)
{
    int done = -1;
    assert_ok(host_test(end->host, request, &done, sizes));
    assert_in_range(done, 0, 1);
    return done;
}

int outcome(struct end *end, void *request, int *sizes)
{
    for (int64_t start = now_ms();; pause_polling(start)) {
        int done = -1, result = host_test(end->host, request, &done, sizes);
        assert_in_range(done, 0, !result);
        if (done || result)
            return result;
    }
}

size_t finish(struct end *end, void *request)
{
    int sizes[2] = {-1, -1};
    assert_ok(outcome(end, request, sizes));
    assert_int_equal(sizes[1], -1);
    return (size_t)sizes[0];
}

void move(struct end *end, size_t size, uint64_t seed)
{
    if (end->sends)
        pattern_fill(end->buffer, size, seed, 0);
    assert_int_equal(finish(end, post(end, 0, size, 0)), size);
    assert_pattern(end->buffer, size, seed, 0);
}

void run_both_ends(struct process *other, bool sends, size_t size, void (*body)(struct end *end))
{
    /* Keeps the library loaded, which saves finding the devices for each version. */
    struct host keeper = host_open(NEWEST_VERSION);
    EACH_VERSION (version) {
        struct host host = host_open(version);
        struct end end = end_open(&host, 0, other, sends, size);
        body(&end);
        end_close(&end);
        host_close(&host);
        assert_soon(count_xfer_threads() == 0);
    }
    host_close(&keeper);
}

int count_fds(void)
{
    glob_t found;
    assert_int_equal(glob("/proc/self/fd/*", 0, NULL, &found), 0);
    int count = (int)found.gl_pathc;
    globfree(&found);
    return count;
}

int count_xfer_threads(void)
{
    glob_t found;
    int count = 0;
    assert_int_equal(glob("/proc/self/task/*/comm", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char name[32];
        FILE *file = fopen(found.gl_pathv[i], "re");
        count += file && fgets(name, sizeof name, file) && strncmp(name, "xfer-", 5) == 0;
        if (file)
            fclose(file);
    }
    globfree(&found);
    return count;
}

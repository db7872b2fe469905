#include "session.h"
#include "gpu.h"
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define PASSES_PER_CLOCK_READ 1024
#define NAP_MS 10
#define ABORT_MS 500

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

int milliseconds(double seconds)
{
    return (int)(seconds * 1e3) + 1;
}

struct session *session_open(xfer_agent *agent, xfer_peer *peer, bool drives, double timeout)
{
    struct session *session = malloc(sizeof *session);
    if (!session) {
        xfer_peer_close(peer, XFER_ABORT, ABORT_MS);
        set_cause("out of memory");
        return NULL;
    }
    *session = (struct session){agent, peer, drives, timeout, .post.size = sizeof session->post};
    return session;
}

static int allocate_pool(struct session *session)
{
    const struct plan *plan = &session->plan;
    uint64_t page = sysconf(_SC_PAGESIZE), installed = sysconf(_SC_PHYS_PAGES) * page;
    xfer_access access = {sizeof access,
                          .memory = session->memory == MEMORY_CUDA ? XFER_MEMORY_CUDA : XFER_MEMORY_HOST};
    void *pool;
    /* The kernel would promise it, and kill a process later. */
    if (plan->pool > installed)
        return fail("a pool of %" PRIu64 " bytes is more than this host's memory", plan->pool);
    if (session->memory != MEMORY_USER) {
        if (checked(xfer_allocate(session->agent, plan->pool, &access, &pool, &session->local)))
            return -1;
        session->pool = pool;
        return 0;
    }
    if (posix_memalign(&pool, page, plan->pool))
        return fail("out of memory for a pool of %" PRIu64 " bytes", plan->pool);
    session->pool = pool;
    return checked(xfer_register(session->agent, pool, plan->pool, NULL, &session->local));
}

int session_adopt_plan(struct session *session)
{
    session->memory = session->drives ? session->plan.memory : session->plan.server_memory;
    if (plan_check(&session->plan) || allocate_pool(session))
        return -1;
    session->image = session->memory == MEMORY_CUDA ? malloc(session->plan.pool) : session->pool;
    if (!session->image)
        return fail("out of memory for a copy of the pool");
    session->post.flags = session->plan.cancellable ? 0 : XFER_UNCANCELLABLE;
    return 0;
}

int session_close(struct session *session, int status)
{
    int timeout_ms = status ? ABORT_MS : milliseconds(session->timeout);
    xfer_set_handler(session->agent, ACTIVE_CHANNEL, NULL, NULL);
    xfer_set_allocator(session->agent, XFER_MEMORY_HOST, NULL, NULL);
    xfer_set_allocator(session->agent, XFER_MEMORY_CUDA, NULL, NULL);
    if (session->local_table)
        xfer_table_close(session->local_table);
    if (session->remote_table)
        xfer_table_close(session->remote_table);
    if (session->remote)
        xfer_region_close(session->remote, timeout_ms);
    int closed = xfer_peer_close(session->peer, status ? XFER_ABORT : 0, timeout_ms);
    if (closed != -EBUSY && session->local)
        closed = xfer_region_close(session->local, timeout_ms);
    /* A stopped peer may yet write to the session's memory, so that can never be reused. */
    if (closed == -EBUSY)
        return status ? status : checked(closed);
    if (session->memory == MEMORY_USER)
        free(session->pool);
    if (session->memory == MEMORY_CUDA)
        free(session->image);
    free(session->requests);
    free(session->driver_slots);
    free(session->server_slots);
    free(session->entries);
    free(session);
    return status;
}

int session_store(struct session *session, uint64_t length)
{
    return session->memory == MEMORY_CUDA ? gpu_copy(session->pool, session->pool, session->image, length)
                                          : 0;
}

int session_load(struct session *session, uint64_t length)
{
    return session->memory == MEMORY_CUDA ? gpu_copy(session->pool, session->image, session->pool, length)
                                          : 0;
}

int session_keep_waiting(struct session *session, struct patience *patience)
{
    if (!session->plan.one_cpu && ++patience->passes % PASSES_PER_CLOCK_READ)
        return 0;
    if (patience->deadline == 0)
        patience->deadline = now() + session->timeout;
    else if (now() > patience->deadline)
        return fail("no progress for %g s; see --timeout", session->timeout);
    return 0;
}

int session_wait(struct session *session, xfer_request *request, xfer_result *result)
{
    struct patience patience = {0};
    int status, nap_ms = session->plan.one_cpu ? NAP_MS : 0;
    while ((status = xfer_wait(request, nap_ms, result)) == -EINPROGRESS) {
        if (session_keep_waiting(session, &patience)) {
            xfer_release(request);
            return -1;
        }
    }
    return checked(status);
}

int session_tell(struct session *session, const void *data, size_t length)
{
    xfer_request *request;
    if (checked(xfer_send(session->peer, TAG_CONTROL, data, length, NULL, &request)))
        return -1;
    return session_wait(session, request, NULL);
}

int session_hear(struct session *session, void *data, size_t length)
{
    static const xfer_options exact = {sizeof exact, .flags = XFER_EXACT_LENGTH};
    xfer_request *request;
    if (checked(xfer_recv(session->agent, session->peer, TAG_CONTROL, XFER_EXACT_TAG, data, length, &exact,
                          &request)))
        return -1;
    return session_wait(session, request, NULL);
}

void session_note_mismatch(struct session *session, const char *what, uint64_t index, uint64_t byte)
{
    if (!*session->mismatch)
        snprintf(session->mismatch, sizeof session->mismatch, "byte %" PRIu64 " of %s %" PRIu64 " is wrong",
                 byte, what, index);
}

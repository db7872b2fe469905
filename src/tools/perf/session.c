#include "session.h"
#include "gpu.h"
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define PASSES_PER_CLOCK_READ 1024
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

struct session *session_open(xfer_agent *agent, xfer_peer *peer, const xfer_config *config, bool drives,
                             double timeout)
{
    struct session *session = malloc(sizeof *session);
    if (!session) {
        xfer_peer_close(peer, XFER_ABORT, ABORT_MS);
        set_cause("out of memory");
        return NULL;
    }
    *session = (struct session){agent,
                                peer,
                                config,
                                .member = {sizeof session->member, .rank = !drives, .ranks = 2},
                                .drives = drives,
                                .timeout = timeout,
                                .post.size = sizeof session->post};
    return session;
}

struct session *session_open_on_team(xfer_team *team, double timeout)
{
    xfer_team_info member = {.size = sizeof member};
    struct session *session = NULL;
    xfer_peer *peer;
    if (checked(xfer_team_query(team, &member)) == 0 &&
        checked(xfer_team_peer(team, !member.rank, &peer)) == 0)
        session = session_open(member.agent, peer, NULL, !member.rank, timeout);
    if (!session) {
        xfer_team_close(team, XFER_ABORT, 0);
        return NULL;
    }
    session->team = team;
    session->member = member;
    return session;
}

static bool is_launched(const struct session *session)
{
    return session->agent == session->member.agent;
}

static int allocate_pool(struct session *session)
{
    const struct plan *plan = &session->plan;
    uint64_t page = sysconf(_SC_PAGESIZE), installed = sysconf(_SC_PHYS_PAGES) * page;
    xfer_access access = {sizeof access, .memory = kind_of(session->memory)};
    void *pool;
    /* The kernel would overcommit such a pool, and kill a process later. */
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
    session->image = is_on_gpu(session->memory) ? malloc(session->plan.pool) : session->pool;
    if (!session->image)
        return fail("out of memory for a copy of the pool");
    session->post.flags = session->plan.cancellable ? 0 : XFER_UNCANCELLABLE;
    return 0;
}

/* Returns -EBUSY if the other side may still reach the session's memory. */
static int leave_peer(struct session *session, unsigned flags, int timeout_ms)
{
    xfer_set_handler(session->agent, ACTIVE_CHANNEL, NULL, NULL);
    for (xfer_memory kind = XFER_MEMORY_HOST; kind <= XFER_MEMORY_ROCM; kind++)
        xfer_set_allocator(session->agent, kind, NULL, NULL);
    if (session->local_table)
        xfer_table_close(session->local_table);
    if (session->remote_table)
        xfer_table_close(session->remote_table);
    if (session->remote)
        xfer_region_close(session->remote, timeout_ms);
    if (session->remote_word)
        xfer_region_close(session->remote_word, timeout_ms);
    int closed = xfer_peer_close(session->peer, flags, timeout_ms);
    if (closed != -EBUSY && session->word)
        closed = xfer_region_close(session->word, timeout_ms);
    if (closed != -EBUSY && session->local)
        closed = xfer_region_close(session->local, timeout_ms);
    return closed;
}

int session_close(struct session *session, int status)
{
    int timeout_ms = status ? ABORT_MS : milliseconds(session->timeout);
    /* Closing a launcher's team also closes the agent, with the session's peer and regions. */
    int closed = session->team ? xfer_team_close(session->team, 0, timeout_ms) : 0;
    status = status ? status : checked(closed);
    if (closed != -EBUSY && !is_launched(session))
        closed = leave_peer(session, status ? XFER_ABORT : 0, timeout_ms);
    /* A stopped peer may yet write to the session's memory, so that can never be reused. */
    if (closed == -EBUSY)
        return status ? status : checked(closed);
    if (session->memory == MEMORY_USER)
        free(session->pool);
    if (is_on_gpu(session->memory))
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
    return is_on_gpu(session->memory)
               ? gpu_copy(kind_of(session->memory), session->pool, session->pool, session->image, length)
               : 0;
}

int session_load(struct session *session, uint64_t length)
{
    return is_on_gpu(session->memory)
               ? gpu_copy(kind_of(session->memory), session->pool, session->image, session->pool, length)
               : 0;
}

int session_keep_waiting(struct session *session, struct watchdog *watchdog)
{
    if (!session->plan.one_cpu && ++watchdog->passes % PASSES_PER_CLOCK_READ)
        return 0;
    if (watchdog->deadline == 0)
        watchdog->deadline = now() + session->timeout;
    else if (now() > watchdog->deadline)
        return fail("no progress for %g s; see --timeout", session->timeout);
    return 0;
}

int session_wait(struct session *session, xfer_request *request, xfer_result *result)
{
    struct watchdog watchdog = {0};
    int status, nap_ms = session_nap_ms(session);
    while ((status = xfer_wait(request, nap_ms, result)) == -EINPROGRESS) {
        if (session_keep_waiting(session, &watchdog)) {
            xfer_release(request);
            return -1;
        }
    }
    return checked(status);
}

int session_send(struct session *session, const void *data, size_t length)
{
    xfer_request *request;
    if (checked(xfer_send(session->peer, TAG_CONTROL, data, length, NULL, &request)))
        return -1;
    return session_wait(session, request, NULL);
}

int session_receive(struct session *session, void *data, size_t length)
{
    static const xfer_options exact = {sizeof exact, .flags = XFER_EXACT_LENGTH};
    xfer_request *request;
    if (checked(xfer_recv(session->agent, session->peer, TAG_CONTROL, XFER_EXACT_TAG, data, length, &exact,
                          &request)))
        return -1;
    return session_wait(session, request, NULL);
}

int session_swap(struct session *session, size_t length)
{
    if (session->drives && session_send(session, session->swapped[0], length))
        return -1;
    if (session_receive(session, session->swapped[1], length))
        return -1;
    return session->drives ? 0 : session_send(session, session->swapped[0], length);
}

static int broadcast(struct session *session, void *data, size_t length, int root)
{
    return checked(xfer_broadcast(session->team, data, length, root, milliseconds(session->timeout)));
}

int session_broadcast(struct session *session, void *data, size_t length)
{
    if (session->member.ranks > 2)
        return broadcast(session, data, length, 0);
    return session->drives ? session_send(session, data, length) : session_receive(session, data, length);
}

int session_pass_reply(struct session *session)
{
    struct reply *reply = &session->reply;
    if (session->member.ranks == 2)
        return session->drives ? session_receive(session, reply, sizeof *reply)
                               : session_send(session, reply, sizeof *reply);
    uint64_t severity = *reply->failure ? 2 : *reply->mismatch ? 1 : 0;
    uint64_t worst = severity << 32 | (uint32_t)session->member.rank;
    if (checked(xfer_allreduce(session->team, &worst, &worst, 1, XFER_UINT64, XFER_MAX,
                               milliseconds(session->timeout))))
        return -1;
    return broadcast(session, reply, sizeof *reply, (int)(uint32_t)worst);
}

void session_note_mismatch(struct session *session, const char *what, uint64_t index, uint64_t byte)
{
    if (!*session->mismatch)
        snprintf(session->mismatch, sizeof session->mismatch, "byte %" PRIu64 " of %s %" PRIu64 " is wrong",
                 byte, what, index);
}

/* Ranks and a first exchange from PMIx, which mpirun and srun serve. */
#include "base/clock.h"
#include "module/launcher.h"
#include <errno.h>
#include <pmix.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct module_services *core;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t joined_by;
static pmix_proc_t self;
static int job_size;
static unsigned exchanges;

/* Static, since a fence cannot be cancelled, and may end long after its caller has given up. */
static struct {
    pmix_info_t collect;
    sem_t ended;
    _Atomic pmix_status_t status;
    atomic_bool pending;
} fence;

static int start(const struct module_services *services)
{
    core = services;
    sem_init(&fence.ended, 0, 0);
    return 0;
}

static int fail_in(const char *call, pmix_status_t status)
{
    return core->fail(-ECOMM, "%s failed: %s", call, PMIx_Error_string(status));
}

/* Runs at exit, because mpirun treats an exit without PMIx_Finalize as a crash. It cannot run sooner: a
 * second team, or MPI, may still need PMIx, which counts its users but does not reliably start twice. */
static void leave(void)
{
    if (joined_by == getpid() && !fence.pending)
        PMIx_Finalize(NULL, 0);
}

static int read_job_size(void)
{
    pmix_proc_t job = self;
    pmix_value_t *value;
    job.rank = PMIX_RANK_WILDCARD;
    pmix_status_t status = PMIx_Get(&job, PMIX_JOB_SIZE, NULL, 0, &value);
    if (status != PMIX_SUCCESS)
        return fail_in("PMIx_Get of the job's size", status);
    bool sound =
        value->type == PMIX_UINT32 && value->data.uint32 > self.rank && value->data.uint32 <= RANKS_MAX;
    job_size = sound ? (int)value->data.uint32 : 0;
    PMIX_VALUE_RELEASE(value);
    return sound ? 0 : core->fail(-ECOMM, "PMIx gives no job size that fits rank %u", self.rank);
}

static int connect_to_launcher(void)
{
    /* PMIx's thread inherits the mask, and must not take the program's signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pmix_status_t status = PMIx_Init(&self, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (status != PMIX_SUCCESS)
        return fail_in("PMIX_RANK is set, but PMIx_Init", status);
    joined_by = getpid();
    return atexit(leave) ? core->fail(-ENOMEM, "out of memory") : 0;
}

static int join(int *rank, int *ranks)
{
    if (joined_by && joined_by != getpid())
        return core->fail(-ECHILD, "the launcher knows only the parent of this forked process");
    pthread_mutex_lock(&lock);
    int status = joined_by ? 0 : connect_to_launcher();
    if (!status && !job_size)
        status = read_job_size();
    *rank = (int)self.rank;
    *ranks = job_size;
    pthread_mutex_unlock(&lock);
    return status;
}

static void fence_ended(pmix_status_t status, void *unused)
{
    (void)unused;
    fence.status = status;
    sem_post(&fence.ended);
}

/* Uses our own timeout, because a launcher may ignore PMIx's, which also counts only whole seconds. */
static int wait_for_all(uint64_t deadline)
{
    struct timespec until = clock_timespec(deadline);
    fence.collect = (pmix_info_t){.key = PMIX_COLLECT_DATA, .value = {.type = PMIX_BOOL, .data.flag = true}};
    pmix_status_t status = PMIx_Fence_nb(NULL, 0, &fence.collect, 1, fence_ended, NULL);
    if (status != PMIX_SUCCESS)
        return status == PMIX_OPERATION_SUCCEEDED ? 0 : fail_in("PMIx_Fence_nb", status);
    fence.pending = true;
    while (deadline == NEVER ? sem_wait(&fence.ended) : sem_clockwait(&fence.ended, CLOCK_MONOTONIC, &until))
        if (errno != EINTR)
            return core->fail(-ETIMEDOUT, "not all of the job's %d processes opened the team in time",
                              job_size);
    fence.pending = false;
    return fence.status == PMIX_SUCCESS ? 0 : fail_in("the PMIx fence", fence.status);
}

static int fetch(int rank, const char *key, void *into, size_t length)
{
    pmix_proc_t member = self;
    pmix_value_t *value;
    member.rank = (pmix_rank_t)rank;
    pmix_status_t status = PMIx_Get(&member, key, NULL, 0, &value);
    if (status != PMIX_SUCCESS)
        return fail_in("PMIx_Get of a member's address", status);
    bool sound = value->type == PMIX_BYTE_OBJECT && value->data.bo.size == length;
    if (sound)
        memcpy(into, value->data.bo.bytes, length);
    PMIX_VALUE_RELEASE(value);
    return sound ? 0 : core->fail(-EPROTO, "rank %d has another release of xfer", rank);
}

static int exchange(const void *mine, char *all, size_t length, uint64_t deadline)
{
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {(char *)mine, length}};
    pmix_key_t key;
    if (fence.pending)
        return core->fail(-ETIMEDOUT, "an earlier team timed out as it opened, and PMIx still waits for it");
    /* Use a new key each time, since PMIx caches the values that it has fetched. */
    snprintf(key, sizeof key, "xfer.team.%u", exchanges++);
    pmix_status_t put = PMIx_Put(PMIX_GLOBAL, key, &value);
    if (put != PMIX_SUCCESS || (put = PMIx_Commit()) != PMIX_SUCCESS)
        return fail_in("PMIx_Put", put);
    int status = wait_for_all(deadline);
    for (int rank = 0; !status && rank < job_size; rank++)
        status = fetch(rank, key, all + (size_t)rank * length, length);
    return status;
}

static int allgather(const void *mine, void *all, size_t length, uint64_t deadline)
{
    pthread_mutex_lock(&lock);
    int status = exchange(mine, all, length, deadline);
    pthread_mutex_unlock(&lock);
    return status;
}

const struct launcher_module xfer_module = {{MODULE_ABI, "pmix", start}, join, allgather};

/* On one host the owner copies slices of a long transfer, and may be stopped at any point of that. */
#include "work.h"
#include <signal.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum moment { NO_MOMENT, BEFORE_THE_CALL, AFTER_THE_CALL };
enum ending { BY_ITSELF, BY_CANCEL, BY_CLOSE, ENDINGS };

static atomic_int stop_at;

static void pass(enum moment moment)
{
    if (atomic_compare_exchange_strong(&stop_at, &(int){moment}, NO_MOMENT))
        raise(SIGSTOP);
}

static ssize_t copy_by_kernel(long call, pid_t pid, const struct iovec *local, unsigned long local_count,
                              const struct iovec *remote, unsigned long remote_count)
{
    pass(BEFORE_THE_CALL);
    ssize_t copied = syscall(call, pid, local, local_count, remote, remote_count, 0UL);
    int error = errno;
    pass(AFTER_THE_CALL);
    errno = error;
    return copied;
}

/* These replace the C library's. */
ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
                         const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
    (void)flags;
    return copy_by_kernel(SYS_process_vm_readv, pid, local, local_count, remote, remote_count);
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
                          const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
    (void)flags;
    return copy_by_kernel(SYS_process_vm_writev, pid, local, local_count, remote, remote_count);
}

static int64_t stop_in_next_copy(struct end *end, struct process *parent, int64_t moment)
{
    (void)end, (void)parent;
    stop_at = (int)moment;
    return 0;
}

static int64_t check_area(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    end_synchronise(end);
    assert_pattern(end->data, end->setup.length, AREA_SEED, 0);
    return 0;
}

static bool has_stopped(const struct process *child)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)child->pid, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid;
}

/* The agent is manual, so after one pass the owner has its slices, and all the time that it needs. */
static void stop_the_helper(enum work work, enum moment moment, enum ending ending)
{
    struct duo duo = {end_open((struct setup){.agent_flags = XFER_MANUAL}), other_start((struct setup){0})};
    struct end *end = &duo.end;
    end_dial(end, &duo.other.card);
    assert_ok(work_try(end, work, PATIENCE_MS));
    assert_ok(work_try(end, WORK_GATHER, PATIENCE_MS)); /* after the owner's answers to all earlier offers */
    errand_run(&duo.other, stop_in_next_copy, moment);
    if (work == WORK_GET)
        buffer_blank(end->data, end->setup.length);
    xfer_request *request = work_post(end, work, NULL);
    xfer_progress(end->agent, 0);
    assert_soon(has_stopped(duo.other.process));

    if (ending == BY_CANCEL)
        assert_ok(xfer_cancel(request));
    if (ending == BY_CLOSE)
        assert_ok(xfer_peer_close(end->peer, XFER_ABORT, PATIENCE_MS));
    assert_ends(request, ending == BY_ITSELF ? 0 : -ECANCELED);
    if (ending == BY_ITSELF)
        assert_pattern(end->data, end->setup.length, AREA_SEED, 0);
    buffer_blank(end->data, end->setup.length);
    child_thaw(duo.other.process);
    errand_run(&duo.other, check_area, 0);
    assert_blank(end->data, end->setup.length);
    end_close(end);
    other_finish(&duo.other);
}

TEST(a_transfer_ends_and_its_buffer_is_safe_wherever_its_helper_is_stopped)
{
    for (enum ending ending = 0; ending < ENDINGS; ending++) {
        for (enum moment moment = BEFORE_THE_CALL; moment <= AFTER_THE_CALL; moment++) {
            stop_the_helper(WORK_GET, moment, ending);
            stop_the_helper(WORK_PUT, moment, ending);
        }
    }
}

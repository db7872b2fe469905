/* Containers that keep two processes of one host out of each other's memory. */
#include "namespaces.h"
#include "work.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static void deny(unsigned call, unsigned cause)
{
    struct sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | cause),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    assert_return_code(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), errno);
    assert_return_code(
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(steps), steps}), errno);
}

static void serve_without_copies(struct process *parent)
{
    deny(SYS_process_vm_readv, EPERM);
    deny(SYS_process_vm_writev, EPERM);
    other_serve(parent);
}

/* As under an old kernel, or a profile older than these calls. */
static void serve_without_pidfds(struct process *parent)
{
    deny(SYS_pidfd_open, ENOSYS);
    deny(SYS_process_vm_readv, ENOSYS);
    deny(SYS_process_vm_writev, ENOSYS);
    other_serve(parent);
}

static void serve_in_pid_namespace(struct process *parent)
{
    enter_namespaces(CLONE_NEWPID);
    other_serve(parent);
}

static int64_t expect_fallback(struct end *end, struct process *parent, int64_t is_hidden)
{
    (void)parent;
    work_all(end);
    bool maps = end->setup.allocated && !is_hidden;
    assert_string_equal(assert_done(work_post(end, WORK_GET, NULL)).method, maps ? "mapped" : "ring");
    assert_true(maps || was_warned(is_hidden ? "another PID namespace" : "cannot use process_vm_readv"));
    return 0;
}

static void work_both_ways_and_kill(child_main *serve, struct setup setup)
{
    struct duo duo = {end_open(setup), other_adopt(child_start(serve), setup)};
    struct stream stream;
    end_dial(&duo.end, &duo.other.card);
    other_dial(&duo.other, &duo.end);
    /* Several times, so that the confined side is asked to help if that is allowed. */
    for (int round = 0; round < 4; round++)
        work_all(&duo.end);
    errand_run(&duo.other, expect_fallback, serve == serve_in_pid_namespace);

    struct end target = end_beside(&duo.end);
    other_dial(&duo.other, &target);
    other_stream(&duo.other, WORK_PUT);
    stream_start(&stream, &duo.end, WORK_GET);
    int64_t deadline = other_kill(&duo.other);
    assert_status(stream_join(&stream), -ECONNRESET);
    assert_in_range(stream.ended_at, 0, deadline);
    child_kill(duo.other.process);
    end_close(&duo.end);
    area_free(&target);
}

TEST(with_cross_process_copies_denied_it_falls_back_and_says_so)
{
    EACH_SETUP (setup)
        work_both_ways_and_kill(serve_without_copies, setup);
}

TEST(without_pidfds_a_death_is_still_seen)
{
    EACH_SETUP (setup)
        work_both_ways_and_kill(serve_without_pidfds, setup);
}

TEST(in_another_pid_namespace_it_falls_back_and_says_so)
{
    require_namespaces(CLONE_NEWPID);
    EACH_SETUP (setup)
        work_both_ways_and_kill(serve_in_pid_namespace, setup);
}

#include "support/child.h"
#include "support/buffer.h"
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHILD_OPTION "--child"
#define CHANNEL_FD 3
#define CHILDREN_MAX 256

static struct process children[CHILDREN_MAX];

/* The program loads at another address each time, but its functions stay the same distance apart. */
static uintptr_t anchor(void)
{
    return (uintptr_t)child_dispatch;
}

struct process *child_start(child_main *run)
{
    struct process *child = children;
    while (child->pid)
        assert_true(++child < children + CHILDREN_MAX);

    int ends[2];
    char distance[32], parent[32];
    char *arguments[] = {program_invocation_name, CHILD_OPTION, distance, parent, NULL};
    posix_spawn_file_actions_t actions;
    snprintf(distance, sizeof distance, "%" PRIuPTR, (uintptr_t)run - anchor());
    snprintf(parent, sizeof parent, "%d", getpid());
    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), errno);
    assert_int_equal(posix_spawn_file_actions_init(&actions), 0);
    assert_int_equal(posix_spawn_file_actions_adddup2(&actions, ends[1], CHANNEL_FD), 0);
    assert_int_equal(posix_spawn(&child->pid, "/proc/self/exe", &actions, NULL, arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    child->fd = ends[0];
    return child;
}

void child_dispatch(int argc, char **argv)
{
    if (argc != 4 || strcmp(argv[1], CHILD_OPTION) != 0)
        return;
    struct process parent = {(pid_t)strtol(argv[3], NULL, 10), CHANNEL_FD};
    /* The parent may have died before the signal was asked for. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent.pid)
        _exit(1);
    assert_return_code(fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC), errno);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a function crosses the exec as a number
    child_main *run = (child_main *)(anchor() + (uintptr_t)strtoumax(argv[2], NULL, 10));
    run(&parent);
    children_finish_all();
    buffers_free_all();
    exit(0);
}

static int wait_for(pid_t pid, int options)
{
    int status = 0;
    while (waitpid(pid, &status, options) < 0)
        assert_int_equal(errno, EINTR);
    return status;
}

int child_reap(struct process *child)
{
    int status = wait_for(child->pid, 0);
    close(child->fd);
    *child = (struct process){0};
    return status;
}

void child_finish(struct process *child)
{
    pid_t pid = child->pid;
    int status = child_reap(child);
    if (WIFSIGNALED(status))
        fail_at(HERE, "child %d died: %s", pid, strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) != 0)
        fail_at(HERE, "child %d exited with %d", pid, WEXITSTATUS(status));
}

void children_finish_all(void)
{
    for (size_t i = 0; i < CHILDREN_MAX; i++)
        if (children[i].pid)
            child_finish(&children[i]);
}

static void send_signal(const struct process *child, int number)
{
    /* Pid 0, of a child that was reaped, would mean the whole group. */
    assert_true(child->pid > 0);
    assert_return_code(kill(child->pid, number), errno);
}

void child_kill(struct process *child)
{
    send_signal(child, SIGKILL);
    int status = child_reap(child);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        fail_at(HERE, "the child had ended before it was killed, with wait status %#x", (unsigned)status);
}

void child_freeze(struct process *child)
{
    send_signal(child, SIGSTOP);
    assert_true(WIFSTOPPED(wait_for(child->pid, WUNTRACED)));
}

void child_thaw(struct process *child)
{
    send_signal(child, SIGCONT);
}

void tell(struct process *other, const void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = send(other->fd, (const char *)data + done, length - done, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR)
            fail_at(HERE, "cannot tell process %d: %s", other->pid, strerror(errno));
        done += count > 0 ? (size_t)count : 0;
    }
}

void hear(struct process *other, void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = recv(other->fd, (char *)data + done, length - done, 0);
        if (count == 0 || (count < 0 && errno != EINTR))
            fail_at(HERE, "process %d ended before it answered", other->pid);
        done += count > 0 ? (size_t)count : 0;
    }
}

void tell_number(struct process *other, uint64_t number)
{
    tell(other, &number, sizeof number);
}

uint64_t hear_number(struct process *other)
{
    uint64_t number = 0;
    hear(other, &number, sizeof number);
    return number;
}

void barrier(struct process *other)
{
    const uint64_t mark = 0xba221e2ba221e2;
    tell_number(other, mark);
    assert_int_equal(hear_number(other), mark);
}

void sleep_forever(void)
{
    for (;;)
        pause();
}

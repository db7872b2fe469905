/* Ranks and a first exchange through PMI-1, which MPICH's mpiexec serves: one line of text each way, on a
 * socket that the process inherits. An MPI in this process uses the same socket. */
#include "base/clock.h"
#include "team/launch.h"
#include <poll.h>
#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define PMI_LINE_MAX 1024
#define STORE_NAME_MAX 256
#define GOODBYE_MS 1000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    int fd;
    ino_t inode;
    pid_t joined_by;
    bool out_of_step; /* an answer is overdue */
    int exit_status;
    unsigned exchanges;
    char store[STORE_NAME_MAX + 1];
    char answer[PMI_LINE_MAX];
} pmi;

/* MPI_Finalize closes the socket, after which its number may be some other file's. */
static bool socket_is_open(void)
{
    struct stat file;
    return fstat(pmi.fd, &file) == 0 && S_ISSOCK(file.st_mode) && (!pmi.inode || file.st_ino == pmi.inode) &&
           (pmi.inode = file.st_ino);
}

static int read_answer(uint64_t deadline)
{
    for (size_t length = 0; length < sizeof pmi.answer - 1;) {
        if (poll(&(struct pollfd){pmi.fd, POLLIN, 0}, 1, clock_timeout_ms(deadline)) == 0)
            return -ETIMEDOUT;
        ssize_t got = recv(pmi.fd, pmi.answer + length, sizeof pmi.answer - 1 - length, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
            return fail(-ECOMM, "the launcher has closed its PMI socket");
        length += got > 0 ? (size_t)got : 0;
        if (length && pmi.answer[length - 1] == '\n') {
            pmi.answer[length - 1] = 0;
            return 0;
        }
    }
    return fail(-ECOMM, "the launcher's PMI answer is too long");
}

/* The value of a key in the answer, which ends at a space. Empty if there is none. */
static const char *field(const char *key)
{
    for (const char *at = pmi.answer; *at; at += strcspn(at, " "), at += strspn(at, " "))
        if (strncmp(at, key, strlen(key)) == 0)
            return at + strlen(key);
    return "";
}

__attribute__((format(printf, 3, 4))) static int ask(uint64_t deadline, const char *expected,
                                                     const char *format, ...)
{
    char line[PMI_LINE_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (send(pmi.fd, line, (size_t)length, MSG_NOSIGNAL) != length)
        return fail(-ECOMM, "cannot write to the launcher's PMI socket: %s", strerror(errno));
    int status = read_answer(deadline);
    pmi.out_of_step = status;
    if (!status &&
        (strncmp(field("cmd="), expected, strlen(expected)) != 0 || strtol(field("rc="), NULL, 10)))
        return fail(-ECOMM, "the launcher answered \"%.100s\" where PMI has %s", pmi.answer, expected);
    return status;
}

static void note_exit(int status, void *unused)
{
    (void)unused;
    pmi.exit_status = status;
}

/* mpiexec ends the job if a process exits without this. So one that has failed says nothing, or the others
 * could wait for it in MPI forever. It is a destructor since MPICH may use the socket as late as in its own
 * atexit handler. */
__attribute__((destructor)) static void leave(void)
{
    if (pmi.joined_by == getpid() && !pmi.exit_status && !pmi.out_of_step && socket_is_open())
        ask(clock_deadline(GOODBYE_MS), "finalize_ack", "cmd=finalize\n");
}

static int join(uint64_t deadline)
{
    int status = ask(deadline, "response_to_init", "cmd=init pmi_version=1 pmi_subversion=1\n");
    if (status || (status = ask(deadline, "my_kvsname", "cmd=get_my_kvsname\n")))
        return status;
    const char *name = field("kvsname=");
    snprintf(pmi.store, sizeof pmi.store, "%.*s", (int)strcspn(name, " "), name);
    pmi.joined_by = getpid();
    return on_exit(note_exit, NULL) ? fail_memory() : 0;
}

static int fetch(int rank, struct member_info *member, uint64_t deadline)
{
    size_t length;
    int status =
        ask(deadline, "get_result", "cmd=get kvsname=%s key=xfer.%u.%d\n", pmi.store, pmi.exchanges, rank);
    const char *hex = field("value=");
    if (!status &&
        (sodium_hex2bin((void *)member, sizeof *member, hex, strcspn(hex, " "), NULL, &length, NULL) ||
         length != sizeof *member))
        return fail(-EPROTO, "rank %d has another release of xfer", rank);
    return status;
}

static int exchange(const struct launch *launch, const struct member_info *mine, struct member_info *all,
                    uint64_t deadline)
{
    char hex[2 * sizeof *mine + 1];
    pmi.fd = launch->pmi_fd;
    if (pmi.joined_by && pmi.joined_by != getpid())
        return fail(-ECHILD, "the launcher knows only the parent of this forked process");
    if (pmi.out_of_step)
        return fail(-ECOMM, "an earlier team failed as it opened, and the launcher's answer is still due");
    if (!socket_is_open())
        return fail(-ECOMM,
                    "PMI_FD is %d, which is not the launcher's socket: MPI_Finalize closes that, and a "
                    "wrapper may not pass it on",
                    pmi.fd);
    int status = pmi.joined_by ? 0 : join(deadline);
    if (!status)
        status = ask(deadline, "put_result", "cmd=put kvsname=%s key=xfer.%u.%d value=%s\n", pmi.store,
                     ++pmi.exchanges, launch->rank,
                     sodium_bin2hex(hex, sizeof hex, (const void *)mine, sizeof *mine));
    if (!status)
        status = ask(deadline, "barrier_out", "cmd=barrier_in\n");
    for (int rank = 0; !status && rank < launch->ranks; rank++)
        status = fetch(rank, &all[rank], deadline);
    if (status == -ETIMEDOUT)
        return fail(status, "not all of the job's %d processes opened the team in time", launch->ranks);
    return status;
}

int pmi_exchange(const struct launch *launch, const struct member_info *mine, struct member_info *all,
                 uint64_t deadline)
{
    pthread_mutex_lock(&lock);
    int status = exchange(launch, mine, all, deadline);
    pthread_mutex_unlock(&lock);
    return status;
}

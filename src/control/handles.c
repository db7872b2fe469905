#include "control/handles.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct ucred credentials_of(const struct connection *connection)
{
    struct ucred credentials = {.uid = (uid_t)-1};
    getsockopt(connection->watch.fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof credentials});
    return credentials;
}

bool handles_same_user(const struct connection *connection)
{
    return connection->local && credentials_of(connection).uid == geteuid();
}

static int make_link(struct session *session)
{
    session->link_fd = memfd_create("xfer-link", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return session->link_fd < 0 ? fail_errno("cannot make shared memory") : 0;
}

int handles_send(const struct control *control, struct session *session, struct connection *connection)
{
    struct passed_fds fds = {0};
    if (session->shm) {
        fds.at[fds.count++] = control->config.doorbell_fds[0];
        fds.at[fds.count++] = control->config.doorbell_fds[1];
    }
    if (session->shm && session->dialed) {
        int status = make_link(session);
        if (status)
            return status;
        fds.at[fds.count++] = session->link_fd;
    }
    /* Where the kernel gives no pidfd, the socket's closing still shows a death. */
    int pidfd = credentials_of(connection).pid == getpid() ? -1 : (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (pidfd >= 0)
        fds.at[fds.count++] = pidfd;
    connection_send(connection, &(struct step){.type = STEP_HANDLES}, &fds);
    if (pidfd >= 0)
        close(pidfd);
    return 0;
}

int handles_take(struct session *session, struct connection *connection, int *pidfd)
{
    struct passed_fds *fds = &connection->fds;
    size_t needed = !session->shm ? 0 : session->dialed ? 2 : 3;
    if (fds->truncated)
        return fail(-EMFILE, "cannot receive a peer's fds: too many open files (see ulimit -n)");
    if (fds->count != needed && fds->count != needed + 1)
        return fail(-EPROTO, "the handshake passed %zu fds where %zu were due", fds->count, needed);
    int *places[] = {&session->doorbell_fds[0], &session->doorbell_fds[1], &session->link_fd};
    for (size_t i = 0; i < needed; i++)
        *places[i] = fds->at[i];
    if (fds->count > needed)
        *pidfd = fds->at[needed];
    fds->count = 0;
    session->pid = credentials_of(connection).pid;
    return 0;
}

int handles_of_self(const struct control *control, struct session *session)
{
    session->pid = getpid();
    if (!session->shm)
        return 0;
    for (size_t i = 0; i < 2; i++) {
        session->doorbell_fds[i] = fcntl(control->config.doorbell_fds[i], F_DUPFD_CLOEXEC, 0);
        if (session->doorbell_fds[i] < 0)
            return fail_errno("cannot duplicate a doorbell");
    }
    return make_link(session);
}

void handles_close(struct session *session)
{
    const int fds[] = {session->doorbell_fds[0], session->doorbell_fds[1], session->link_fd};
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

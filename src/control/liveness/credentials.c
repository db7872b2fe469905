/* Reads a unix socket's peer credentials, and opens pidfds. */
#include "control/liveness/credentials.h"
#include <sys/syscall.h>
#include <unistd.h>

static struct ucred credentials_of(const struct connection *connection)
{
    struct ucred credentials = {.uid = (uid_t)-1};
    getsockopt(connection->watch.fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof credentials});
    return credentials;
}

bool credentials_same_user(const struct connection *connection)
{
    return connection->local && credentials_of(connection).uid == geteuid();
}

pid_t credentials_pid(const struct connection *connection)
{
    return credentials_of(connection).pid;
}

int credentials_pidfd(const struct connection *connection)
{
    return credentials_pid(connection) == getpid() ? -1 : (int)syscall(SYS_pidfd_open, getpid(), 0);
}

#include "guest.h"
#include <dirent.h>
#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

sigset_t guest_block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

void guest_restore_signals(const sigset_t *mask)
{
    pthread_sigmask(SIG_SETMASK, mask, NULL);
}

#define LINE_SIZE 256

static FILE *open_info(int fd)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
    return fopen(path, "re");
}

/* The next fd that an epoll set watches, with its line, or -1. */
static int next_watched(FILE *info, char line[LINE_SIZE])
{
    while (fgets(line, LINE_SIZE, info))
        if (strncmp(line, "tfd:", 4) == 0)
            return (int)strtol(line + 4, NULL, 10);
    return -1;
}

/* Visits an fd. If that returns true and it is an epoll set, does the same for all that it watches. */
/* NOLINTNEXTLINE(misc-no-recursion): the kernel limits how deep epoll sets nest */
static void walk(int fd, bool (*visit)(int fd, void *context), void *context)
{
    char line[LINE_SIZE];
    FILE *info = visit(fd, context) ? open_info(fd) : NULL;
    if (!info)
        return;
    for (int watched; (watched = next_watched(info, line)) >= 0;)
        walk(watched, visit, context);
    fclose(info);
}

static bool close_on_exec(int fd, void *unused)
{
    struct stat about;
    char path[32];
    (void)unused;
    /* By name, since ThreadSanitizer takes an fstat of a socket that UCX's thread accepted for a race. */
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 && stat(path, &about) == 0 && !S_ISSOCK(about.st_mode);
}

void guest_close_on_exec(int epoll_fd)
{
    walk(epoll_fd, close_on_exec, NULL);
}

static bool is_listening(int fd)
{
    int listens = 0;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
    return listens;
}

/* How many bytes a TCP socket has been given, or -1. */
static int64_t bytes_written(int fd)
{
    struct tcp_info info = {0};
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}))
        return -1;
    return (int64_t)(info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes);
}

static bool shut_connection(int fd, void *found)
{
    bool tcp = bytes_written(fd) >= 0;
    if (tcp && !is_listening(fd)) {
        shutdown(fd, SHUT_RDWR);
        *(bool *)found = true;
    }
    return !tcp;
}

bool guest_shut_connections(int epoll_fd)
{
    bool found = false;
    walk(epoll_fd, shut_connection, &found);
    return found;
}

struct census {
    struct counted {
        int fd;
        int64_t written;
    } * sockets;
    size_t count;
};

static bool count_socket(int fd, void *context)
{
    struct census *census = context;
    int64_t written = bytes_written(fd);
    struct counted *more =
        written < 0 ? NULL : reallocarray(census->sockets, census->count + 1, sizeof *more);
    if (more) {
        census->sockets = more;
        more[census->count++] = (struct counted){fd, written};
    }
    return written < 0;
}

int guest_find_socket(int epoll_fd, bool (*write_to)(void *connection), void *connection)
{
    struct census census = {0};
    int found = -1, changed = 0;
    walk(epoll_fd, count_socket, &census);
    for (size_t i = census.count && write_to(connection) ? census.count : 0; i--;) {
        if (bytes_written(census.sockets[i].fd) > census.sockets[i].written) {
            found = census.sockets[i].fd;
            changed++;
        }
    }
    free(census.sockets);
    return changed == 1 ? found : -1;
}

/* The first fd of this process whose link in /proc starts with `kind` and that matches, or -1. */
static int find_fd(const char *kind, bool (*matches)(int fd, const void *context), const void *context)
{
    int found = -1;
    DIR *fds = opendir("/proc/self/fd");
    if (!fds)
        return -1;
    for (const struct dirent *entry; found < 0 && (entry = readdir(fds));) {
        char target[32] = "";
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (readlinkat(dirfd(fds), entry->d_name, target, sizeof target - 1) > 0 &&
            strncmp(target, kind, strlen(kind)) == 0 && matches(fd, context))
            found = fd;
    }
    closedir(fds);
    return found;
}

static bool listens_at(int fd, const void *address)
{
    struct sockaddr_storage own = {0};
    socklen_t length = sizeof own;
    return is_listening(fd) && getsockname(fd, (struct sockaddr *)&own, &length) == 0 &&
           own.ss_family == ((const struct sockaddr *)address)->sa_family &&
           memcmp(&own, address, length) == 0;
}

int guest_find_listener(const struct sockaddr *address)
{
    return find_fd("socket:", listens_at, address);
}

struct pipe_end {
    int fd;
    char inode[32];
};

/* A set lists an fd by the number that it had when it was added, so the inode must match too. */
static bool watches(int epoll_fd, const void *context)
{
    const struct pipe_end *end = context;
    char line[LINE_SIZE];
    bool found = false;
    FILE *info = open_info(epoll_fd);
    if (!info)
        return false;
    for (int watched; !found && (watched = next_watched(info, line)) >= 0;)
        found = watched == end->fd && strstr(line, end->inode);
    fclose(info);
    return found;
}

int guest_find_watcher(int pipe_fd)
{
    struct stat about;
    struct pipe_end end = {.fd = pipe_fd};
    if (fstat(pipe_fd, &about))
        return -1;
    snprintf(end.inode, sizeof end.inode, " ino:%lx ", (unsigned long)about.st_ino);
    return find_fd("anon_inode:[eventpoll]", watches, &end);
}

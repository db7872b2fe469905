#include "guest.h"
#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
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

/* NOLINTNEXTLINE(misc-no-recursion): the kernel limits how deep epoll sets nest */
void guest_close_on_exec(int epoll_fd)
{
    struct stat about;
    char line[LINE_SIZE];
    /* By name, since ThreadSanitizer takes an fstat of a socket that UCX's thread accepted for a race. */
    snprintf(line, sizeof line, "/proc/self/fd/%d", epoll_fd);
    if (fcntl(epoll_fd, F_SETFD, FD_CLOEXEC) || stat(line, &about) || S_ISSOCK(about.st_mode))
        return;

    FILE *info = open_info(epoll_fd);
    if (!info)
        return;
    for (int watched; (watched = next_watched(info, line)) >= 0;)
        guest_close_on_exec(watched);
    fclose(info);
}

/* A set lists an fd by the number that it had when it was added, so the inode must match too. */
static bool watches(int epoll_fd, int fd, const char *inode)
{
    char line[LINE_SIZE];
    bool found = false;
    FILE *info = open_info(epoll_fd);
    if (!info)
        return false;
    for (int watched; !found && (watched = next_watched(info, line)) >= 0;)
        found = watched == fd && strstr(line, inode);
    fclose(info);
    return found;
}

int guest_find_watcher(int pipe_fd)
{
    struct stat about;
    char inode[32];
    int watcher = -1;
    DIR *fds = fstat(pipe_fd, &about) ? NULL : opendir("/proc/self/fd");
    if (!fds)
        return -1;
    snprintf(inode, sizeof inode, " ino:%lx ", (unsigned long)about.st_ino);
    for (const struct dirent *entry; watcher < 0 && (entry = readdir(fds));) {
        char target[32] = "";
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (readlinkat(dirfd(fds), entry->d_name, target, sizeof target - 1) > 0 &&
            strcmp(target, "anon_inode:[eventpoll]") == 0 && watches(fd, pipe_fd, inode))
            watcher = fd;
    }
    closedir(fds);
    return watcher;
}

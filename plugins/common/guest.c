#include "guest.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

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

/* NOLINTNEXTLINE(misc-no-recursion): the kernel limits how deep epoll sets nest */
void guest_close_on_exec(int epoll_fd)
{
    struct stat about;
    char line[256];
    /* By name, since ThreadSanitizer takes an fstat of a socket that UCX's thread accepted for a race. */
    snprintf(line, sizeof line, "/proc/self/fd/%d", epoll_fd);
    if (fcntl(epoll_fd, F_SETFD, FD_CLOEXEC) || stat(line, &about) || S_ISSOCK(about.st_mode))
        return;

    snprintf(line, sizeof line, "/proc/self/fdinfo/%d", epoll_fd);
    FILE *watched = fopen(line, "re");
    if (!watched)
        return;
    while (fgets(line, sizeof line, watched))
        if (strncmp(line, "tfd:", 4) == 0)
            guest_close_on_exec((int)strtol(line + 4, NULL, 10));
    fclose(watched);
}

#include "base/process.h"
#include "base/error.h"
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

unsigned process_generation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool *owned;
static size_t owned_room;

void process_lock(void)
{
    pthread_mutex_lock(&lock);
}

void process_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

static void enter_child(void)
{
    for (size_t fd = 0; fd < owned_room; fd++) {
        if (owned[fd])
            close((int)fd);
        owned[fd] = false;
    }
    process_generation++;
    process_unlock();
}

static void watch_forks(void)
{
    pthread_atfork(process_lock, process_unlock, enter_child);
}

void process_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
}

int process_own_fd(int fd)
{
    if (fd < 0)
        return fd;
    if ((size_t)fd >= owned_room) {
        size_t room = 2 * (size_t)fd + 64;
        bool *larger = realloc(owned, room);
        if (!larger) {
            close(fd);
            errno = ENOMEM;
            return -1;
        }
        memset(larger + owned_room, 0, room - owned_room);
        owned = larger;
        owned_room = room;
    }
    owned[fd] = true;
    return fd;
}

void process_close_fd(int fd)
{
    if (fd < 0)
        return;
    process_lock();
    if ((size_t)fd < owned_room)
        owned[fd] = false;
    close(fd);
    process_unlock();
}

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause)
        return fail(-cause, "cannot start the thread %s: %s", name, strerror(cause));
    pthread_setname_np(*thread, name);
    return 0;
}

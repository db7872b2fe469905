/* Makes and finds the unix sockets through which containers of one machine connect. */
#include "control/handshake/container.h"
#include "base/text.h"
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Anyone who can write to a folder can knock, so these bound what knocks cost. */
#define BRIEF_OFFERS_MAX 128
#define BRIEF_OFFER_TIME (3 * SECOND)

struct offer {
    struct list node;
    struct reactor *reactor;
    struct connection *connection; /* it lasts until this ends, or else until its expiry */
    struct timer expiry;
    struct listen_socket *socket;
    uint64_t number;
    int folder;
    char name[CONTAINER_NAME_SIZE];
};

const char *container_socket_name(uint64_t agent, uint64_t number, char name[CONTAINER_NAME_SIZE])
{
    snprintf(name, CONTAINER_NAME_SIZE, "xfer-%016" PRIx64 "-%016" PRIx64, agent, number);
    return name;
}

/* Through /proc, since a folder's own path may be too long for a socket. */
static struct socket_address address_at(int fd, const char *name)
{
    struct socket_address address = {.length = sizeof address.local, .local.sun_family = AF_UNIX};
    snprintf(address.local.sun_path, sizeof address.local.sun_path, "/proc/thread-self/fd/%d%s%s", fd,
             *name ? "/" : "", name);
    return address;
}

struct socket_address container_socket_address(int file)
{
    return address_at(file, "");
}

static int listen_in(struct listeners *listeners, int folder, const char *name, struct listen_socket **socket)
{
    struct socket_address address = address_at(folder, name);
    return listeners_add(listeners, &address, (struct service){.purpose = PURPOSE_DIAL}, socket);
}

static int take_file(int folder, const char *name)
{
    int file = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (file >= 0 || errno != ENOENT) /* or one that has just appeared would be lost */
        unlinkat(folder, name, 0);
    return file;
}

bool container_allows_shm(const struct local_agent *local)
{
    return text_list_allows(local->settings->providers, "shm");
}

void container_listen(struct listeners *listeners)
{
    static const char *const paths[] = {"/dev/shm", "/tmp"};
    char name[CONTAINER_NAME_SIZE];
    container_socket_name(listeners->pending.local->address.incarnation, 0, name);
    for (size_t i = 0; i < sizeof paths / sizeof *paths && listeners->socket_file < 0 &&
                       container_allows_shm(listeners->pending.local);
         i++) {
        struct listen_socket *socket = NULL;
        int folder = open(paths[i], O_PATH | O_CLOEXEC);
        if (folder < 0)
            continue;
        listen_in(listeners, folder, name, &socket);
        int file = take_file(folder, name);
        close(folder);
        if (socket && file >= 0)
            listeners->socket_file = file;
        else if (socket)
            listen_socket_close(socket);
        else if (file >= 0)
            close(file);
    }
}

static void withdraw(struct offer *offer)
{
    unlinkat(offer->folder, offer->name, 0);
    close(offer->folder);
    if (offer->socket)
        listen_socket_close(offer->socket);
    connection_close(offer->connection);
    timer_clear(&offer->reactor->timers, &offer->expiry);
    list_remove(&offer->node);
    free(offer);
}

/* The dialer sends nothing more, so any input is the end. */
static void on_input(struct connection *connection)
{
    withdraw(connection->owner);
}

static void expire(struct timer *timer)
{
    withdraw(CONTAINER(timer, struct offer, expiry));
}

/* Returns NULL, with this thread's error, if it fails. */
static struct offer *offer_in(struct listeners *listeners, struct folder_id id, uint64_t number)
{
    int folder = folder_open(id);
    struct offer *offer = folder < 0 ? NULL : calloc(1, sizeof *offer);
    if (!offer) {
        error_set("it cannot use the shared folder");
        if (folder >= 0)
            close(folder);
        return NULL;
    }
    *offer = (struct offer){.reactor = listeners->pending.local->reactor, .folder = folder, .number = number};
    list_append(&listeners->offers, &offer->node);
    container_socket_name(listeners->pending.local->address.incarnation, number, offer->name);
    if (listen_in(listeners, folder, offer->name, &offer->socket) == 0)
        return offer;
    withdraw(offer);
    return NULL;
}

void container_offer_briefly(struct listeners *listeners, struct folder_id folder, uint64_t number)
{
    size_t count = 0;
    LIST_EACH (offer, &listeners->offers, struct offer, node)
        if (offer->number == number || ++count == BRIEF_OFFERS_MAX)
            return;
    struct offer *offer = offer_in(listeners, folder, number);
    if (offer)
        timer_set(&offer->reactor->timers, &offer->expiry, clock_now() + BRIEF_OFFER_TIME, expire);
}

int container_offer(struct listeners *listeners, struct connection *connection,
                    const struct ctl_folders *request)
{
    struct folder_id ours[FOLDERS_MAX];
    if (!container_allows_shm(listeners->pending.local))
        return fail(-ENOTSUP, "its XFER_PROVIDERS excludes shm");
    size_t count = folders_list(ours);
    error_set("the two share no folder and no pid namespace");
    for (const struct folder_id *id = ours; id < ours + count; id++) {
        bool shared = memmem(request->ids, request->count * sizeof *id, id, sizeof *id);
        struct offer *offer = shared ? offer_in(listeners, *id, request->incarnation) : NULL;
        if (!offer)
            continue;
        offer->connection = connection;
        connection->ready = on_input;
        connection->owner = offer;
        connection_send(connection, &(struct control_message){CTL_FOLDER, .folder = *id}, NULL);
        return 0;
    }
    return -ENOENT;
}

void container_close(struct listeners *listeners)
{
    LIST_EACH (offer, &listeners->offers, struct offer, node)
        withdraw(offer);
    if (listeners->socket_file >= 0)
        close(listeners->socket_file);
    listeners->socket_file = -1;
}

static int find_in_process(const char *process, const char *name)
{
    char text[PATH_MAX];
    int file = -1;
    snprintf(text, sizeof text, "%s/fd", process);
    DIR *fds = opendir(text);
    for (const struct dirent *fd; fds && file < 0 && (fd = readdir(fds));) {
        ssize_t length = readlinkat(dirfd(fds), fd->d_name, text, sizeof text);
        if (length > 0 && memmem(text, (size_t)length, name, strlen(name)))
            file = openat(dirfd(fds), fd->d_name, O_PATH | O_CLOEXEC);
    }
    if (fds)
        closedir(fds);
    return file;
}

int container_find_in_processes(const struct local_agent *local, const struct agent_address *agent)
{
    char name[CONTAINER_NAME_SIZE], path[PATH_MAX];
    struct stat ours, theirs;
    glob_t processes = {0};
    int file = -1;
    if (stat("/proc/thread-self/ns/net", &ours) == 0)
        glob("/proc/[1-9]*", GLOB_NOSORT, NULL, &processes);
    for (size_t i = 0; i < processes.gl_pathc && file < 0; i++) {
        snprintf(path, sizeof path, "%s/ns/net", processes.gl_pathv[i]);
        if (stat(path, &theirs) == 0 &&
            address_host_beside(local->address.host, ours.st_ino, theirs.st_ino) == agent->host)
            file = find_in_process(processes.gl_pathv[i], container_socket_name(agent->incarnation, 0, name));
    }
    globfree(&processes);
    return file;
}

struct control_message container_request(const struct local_agent *local)
{
    struct control_message request = {CTL_FOLDERS, .folders.incarnation = local->address.incarnation};
    request.folders.count = folders_list(request.folders.ids);
    return request;
}

int container_take_offer(const struct agent_address *agent, uint64_t number, int folder)
{
    char name[CONTAINER_NAME_SIZE];
    if (folder < 0)
        return -1;
    int file = take_file(folder, container_socket_name(agent->incarnation, number, name));
    close(folder);
    return file;
}

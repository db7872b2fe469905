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

#define NAME_SIZE 40

struct offer {
    struct list node;
    struct connection *connection;
    struct listen_socket *socket;
    int folder;
    char name[NAME_SIZE];
};

/* The socket that serves every dialer has 0 for one. */
static const char *name_of(uint64_t agent, uint64_t dialer, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, "xfer-%016" PRIx64 "-%016" PRIx64, agent, dialer);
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
    unlinkat(folder, name, 0);
    return file;
}

static bool allows_shm(const struct listeners *listeners)
{
    return text_list_allows(listeners->pending.local->settings->providers, "shm");
}

void container_listen(struct listeners *listeners)
{
    static const char *const paths[] = {"/dev/shm", "/tmp"};
    char name[NAME_SIZE];
    name_of(listeners->pending.local->address.incarnation, 0, name);
    for (size_t i = 0;
         i < sizeof paths / sizeof *paths && listeners->socket_file < 0 && allows_shm(listeners); i++) {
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
    list_remove(&offer->node);
    free(offer);
}

/* The dialer sends nothing more, so any input is the end. */
static void on_input(struct connection *connection)
{
    withdraw(connection->owner);
}

static int offer_in(struct listeners *listeners, struct folder_id id, uint64_t dialer,
                    struct connection *connection)
{
    struct offer *offer = calloc(1, sizeof *offer);
    if (!offer)
        return fail_memory();
    offer->folder = folder_open(id);
    if (offer->folder < 0) {
        free(offer);
        return fail(-ENOENT, "the folder has gone");
    }
    list_append(&listeners->offers, &offer->node);
    name_of(listeners->pending.local->address.incarnation, dialer, offer->name);
    int status = listen_in(listeners, offer->folder, offer->name, &offer->socket);
    if (status) {
        withdraw(offer);
        return status;
    }
    offer->connection = connection;
    connection->ready = on_input;
    connection->owner = offer;
    connection_send(connection, &(struct control_message){CTL_FOLDER, .folder = id}, NULL);
    return 0;
}

int container_offer(struct listeners *listeners, struct connection *connection,
                    const struct ctl_folders *request)
{
    struct folder_id ours[FOLDERS_MAX];
    if (!allows_shm(listeners))
        return fail(-ENOTSUP, "its XFER_PROVIDERS excludes shm");
    size_t count = folders_list(ours);
    int status = fail(-ENOENT, "the two share no folder and no pid namespace");
    for (const struct folder_id *id = ours; id < ours + count && status; id++)
        if (memmem(request->ids, request->count * sizeof *id, id, sizeof *id))
            status = offer_in(listeners, *id, request->incarnation, connection);
    return status;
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
    char name[NAME_SIZE], path[PATH_MAX];
    struct stat ours, theirs;
    glob_t processes = {0};
    int file = -1;
    if (stat("/proc/thread-self/ns/net", &ours) == 0)
        glob("/proc/[1-9]*", GLOB_NOSORT, NULL, &processes);
    for (size_t i = 0; i < processes.gl_pathc && file < 0; i++) {
        snprintf(path, sizeof path, "%s/ns/net", processes.gl_pathv[i]);
        if (stat(path, &theirs) == 0 &&
            address_host_beside(local->address.host, ours.st_ino, theirs.st_ino) == agent->host)
            file = find_in_process(processes.gl_pathv[i], name_of(agent->incarnation, 0, name));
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

int container_take_offer(const struct local_agent *local, const struct agent_address *agent,
                         struct folder_id folder)
{
    char name[NAME_SIZE];
    int fd = folder_open(folder);
    if (fd < 0)
        return -1;
    int file = take_file(fd, name_of(agent->incarnation, local->address.incarnation, name));
    close(fd);
    return file;
}

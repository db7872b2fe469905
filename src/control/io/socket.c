/* Wraps the socket system calls, with TCP keep-alive and the passing of fds. */
#include "control/io/socket.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/keepalive.h"
#include "base/process.h"
#include <inttypes.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define USER_TIMEOUT_MIN_MS 1500 /* enough for one probe, or a second SYN */

union fd_message {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int) * PASSED_FDS_MAX)];
};

struct socket_address socket_address_of_agent(uint64_t incarnation)
{
    struct socket_address address = {.local.sun_family = AF_UNIX};
    int length = snprintf(address.local.sun_path + 1, sizeof address.local.sun_path - 1, "xfer-%016" PRIx64,
                          incarnation);
    address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return address;
}

const char *socket_text(const struct socket_address *address, char text[SOCKET_TEXT_MAX])
{
    struct ip ip = ip_of(&address->any);
    char digits[INET6_ADDRSTRLEN];
    if (ip.length)
        snprintf(text, SOCKET_TEXT_MAX, ip.length == 4 ? "%s:%u" : "[%s]:%u", ip_text(&ip, digits),
                 ntohs(address->v4.sin_port));
    else if (address->local.sun_path[0])
        snprintf(text, SOCKET_TEXT_MAX, "its container's socket");
    else if (address->local.sun_path[1])
        snprintf(text, SOCKET_TEXT_MAX, "@%.32s", address->local.sun_path + 1);
    else
        snprintf(text, SOCKET_TEXT_MAX, "a process on this host");
    return text;
}

struct socket_address socket_own_address(int fd)
{
    struct socket_address address = {.length = sizeof address.local};
    getsockname(fd, &address.any, &address.length);
    return address;
}

struct socket_address socket_peer_address(int fd)
{
    struct socket_address address = {.length = sizeof address.local};
    return getpeername(fd, &address.any, &address.length) == 0 ? address : (struct socket_address){0};
}

struct ucred socket_credentials(int fd)
{
    struct ucred credentials = {.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof credentials});
    return credentials;
}

uint64_t socket_round_trip(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_rtt * MICROSECOND;
}

bool socket_holds_packets(int fd)
{
    uint32_t memory[SK_MEMINFO_VARS] = {0};
    getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory});
    return memory[SK_MEMINFO_WMEM_ALLOC];
}

struct ip socket_source_for(const struct ip *target)
{
    struct socket_address address = ip_with_port(target, 1), source = {0};
    int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return (struct ip){0};
    if (connect(fd, &address.any, address.length) == 0)
        source = socket_own_address(fd);
    close(fd);
    return ip_of(&source.any);
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

/* This bounds the handshake. A session has a more careful limit, in liveness/silence.c. */
static void enable_keepalive(int fd, int timeout_ms)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, MAX(timeout_ms, USER_TIMEOUT_MIN_MS));
    keepalive_enable(fd, keepalive_seconds(timeout_ms, 3));
}

static int open_socket(const struct socket_address *address)
{
    process_lock();
    int fd = process_own_fd(socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    process_unlock();
    return fd;
}

static int close_and_fail(int fd, const char *action, const struct socket_address *address)
{
    int cause = errno;
    char text[SOCKET_TEXT_MAX];
    process_close_fd(fd);
    return fail(-cause, "cannot %s %s: %s", action, socket_text(address, text), strerror(cause));
}

int socket_listen(const struct socket_address *address)
{
    int fd = open_socket(address);
    if (fd < 0)
        return close_and_fail(fd, "listen on", address);
    if (address->any.sa_family != AF_UNIX)
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address->any.sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(fd, &address->any, address->length) != 0 || listen(fd, SOMAXCONN) != 0)
        return close_and_fail(fd, "listen on", address);
    return fd;
}

int socket_accept(int listener, int timeout_ms, struct socket_address *from)
{
    *from = (struct socket_address){.length = sizeof from->local};
    process_lock();
    int fd = process_own_fd(accept4(listener, &from->any, &from->length, SOCK_NONBLOCK | SOCK_CLOEXEC));
    process_unlock();
    if (fd < 0)
        return fail_errno("cannot accept a connection");
    if (from->any.sa_family != AF_UNIX)
        enable_keepalive(fd, timeout_ms);
    return fd;
}

int socket_connect(const struct socket_address *address, int timeout_ms)
{
    int fd = open_socket(address);
    if (fd >= 0 && address->any.sa_family != AF_UNIX)
        enable_keepalive(fd, timeout_ms);
    if (fd < 0 || (connect(fd, &address->any, address->length) != 0 && errno != EINPROGRESS))
        return close_and_fail(fd, "connect to", address);
    return fd;
}

int socket_pair(int fds[2])
{
    int made[2];
    process_lock();
    bool failed = socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, made) != 0;
    for (size_t i = 0; i < 2; i++)
        fds[i] = failed ? -1 : process_own_fd(made[i]);
    process_unlock();
    return fds[0] < 0 || fds[1] < 0 ? fail_errno("cannot make a pair of sockets") : 0;
}

ssize_t socket_send(int fd, const void *bytes, size_t length, const struct passed_fds *fds)
{
    struct iovec part = {(void *)bytes, length};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    union fd_message control = {.room = {0}};
    if (fds && fds->count) {
        control.header.cmsg_len = CMSG_LEN(sizeof(int) * fds->count);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.room + CMSG_LEN(0), fds->at, sizeof(int) * fds->count);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(sizeof(int) * fds->count);
    }
    ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);
    return sent < 0 ? -errno : sent;
}

ssize_t socket_receive(int fd, void *bytes, size_t room, struct passed_fds *fds)
{
    struct iovec part = {bytes, room};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    union fd_message control;
    /* If it is given no buffer for fds, the kernel closes any that were sent. */
    bool wanted = fds && !fds->count;
    if (wanted) {
        message.msg_control = &control;
        message.msg_controllen = CMSG_LEN(sizeof fds->at);
    }
    ssize_t received = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    if (received < 0)
        return -errno;
    if (wanted && CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS) {
        fds->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->at, control.room + CMSG_LEN(0), sizeof(int) * fds->count);
    }
    if (wanted && message.msg_flags & MSG_CTRUNC)
        fds->truncated = true;
    return received;
}

void passed_fds_close(struct passed_fds *fds)
{
    for (size_t i = 0; i < fds->count; i++)
        close(fds->at[i]);
    *fds = (struct passed_fds){0};
}

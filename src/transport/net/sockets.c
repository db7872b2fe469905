/* What the kernel knows of a link over TCP, and its provider does not tell: whether a packet has left this
 * host, whether the peer's last one has arrived, and whether the connection answers. */
#include "base/socket_reset.h"
#include "transport/net/net.h"
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/param.h>

#define SEARCHES_MAX 3 /* for the first socket */
/* How long after the control socket's end a packet may still arrive. The longer time is for a socket that is
 * still open, and allows for a retransmission by the kernel of a process that has exited. */
#define LAST_PACKETS_TIME (100 * MILLISECOND)
#define RETRANSMISSION_TIME (500 * MILLISECOND)

static uint64_t cookie_of(int fd)
{
    uint64_t cookie = 0;
    getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

/* The provider may have closed it, and the number may be another file's by now. */
static bool is_open(const struct link_socket *socket)
{
    return socket->cookie && cookie_of(socket->fd) == socket->cookie;
}

static struct tcp_info info_of_fd(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info;
}

static struct tcp_info info_of(const struct link_socket *socket)
{
    return is_open(socket) ? info_of_fd(socket->fd) : (struct tcp_info){0};
}

void net_find_socket(struct net_link *link)
{
    struct link_socket *socket = &link->socket;
    socket->sought = false;
    if (!link->usable || !link->port->provider->socket || socket->searches == SEARCHES_MAX || is_open(socket))
        return;
    int fd = port_recall(link->port)->socket(link->endpoint);
    /* One that is gone stays on record, or what was lost with it would count as transmitted. */
    if (fd >= 0)
        *socket = (struct link_socket){.fd = fd, .cookie = cookie_of(fd)};
    else if (!socket->cookie)
        socket->searches++;
    link->net->hub->loop->stirred = true;
}

bool net_has_transmitted(const struct net_link *link, size_t but_for)
{
    int unsent = 0;
    return !link->socket.cookie ||
           (is_open(&link->socket) && ioctl(link->socket.fd, SIOCOUTQNSD, &unsent) == 0 &&
            (size_t)unsent <= but_for);
}

bool net_link_is_established(const struct net_link *link)
{
    return info_of(&link->socket).tcpi_state == TCP_ESTABLISHED;
}

static uint64_t time_for_last_packets(const struct net_link *link)
{
    if (link->socket.heard_last || !link->endpoint)
        return 0;
    const struct provider *provider = port_recall(link->port);
    if (!link->socket.cookie && !provider->input_socket)
        return LAST_PACKETS_TIME;
    int fd = provider->input_socket   ? provider->input_socket(link->endpoint)
             : is_open(&link->socket) ? link->socket.fd
                                      : -1;
    struct tcp_info info = info_of_fd(fd);
    int unread = 0;
    if (info.tcpi_state && info.tcpi_state != TCP_ESTABLISHED)
        ioctl(fd, FIONREAD, &unread);
    return info.tcpi_state == TCP_ESTABLISHED || unread
               ? RETRANSMISSION_TIME + info.tcpi_rtt * MICROSECOND * 3
               : 0;
}

uint64_t net_await_end(struct net *net)
{
    uint64_t longest = 0;
    if (!net->quiet_since || net->packets_received != net->received_when_quiet)
        net->quiet_since = clock_now();
    net->received_when_quiet = net->packets_received;
    for (const struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        uint64_t time = time_for_last_packets(link);
        longest = MAX(longest, time);
    }
    return longest ? net->quiet_since + longest : 0;
}

/* How long every link that has not failed has been unheard, if each is retransmitting in vain. Otherwise 0.
 * The kernel of a peer that is busy or stopped still answers. */
static uint64_t time_unanswered(const struct net *net)
{
    uint64_t least = NEVER;
    for (const struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        if (link->broken)
            continue;
        struct tcp_info info = info_of(&link->socket);
        if (!info.tcpi_retransmits || info.tcpi_last_data_sent >= info.tcpi_last_ack_recv)
            return 0;
        least = MIN(least, info.tcpi_last_ack_recv * MILLISECOND);
    }
    return least == NEVER ? 0 : least;
}

/* After an outage, TCP may wait as long again before it retransmits. And if the whole host is silent, the
 * control side should be the one to say so. */
static uint64_t silence_limit(const struct net *net)
{
    return (uint64_t)net->hub->peer_timeout_ms * MILLISECOND * 5 / 2 + 2 * SECOND;
}

/* A provider would keep these connections for the next peer at that address, which would then wait for as
 * long as TCP has come to pause between its retransmissions. */
void net_reset_sockets(struct net *net)
{
    for (const struct net_link *link = net->links; link < net->links + net->link_count; link++)
        if (is_open(&link->socket))
            socket_reset(link->socket.fd);
}

static void give_up_if_silent(struct timer *timer)
{
    struct net *net = CONTAINER(timer, struct net, silence);
    if (time_unanswered(net) < silence_limit(net)) {
        net_watch_silence(net);
        return;
    }
    net->transport.user->failed(
        net->transport.owner,
        "its data connection does not answer, though its host does: a firewall may be dropping it");
    net_reset_sockets(net);
}

void net_watch_silence(struct net *net)
{
    if (!timer_is_set(&net->silence) && time_unanswered(net))
        timer_set(&net->hub->loop->timers, &net->silence, clock_now() + silence_limit(net),
                  give_up_if_silent);
}

#include "transport/transports.h"
#include "transport/net/workers.h"
#include <unistd.h>

void transports_init(struct transports *transports, struct loop *loop, const struct log *log)
{
    transports->shm.doorbell_fd = -1;
    net_hub_open(&transports->net, loop, log);
}

int transports_open(struct transports *transports, struct control_config *control)
{
    struct loop *loop = transports->net.loop;
    int status = shm_hub_open(&transports->shm, loop, transports->net.log);
    control->doorbell_fds[0] = transports->shm.doorbell_fd;
    control->doorbell_fds[1] = loop->wake_fd;
    transports->net.peer_timeout_ms = control->settings->peer_timeout_ms;
    transports->net.worker_setting = control->settings->workers;
    control->owner = &transports->net;
    control->received = net_packet_received;
    control->endpoint_failed = net_endpoint_failed;
    return status;
}

void transports_leave_ports(struct transports *transports)
{
    workers_close(&transports->net);
    packets_deregister(&transports->net);
}

void transports_close(struct transports *transports)
{
    net_hub_close(&transports->net);
    shm_hub_close(&transports->shm);
}

void transports_drain(struct transports *transports)
{
    net_hub_drain(&transports->net);
}

int transports_connect(struct transports *transports, const struct control_event *event,
                       const struct transport_user *user, void *owner, struct transport **transport)
{
    struct shm_link *link;
    struct net *net;
    if (event->session->shm) {
        int status = shm_link_open(&transports->shm, event->session, user, owner, &link);
        if (status)
            return status;
        *transport = &link->transport;
        link->transport.provider = "shm";
        return 0;
    }
    if (net_open(&transports->net, event->links, event->link_count, user, owner, &net))
        return -EAGAIN;
    *transport = &net->transport;
    net->transport.provider = event->links->port->provider->module.name;
    net->transport.devices = net->devices;
    return -EINPROGRESS;
}

void transports_decline(struct session *session)
{
    if (!session->shm)
        return;
    close(session->link_fd);
    close(session->doorbell_fds[0]);
    close(session->doorbell_fds[1]);
}

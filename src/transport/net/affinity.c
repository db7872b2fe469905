/* Keeping bulk data, its staging buffers and the progress thread near the NICs that they use. */
#include "topology/nearness.h"
#include "transport/net/net.h"
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NODES_MAX 1024

int net_rank_links(struct net *net, const struct link_plan *plans)
{
    const struct topo *topo = net->links->port->topo;
    const struct topo_nic *nics[LINKS_MAX];
    for (size_t i = 0; i < net->link_count; i++) {
        nics[i] = plans[i].port ? plans[i].port->nic : plans[i].nic;
        net->links[i].node = nics[i] ? nics[i]->node : -1;
    }
    net->preferred = EVERY_LINK;
    net->node = net->links->node;
    size_t count = net_main_links(net);
    if (!topo || count == 1)
        return 0;
    net->nearest = calloc(topo_location_count(topo), sizeof *net->nearest);
    if (!net->nearest)
        return fail_memory();
    bool matters = false;
    for (size_t location = 0; location < topo_location_count(topo); location++) {
        net->nearest[location] = nearest_nics(topo, location, nics, count);
        matters |= (size_t)__builtin_popcount(net->nearest[location]) < count;
    }
    if (!matters) {
        free(net->nearest);
        net->nearest = NULL;
    }
    return 0;
}

size_t net_locate_host_memory(const struct net *net, const void *address)
{
    int node = -1;
    /* With no target node, move_pages only reports where the page is. */
    syscall(SYS_move_pages, 0, 1UL, &address, NULL, &node, 0);
    return location_of_node(net->links->port->topo, node);
}

uint32_t net_links_near(const struct net *net, size_t location)
{
    return location == LOCATION_UNKNOWN ? EVERY_LINK : net->nearest[location];
}

void net_prefer_links(struct net *net, uint32_t links)
{
    net->preferred = links;
    net->node = net->links[__builtin_ctz(links)].node;
}

void prefer_node(void *pages, size_t length, int node)
{
    unsigned long nodes[NODES_MAX / LONG_WIDTH] = {0};
    if (node < 0 || node >= NODES_MAX)
        return;
    nodes[node / LONG_WIDTH] = 1UL << node % LONG_WIDTH;
    syscall(SYS_mbind, pages, length, MPOL_PREFERRED, nodes, NODES_MAX + 1UL, 0);
}

void net_hub_place_thread(struct net_hub *hub)
{
    const struct topo_nic *nics[PORTS_MAX];
    cpu_set_t now;
    if (!hub->loop->has_thread || pthread_getaffinity_np(hub->loop->thread, sizeof now, &now) != 0)
        return;
    /* An affinity that we did not set is the program's. We only ever narrow it. */
    if (!CPU_EQUAL(&now, &hub->cpus_set))
        hub->cpus_allowed = now;
    for (size_t i = 0; i < hub->port_count; i++)
        nics[i] = hub->by_index[hub->ports[i]->index].is_main ? hub->ports[i]->nic : NULL;
    hub->cpus_set = cpus_near(&hub->cpus_allowed, nics, hub->port_count);
    if (!CPU_EQUAL(&now, &hub->cpus_set))
        pthread_setaffinity_np(hub->loop->thread, sizeof now, &hub->cpus_set);
}

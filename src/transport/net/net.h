/* The transport over network providers: frames packed into numbered packets, over one or more links.
 *
 * With one link a packet is forgotten as soon as the provider has it on its way. With several it is kept
 * until it is acknowledged, so that it can go again on another link. */
#pragma once
#include "base/limits.h"
#include "base/loop/loop.h"
#include "base/map.h"
#include "base/window.h"
#include "control/control.h"
#include "transport/transport.h"

/* Packets from the oldest that is unacknowledged to the newest; the width of packet_header.held. */
#define PACKET_SPAN 64
#define LINK_WINDOW (8 * LARGE_PACKET) /* unacknowledged bytes, on a short path */
/* Smaller packets take as long as the latency, so they say little about a link's rate. */
#define RATE_SAMPLE_MIN (32 * KIB)
/* A provider's connection outlives its peers, and may have been reset at the other end alone. Only using it
 * shows that, so a link that has never been heard from gets this many endpoints in quick succession. */
#define FIRST_TRIES 3
/* Sets of links have a bit for each. */
#define EVERY_LINK UINT32_MAX

/* A packet that is only a header carries these in place of a number. */
enum signal {
    SIGNAL_ACK = 1,
    SIGNAL_PING = 2,
    SIGNAL_PONG = 4,
    SIGNAL_SILENT = 8, /* the sender has suspended a link, whose index is in the bits above */
    SIGNAL_LAST = 16,  /* nothing follows on this link, though the provider may keep its socket open */
    SIGNAL_CROSS =
        32, /* it came over a cross link, from the port of the link whose index is in the bits above */
};
#define SIGNAL_BITS 8

/* Each frame after it has a 64-bit length before it, and is padded to 8 bytes. */
struct packet_header {
    uint64_t token;
    uint32_t number;
    uint32_t awaited; /* all before this one have arrived */
    union {
        uint64_t held; /* with several links: bit i says that packet awaited + i has arrived too */
        uint64_t sent; /* with one link: how many packets the sender has put on their way */
    };
};

struct packet {
    struct provider_op op;
    struct list node; /* in the pool, or in its sender's order */
    struct list all_node;
    struct net_hub *hub;
    struct net *net;       /* NULL if only the provider still needs it */
    struct net_link *link; /* NULL until it is sent */
    uint32_t number;
    uint32_t preferred;       /* the links nearest to its data */
    size_t capacity;          /* of `bytes` */
    int numa_node;            /* where its pages should be, or -1 */
    struct hub_port *lent_to; /* while the provider has it */
    bool on_its_way, transmitted, acknowledged;
    bool stale; /* not taken since the last review of the spares */
    unsigned registrations;
    struct list receipts;
    struct iovec tail; /* its last bytes, while they are only in the caller's memory */
    struct provider_memory *memories[PORTS_MAX];
    _Alignas(64) unsigned char bytes[];
};

/* What the hub keeps for one port. */
struct hub_port {
    struct port *port; /* NULL unless the hub polls it */
    size_t links;
    bool is_main;               /* it is more than a standby */
    bool kept;                  /* it is permanent, or a peer that has a link on it came up */
    size_t packet_bytes;        /* registered with it */
    uint64_t register_at;       /* after a failure, when to try registering packets again */
    struct shared_port *shared; /* from when it first is */
    bool has_no_worker;         /* since no thread could be started */
};

/* All the network links of one agent. */
struct net_hub {
    struct source source;
    struct loop *loop;
    const struct log *log;
    int peer_timeout_ms;
    struct port *ports[PORTS_MAX];
    size_t port_count;
    struct worker *workers; /* a list, or NULL */
    unsigned worker_setting, workers_busy_at_pass;
    uint64_t pass_time; /* the clock, as first read in the pass `timed_pass` */
    unsigned timed_pass;
    bool has_crossed; /* a packet has come over a cross link. Until then the next two apply */
    unsigned cross_failures;
    uint64_t crosses_paused_until;
    struct map links;     /* by local token */
    struct list retrying; /* transports whose provider returned -EAGAIN */
    struct list spare_packets, all_packets;
    size_t packets_used, packets_registered;
    struct timer spare_review, port_review;
    cpu_set_t cpus_allowed, cpus_set; /* of the progress thread */
    struct hub_port by_index[PORTS_MAX];
};

/* The provider's socket, for a link over TCP. */
struct link_socket {
    int fd;
    uint64_t cookie; /* the kernel's name for it; 0 while it is unknown */
    unsigned searches;
    bool sought;     /* the next flush looks for it */
    bool heard_last; /* SIGNAL_LAST has arrived */
};

struct net_link {
    struct net *net;
    struct map_node token_node;
    struct port *port; /* NULL for a late link, until it has opened */
    const struct provider_device *device;
    struct provider_endpoint *endpoint;
    uint8_t from, to; /* the links whose local and remote ports it has. They differ for a cross link */
    int node;         /* its NIC's NUMA node, or -1 */
    struct native_path *native; /* the native method's, or NULL */
    struct link_socket socket;
    uint64_t remote_token;
    unsigned char *address;
    size_t address_length;
    unsigned owed; /* signals to send */
    bool usable;   /* it was heard from, and is not suspended */
    bool broken;   /* the provider gave up on the endpoint */
    bool standby;  /* for when no other is usable */
    bool dormant;  /* it has no port, or is a standby that waits for another link lest it hide a failure */
    bool reported_down;
    bool returned;     /* it has come back since it was reported down */
    unsigned failures; /* of its endpoints, since it was last heard from */
    bool pinged;       /* and not answered yet */
    bool refusing;     /* the provider has returned -EAGAIN since the link was last heard from */
    bool signalled;    /* its last packet was only a header, which nothing acknowledges */
    struct link_counters counters;

    /* With several links only. */
    struct window unacknowledged; /* bytes */
    size_t native_bytes, native_ops;
    size_t slices;     /* of our transfers, on the parallel streams beside it */
    uint64_t moved_at; /* when its work last advanced, or began */
    uint64_t heard_at, answered_at, connected_at;
    uint64_t pinged_at, repinged_at;       /* the first and the last ping since it answered */
    double drained_bytes, drained_seconds; /* decaying sums, whose ratio is its rate */
};

struct net {
    struct transport transport;
    struct net_hub *hub;
    struct packet *open; /* being filled */
    struct list sealed;  /* in order, until retired */
    size_t sealed_count;
    size_t packet_max; /* the least of its ports' */
    uint32_t next_number;
    unsigned corked_at; /* the pass after which a packet went at once */
    bool up, blocked;
    struct task flush;
    struct list retry_node;
    uint64_t untransmitted_since; /* a receipt has waited for the kernel since then, or 0 */
    struct timer transmission_check, silence;

    uint32_t awaited;
    uint64_t held_mask;
    struct early_packet **held; /* PACKET_SPAN of them, once one came early */
    uint64_t packets_received;
    uint64_t quiet_since, received_when_quiet; /* once the peer has hung up. Nothing is sent from then on */
    size_t unreported;                         /* the weight of what arrived since the last acknowledgement */
    struct net_link *last_heard;
    struct timer late_ack, health_check;
    uint64_t all_failed_at;  /* since when every link has been failed, or 0 */
    struct timer ping_retry; /* for links that have never been heard from */
    unsigned ping_retries;
    struct timer setup_watchdog; /* reports a stall, until a link is up */
    unsigned setup_ticks;

    /* With one link only. */
    uint32_t confirmed, confirmed_at_probe; /* the packet that the peer awaits: now, and at the last probe */
    uint32_t announced;                     /* how many it has sent, while some are missing */
    unsigned idle_probes;                   /* in a row, with nothing confirmed between them */
    struct timer loss_probe, missing;

    uint32_t *nearest;  /* the links for each location; NULL if they are equally near to all */
    uint32_t preferred; /* the links for the next frame */
    int node;           /* for its packets, or -1 */

    uint32_t unwanted;                 /* the late links that neither side has asked for */
    uint32_t awaited_links;            /* those that are on their way up, and worth waiting for */
    uint64_t next_nudge_at, nudged_at; /* ours, and when the peer's last one was read */

    struct crosses *crosses; /* NULL until a cross link is wanted */
    /* An awaited link or cross link is up, or no longer worth waiting for, or a cross link is about to lose
     * its endpoint. Unless it is usable, the call must end its operations and release its keys. May be NULL.
     */
    void (*on_route_changed)(void *owner, struct net_link *link);

    char *devices;
    size_t link_count;
    struct net_link links[];
};

extern const struct transport_kind net_kind;

static inline struct net *net_of(struct transport *transport)
{
    return CONTAINER(transport, struct net, transport);
}

static inline bool net_is_striped(const struct net *net)
{
    return net->link_count > 1;
}

static inline bool net_link_is_cross(const struct net_link *link)
{
    return link->from != link->to;
}

/* With several links there is no tail, since a packet may have to be sent again. */
static inline size_t net_tail_max(const struct net *net)
{
    return net_is_striped(net) ? 0 : net->links->port->traits.tail_max;
}

/* The most bulk data that fits a packet. */
static inline size_t net_chunk_max(const struct net *net)
{
    return net->packet_max - PACKET_FOR(0);
}

/* How many links come before the standby, if there is one. */
static inline size_t net_main_links(const struct net *net)
{
    return net->link_count - net->links[net->link_count - 1].standby;
}

void net_hub_open(struct net_hub *hub, struct loop *loop, const struct log *log);
/* Call packets_deregister before the ports are closed, and net_hub_close after. */
void packets_deregister(struct net_hub *hub);
void net_hub_close(struct net_hub *hub);
void packets_count_registered(const struct net_hub *hub, struct registered *sum);
/* Takes in what has arrived by now. Never from a provider's callback. */
void net_hub_drain(struct net_hub *hub);
/* Counts a link on the port, even if it fails. */
int net_hub_add_link(struct net_hub *hub, struct port *port, bool standby);
void net_hub_remove_link(struct net_hub *hub, const struct port *port);

/* For provider_config, with the hub as owner. */
void net_packet_received(void *hub, const void *data, size_t length);
void net_endpoint_failed(void *link, const char *reason);

int net_open(struct net_hub *hub, const struct link_plan *plans, size_t count,
             const struct transport_user *user, void *owner, struct net **net);
int net_link_connect(struct net_link *link);

/* Starts to open the late links among these. */
void net_open_late_links(struct net *net, uint32_t links);
static inline void net_want_links(struct net *net, uint32_t links)
{
    if (!usually(!(links & net->unwanted)))
        net_open_late_links(net, links);
}
/* Whether none of these is usable, and one soon may be. */
bool net_awaits_links(const struct net *net, uint32_t links);
void net_late_link_opened(struct transport *transport, size_t index, const struct link_plan *plan);

/* The peer reports, over the control socket, that its packets go unanswered. */
void net_nudged(struct net *net);
/* Call these before giving a link work, when the provider returns -EAGAIN, and when some of the work ends. */
void net_link_expect(struct net_link *link);
void net_link_refused(struct net_link *link);
void net_link_moved(struct net_link *link, size_t bytes);
void net_link_measure(struct net_link *link, size_t bytes, uint64_t now);

/* As net_link_moved, with several links. Native operations end in their hundreds, so those of one pass share
 * one reading of the clock. */
static inline void net_link_moved_natively(struct net_link *link, size_t bytes)
{
    struct net_hub *hub = link->net->hub;
    if (hub->timed_pass != hub->loop->passes || hub->pass_time < link->moved_at) {
        hub->timed_pass = hub->loop->passes;
        hub->pass_time = clock_now();
    }
    if (bytes >= RATE_SAMPLE_MIN)
        net_link_measure(link, bytes, hub->pass_time);
    link->moved_at = hub->pass_time;
}

/* Of two links, the one that would deliver `length` more bytes sooner. Either may be NULL. */
struct net_link *net_sooner_link(struct net_link *first, struct net_link *second, size_t length);
/* The link that would deliver `length` more bytes soonest, even if its window is full now. It tries the links
 * in `near`, then the others, then the standby. NULL if no link is usable. */
struct net_link *net_choose_link(struct net *net, uint32_t near, size_t length);

/* The cross link from the local port of one link to the remote port of another, or NULL unless it is usable.
 * It then starts to connect, if that is due, and sets *awaited if that is worth waiting for. */
struct net_link *net_cross(struct net *net, size_t from, size_t to, bool *awaited);

/* Whether a reserved frame that ends with this many bytes at `to` may leave them where they are. */
bool net_takes_tail(const struct net *net, const void *to, size_t length);
/* The commit that follows sends them from there, or else copies them in. */
void net_end_frame_with(struct net *net, struct iovec tail);

/* These three need net->nearest. Locations are those of topology/nearness.h. */
size_t net_locate_host_memory(const struct net *net, const void *address);
uint32_t net_links_near(const struct net *net, size_t location);
/* The next frame should take one of these. */
void net_prefer_links(struct net *net, uint32_t links);

/* The rest is for this folder. */
int net_rank_links(struct net *net, const struct link_plan *plans);
int net_link_take_port(struct net_link *link, const struct link_plan *plan);
void net_link_leave_port(struct net_link *link);
void net_link_stop_awaiting(struct net_link *link);
/* From the health check. */
void net_review_late_links(struct net *net, uint64_t now);
/* For a link that is stalled while no other answers, and for the peer's nudge that follows. */
void net_nudge_for_late_link(const struct net_link *link, uint64_t now);
void net_nudged_for_late_link(struct net *net);
void net_hub_place_thread(struct net_hub *hub);
/* For pages that have not been touched. */
void prefer_node(void *pages, size_t length, int node);

/* A node of -1 means any. */
struct packet *packet_get(struct net *net, int node);
void packet_copy_tail(struct packet *packet);
/* The packet returns to the pool once the provider is done with it. */
void packet_put(struct packet *packet);
/* Returns as the provider's `send` does. */
int packet_send(struct packet *packet, struct net_link *link);
/* Closes the port too, since only that takes back the packets that it has. */
void packets_close_port(struct net_hub *hub, struct hub_port *entry);
void packets_free(struct net_hub *hub);

void *net_reserve(struct transport *transport, size_t least, size_t *length);
bool net_commit(struct transport *transport, size_t length, struct list *receipt);
void net_flush(struct net *net);
/* Frames wait for the next pass, or until they fill a packet. */
void net_cork(struct net *net);
void net_signal(struct net_link *link, unsigned signals);
/* Tells the peer that we have suspended a link, unless the provider cannot take a packet now. */
void net_tell_silent(struct net_link *through, const struct net_link *silent);
/* Before the link is closed. */
void net_tell_last(struct net_link *link);
void net_acknowledged(struct net *net, const struct packet_header *header);
/* Gives the link's unacknowledged packets to the others. Returns false if memory ran out first. */
bool net_recall(struct net_link *link);
void net_drop_held(struct net *net);

/* Asks the provider, unless the socket that it gave last is still open. Never from a provider's callback. */
void net_find_socket(struct net_link *link);
/* Whether the kernel has transmitted all that the link's socket was given, but for this many bytes. */
bool net_has_transmitted(const struct net_link *link, size_t but_for);
bool net_link_is_established(const struct net_link *link);
/* As the transport's `await_end`. */
uint64_t net_await_end(struct net *net);
/* While work goes unanswered. The peer fails if no link's socket answers for long. */
void net_watch_silence(struct net *net);
/* For a peer that is given up as silent. */
void net_reset_sockets(struct net *net);

void net_schedule_loss_probe(struct net *net);
/* Once the peer has confirmed something, the pause between probes starts short again. */
static inline void net_watch_for_loss(struct net *net)
{
    if (timer_is_set(&net->loss_probe) && (!net->idle_probes || net->confirmed == net->confirmed_at_probe))
        return;
    net->idle_probes = 0;
    net_schedule_loss_probe(net);
}
/* The peer says that it has sent this many. */
void net_expect_packets(struct net *net, uint32_t sent);

static inline bool net_link_is_retried_at_once(const struct net_link *link)
{
    return link->broken && !link->heard_at && link->failures < FIRST_TRIES;
}
void net_link_reconnect(struct net_link *link);
void net_link_heard(struct net_link *link, uint32_t signals);
/* Keeps pinging the links that have not been heard from, and connects the standby once another is up. */
void net_schedule_pings(struct net *net);
void net_watch_setup(struct net *net);
void net_schedule_health_check(struct net *net);
/* Bytes a second. */
double net_link_rate(const struct net_link *link);
/* An idle link forgets a low rate, or it would never get work again and be measured anew. */
void net_link_age_rate(struct net_link *link);

static inline bool net_link_has_work(const struct net_link *link)
{
    return link->unacknowledged.in_flight || link->native_ops || link->slices || link->refusing;
}
bool net_link_is_stalled(const struct net_link *link, uint64_t now);
void net_ping_links(struct net *net, uint64_t now);
/* Another link that has answered well after this one was pinged, or NULL. */
struct net_link *net_answered_instead_of(const struct net_link *link);

/* A packet with SIGNAL_CROSS has come, with the token of this link. */
void net_cross_heard(struct net_link *arrived_on, uint32_t signals);
void net_cross_failed(struct net_link *link, const char *reason);
/* One of them is about to get work. */
void net_watch_crosses(struct net *net);
void net_close_crosses(struct net *net);

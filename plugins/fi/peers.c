/* The list of every peer that has been connected, whichever side began it.
 *
 * A peer may connect, send and close before this side first uses its address, as an MPICH rank does that
 * finishes early. Connecting to that address would then not find its messages. So each side sends the other a
 * hello with its own address, by which the earlier connection is found. */
#include "provider.h"
#include <inttypes.h>

struct known_peer {
    struct known_peer *next;
    xfer_peer *peer;
    xfer_request *hello; /* the receive of its hello, until that is seen to have ended */
    bool has_address;
    unsigned char address[XFER_ADDRESS_SIZE];
};

static void add_peer(struct domain *domain, xfer_peer *peer)
{
    const xfer_options hello = {.size = sizeof hello, .channel = CHANNEL_HELLO};
    struct known_peer *known = calloc(1, sizeof *known);
    if (!known)
        return;
    *known = (struct known_peer){.next = domain->peers, .peer = peer};
    domain->peers = known;
    /* These fail only if the peer has ended, which its operations report. */
    xfer_recv(domain->agent, peer, 0, XFER_EXACT_TAG, known->address, sizeof known->address, &hello,
              &known->hello);
    xfer_send(peer, 0, domain->address, sizeof domain->address, &hello, NULL);
}

void peers_on_event(void *context, const xfer_event *event)
{
    struct domain *domain = context;
    if (event->status)
        FI_WARN(&provider, FI_LOG_DOMAIN, "%s\n", event->text);
    if (event->type != XFER_EVENT_CONNECTED)
        return;
    callback_enter(domain);
    add_peer(domain, event->peer);
    callback_leave(domain);
}

static bool is_at(struct known_peer *known, const void *address)
{
    int status = known->hello ? xfer_wait(known->hello, 0, NULL) : -EINPROGRESS;
    if (status != -EINPROGRESS) {
        known->hello = NULL;
        known->has_address = !status;
    }
    return known->has_address && memcmp(known->address, address, sizeof known->address) == 0;
}

int peers_connect(struct domain *domain, const void *address, xfer_peer **peer)
{
    /* Connect before looking at the hellos: looking makes progress, during which a peer may come and go. */
    int status = xfer_connect_address(domain->agent, address, XFER_ADDRESS_SIZE, 0, peer);
    if (status)
        return warn_of(status, "connect");
    for (struct known_peer *known = domain->peers; known && known->peer != *peer; known = known->next) {
        if (is_at(known, address)) {
            xfer_peer_close(*peer, XFER_ABORT, 0);
            *peer = known->peer;
            break;
        }
    }
    return 0;
}

/* A peer that closes before it was ever connected cannot say so, and shows as unreachable or reset
 * instead. */
bool peer_has_closed(const struct domain *domain, const xfer_peer *peer, int status)
{
    if (status != -EHOSTUNREACH && status != -ECONNRESET)
        return status == -ESHUTDOWN;
    const struct known_peer *known = domain->peers;
    while (known && known->peer != peer)
        known = known->next;
    return !known;
}

void peers_report(struct domain *domain)
{
    for (struct known_peer *known = domain->peers; known; known = known->next) {
        xfer_peer_info info = {.size = sizeof info};
        if (xfer_peer_query(known->peer, &info) == 0)
            FI_INFO(&provider, FI_LOG_DOMAIN,
                    "peer=%s provider=%s messages_sent=%" PRIu64 " bytes_sent=%" PRIu64
                    " bytes_received=%" PRIu64 " bytes_read=%" PRIu64 " bytes_written=%" PRIu64 "\n",
                    info.name, info.provider, info.messages_sent, info.bytes_sent, info.bytes_received,
                    info.bytes_read, info.bytes_written);
    }
}

void peers_free(struct domain *domain)
{
    for (struct known_peer *known = domain->peers, *next; known; known = next) {
        next = known->next;
        free(known);
    }
}

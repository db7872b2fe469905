/* The list of every peer that has been connected, whichever side began it.
 *
 * A peer may connect, send and close before this side first uses its address, as an MPICH rank does that
 * finishes early. Connecting to that address would then not find its messages. So each side sends the other a
 * hello with its own address, by which the earlier connection is found. */
#include "progress.h"
#include <inttypes.h>

struct known_peer {
    struct known_peer *next;
    xfer_peer *peer;
    xfer_request *hello; /* the receive of its hello, until that is seen to have ended */
    bool has_address;
    unsigned char address[XFER_ADDRESS_SIZE];
};

static void add_peer(struct agent *agent, xfer_peer *peer)
{
    const xfer_options hello = {.size = sizeof hello, .flags = XFER_HOST_MEMORY, .channel = CHANNEL_HELLO};
    struct known_peer *known = calloc(1, sizeof *known);
    if (!known)
        return;
    *known = (struct known_peer){.next = agent->peers, .peer = peer};
    agent->peers = known;
    /* These fail only if the peer has ended, which its operations report. */
    xfer_recv(agent->handle, peer, 0, XFER_EXACT_TAG, known->address, sizeof known->address, &hello,
              &known->hello);
    xfer_send(peer, 0, agent->address, sizeof agent->address, &hello, NULL);
    progress_note_frame(agent, peer);
}

void peers_on_event(void *agent, const xfer_event *event)
{
    /* If this side has no operation that names the peer, only the other fails, and it cannot know why. */
    if (event->status == -EMFILE || event->status == -ENFILE || event->status == -ENOMEM)
        report_cause(event->status, "keep a peer", event->text);
    else if (event->status)
        FI_WARN(&provider, FI_LOG_DOMAIN, "%s\n", event->text);
    if (event->type == XFER_EVENT_CONNECTED)
        add_peer(agent, event->peer);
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

int peers_connect(struct agent *agent, const void *address, xfer_peer **peer)
{
    /* Connect before looking at the hellos: looking makes progress, during which a peer may come and go. */
    int status = xfer_connect_address(agent->handle, address, XFER_ADDRESS_SIZE, 0, peer);
    if (status)
        return report(status, "connect");
    for (struct known_peer *known = agent->peers; known && known->peer != *peer; known = known->next) {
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
bool peer_has_closed(const struct agent *agent, const xfer_peer *peer, int status)
{
    if (status != -EHOSTUNREACH && status != -ECONNRESET)
        return status == -ESHUTDOWN;
    const struct known_peer *known = agent->peers;
    while (known && known->peer != peer)
        known = known->next;
    return !known;
}

void peers_report(struct agent *agent)
{
    for (struct known_peer *known = agent->peers; known; known = known->next) {
        xfer_peer_info info = {.size = sizeof info};
        if (xfer_peer_query(known->peer, &info) == 0)
            FI_INFO(&provider, FI_LOG_DOMAIN,
                    "peer=%s provider=%s messages_sent=%" PRIu64 " bytes_sent=%" PRIu64
                    " bytes_received=%" PRIu64 " bytes_read=%" PRIu64 " bytes_written=%" PRIu64 "\n",
                    info.name, info.provider, info.messages_sent, info.bytes_sent, info.bytes_received,
                    info.bytes_read, info.bytes_written);
    }
}

void peers_free(struct agent *agent)
{
    for (struct known_peer *known = agent->peers, *next; known; known = next) {
        next = known->next;
        free(known);
    }
}

/* Every peer that has been connected, whichever side began it.
 *
 * A peer may connect, send and close before this side first names it, as an MPICH rank does that finishes
 * early. Its address then no longer leads to its messages. So each side greets the other with its own
 * address. */
#include "provider.h"
#include <inttypes.h>

struct contact {
    struct contact *next;
    xfer_peer *peer;
    xfer_request *greeting; /* its receive, until that is known to have ended */
    bool greeted;
    unsigned char address[XFER_ADDRESS_SIZE];
};

static void add_contact(struct domain *domain, xfer_peer *peer)
{
    const xfer_options greeting = {.size = sizeof greeting, .channel = CHANNEL_GREETING};
    struct contact *contact = calloc(1, sizeof *contact);
    if (!contact)
        return;
    *contact = (struct contact){.next = domain->contacts, .peer = peer};
    domain->contacts = contact;
    /* These fail only if the peer has ended, which its operations report. */
    xfer_recv(domain->agent, peer, 0, XFER_EXACT_TAG, contact->address, sizeof contact->address, &greeting,
              &contact->greeting);
    xfer_send(peer, 0, domain->address, sizeof domain->address, &greeting, NULL);
}

void contacts_note_event(void *context, const xfer_event *event)
{
    struct domain *domain = context;
    if (event->status)
        FI_WARN(&provider, FI_LOG_DOMAIN, "%s\n", event->text);
    if (event->type != XFER_EVENT_CONNECTED)
        return;
    callback_enter(domain);
    add_contact(domain, event->peer);
    callback_leave(domain);
}

static bool is_at(struct contact *contact, const void *address)
{
    int status = contact->greeting ? xfer_wait(contact->greeting, 0, NULL) : -EINPROGRESS;
    if (status != -EINPROGRESS) {
        contact->greeting = NULL;
        contact->greeted = !status;
    }
    return contact->greeted && memcmp(contact->address, address, sizeof contact->address) == 0;
}

int contacts_reach(struct domain *domain, const void *address, xfer_peer **peer)
{
    /* This comes first, since looking at the greetings makes progress, in which a peer may come and go. */
    int status = xfer_connect_address(domain->agent, address, XFER_ADDRESS_SIZE, 0, peer);
    if (status)
        return warn_of(status, "connect");
    for (struct contact *contact = domain->contacts; contact && contact->peer != *peer;
         contact = contact->next) {
        if (is_at(contact, address)) {
            xfer_peer_close(*peer, XFER_ABORT, 0);
            *peer = contact->peer;
            break;
        }
    }
    return 0;
}

/* One that closes before it was ever connected has no way to say so gracefully. */
bool contacts_has_left(const struct domain *domain, const xfer_peer *peer, int status)
{
    if (status != -EHOSTUNREACH && status != -ECONNRESET)
        return status == -ESHUTDOWN;
    const struct contact *contact = domain->contacts;
    while (contact && contact->peer != peer)
        contact = contact->next;
    return !contact;
}

void contacts_report(struct domain *domain)
{
    for (struct contact *contact = domain->contacts; contact; contact = contact->next) {
        xfer_peer_info info = {.size = sizeof info};
        if (xfer_peer_query(contact->peer, &info) == 0)
            FI_INFO(&provider, FI_LOG_DOMAIN,
                    "peer=%s provider=%s messages_sent=%" PRIu64 " bytes_sent=%" PRIu64
                    " bytes_received=%" PRIu64 " bytes_read=%" PRIu64 " bytes_written=%" PRIu64 "\n",
                    info.name, info.provider, info.messages_sent, info.bytes_sent, info.bytes_received,
                    info.bytes_read, info.bytes_written);
    }
}

void contacts_free(struct domain *domain)
{
    for (struct contact *contact = domain->contacts, *next; contact; contact = next) {
        next = contact->next;
        free(contact);
    }
}

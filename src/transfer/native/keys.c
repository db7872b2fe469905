/* The providers' keys to a region. A grant has for each link a 16-bit length, and that many bytes. Each key
 * costs a registration, so a grant has only those of the NICs near the region, and any other is requested.
 * So is a near one that was not ready. */
#include "transfer/native/paths.h"
#include <stdlib.h>
#include <string.h>

/* How long a transfer waits for a better key than those that it has. The owner may be busy elsewhere. */
#define KEY_TIME (500 * MILLISECOND)

/* In place of a length. */
#define KEY_NOT_READY UINT16_MAX

/* A peer's request for a key, while the region is being registered. */
struct key_request {
    struct registration_waiter waiter;
    struct list node;
    xfer_peer *peer;
    struct frame_note note;
};

static bool can_have_key(const struct provider_traits *traits, const xfer_region *region)
{
    return traits->rma_max && region->length && (!region->device || traits->gpu_direct);
}

/* Returns the key's length, KEY_NOT_READY, or 0 if the port has none. */
static uint16_t export_key(const struct net_link *link, xfer_region *region, bool after_waiting, void *bytes)
{
    struct port *port = link->port;
    struct provider_memory *memory;
    if (!port || !can_have_key(&port->traits, region))
        return 0;
    int exported = (after_waiting ? region_register_unless_failed : region_register)(region, port, &memory);
    if (exported == -EINPROGRESS)
        return KEY_NOT_READY;
    if (!exported)
        exported = port_recall(port)->export_key(port->handle, memory, bytes);
    if (exported < 0)
        log_line(link->net->hub->log, XFER_LOG_INFO, "a region is not reached natively: %s", xfer_error());
    return exported > 0 ? (uint16_t)exported : 0;
}

bool keys_give(xfer_peer *peer, xfer_region *region, struct grant_draft *draft)
{
    struct net *net = net_of(peer->transport);
    uint32_t near = can_have_key(&net->links->port->traits, region) ? links_to_register_on(peer, region) : 0;
    net_want_links(net, near);
    unsigned char *next = draft->keys;
    bool any = false;
    for (size_t link = 0; link < net->link_count; link++) {
        uint16_t length = 0;
        if (near >> link & 1)
            length = net->links[link].port
                         ? export_key(&net->links[link], region, false, next + sizeof length)
                         : KEY_NOT_READY;
        memcpy(next, &length, sizeof length);
        next += sizeof length + (length == KEY_NOT_READY ? 0 : length);
        any |= length != 0;
    }
    draft->keys_length = any ? (size_t)(next - draft->keys) : 0;
    return any;
}

static int request_key(xfer_region *region, size_t link)
{
    struct region_keys *keys = region->grant.keys;
    if (keys->requested >> link & 1)
        return -EINPROGRESS;
    peer_send_note(region->peer, (struct frame_head){.type = FRAME_KEY_REQUEST}, region->id, link);
    keys->awaited_until = clock_now() + KEY_TIME;
    keys->requested |= 1U << link;
    return -EINPROGRESS;
}

/* A region may fit under the limit on locked memory once, and not for each of its near NICs. */
static void note_refusal(struct region_keys *keys, size_t link)
{
    keys->refused |= 1U << link;
    if (keys->near & ~keys->refused)
        keys->near &= ~keys->refused;
}

bool keys_take(xfer_region *region, const struct frame_grant *grant, size_t length)
{
    const struct net *net = net_of(region->peer->transport);
    size_t links = net->link_count;
    length -= sizeof *grant;
    struct region_keys *keys = calloc(1, sizeof *keys + links * sizeof *keys->at + length);
    if (!keys)
        return false;
    unsigned char *bytes = memcpy(keys->at + links, grant + 1, length);
    size_t link = 0;
    for (uint16_t key_length; link < links && length >= sizeof key_length; link++) {
        memcpy(&key_length, bytes, sizeof key_length);
        keys->near |= (uint32_t)(key_length != 0) << link;
        if (key_length == KEY_NOT_READY)
            key_length = 0;
        if (sizeof key_length + key_length > length)
            break;
        if (key_length)
            keys->at[link] = (struct link_key){.bytes = bytes + sizeof key_length, .length = key_length};
        bytes += sizeof key_length + key_length;
        length -= sizeof key_length + key_length;
    }
    if (link < links || !keys->near) {
        free(keys);
        return false;
    }
    region->grant.keys = keys;
    /* Now, so that a batch over many regions does not wait for their keys one after another. */
    for (link = 0; link < links; link++)
        if (keys->near >> link & 1 && !keys->at[link].bytes && net->links[link].usable)
            request_key(region, link);
    return true;
}

static void answer_at_last(struct registration_waiter *waiter);

static bool answer_later(xfer_peer *peer, const struct frame_note *note, struct registration_queues *queues)
{
    struct key_request *request = malloc(sizeof *request);
    if (!request)
        return false;
    *request = (struct key_request){.waiter.ended = answer_at_last, .peer = peer, .note = *note};
    list_append(&queues->waiters, &request->waiter.node);
    list_append(&peer->transfers.native->key_requests, &request->node);
    return true;
}

static void answer(xfer_peer *peer, const struct frame_note *note, bool after_waiting)
{
    const struct peer_native *native = peer->transfers.native;
    struct frame_note reply = {.head.type = FRAME_KEY, .id = note->id, .value = note->value};
    unsigned char key[PROVIDER_KEY_MAX];
    const struct net_link *link =
        native && note->value < native->net->link_count ? &native->net->links[note->value] : NULL;
    xfer_region *region = link ? holder_region(peer, note->id) : NULL;
    size_t length = region && !region->withdrawn ? export_key(link, region, after_waiting, key) : 0;
    if (length != KEY_NOT_READY)
        peer_send_frame(peer, &reply, sizeof reply, key, length);
    else if (!answer_later(peer, note, region_registration_queues(region, link->port)))
        peer_send_frame(peer, &reply, sizeof reply, NULL, 0);
}

static void answer_at_last(struct registration_waiter *waiter)
{
    struct key_request *request = CONTAINER(waiter, struct key_request, waiter);
    list_remove(&request->node);
    answer(request->peer, &request->note, true);
    free(request);
}

void on_key_request(xfer_peer *peer, const struct frame_note *note)
{
    answer(peer, note, false);
}

void keys_drop_requests(xfer_peer *peer)
{
    LIST_EACH (request, &peer->transfers.native->key_requests, struct key_request, node) {
        list_remove(&request->waiter.node);
        free(request);
    }
}

void on_key(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_note *note = frame;
    struct peer_native *native = peer->transfers.native;
    if (!native)
        return;
    outbox_wake_all(peer, &native->without_path);
    const xfer_region *region = region_known(peer, note->id);
    struct region_keys *keys = region ? region->grant.keys : NULL;
    if (!keys || note->value >= native->net->link_count || !(keys->requested >> note->value & 1))
        return;
    struct link_key *key = &keys->at[note->value];
    keys->requested &= ~(1U << note->value);
    key->length = length - sizeof *note;
    key->allocated = key->length && (key->bytes = malloc(key->length));
    if (key->allocated)
        memcpy(key->bytes, note + 1, key->length);
    else
        note_refusal(keys, note->value);
}

int key_import(xfer_region *region, struct net_link *link, struct provider_key **key)
{
    struct region_keys *keys = region->grant.keys;
    struct link_key *known = &keys->at[link->to];
    struct imported_key *vacant = NULL;
    if (keys->refused >> link->to & 1)
        return -ENOKEY;
    if (!known->bytes)
        return request_key(region, link->to);
    for (struct imported_key *imported = &known->imported; imported; imported = imported->next) {
        if (imported->link == link) {
            *key = imported->key;
            return 0;
        }
        vacant = vacant || imported->link ? vacant : imported;
    }
    if (!vacant) {
        if (!(vacant = calloc(1, sizeof *vacant)))
            return -ENOMEM;
        vacant->next = known->imported.next;
        known->imported.next = vacant;
    }
    if (port_recall(link->port)->import_key(link->endpoint, known->bytes, known->length, key)) {
        note_refusal(keys, link->to);
        return -ENOKEY;
    }
    vacant->link = link;
    vacant->key = *key;
    return 0;
}

static void release_key(struct imported_key *imported)
{
    if (imported->link)
        port_recall(imported->link->port)->release_key(imported->link->endpoint, imported->key);
    imported->link = NULL;
}

void keys_forget_link(xfer_peer *peer, const struct net_link *link)
{
    LIST_EACH (region, &peer->transfers.grants.held, xfer_region, grant.node) {
        struct region_keys *keys = region->grant.keys;
        for (struct imported_key *key = keys ? &keys->at[link->to].imported : NULL; key; key = key->next)
            if (key->link == link)
                release_key(key);
    }
}

void keys_drop(xfer_region *region)
{
    struct region_keys *keys = region->grant.keys;
    for (size_t link = 0; keys && link < net_of(region->peer->transport)->link_count; link++) {
        struct link_key *key = &keys->at[link];
        release_key(&key->imported);
        for (struct imported_key *more = key->imported.next, *next; more; more = next) {
            next = more->next;
            release_key(more);
            free(more);
        }
        if (key->allocated)
            free(key->bytes);
    }
    free(keys);
    region->grant.keys = NULL;
}

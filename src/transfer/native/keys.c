/* The providers' keys in a grant: for each link a 16-bit length, and that many bytes. */
#include "transfer/native/native.h"
#include <stdlib.h>
#include <string.h>

bool keys_give(xfer_peer *peer, xfer_region *region, struct grant_draft *draft)
{
    const struct net *net = net_of(peer->transport);
    unsigned char *next = draft->keys;
    bool any = false;
    for (const struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        const struct port *port = link->port;
        struct provider_memory *memory;
        int exported = 0;
        if (port->traits.rma_max && region->length && (!region->device || port->traits.gpu_direct) &&
            !(exported = region_registration(region, port, &memory)))
            exported = port->provider->export_key(port->handle, memory, next + sizeof(uint16_t));
        if (exported < 0)
            log_line(net->hub->log, XFER_LOG_INFO, "a region is not reached natively: %s", xfer_error());
        uint16_t length = exported > 0 ? (uint16_t)exported : 0;
        memcpy(next, &length, sizeof length);
        next += sizeof length + length;
        any |= length != 0;
    }
    draft->keys_length = any ? (size_t)(next - draft->keys) : 0;
    return any;
}

bool keys_take(xfer_region *region, const struct frame_grant *grant, size_t length)
{
    size_t links = net_of(region->peer->transport)->link_count;
    length -= sizeof *grant;
    struct link_key *keys = region->grant.keys = calloc(1, links * sizeof *keys + length);
    if (!keys)
        return false;
    const unsigned char *bytes = memcpy(keys + links, grant + 1, length);
    for (size_t link = 0; link < links; link++) {
        uint16_t key_length = 0;
        if (length >= sizeof key_length)
            memcpy(&key_length, bytes, sizeof key_length);
        if (sizeof key_length + key_length > length)
            return false;
        keys[link] = (struct link_key){NULL, bytes + sizeof key_length, key_length};
        bytes += sizeof key_length + key_length;
        length -= sizeof key_length + key_length;
    }
    return true;
}

struct provider_key *key_import(xfer_region *region, size_t index)
{
    const struct net_link *link = &net_of(region->peer->transport)->links[index];
    struct link_key *key = &region->grant.keys[index];
    if (key->length &&
        link->port->provider->import_key(link->endpoint, key->bytes, key->length, &key->imported))
        *key = (struct link_key){0};
    return key->imported;
}

static void forget_key(xfer_region *region, size_t index)
{
    const struct net_link *link = &net_of(region->peer->transport)->links[index];
    struct link_key *key = &region->grant.keys[index];
    if (key->imported)
        link->port->provider->release_key(link->endpoint, key->imported);
    key->imported = NULL;
}

void keys_forget_link(xfer_peer *peer, size_t link)
{
    LIST_EACH (region, &peer->transfers.grants.held, xfer_region, grant.node)
        if (region->grant.keys)
            forget_key(region, link);
}

void keys_drop(xfer_region *region)
{
    for (size_t link = 0; region->grant.keys && link < net_of(region->peer->transport)->link_count; link++)
        forget_key(region, link);
    free(region->grant.keys);
    region->grant.keys = NULL;
}

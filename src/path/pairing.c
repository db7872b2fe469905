#include "path/pairing.h"
#include "settings/text.h"
#include <string.h>
#include <sys/param.h>

static void add(struct offer *offer, const struct provider_device *device, const struct interface *interface,
                const struct ip *reached)
{
    if (offer->count == OFFER_MAX)
        return;
    struct offered_device *offered = &offer->devices[offer->count++];
    memcpy(offered->name, device->name, strnlen(device->name, sizeof offered->name - 1));
    if (interface) {
        offered->ip = interface->ip;
        offered->prefix = interface->prefix;
        offered->reached = ip_equal(&interface->ip, reached);
    }
}

void offer_make(struct offer *offer, enum fabric fabric, const struct provider_device *devices, size_t count,
                char *const *allowed, const struct interfaces *interfaces, const struct ip *reached)
{
    memset(offer, 0, sizeof *offer);
    for (const struct provider_device *device = devices; device < devices + count; device++) {
        if (device->fabric != fabric || !text_list_allows(allowed, device->name))
            continue;
        if (fabric != FABRIC_TCP) {
            add(offer, device, NULL, NULL);
            continue;
        }
        for (size_t i = 0; i < interfaces->count; i++)
            if (strcmp(interfaces->at[i].name, device->name) == 0)
                add(offer, device, &interfaces->at[i], reached);
    }
}

const char *offer_describe(const struct offer *offer, char *text, size_t room)
{
    text[0] = '\0';
    for (const struct offered_device *device = offer->devices; device < offer->devices + offer->count;
         device++) {
        char ip[INET6_ADDRSTRLEN];
        text_append(text, room, ", ", "%s", device->name);
        if (device->ip.length)
            text_append(text, room, " ", "%s/%u", ip_text(&device->ip, ip), device->prefix);
    }
    return text;
}

enum merit { UNUSABLE, SAME_FABRIC, SAME_NAME, SUBNET_V6, SUBNET_V4, LOOPBACK_V6, LOOPBACK_V4, REACHED };

static enum merit merit_for_tcp(const struct offered_device *a, const struct offered_device *b, bool one_host)
{
    if (!a->ip.length || a->ip.length != b->ip.length)
        return UNUSABLE;
    if (a->reached && b->reached && ip_is_loopback(&a->ip) == ip_is_loopback(&b->ip))
        return REACHED;
    bool v4 = a->ip.length == 4;
    /* On one host the kernel carries every pair over loopback anyway. */
    if (ip_is_loopback(&a->ip) && ip_is_loopback(&b->ip))
        return !one_host ? UNUSABLE : v4 ? LOOPBACK_V4 : LOOPBACK_V6;
    /* One address on two hosts is a private bridge, such as docker0. */
    if (!one_host && ip_equal(&a->ip, &b->ip))
        return UNUSABLE;
    if (!ip_share_prefix(&a->ip, &b->ip, MAX(a->prefix, b->prefix)))
        return UNUSABLE;
    return v4 ? SUBNET_V4 : SUBNET_V6;
}

/* Hosts of one cluster are cabled alike, so equal names are likely to share a rail. */
static enum merit merit_for_rdma(const struct offered_device *a, const struct offered_device *b)
{
    return strcmp(a->name, b->name) == 0 ? SAME_NAME : SAME_FABRIC;
}

size_t pair_devices(enum fabric fabric, const struct offer *dialer, const struct offer *acceptor,
                    bool one_host, struct pair *pairs, size_t room)
{
    enum merit best = UNUSABLE;
    for (uint8_t d = 0; d < dialer->count && room; d++) {
        for (uint8_t a = 0; a < acceptor->count; a++) {
            enum merit merit = fabric == FABRIC_TCP
                                   ? merit_for_tcp(&dialer->devices[d], &acceptor->devices[a], one_host)
                                   : merit_for_rdma(&dialer->devices[d], &acceptor->devices[a]);
            if (merit > best) {
                best = merit;
                pairs[0] = (struct pair){d, a};
            }
        }
    }
    return best != UNUSABLE;
}

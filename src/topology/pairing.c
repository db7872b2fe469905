#include "topology/pairing.h"
#include "base/text.h"
#include "topology/nearness.h"
#include <limits.h>
#include <string.h>
#include <sys/param.h>

static void add(struct offer *offer, const char *name, const struct interface *interface)
{
    if (offer->count == OFFER_MAX)
        return;
    struct offered_device *offered = &offer->devices[offer->count++];
    memcpy(offered->name, name, strnlen(name, sizeof offered->name - 1));
    if (interface) {
        offered->ip = interface->ip;
        offered->prefix = interface->prefix;
    }
}

void offer_make(struct offer *offer, enum fabric fabric, const struct provider_device *devices, size_t count,
                char *const *allowed, const struct interfaces *interfaces)
{
    memset(offer, 0, sizeof *offer);
    for (const struct provider_device *device = devices; device < devices + count; device++) {
        if (device->fabric != fabric || !text_list_allows(allowed, device->name))
            continue;
        if (fabric != FABRIC_TCP) {
            add(offer, device->name, NULL);
            continue;
        }
        for (size_t i = 0; i < interfaces->count; i++)
            if (strcmp(interfaces->at[i].name, device->name) == 0)
                add(offer, device->name, &interfaces->at[i]);
    }
}

void offer_interfaces(struct offer *offer, const struct interfaces *interfaces)
{
    memset(offer, 0, sizeof *offer);
    for (size_t i = 0; i < interfaces->count; i++)
        add(offer, interfaces->at[i].name, &interfaces->at[i]);
}

/* Returns the count if there is none. */
static uint8_t find_address(const struct offer *offer, const struct ip *ip)
{
    uint8_t index = 0;
    while (index < offer->count && !ip_equal(&offer->devices[index].ip, ip))
        index++;
    return index;
}

void offer_mark_reached(struct offer *offer, const struct ip *ip, uint8_t number)
{
    uint8_t index = find_address(offer, ip);
    if (index < offer->count)
        offer->devices[index].reached = number;
}

void offer_grade(struct offer *offer, const struct topo *topo)
{
    const struct topo_nic *rivals[OFFER_MAX];
    size_t count = 0;
    for (const struct offered_device *device = offer->devices; device < offer->devices + offer->count;
         device++)
        if (device->reached || !device->ip.length)
            rivals[count++] = topo_find_nic(topo, device->name);
    for (struct offered_device *device = offer->devices; device < offer->devices + offer->count; device++)
        device->grade = nic_grade(topo, topo_find_nic(topo, device->name), rivals, count);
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

/* Pairs in which no device appears twice, under any of its addresses. */
struct matching {
    const struct offer *dialer, *acceptor;
    size_t count;
    struct pair pairs[OFFER_MAX];
};

typedef bool pair_test(const struct offered_device *dialer, const struct offered_device *acceptor);

static bool same_name(const struct offered_device *a, const struct offered_device *b)
{
    return strcmp(a->name, b->name) == 0;
}

static bool same_subnet(const struct offered_device *a, const struct offered_device *b)
{
    return ip_share_prefix(&a->ip, &b->ip, MAX(a->prefix, b->prefix));
}

static bool same_socket(const struct offered_device *a, const struct offered_device *b)
{
    return a->reached && a->reached == b->reached && a->ip.length == b->ip.length &&
           ip_is_loopback(&a->ip) == ip_is_loopback(&b->ip);
}

static bool both_loopback(const struct offered_device *a, const struct offered_device *b)
{
    return a->ip.length == b->ip.length && ip_is_loopback(&a->ip) && ip_is_loopback(&b->ip);
}

static bool both_best(const struct offered_device *a, const struct offered_device *b)
{
    return !a->grade && !b->grade;
}

/* Hosts of one cluster are cabled alike, so equal names are likely to share a rail. */
static bool same_rail(const struct offered_device *a, const struct offered_device *b)
{
    return both_best(a, b) && same_name(a, b);
}

static void match(struct matching *matching, uint8_t dialer, uint8_t acceptor, pair_test *suits)
{
    const struct offered_device *dialers = matching->dialer->devices,
                                *acceptors = matching->acceptor->devices;
    if (!suits(&dialers[dialer], &acceptors[acceptor]))
        return;
    for (const struct pair *pair = matching->pairs; pair < matching->pairs + matching->count; pair++)
        if (same_name(&dialers[pair->dialer], &dialers[dialer]) ||
            same_name(&acceptors[pair->acceptor], &acceptors[acceptor]))
            return;
    matching->pairs[matching->count++] = (struct pair){.dialer = dialer, .acceptor = acceptor};
}

static void match_all(struct matching *matching, pair_test *suits)
{
    for (uint8_t dialer = 0; dialer < matching->dialer->count; dialer++)
        for (uint8_t acceptor = 0; acceptor < matching->acceptor->count; acceptor++)
            match(matching, dialer, acceptor, suits);
}

static void match_routed(struct matching *matching, const struct ip *sources, pair_test *suits)
{
    const struct offer *dialer = matching->dialer;
    for (uint8_t acceptor = 0; acceptor < matching->acceptor->count; acceptor++) {
        const struct ip *target = &matching->acceptor->devices[acceptor].ip;
        uint8_t source = find_address(dialer, &sources[acceptor]);
        /* An address that both hosts have, such as docker0's, leads back to the dialer. */
        if (source < dialer->count && !ip_is_loopback(target) &&
            find_address(dialer, target) == dialer->count)
            match(matching, source, acceptor, suits);
    }
}

size_t pair_interfaces(const struct offer *dialer, const struct offer *acceptor, const struct ip *sources,
                       struct pair *pairs, size_t room)
{
    struct matching matching = {.dialer = dialer, .acceptor = acceptor};
    match_all(&matching, same_socket);
    size_t reached = matching.count;
    match_routed(&matching, sources, same_subnet);
    /* A default route claims every address, so across a router only a like interface is worth a try. */
    match_routed(&matching, sources, same_name);
    size_t count = MIN(matching.count - reached, room);
    memcpy(pairs, matching.pairs + reached, count * sizeof *pairs);
    return count;
}

static unsigned grade_of(const struct matching *matching, size_t index)
{
    struct pair pair = matching->pairs[index];
    return (unsigned)matching->dialer->devices[pair.dialer].grade +
           matching->acceptor->devices[pair.acceptor].grade;
}

/* Returns the count if there is none. */
static size_t find_standby(const struct matching *matching, unsigned best)
{
    size_t found = matching->count;
    unsigned least = GRADE_OVERLAY;
    for (size_t i = 0; i < matching->count; i++) {
        if (grade_of(matching, i) > best && grade_of(matching, i) < least) {
            least = grade_of(matching, i);
            found = i;
        }
    }
    return found;
}

size_t pair_devices(enum fabric fabric, const struct offer *dialer, const struct offer *acceptor,
                    bool one_host, struct pair *pairs, size_t room)
{
    struct matching matching = {.dialer = dialer, .acceptor = acceptor};
    if (fabric != FABRIC_TCP) {
        match_all(&matching, same_rail);
        match_all(&matching, both_best);
    } else if (!one_host) {
        match_all(&matching, same_socket);
    } else {
        /* The kernel carries every pair over loopback, so one is enough. */
        match_all(&matching, both_loopback);
        match_all(&matching, same_subnet);
        matching.count = MIN(matching.count, 1);
    }
    unsigned best = UINT_MAX;
    size_t count = 0;
    for (size_t i = 0; i < matching.count; i++)
        best = MIN(best, grade_of(&matching, i));
    for (size_t i = 0; i < matching.count && count < room; i++)
        if (grade_of(&matching, i) == best)
            pairs[count++] = matching.pairs[i];
    size_t standby = find_standby(&matching, best);
    if (standby < matching.count && count < room) {
        pairs[count] = matching.pairs[standby];
        pairs[count++].standby = true;
    }
    return count;
}

#include "topology/pairing.h"
#include "base/text.h"
#include "topology/nearness.h"
#include <limits.h>
#include <string.h>
#include <sys/param.h>

static void add(struct candidates *candidates, const char *name, const struct interface *interface)
{
    if (candidates->count == CANDIDATES_MAX)
        return;
    struct candidate *offered = &candidates->devices[candidates->count++];
    memcpy(offered->name, name, strnlen(name, sizeof offered->name - 1));
    if (interface) {
        offered->ip = interface->ip;
        offered->prefix = interface->prefix;
    }
}

void candidates_make(struct candidates *candidates, enum fabric fabric, const struct provider_device *devices,
                     size_t count, char *const *allowed, const struct interfaces *interfaces)
{
    memset(candidates, 0, sizeof *candidates);
    for (const struct provider_device *device = devices; device < devices + count; device++) {
        if (device->fabric != fabric || !text_list_allows(allowed, device->name))
            continue;
        if (fabric != FABRIC_TCP) {
            add(candidates, device->name, NULL);
            continue;
        }
        for (size_t i = 0; i < interfaces->count; i++)
            if (strcmp(interfaces->at[i].name, device->name) == 0)
                add(candidates, device->name, &interfaces->at[i]);
    }
}

void candidates_interfaces(struct candidates *candidates, char *const *allowed,
                           const struct interfaces *interfaces)
{
    memset(candidates, 0, sizeof *candidates);
    for (size_t i = 0; i < interfaces->count; i++)
        if (text_list_allows(allowed, interfaces->at[i].name))
            add(candidates, interfaces->at[i].name, &interfaces->at[i]);
}

/* Returns the count if there is none. */
static uint8_t find_address(const struct candidates *candidates, const struct ip *ip)
{
    uint8_t index = 0;
    while (index < candidates->count && !ip_equal(&candidates->devices[index].ip, ip))
        index++;
    return index;
}

void candidates_mark_reached(struct candidates *candidates, const struct ip *ip, uint8_t number)
{
    /* Loopback answers on all of 127.0.0.0/8. */
    bool is_alias =
        ip_is_loopback(ip) && ip->length == 4 && find_address(candidates, ip) == candidates->count;
    uint8_t index = find_address(candidates, is_alias ? &(struct ip){4, {IN_LOOPBACKNET, 0, 0, 1}} : ip);
    if (index < candidates->count)
        candidates->devices[index].reached = number;
}

void candidates_grade(struct candidates *candidates, const struct topo *topo)
{
    const struct topo_nic *rivals[CANDIDATES_MAX];
    size_t count = 0;
    for (const struct candidate *device = candidates->devices;
         device < candidates->devices + candidates->count; device++)
        if (device->reached || !device->ip.length)
            rivals[count++] = topo_find_nic(topo, device->name);
    for (struct candidate *device = candidates->devices; device < candidates->devices + candidates->count;
         device++) {
        const struct topo_nic *nic = topo_find_nic(topo, device->name);
        device->grade = nic_grade(topo, nic, rivals, count);
        if (nic && strlen(nic->pci) > strlen(":00.0"))
            memcpy(device->bus, nic->pci, MIN(strlen(nic->pci) - strlen(":00.0"), sizeof device->bus));
    }
}

const char *candidates_describe(const struct candidates *candidates, char *text, size_t room)
{
    text[0] = '\0';
    for (const struct candidate *device = candidates->devices;
         device < candidates->devices + candidates->count; device++) {
        char ip[INET6_ADDRSTRLEN];
        text_append(text, room, ", ", "%s", device->name);
        if (device->ip.length)
            text_append(text, room, " ", "%s/%u", ip_text(&device->ip, ip), device->prefix);
    }
    return text;
}

/* Pairs in which no device appears twice, under any of its addresses. */
struct matching {
    const struct candidates *dialer, *acceptor;
    size_t count;
    struct pair pairs[CANDIDATES_MAX];
};

typedef bool pair_test(const struct candidate *dialer, const struct candidate *acceptor);

static bool same_name(const struct candidate *a, const struct candidate *b)
{
    return strcmp(a->name, b->name) == 0;
}

static bool same_subnet(const struct candidate *a, const struct candidate *b)
{
    return ip_share_prefix(&a->ip, &b->ip, MAX(a->prefix, b->prefix));
}

static bool same_socket(const struct candidate *a, const struct candidate *b)
{
    return a->reached && a->reached == b->reached;
}

static bool both_loopback(const struct candidate *a, const struct candidate *b)
{
    return a->ip.length == b->ip.length && ip_is_loopback(&a->ip) && ip_is_loopback(&b->ip);
}

static bool both_best(const struct candidate *a, const struct candidate *b)
{
    return !a->grade && !b->grade;
}

/* Hosts of one cluster are cabled alike, so equal names are likely to share a rail. */
static bool same_rail(const struct candidate *a, const struct candidate *b)
{
    return both_best(a, b) && same_name(a, b);
}

/* A pod gets whichever virtual functions are free. Their names say nothing, but they keep the NIC's bus. */
static bool same_bus(const struct candidate *a, const struct candidate *b)
{
    return both_best(a, b) && *a->bus && memcmp(a->bus, b->bus, sizeof a->bus) == 0;
}

static bool same_bus_and_name(const struct candidate *a, const struct candidate *b)
{
    return same_bus(a, b) && same_name(a, b);
}

static void match(struct matching *matching, uint8_t dialer, uint8_t acceptor, pair_test *suits)
{
    const struct candidate *dialers = matching->dialer->devices, *acceptors = matching->acceptor->devices;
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

static size_t count_best(const struct candidates *candidates)
{
    size_t count = 0;
    for (size_t i = 0; i < candidates->count; i++)
        count += !candidates->devices[i].grade;
    return count;
}

/* Names decide if they pair every NIC of one side. Otherwise those that match may do so by chance. */
static void match_rails(struct matching *matching)
{
    match_all(matching, same_rail);
    if (matching->count == MIN(count_best(matching->dialer), count_best(matching->acceptor)))
        return;
    matching->count = 0;
    match_all(matching, same_bus_and_name);
    match_all(matching, same_bus);
    match_all(matching, same_rail);
    match_all(matching, both_best);
}

static void match_routed(struct matching *matching, const struct ip *sources, pair_test *suits)
{
    const struct candidates *dialer = matching->dialer;
    for (uint8_t acceptor = 0; acceptor < matching->acceptor->count; acceptor++) {
        const struct ip *target = &matching->acceptor->devices[acceptor].ip;
        uint8_t source = find_address(dialer, &sources[acceptor]);
        /* An address that both hosts have, such as docker0's, leads back to the dialer. */
        if (source < dialer->count && !ip_is_loopback(target) &&
            find_address(dialer, target) == dialer->count)
            match(matching, source, acceptor, suits);
    }
}

size_t pair_interfaces(const struct candidates *dialer, const struct candidates *acceptor,
                       const struct ip *sources, struct pair *pairs, size_t room)
{
    struct matching matching = {.dialer = dialer, .acceptor = acceptor};
    match_all(&matching, same_socket);
    size_t reached = matching.count;
    match_routed(&matching, sources, same_subnet);
    /* A default route matches every address, so across a router only equal names are tried. */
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

size_t pair_devices(enum fabric fabric, const struct candidates *dialer, const struct candidates *acceptor,
                    bool one_host, struct pair *pairs, size_t room)
{
    struct matching matching = {.dialer = dialer, .acceptor = acceptor};
    if (fabric != FABRIC_TCP) {
        match_rails(&matching);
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

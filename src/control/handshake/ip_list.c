/* A host's addresses mostly differ in a byte or two, so the list holds only the differences. It is a row of
 * hexadecimal digits. Each address is a mask, with a bit for each byte that differs from the last address of
 * its family, and then those bytes. The mask of an IPv6 address follows the digit 0. */
#include "control/handshake/ip_list.h"
#include "base/text.h"
#include <string.h>
#include <sys/param.h>

#define DIGITS ((size_t)2 * IP_LIST_SIZE)

/* Both of these count the digits that lie past the end, and touch none of them. */
static void put(unsigned char *packed, size_t *at, unsigned value, size_t digits)
{
    for (; digits--; ++*at, value >>= 4)
        if (*at < DIGITS)
            packed[*at / 2] |= (unsigned char)((value & 15) << *at % 2 * 4);
}

static unsigned get(const unsigned char *packed, size_t *at, size_t digits)
{
    unsigned value = 0;
    for (size_t i = 0; i < digits; i++, ++*at)
        if (*at < DIGITS)
            value |= (packed[*at / 2] >> *at % 2 * 4 & 15U) << 4 * i;
    return value;
}

bool ip_list_pack(const struct ip_list *list, unsigned char packed[IP_LIST_SIZE])
{
    struct ip last[2] = {{.length = 4}, {.length = 16}};
    size_t at = 0;
    memset(packed, 0, IP_LIST_SIZE);
    for (const struct ip *ip = list->at; ip < list->at + list->count; ip++) {
        bool v6 = ip->length == 16;
        unsigned mask = 0;
        for (size_t i = 0; i < ip->length; i++)
            mask |= (unsigned)(ip->bytes[i] != last[v6].bytes[i]) << i;
        if (!mask && !v6)
            mask = 1;
        put(packed, &at, 0, v6);
        put(packed, &at, mask, ip->length / 4);
        for (size_t i = 0; i < ip->length; i++)
            put(packed, &at, ip->bytes[i], mask >> i & 1 ? 2 : 0);
        last[v6] = *ip;
    }
    return at <= DIGITS;
}

bool ip_list_unpack(const unsigned char packed[IP_LIST_SIZE], struct ip_list *list)
{
    struct ip last[2] = {{.length = 4}, {.length = 16}};
    size_t at = 0;
    for (struct ip *ip = list->at; ip < list->at + list->count; ip++) {
        unsigned mask = get(packed, &at, 1);
        struct ip *next = &last[!mask];
        if (!mask)
            mask = get(packed, &at, 4);
        for (size_t i = 0; i < next->length; i++)
            if (mask >> i & 1)
                next->bytes[i] = (uint8_t)get(packed, &at, 2);
        *ip = *next;
    }
    return at <= DIGITS;
}

/* Sets of interfaces have a bit for each. */
_Static_assert(INTERFACES_MAX <= 64, "a set of interfaces is one word");

static bool fill(struct ip_list *list, const struct interfaces *interfaces, uint64_t chosen)
{
    unsigned char packed[IP_LIST_SIZE];
    if (__builtin_popcountll(chosen) > IP_LIST_MAX)
        return false;
    list->count = 0;
    for (size_t i = 0; i < interfaces->count; i++)
        if (chosen >> i & 1)
            list->at[list->count++] = interfaces->at[i].ip;
    return ip_list_pack(list, packed);
}

/* The longest prefix that it shares with one of the chosen. */
static unsigned likeness(const struct interfaces *interfaces, uint64_t chosen, const struct ip *ip)
{
    unsigned bits = 0;
    for (size_t i = 0; i < interfaces->count; i++)
        while (chosen >> i & 1 && ip_share_prefix(&interfaces->at[i].ip, ip, bits + 1))
            bits++;
    return bits;
}

/* Among equally preferred addresses, the one least like those chosen. Addresses that are alike are on one
 * network, such as a cluster's rails, so a peer that cannot reach one of them is unlikely to reach another.
 */
static size_t most_useful(const struct interfaces *interfaces, uint64_t seen, uint64_t chosen)
{
    size_t best = (size_t)__builtin_ctzll(~seen);
    for (size_t i = best + 1; i < interfaces->count; i++)
        if (!(seen >> i & 1) && interfaces->at[i].preference == interfaces->at[best].preference &&
            likeness(interfaces, chosen, &interfaces->at[i].ip) <
                likeness(interfaces, chosen, &interfaces->at[best].ip))
            best = i;
    return best;
}

void ip_list_choose(const struct interfaces *interfaces, struct ip_list *list, char omitted[ERROR_MAX])
{
    uint64_t seen = 0, chosen = 0;
    omitted[0] = '\0';
    list->left_out = 0;
    for (size_t round = 0; round < interfaces->count; round++) {
        size_t next = most_useful(interfaces, seen, chosen);
        const struct ip *ip = &interfaces->at[next].ip;
        char text[INET6_ADDRSTRLEN];
        seen |= (uint64_t)1 << next;
        if (likeness(interfaces, chosen, ip) == 8U * ip->length)
            continue;
        if (fill(list, interfaces, chosen | (uint64_t)1 << next)) {
            chosen |= (uint64_t)1 << next;
        } else if (!ip_is_loopback(ip)) {
            list->left_out = MIN(list->left_out + 1, IP_LIST_MAX);
            text_append(omitted, ERROR_MAX, ", ", "%s", ip_text(ip, text));
        }
    }
    fill(list, interfaces, chosen);
}

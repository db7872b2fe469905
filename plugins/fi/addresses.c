/* Address vectors. An fi_addr_t is an index, and an insertion takes the lowest that is free. */
#include "provider.h"
#include <stdio.h>
#include <sys/param.h>

#define ROOM_MIN 16

static bool grow(struct address_vector *addresses)
{
    size_t room = MAX(2 * addresses->room, ROOM_MIN);
    struct address *entries = reallocarray(addresses->entries, room, sizeof *entries);
    if (!entries)
        return false;
    memset(entries + addresses->room, 0, (room - addresses->room) * sizeof *entries);
    addresses->entries = entries;
    addresses->room = room;
    return true;
}

static fi_addr_t insert_one(struct address_vector *addresses, const void *bytes)
{
    while (address_is_valid(addresses, addresses->lowest_free))
        addresses->lowest_free++;
    if (addresses->lowest_free == addresses->room && !grow(addresses))
        return FI_ADDR_NOTAVAIL;
    struct address *entry = &addresses->entries[addresses->lowest_free];
    entry->valid = true;
    memcpy(entry->bytes, bytes, sizeof entry->bytes);
    return addresses->lowest_free;
}

static int insert(struct fid_av *fid, const void *bytes, size_t count, fi_addr_t *given, uint64_t flags,
                  void *context)
{
    struct address_vector *addresses = (struct address_vector *)fid;
    int inserted = 0;
    (void)context;
    if (flags & ~FI_MORE)
        return -FI_EBADFLAGS;
    if (count > INT32_MAX || (count && !bytes))
        return -FI_EINVAL;
    guard_enter_control(&addresses->domain->guard);
    for (size_t i = 0; i < count; i++) {
        fi_addr_t address = insert_one(addresses, (const char *)bytes + i * XFER_ADDRESS_SIZE);
        inserted += address != FI_ADDR_NOTAVAIL;
        if (given)
            given[i] = address;
    }
    guard_leave_control(&addresses->domain->guard);
    return inserted || !count ? inserted : -FI_ENOMEM;
}

static int insert_service(struct fid_av *fid, const char *node, const char *service, fi_addr_t *given,
                          uint64_t flags, void *context)
{
    unsigned char bytes[XFER_ADDRESS_SIZE];
    if (!node || !service)
        return -FI_EINVAL;
    if (name_resolve(node, service, 0, bytes) == 0)
        return insert(fid, bytes, 1, given, flags, context);
    if (given)
        *given = FI_ADDR_NOTAVAIL;
    return 0;
}

/* The connection stays until the domain closes, since the peer may still use it. */
static int remove_addresses(struct fid_av *fid, fi_addr_t *removed, size_t count, uint64_t flags)
{
    struct address_vector *addresses = (struct address_vector *)fid;
    int status = 0;
    if (flags)
        return -FI_EBADFLAGS;
    guard_enter_control(&addresses->domain->guard);
    for (size_t i = 0; i < count; i++) {
        if (!address_is_valid(addresses, removed[i])) {
            status = -FI_EINVAL;
            continue;
        }
        addresses->entries[removed[i]].valid = false;
        addresses->entries[removed[i]].removals++;
        addresses->lowest_free = MIN(addresses->lowest_free, removed[i]);
    }
    guard_leave_control(&addresses->domain->guard);
    return status;
}

static int look_up(struct fid_av *fid, fi_addr_t address, void *bytes, size_t *length)
{
    struct address_vector *addresses = (struct address_vector *)fid;
    guard_enter_control(&addresses->domain->guard);
    bool valid = address_is_valid(addresses, address);
    if (valid && *length)
        memcpy(bytes, addresses->entries[address].bytes, MIN(*length, XFER_ADDRESS_SIZE));
    guard_leave_control(&addresses->domain->guard);
    *length = XFER_ADDRESS_SIZE;
    return valid ? 0 : -FI_EINVAL;
}

/* Whoever knows an agent's address may connect to it, so print only a digest of it (FNV-1a). */
static const char *print(struct fid_av *fid, const void *bytes, char *text, size_t *length)
{
    uint32_t digest = 2166136261;
    (void)fid;
    if (name_in(bytes)) {
        *length = (size_t)snprintf(text, *length, "%s", (const char *)bytes) + 1;
        return text;
    }
    for (size_t i = 0; i < XFER_ADDRESS_SIZE; i++)
        digest = (digest ^ ((const unsigned char *)bytes)[i]) * 16777619;
    *length = (size_t)snprintf(text, *length, PROVIDER_NAME "://%08x", digest) + 1;
    return text;
}

static int close_addresses(struct fid *fid)
{
    struct address_vector *addresses = (struct address_vector *)fid;
    if (addresses->users)
        return -FI_EBUSY;
    addresses->domain->users--;
    free(addresses->entries);
    free(addresses);
    return 0;
}

int addresses_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened, void *context)
{
    static struct fi_ops fid_ops = FID_OPS(close_addresses, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_av ops = {.size = sizeof ops,
                                   .insert = insert,
                                   .insertsvc = insert_service,
                                   .insertsym = UNSUPPORTED,
                                   .remove = remove_addresses,
                                   .lookup = look_up,
                                   .straddr = print};
    if (attr->name || attr->flags & ~FI_SYMMETRIC)
        return -FI_ENOSYS;
    struct address_vector *addresses = calloc(1, sizeof *addresses);
    if (!addresses)
        return -FI_ENOMEM;
    if (attr->type == FI_AV_UNSPEC)
        attr->type = FI_AV_TABLE;
    addresses->fid = (struct fid_av){{FI_CLASS_AV, context, &fid_ops}, &ops};
    addresses->domain = (struct domain *)domain;
    addresses->domain->users++;
    *opened = &addresses->fid;
    return 0;
}

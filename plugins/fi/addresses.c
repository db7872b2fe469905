/* Address vectors. An fi_addr_t is an index, and a peer is connected when it is first used. */
#include "provider.h"
#include <stdio.h>
#include <sys/param.h>

static bool is_valid(const struct address_vector *addresses, fi_addr_t address)
{
    return address < addresses->count && addresses->routes[address].valid;
}

int route_connect(struct address_vector *addresses, fi_addr_t address)
{
    if (!is_valid(addresses, address))
        return -FI_EINVAL;
    struct route *route = &addresses->routes[address];
    return peers_connect(addresses->domain, route->address, &route->peer);
}

int route_check_connected(struct domain *domain, struct route *route)
{
    xfer_peer_info info = {.size = sizeof info};
    if (route->connected)
        return 0;
    xfer_progress(domain->agent, 0);
    route->connected = xfer_peer_query(route->peer, &info) || info.status != -EINPROGRESS;
    return route->connected ? 0 : -FI_EAGAIN;
}

int route_find_memory(struct route *route)
{
    int status = route->memory ? 0 : xfer_region_find(route->peer, NULL, 0, &route->memory);
    return status ? warn_of(status, "reach a peer's memory") : 0;
}

static bool make_room(struct address_vector *addresses, size_t more)
{
    if (more <= addresses->room - addresses->count)
        return true;
    size_t room = MAX(2 * addresses->room, addresses->count + more);
    struct route *routes = reallocarray(addresses->routes, room, sizeof *routes);
    if (!routes)
        return false;
    addresses->routes = routes;
    addresses->room = room;
    return true;
}

static int insert(struct fid_av *fid, const void *bytes, size_t count, fi_addr_t *given, uint64_t flags,
                  void *context)
{
    struct address_vector *addresses = (struct address_vector *)fid;
    (void)context;
    if (flags & ~FI_MORE)
        return -FI_EBADFLAGS;
    if (count > INT32_MAX)
        return -FI_EINVAL;
    guard_enter_control(&addresses->domain->guard);
    bool has_room = make_room(addresses, count);
    for (size_t i = 0; has_room && i < count; i++) {
        struct route *route = &addresses->routes[addresses->count];
        *route = (struct route){.valid = true};
        memcpy(route->address, (const char *)bytes + i * XFER_ADDRESS_SIZE, XFER_ADDRESS_SIZE);
        if (given)
            given[i] = addresses->count;
        addresses->count++;
    }
    guard_leave_control(&addresses->domain->guard);
    return has_room ? (int)count : -FI_ENOMEM;
}

/* The connection stays until the domain closes, since the peer may still use it. */
static int remove_routes(struct fid_av *fid, fi_addr_t *removed, size_t count, uint64_t flags)
{
    struct address_vector *addresses = (struct address_vector *)fid;
    int status = 0;
    if (flags)
        return -FI_EBADFLAGS;
    guard_enter_control(&addresses->domain->guard);
    for (size_t i = 0; i < count; i++) {
        if (is_valid(addresses, removed[i]))
            addresses->routes[removed[i]] = (struct route){.valid = false};
        else
            status = -FI_EINVAL;
    }
    guard_leave_control(&addresses->domain->guard);
    return status;
}

static int look_up(struct fid_av *fid, fi_addr_t address, void *bytes, size_t *length)
{
    struct address_vector *addresses = (struct address_vector *)fid;
    guard_enter_control(&addresses->domain->guard);
    bool valid = is_valid(addresses, address);
    if (valid && *length)
        memcpy(bytes, addresses->routes[address].address, MIN(*length, XFER_ADDRESS_SIZE));
    guard_leave_control(&addresses->domain->guard);
    *length = XFER_ADDRESS_SIZE;
    return valid ? 0 : -FI_EINVAL;
}

/* Whoever knows an address may connect to it, so print only a digest of it (FNV-1a). */
static const char *print(struct fid_av *fid, const void *bytes, char *text, size_t *length)
{
    uint32_t digest = 2166136261;
    (void)fid;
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
    free(addresses->routes);
    free(addresses);
    return 0;
}

int addresses_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened, void *context)
{
    static struct fi_ops fid_ops = FID_OPS(close_addresses, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_av ops = {.size = sizeof ops,
                                   .insert = insert,
                                   .insertsvc = UNSUPPORTED,
                                   .insertsym = UNSUPPORTED,
                                   .remove = remove_routes,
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

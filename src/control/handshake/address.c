/* Encodes and decodes an agent's address, and identifies this host. */
#include "control/handshake/address.h"
#include "base/blob.h"
#include "base/error.h"
#include "control/control.h"
#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xfer.h>

#define ADDRESS_FORMAT 1
#define IP_ROOM 20 /* five IPv4 addresses, or one of each family */

struct packed_address {
    struct blob_header header;
    uint64_t host, incarnation;
    unsigned char secret[ADDRESS_SECRET_SIZE];
    uint16_t port;
    uint8_t ip_count;
    uint8_t v6; /* a bit for each IP address */
    unsigned char ips[IP_ROOM];
};

_Static_assert(sizeof(struct packed_address) == XFER_ADDRESS_SIZE, "an address fills its bytes");

int address_host_id(uint64_t *host)
{
    static const char boot_path[] = "/proc/sys/kernel/random/boot_id",
                      net_path[] = "/proc/thread-self/ns/net";
    struct stat net;
    if (stat(net_path, &net) != 0)
        return fail_errno("cannot read %s", net_path);
    struct {
        uint64_t device, inode;
        char boot_id[40];
    } facts = {net.st_dev, net.st_ino, ""};
    int fd = open(boot_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno("cannot open %s", boot_path);
    int status =
        read(fd, facts.boot_id, sizeof facts.boot_id) > 0 ? 0 : fail_errno("cannot read %s", boot_path);
    close(fd);
    unsigned char hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, (const unsigned char *)&facts, sizeof facts, NULL, 0);
    memcpy(host, hash, sizeof *host);
    return status;
}

void address_add_ip(struct agent_address *address, const struct ip *ip)
{
    size_t used = 0;
    for (size_t i = 0; i < address->ip_count; i++) {
        if (ip_equal(&address->ips[i], ip))
            return;
        used += address->ips[i].length;
    }
    if (ip->length && used + ip->length <= IP_ROOM)
        address->ips[address->ip_count++] = *ip;
}

void address_encode(const struct agent_address *address, void *bytes)
{
    struct packed_address packed = {.host = address->host,
                                    .incarnation = address->incarnation,
                                    .port = address->port,
                                    .ip_count = (uint8_t)address->ip_count};
    memcpy(packed.secret, address->secret, sizeof packed.secret);
    for (size_t i = 0, used = 0; i < address->ip_count; used += address->ips[i++].length) {
        memcpy(packed.ips + used, address->ips[i].bytes, address->ips[i].length);
        packed.v6 |= (uint8_t)((address->ips[i].length == 16) << i);
    }
    blob_seal(&packed, sizeof packed, BLOB_ADDRESS, ADDRESS_FORMAT);
    memcpy(bytes, &packed, sizeof packed);
}

int address_decode(const void *bytes, size_t length, struct agent_address *address)
{
    struct packed_address packed;
    if (bytes && length != sizeof packed)
        return fail(-EINVAL, "the address is %s: it has %zu bytes, not %zu",
                    length < sizeof packed ? "truncated" : "too long", length, sizeof packed);
    if (!bytes)
        return fail(-EINVAL, "the address is NULL");
    int status = blob_verify(bytes, length, BLOB_ADDRESS, ADDRESS_FORMAT);
    if (status)
        return status;
    memcpy(&packed, bytes, sizeof packed);
    *address =
        (struct agent_address){.host = packed.host, .incarnation = packed.incarnation, .port = packed.port};
    memcpy(address->secret, packed.secret, sizeof packed.secret);
    for (size_t i = 0, used = 0; i < packed.ip_count; i++) {
        struct ip ip = {.length = packed.v6 >> i & 1 ? 16 : 4};
        if (used + ip.length > IP_ROOM)
            return fail(-EINVAL, "the address is altered: it lists more IP addresses than fit");
        memcpy(ip.bytes, packed.ips + used, ip.length);
        used += ip.length;
        address->ips[address->ip_count++] = ip;
    }
    return 0;
}

int control_identify(const void *address, size_t length, uint64_t *incarnation)
{
    struct agent_address decoded;
    int status = address_decode(address, length, &decoded);
    if (!status)
        *incarnation = decoded.incarnation;
    return status;
}

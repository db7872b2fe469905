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

#define ADDRESS_FORMAT 2
#define HOST_SIZE 6
/* A host id has this much of its namespace's inode number, below a hash of the boot id. The kernel numbers
 * namespaces densely, so these bits tell them apart. */
#define NAMESPACE_MASK ((1U << 20) - 1)

struct packed_address {
    struct blob_header header;
    uint64_t incarnation;
    unsigned char secret[ADDRESS_SECRET_SIZE];
    unsigned char host[HOST_SIZE];
    uint16_t port;
    uint8_t ip_count : 4, left_out : 4;
    unsigned char ips[IP_LIST_SIZE];
};

_Static_assert(sizeof(struct packed_address) == XFER_ADDRESS_SIZE, "an address fills its bytes");

int address_host_id(uint64_t *host)
{
    static const char boot_path[] = "/proc/sys/kernel/random/boot_id",
                      net_path[] = "/proc/thread-self/ns/net";
    struct stat net;
    if (stat(net_path, &net) != 0)
        return fail_errno("cannot read %s", net_path);
    unsigned char boot_id[40] = "", hash[crypto_generichash_BYTES_MIN];
    int fd = open(boot_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno("cannot open %s", boot_path);
    int status = read(fd, boot_id, sizeof boot_id) > 0 ? 0 : fail_errno("cannot read %s", boot_path);
    close(fd);
    crypto_generichash(hash, sizeof hash, boot_id, sizeof boot_id, NULL, 0);
    *host = 0;
    memcpy(host, hash, HOST_SIZE);
    *host ^= net.st_ino & NAMESPACE_MASK;
    return status;
}

bool address_same_machine(uint64_t a, uint64_t b)
{
    return (a ^ b) <= NAMESPACE_MASK;
}

uint64_t address_host_beside(uint64_t our_host, ino_t ours, ino_t theirs)
{
    return our_host ^ ((ours ^ theirs) & NAMESPACE_MASK);
}

void address_encode(const struct agent_address *address, void *bytes)
{
    struct packed_address packed = {.incarnation = address->incarnation,
                                    .port = address->port,
                                    .ip_count = address->ips.count & 15,
                                    .left_out = address->ips.left_out & 15};
    memcpy(packed.secret, address->secret, sizeof packed.secret);
    memcpy(packed.host, &address->host, sizeof packed.host);
    ip_list_pack(&address->ips, packed.ips);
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
    *address = (struct agent_address){.incarnation = packed.incarnation,
                                      .port = packed.port,
                                      .ips.count = packed.ip_count,
                                      .ips.left_out = packed.left_out};
    memcpy(address->secret, packed.secret, sizeof packed.secret);
    memcpy(&address->host, packed.host, sizeof packed.host);
    if (!ip_list_unpack(packed.ips, &address->ips))
        return fail(-EINVAL, "the address is altered: it lists more IP addresses than fit");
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

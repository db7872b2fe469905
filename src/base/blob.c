#include "base/blob.h"
#include "base/error.h"
#include <sodium.h>
#include <string.h>

static struct blob_header header_for(const void *blob, size_t length, enum blob_kind kind, uint8_t version)
{
    struct blob_header header = {.kind = (uint8_t)kind, .version = version};
    unsigned char seed[crypto_shorthash_KEYBYTES] = {header.kind, version}, hash[crypto_shorthash_BYTES];
    crypto_shorthash(hash, (const unsigned char *)blob + sizeof header, length - sizeof header, seed);
    memcpy(header.check, hash, sizeof header.check);
    return header;
}

void blob_seal(void *blob, size_t length, enum blob_kind kind, uint8_t version)
{
    struct blob_header header = header_for(blob, length, kind, version);
    memcpy(blob, &header, sizeof header);
}

int blob_verify(const void *blob, size_t length, enum blob_kind kind, uint8_t version)
{
    const char *name = kind == BLOB_ADDRESS ? "address" : kind == BLOB_KEY ? "key" : "table";
    struct blob_header found;
    if (!blob || length < sizeof found)
        return fail(-EINVAL, "the %s is truncated: it has %zu bytes", name, blob ? length : 0);
    memcpy(&found, blob, sizeof found);
    if (found.kind != kind)
        return fail(-EINVAL, "these bytes are not an xfer %s", name);
    struct blob_header expected = header_for(blob, length, kind, found.version);
    if (memcmp(&found, &expected, sizeof found) != 0)
        return fail(-EINVAL, "the %s is truncated or altered: its check does not match", name);
    if (found.version != version)
        return fail(-EPROTO, "the %s has format %u, and this release reads %u", name, found.version, version);
    return 0;
}

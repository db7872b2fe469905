/* An agent's entry in etcd: the key is the prefix and the name, the value is the address, and a lease of its
 * own holds it. Calls fail as gateway_call does. */
#pragma once
#include "gateway.h"
#include <sodium.h>

#define BASE64_SIZE(length) sodium_base64_ENCODED_LEN(length, sodium_base64_VARIANT_ORIGINAL)
#define KEY_MAX (PREFIX_MAX + sizeof "//" + XFER_MAX_NAME)

/* As the gateway takes them: bytes in base64, and 64-bit numbers as strings. */
struct entry {
    char key[BASE64_SIZE(KEY_MAX)];
    char value[BASE64_SIZE(XFER_ADDRESS_SIZE)];
    char lease[24];
};

/* `address` is NULL for an entry that is only read. */
void entry_init(struct entry *entry, const struct etcd_url *url, const char *name, const void *address);

/* Also fails with -ENOENT, or with -EPROTO for a value that is no address. */
int entry_read(struct gateway *gateway, const struct entry *entry, uint64_t deadline, void *address);
/* Starts the lease, if it does not exist. */
int entry_renew_lease(struct gateway *gateway, const struct entry *entry, uint64_t deadline);
/* Moves the key from any other lease to this one. */
int entry_write(struct gateway *gateway, const struct entry *entry, uint64_t deadline);
int entry_write_if_absent(struct gateway *gateway, const struct entry *entry, uint64_t deadline);
/* Deletes the key only if this lease still holds it. */
int entry_revoke_lease(struct gateway *gateway, const struct entry *entry, uint64_t deadline);

#include "entry.h"
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

void entry_init(struct entry *entry, const struct etcd_url *url, const char *name, const void *address)
{
    char key[KEY_MAX];
    snprintf(key, sizeof key, "%s%s", url->prefix, name);
    sodium_bin2base64(entry->key, sizeof entry->key, (const unsigned char *)key, strlen(key),
                      sodium_base64_VARIANT_ORIGINAL);
    if (!address)
        return;
    sodium_bin2base64(entry->value, sizeof entry->value, address, XFER_ADDRESS_SIZE,
                      sodium_base64_VARIANT_ORIGINAL);
    /* We choose the lease's id, so that a grant is safe to repeat, and can be revoked even if its reply was
     * lost. */
    uint64_t id;
    randombytes_buf(&id, sizeof id);
    snprintf(entry->lease, sizeof entry->lease, "%" PRIu64, id >> 1 | 1);
}

static bool decode_address(const json_t *value, void *address)
{
    size_t length;
    return json_is_string(value) &&
           sodium_base642bin(address, XFER_ADDRESS_SIZE, json_string_value(value), json_string_length(value),
                             NULL, &length, NULL, sodium_base64_VARIANT_ORIGINAL) == 0 &&
           length == XFER_ADDRESS_SIZE;
}

int entry_read(struct gateway *gateway, const struct entry *entry, uint64_t deadline, void *address)
{
    json_t *reply;
    int status = gateway_call(gateway, "kv/range", json_pack("{ss}", "key", entry->key), deadline, &reply);
    if (status)
        return status;
    const json_t *pair = json_array_get(json_object_get(reply, "kvs"), 0);
    status = !pair ? -ENOENT : decode_address(json_object_get(pair, "value"), address) ? 0 : -EPROTO;
    if (status)
        snprintf(gateway->problem, sizeof gateway->problem, "etcd at %s: %s", gateway->endpoint,
                 pair ? "the entry is not an xfer address" : "no agent has this name");
    json_decref(reply);
    return status;
}

int entry_renew_lease(struct gateway *gateway, const struct entry *entry, uint64_t deadline)
{
    json_t *reply;
    int status =
        gateway_call(gateway, "lease/keepalive", json_pack("{ss}", "ID", entry->lease), deadline, &reply);
    if (status)
        return status;
    /* An unknown lease has a TTL of 0, and the gateway leaves zeroes out. */
    bool alive = json_object_get(reply, "TTL");
    json_decref(reply);
    if (alive)
        return 0;
    json_t *grant = json_pack("{sssi}", "ID", entry->lease, "TTL", gateway->cluster->url.ttl_seconds);
    status = gateway_call(gateway, "lease/grant", grant, deadline, NULL);
    return status == -EEXIST ? 0 : status;
}

static json_t *put_request(const struct entry *entry)
{
    return json_pack("{ssssss}", "key", entry->key, "value", entry->value, "lease", entry->lease);
}

int entry_write(struct gateway *gateway, const struct entry *entry, uint64_t deadline)
{
    return gateway_call(gateway, "kv/put", put_request(entry), deadline, NULL);
}

int entry_write_if_absent(struct gateway *gateway, const struct entry *entry, uint64_t deadline)
{
    json_t *request = json_pack("{s[{ssssss}]s[{so}]}", "compare", "key", entry->key, "target", "CREATE",
                                "create_revision", "0", "success", "request_put", put_request(entry));
    return gateway_call(gateway, "kv/txn", request, deadline, NULL);
}

int entry_revoke_lease(struct gateway *gateway, const struct entry *entry, uint64_t deadline)
{
    int status = gateway_call(gateway, "lease/revoke", json_pack("{ss}", "ID", entry->lease), deadline, NULL);
    return status == -ESTALE ? 0 : status;
}

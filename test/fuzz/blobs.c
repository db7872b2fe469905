/* Addresses, keys and tables. Each input is tried as it is, and again with its checks made right. */
#include "agent/agent.h"
#include "base/blob.h"
#include "control/handshake/address.h"
#include "fuzz/fuzz.h"
#include "transfer/table.h"
#include <stdlib.h>
#include <string.h>

/* A table's header is followed by the counts of its keys and spans, and then by the keys. */
#define TABLE_KEYS_AT (sizeof(struct blob_header) + 2 * sizeof(uint32_t))
#define OWNER 7

static xfer_agent *agent;
static xfer_peer *peer; /* never connects */

void fuzz_start(void)
{
    xfer_config config = {
        .size = sizeof config, .flags = XFER_SINGLE_THREAD, .providers = "shm", .devices = "lo"};
    require(!xfer_agent_open(&config, &agent));
    require((peer = peer_create(agent, OWNER)));
}

void fuzz_seeds(void)
{
    unsigned char bytes[XFER_ADDRESS_SIZE];
    struct agent_address address = {
        .host = 1, .incarnation = OWNER, .port = 5, .ips = {2, {{4, {127, 0, 0, 1}}, {16, {[15] = 1}}}, 0}};
    address_encode(&address, bytes);
    seed_bytes(bytes, sizeof bytes);
    seed_end();

    xfer_region *a, *b;
    xfer_table *table;
    void *exported;
    size_t length;
    require(!region_of_peer(peer, &(struct wire_region){1, 4096, 4096, RIGHTS, 0, 0, 0}, &a));
    require(!region_of_peer(peer, &(struct wire_region){2, 65536, 1 << 20, XFER_READ, 0, 1, 0}, &b));
    region_make_key(a, bytes);
    seed_bytes(bytes, XFER_REGION_KEY_SIZE);
    seed_end();
    require(!region_open_remote(a, &a) && !region_open_remote(b, &b));
    require(!xfer_table_create((xfer_span[]){{a, 0, 64, 4, 0}, {b, 8, 512, 9, 1024}, {a, 4095, 1, 0, 0}}, 3,
                               &table));
    require(!xfer_table_export(table, &exported, &length));
    seed_bytes(exported, length);
    seed_end();
}

static void try_address(const uint8_t *blob, size_t length)
{
    struct agent_address address, again;
    unsigned char bytes[XFER_ADDRESS_SIZE];
    if (!succeeded(address_decode(blob, length, &address)))
        return;
    require(address.ips.count <= IP_LIST_MAX);
    address_encode(&address, bytes);
    require(!address_decode(bytes, sizeof bytes, &again));
    require(again.incarnation == address.incarnation && again.port == address.port &&
            again.ips.count == address.ips.count);
    for (size_t i = 0; i < address.ips.count; i++)
        require(ip_equal(&address.ips.at[i], &again.ips.at[i]));
}

static void try_key(const uint8_t *blob, size_t length)
{
    xfer_region *region;
    xfer_region_info info = {.size = sizeof info};
    if (!succeeded(xfer_region_import(handle_of(peer->slot), blob, length, &region)))
        return;
    require(length == XFER_REGION_KEY_SIZE && !xfer_region_query(region, &info));
    require(info.length <= UINT64_MAX - (uintptr_t)info.address && info.memory < MEMORY_KINDS);
    xfer_region *again;
    require(!xfer_region_import(handle_of(peer->slot), info.key, sizeof info.key, &again) && again == region);
    require(!xfer_region_close(again, 0) && !xfer_region_close(region, 0));
}

static void try_table(const uint8_t *blob, size_t length)
{
    xfer_table *first, *second;
    void *exported;
    if (!succeeded(xfer_table_import(handle_of(peer->slot), blob, length, &first)))
        return;
    const xfer_table *table = handle_object(first);
    for (const struct span *span = table->spans; span < table->spans + table->count; span++) {
        unsigned __int128 end =
            (unsigned __int128)(span->count - 1) * span->stride + span->offset + span->length;
        require(span->count && end <= span->region->length);
    }
    require(!xfer_table_export(first, &exported, &length));
    require(!xfer_table_import(handle_of(peer->slot), exported, length, &second));
    const xfer_table *again = handle_object(second);
    require(again->count == table->count &&
            memcmp(again->spans, table->spans, table->count * sizeof *table->spans) == 0);
    free(exported);
    require(!xfer_table_close(second) && !xfer_table_close(first));
}

static void try_all(const uint8_t *blob, size_t length)
{
    try_address(blob, length);
    try_key(blob, length);
    try_table(blob, length);
    require(list_empty(&peer->regions.known) && list_empty(&agent->transfers.tables) &&
            peer->references == 1);
}

static void reseal(uint8_t *blob, size_t length)
{
    uint32_t keys = 0;
    if (blob[0] == BLOB_TABLE && length >= TABLE_KEYS_AT)
        memcpy(&keys, blob + sizeof(struct blob_header), sizeof keys);
    for (size_t at = TABLE_KEYS_AT; keys && at + XFER_REGION_KEY_SIZE <= length;
         keys--, at += XFER_REGION_KEY_SIZE)
        blob_seal(blob + at, XFER_REGION_KEY_SIZE, blob[at], blob[at + 1]);
    blob_seal(blob, length, blob[0], blob[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    try_all(data, length);
    if (length < sizeof(struct blob_header))
        return 0;
    uint8_t *blob = exact_copy(data, length);
    reseal(blob, length);
    try_all(blob, length);
    blob[length - 1] ^= 1;
    require(blob_verify(blob, length, blob[0], blob[1]) == -EINVAL);
    free(blob);
    return 0;
}

/* A provider whose peer is the fuzzer. */
#include "base/blob.h"
#include "fuzz/frames.h"
#include <stdlib.h>
#include <string.h>

#define LINKS 2
#define HELD_MAX 64

struct provider_endpoint {
    void *owner;
    size_t keys;
};

uint64_t aliases[ALIASES];

static struct {
    struct input *input;
    xfer_agent *agent;
    xfer_peer *peer;
    enum pace pace;
    uint32_t next_number;
    size_t next_alias, held_count, endpoints;
    struct held {
        struct provider_op *op;
        struct provider_endpoint *native; /* NULL for a packet */
    } held[HELD_MAX];
} network;

static void learn_id(uint64_t id)
{
    for (size_t i = ALIAS_REQUESTS; i < network.next_alias; i++)
        if (aliases[i] == id)
            return;
    if (network.next_alias < ALIASES)
        aliases[network.next_alias++] = id;
}

static void read_packet(const uint8_t *bytes, size_t length)
{
    require(length <= LARGE_PACKET && !memmem(bytes, length, SECRET, strlen(SECRET)));
    for (size_t at = sizeof(struct packet_header); at < length;) {
        uint64_t frame_length = ((const struct wire_number *)(bytes + at))->value;
        const uint8_t *frame = bytes + at + sizeof frame_length;
        at += sizeof frame_length + (frame_length + 7) / 8 * 8;
        require(frame_length && at <= length && *frame && *frame < FRAME_TYPES);
        if (*frame == FRAME_RENDEZVOUS)
            learn_id(((const struct frame_rendezvous *)frame)->id);
        else if (*frame == FRAME_RENDEZVOUS_READ)
            learn_id(((const struct frame_note *)frame)->value);
        else if (*frame == FRAME_WRITE || *frame == FRAME_FIND)
            learn_id(((const struct frame_note *)frame)->id);
    }
}

static int hold(struct provider_op *op, struct provider_endpoint *native)
{
    if (network.pace == PACE_REFUSES || network.held_count == HELD_MAX)
        return -EAGAIN;
    network.held[network.held_count++] = (struct held){op, native};
    return -EINPROGRESS;
}

static void end_held(size_t index, int status)
{
    struct held held = network.held[index];
    network.held[index] = network.held[--network.held_count];
    /* The sanitizer sees it if this memory has been given back. */
    if (held.native && held.op->write)
        free(exact_copy(held.op->data, held.op->length));
    else if (held.native)
        memset(held.op->data, 1, held.op->length);
    held.op->ended(held.op, status);
}

static void deliver(size_t link, const struct record *record)
{
    bool framed = record->kind == FRAME;
    size_t before = framed ? sizeof(struct packet_header) + sizeof(uint64_t) : sizeof(uint64_t);
    size_t length = before + (framed ? (record->length + 7) / 8 * 8 : record->length);
    uint8_t *packet = calloc(1, length), *bytes = packet + before;
    uint64_t *words = (uint64_t *)packet;
    require(packet);
    memcpy(bytes, record->bytes, record->length);
    for (size_t i = 1; i < length / sizeof *words; i++)
        if ((words[i] | 0xff) == ALIAS(0xff))
            words[i] = aliases[words[i] % ALIASES];
    words[0] = link + 1;
    if (framed) {
        words[1] = network.next_number++;
        words[3] = record->length;
    }
    if (framed && record->length == sizeof(struct frame_note) + XFER_REGION_KEY_SIZE && *bytes == FRAME_FOUND)
        blob_seal(bytes + sizeof(struct frame_note), XFER_REGION_KEY_SIZE, BLOB_KEY,
                  bytes[sizeof(struct frame_note) + 1]);
    /* Or the input could write the secret into a region, and read it back. */
    if (!memmem(packet, length, SECRET, 2))
        net_packet_received(&network.agent->transports.net, packet, length);
    free(packet);
}

static bool progress(struct provider_port *port)
{
    struct input rest = *network.input;
    struct record record;
    (void)port;
    if (!input_take(&rest, KINDS, &record) || record.kind > BREAK_LINK)
        return false;
    *network.input = rest;
    struct net *net = network.peer->transport ? net_of(network.peer->transport) : NULL;
    size_t link = net ? record.argument % net->link_count : 0;
    if (record.kind == END_OP && network.held_count)
        end_held(record.argument / 2 % network.held_count, record.argument % 2 ? -EIO : 0);
    else if (record.kind == BREAK_LINK && net)
        net_endpoint_failed(&net->links[link], "the input said so");
    else if (record.kind <= PACKET)
        deliver(link, &record);
    return true;
}

static int connect_endpoint(struct provider_port *port, const void *address, size_t length, void *owner,
                            struct provider_endpoint **endpoint)
{
    (void)port;
    (void)address;
    (void)length;
    *endpoint = exact_copy(&(struct provider_endpoint){owner, 0}, sizeof **endpoint);
    network.endpoints++;
    return 0;
}

static void disconnect(struct provider_endpoint *endpoint)
{
    require(!endpoint->keys);
    for (size_t i = 0; i < network.held_count; i++)
        require(network.held[i].native != endpoint);
    network.endpoints--;
    free(endpoint);
}

static int send_packet(struct provider_endpoint *endpoint, struct provider_op *op)
{
    require(endpoint->owner);
    read_packet(op->data, op->length);
    return network.pace == PACE_AT_ONCE ? 0 : hold(op, NULL);
}

static int register_memory(struct provider_port *port, void *address, size_t length, unsigned rights,
                           xfer_memory kind, struct provider_memory **memory)
{
    (void)port;
    (void)kind;
    require(address && length);
    *memory = exact_copy(&rights, sizeof rights);
    return 0;
}

static void deregister_memory(struct provider_port *port, struct provider_memory *memory)
{
    (void)port;
    free(memory);
}

static int export_key(struct provider_port *port, struct provider_memory *memory, void *bytes)
{
    (void)port;
    require(*(unsigned *)memory & RIGHTS);
    memset(bytes, 'k', PROVIDER_KEY_MAX);
    return PROVIDER_KEY_MAX;
}

static int import_key(struct provider_endpoint *endpoint, const void *bytes, size_t length,
                      struct provider_key **key)
{
    if (*(const char *)bytes != 'k')
        return fail(-EINVAL, "it is not a key");
    *key = exact_copy(bytes, length);
    endpoint->keys++;
    return 0;
}

static void release_key(struct provider_endpoint *endpoint, struct provider_key *key)
{
    for (size_t i = 0; i < network.held_count; i++)
        require(!network.held[i].native || network.held[i].op->key != key);
    endpoint->keys--;
    free(key);
}

static int start_rma(struct provider_endpoint *endpoint, struct provider_op *op)
{
    require(endpoint->keys && op->memory && *(char *)op->key == 'k');
    return hold(op, endpoint);
}

static void abort_rma(struct provider_endpoint *endpoint)
{
    for (size_t i = network.held_count; i--;)
        if (network.held[i].native == endpoint)
            end_held(i, -ECANCELED);
}

static const struct provider provider = {.progress = progress,
                                         .connect = connect_endpoint,
                                         .disconnect = disconnect,
                                         .send = send_packet,
                                         .register_memory = register_memory,
                                         .deregister_memory = deregister_memory,
                                         .export_key = export_key,
                                         .import_key = import_key,
                                         .release_key = release_key,
                                         .rma = start_rma,
                                         .abort_rma = abort_rma};

/* This peer has no control socket to tell. */
static void ignore_stall(void *owner)
{
    (void)owner;
}

xfer_peer *network_connect(xfer_agent *agent, unsigned with, struct input *input)
{
    static struct port port = {.provider = &provider,
                               .device.name = "memory",
                               .holds = 1,
                               .traits = {.fd = -1, .packet_max = LARGE_PACKET, .rma_max = 40}};
    struct link_plan plans[LINKS] = {{&port, 1, 1, 1, .address = (unsigned char *)""},
                                     {&port, 2, 2, 1, .address = (unsigned char *)""}};
    static struct transport_user user;
    struct net *net;
    user = peer_transport_user;
    user.stalled = ignore_stall;
    size_t links = with & WITH_TWO_LINKS ? LINKS : 1;
    xfer_peer *peer = peer_create(agent, PEER_INCARNATION);
    port.traits.hardware_rma = with & WITH_NATIVE_RMA;
    memset(&network, 0, sizeof network);
    memset(aliases, 0, sizeof aliases);
    network.input = input;
    network.agent = agent;
    network.peer = peer;
    network.next_alias = ALIAS_REQUESTS;
    require(peer && !net_open(&agent->transports.net, plans, links, &user, peer, &net));
    peer_set_transport(peer, &net->transport);
    messages_connect_peer(peer, 4 * KIB);
    peer_hold(peer);
    for (size_t link = 0; link < links; link++)
        net_packet_received(&agent->transports.net,
                            &(struct packet_header){.token = link + 1, .number = SIGNAL_ACK},
                            sizeof(struct packet_header));
    require(peer->life.state == PEER_OPEN);
    return peer;
}

void network_set_pace(enum pace pace)
{
    network.pace = pace;
}

void network_finish(void)
{
    require(!network.endpoints);
    while (network.held_count)
        end_held(0, -ECANCELED);
}

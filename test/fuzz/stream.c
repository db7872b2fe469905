/* Any bytes, in pieces of any length, on the socket of a tcp endpoint. What it delivers must be what a plain
 * reading of the whole stream gives. The first byte sets the length of the pieces. */
#include "fuzz.h"
#include "module/tcp/tcp.h"
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

static struct provider_port *port;
static const uint8_t *unread, *end;
static bool failed;

/* Whether the next packet of the stream is whole and of a legal length. */
static bool has_packet(uint64_t *length)
{
    if ((size_t)(end - unread) < TCP_PREFIX)
        return false;
    memcpy(length, unread, TCP_PREFIX);
    return *length <= LARGE_PACKET && *length <= (size_t)(end - unread) - TCP_PREFIX;
}

static void received(void *owner, const void *data, size_t length)
{
    uint64_t expected = 0;
    (void)owner;
    require(!failed && has_packet(&expected) && length == expected &&
            !memcmp(data, unread + TCP_PREFIX, length));
    unread += TCP_PREFIX + length;
}

static void endpoint_failed(void *owner, const char *reason)
{
    (void)owner;
    require(!failed && *reason);
    failed = true;
}

void fuzz_start(void)
{
    static const struct provider_config config = {.received = received, .endpoint_failed = endpoint_failed};
    static struct provider_traits traits;
    require(!tcp_provider.open(&config, &traits, &port));
}

static void drain(void)
{
    while (tcp_provider.progress(port))
        continue;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct provider_endpoint *endpoint;
    int fds[2];
    uint64_t length;
    if (!size)
        return 0;
    size_t piece = (size_t)data[0] * data[0] + 1;
    unread = data + 1;
    end = data + size;
    failed = false;
    require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds));
    struct provider_streams streams = {.in = fds[0], .out = -1};
    require(!tcp_provider.connect(port, &streams, sizeof streams, NULL, &endpoint));
    for (const uint8_t *at = unread; at < end && !failed; drain()) {
        ssize_t count = write(fds[1], at, MIN(piece, (size_t)(end - at)));
        require(count > 0);
        at += count;
    }
    close(fds[1]);
    drain();
    require(failed && !has_packet(&length));
    tcp_provider.disconnect(endpoint);
    close(fds[0]);
    return 0;
}

void fuzz_seeds(void)
{
    static const uint8_t pieces[] = {0, 3, UINT8_MAX}, filler[20000];
    static const uint64_t lengths[] = {24, 0, 5, sizeof filler, 40};
    for (size_t i = 0; i < sizeof pieces; i++) {
        seed_bytes(&pieces[i], 1);
        for (size_t j = 0; j < (i ? sizeof lengths / sizeof *lengths : 3); j++) {
            seed_bytes(&lengths[j], TCP_PREFIX);
            seed_bytes(filler, lengths[j]);
        }
        seed_end();
    }
}

/* XFER_REQUIRE=gpudirect: GPU memory moves directly, or its request says why it cannot. */
#include "conformance/fixtures.h"
#include "support/gpu.h"

#define LENGTH ((uint64_t)4096)
/* The host's, and then the GPU's. */
#define EACH_MEMORY(kind) for (xfer_memory kind = XFER_MEMORY_HOST; kind <= gpu_kind(); kind += gpu_kind())

struct block {
    void *data;
    xfer_region *region;
};

static struct block allocate(xfer_agent *agent, xfer_memory memory)
{
    struct block block;
    assert_ok(xfer_allocate(agent, LENGTH, ACCESS(.memory = memory), &block.data, &block.region));
    return block;
}

/* Only two GPUs of one host need no staging here, since TCP has no GPUDirect. */
static int expected(xfer_memory ours, xfer_memory theirs)
{
    return ours == theirs && (ours == XFER_MEMORY_HOST || testing_provider("shm")) ? 0 : -ENOTSUP;
}

static void expect_end(xfer_request *request, int status)
{
    assert_ends(request, status);
    if (status)
        assert_error_names("XFER_REQUIRE=gpudirect");
}

TEST(a_put_or_get_that_would_be_staged_is_refused_by_either_side)
{
    const xfer_config *strict = CONFIG(.require = "gpudirect");
    for (int owner_is_strict = 0; owner_is_strict < 2; owner_is_strict++) {
        struct pair pair = pair_open(owner_is_strict ? NULL : strict, owner_is_strict ? strict : NULL);
        EACH_MEMORY (ours) {
            EACH_MEMORY (theirs) {
                xfer_entry entry = {allocate(pair.a.agent, ours).region, 0,
                                    region_import(pair.a.peer, allocate(pair.b.agent, theirs).region), 0,
                                    LENGTH};
                /* An owner speaks only for its own memory. */
                int status = owner_is_strict && theirs == XFER_MEMORY_HOST ? 0 : expected(ours, theirs);
                EACH_DIRECTION (direction)
                    expect_end(post_rma(direction, entry, NULL), status);
            }
        }
        pair_close(&pair);
    }
}

TEST(a_stale_key_is_still_called_stale)
{
    const xfer_config *strict = CONFIG(.require = "gpudirect");
    struct pair pair = pair_open(strict, strict);
    EACH_DIRECTION (direction) {
        xfer_region *target = allocate(pair.b.agent, gpu_kind()).region;
        xfer_entry entry = {allocate(pair.a.agent, gpu_kind()).region, 0, region_import(pair.a.peer, target),
                            0, LENGTH};
        assert_ok(xfer_region_close(target, PATIENCE_MS));
        assert_ends(post_rma(direction, entry, NULL), -ESTALE);
    }
    pair_close(&pair);
}

TEST(a_message_that_would_be_staged_is_refused_by_its_receiver)
{
    const xfer_config *strict = CONFIG(.require = "gpudirect");
    struct pair pair = pair_open(strict, strict);
    EACH_MEMORY (ours) {
        EACH_MEMORY (theirs) {
            xfer_request *send = post_send(pair.a.peer, 1, allocate(pair.a.agent, ours).data, LENGTH, NULL);
            expect_end(post_recv(pair.b, 1, allocate(pair.b.agent, theirs).data, LENGTH, NULL),
                       expected(ours, theirs));
            expect_end(send, ours == XFER_MEMORY_HOST ? 0 : expected(ours, theirs)); /* the first is eager */
        }
    }
    pair_close(&pair);
}

static void never_called(void *context, const xfer_result *result)
{
    (void)context, (void)result;
    fail_at(HERE, "the handler got a staged message");
}

TEST(a_refused_message_counts_towards_a_close)
{
    const xfer_config *strict = CONFIG(.require = "gpudirect");
    struct pair pair = pair_open(strict, strict);
    void *gpu = allocate(pair.a.agent, gpu_kind()).data;
    assert_ok(xfer_set_handler(pair.b.agent, 1, never_called, NULL));
    assert_ok(xfer_peer_close_after(pair.b.peer, 2, 0));
    expect_end(post_send(pair.a.peer, 1, gpu, LENGTH, OPTIONS(.channel = 1)), -ENOTSUP);
    xfer_request *send = post_send(pair.a.peer, 1, gpu, LENGTH, NULL);
    expect_end(post_recv(pair.b, 1, allocate(pair.b.agent, XFER_MEMORY_HOST).data, LENGTH, NULL), -ENOTSUP);
    expect_end(send, -ENOTSUP);
    assert_soon(peer_info(pair.a.peer).status == -ESHUTDOWN);
    pair_close(&pair);
}

TEST(a_closing_peers_message_waits_for_a_receive_on_the_gpu)
{
    const xfer_config *strict = CONFIG(.require = "gpudirect");
    struct pair pair = pair_open(strict, strict);
    xfer_request *send = post_send(pair.a.peer, 1, allocate(pair.a.agent, gpu_kind()).data, LENGTH, NULL);
    assert_ok(xfer_peer_close_after(pair.a.peer, 0, 0));
    assert_status(xfer_wait(send, 5 * GLANCE_MS, NULL), -EINPROGRESS);
    int status = expected(gpu_kind(), gpu_kind());
    expect_end(post_recv(pair.b, 1, allocate(pair.b.agent, gpu_kind()).data, LENGTH, NULL), status);
    expect_end(send, status);
    pair_close(&pair);
}

TEST(a_message_that_would_be_staged_is_refused_by_its_sender)
{
    struct pair pair = pair_open(CONFIG(.require = "gpudirect"), NULL);
    void *gpu = allocate(pair.a.agent, gpu_kind()).data,
         *host = allocate(pair.b.agent, XFER_MEMORY_HOST).data;
    xfer_request *send = post_send(pair.a.peer, 1, gpu, LENGTH, NULL);
    expect_end(post_recv(pair.b, 1, host, LENGTH, NULL), -ENOTSUP);
    expect_end(send, -ENOTSUP);
    pair_close(&pair);
}

/* The queue pairs that carry native RMA. */
#include "verbs/provider/fixtures.h"
#include <unistd.h>

#define PIECE (64 * KIB)
#define PIECES 8

static atomic_uint created;

REPLACES_A_VERB void *ibv_create_qp(void *domain, void *attributes);
void *ibv_create_qp(void *domain, void *attributes)
{
    void *(*real)(void *, void *);
    *(void **)&real = real_verb(__func__);
    created++;
    return real(domain, attributes);
}

/* Puts a new pattern, in this many pieces at once, and gets it back. */
static void put_and_get(xfer_region *local, xfer_region *remote, unsigned char *pages, size_t pieces)
{
    static uint64_t seed;
    xfer_request *requests[PIECES];
    pattern_fill(pages, pieces * PIECE, ++seed, 0);
    for (int back = 0; back < 2; back++) {
        if (back)
            memset(pages, 0, pieces * PIECE);
        for (size_t i = 0; i < pieces; i++)
            requests[i] = post_rma(back ? XFER_READ : XFER_WRITE,
                                   (xfer_entry){local, i * PIECE, remote, i * PIECE, PIECE}, NULL);
        for (size_t i = 0; i < pieces; i++)
            assert_string_equal(assert_done(requests[i]).method, "native");
    }
    assert_pattern(pages, pieces * PIECE, seed, 0);
}

/* Both ends are in this process, so a connection counts twice. */
TEST_ON("ofi", a_busy_link_gets_further_ones_and_an_idle_link_does_not)
{
    const xfer_config *config = CONFIG(.devices = first_device(), .provider_options = "ofi.queue_pairs=3");
    struct pair pair = pair_open(config, config);
    unsigned char *pages = pages_patterned(PIECES * PIECE, 1);
    xfer_region *local = region_register(pair.a.agent, pages, PIECES * PIECE, NULL),
                *target =
                    region_register(pair.b.agent, pages_patterned(PIECES * PIECE, 1), PIECES * PIECE, NULL),
                *remote = region_import(pair.a.peer, target);
    pair_exchange(&pair);
    unsigned before = created;
    for (int i = 0; i < 4; i++)
        put_and_get(local, remote, pages, 1);
    assert_int_equal(created - before, 2);

    /* The third is dialled only once the second is busy too. */
    assert_soon((put_and_get(local, remote, pages, PIECES), created - before >= 6));
    for (int i = 0; i < 4; i++)
        put_and_get(local, remote, pages, PIECES);
    assert_int_equal(created - before, 6);

    for (size_t i = 0; i < PIECES; i++)
        assert_ok(xfer_get(local, i * PIECE, remote, i * PIECE, PIECE, NULL, NULL));
    assert_ok(xfer_peer_close(pair.a.peer, XFER_ABORT, PATIENCE_MS));
    assert_ok(xfer_region_close(local, PATIENCE_MS));
    assert_ok(xfer_agent_close(pair.a.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    assert_ok(xfer_agent_close(pair.b.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
}

static void connect_two_agents(struct process *parent)
{
    (void)parent;
    struct pair pair = pair_open(CONFIG(.devices = first_device()), CONFIG(.devices = first_device()));
    pair_exchange(&pair);
    pair_close(&pair);
}

/* UCX reads no less than that straight into a GPU's memory. Only its log tells. */
TEST_ON("ucx", none_has_room_for_an_inline_response)
{
    char path[] = "/tmp/xfer-ucx-XXXXXX", line[1024];
    FILE *log = fdopen(mkstemp(path), "r");
    assert_non_null(log);
    setenv("UCX_LOG_LEVEL", "debug", 1);
    setenv("UCX_LOG_FILE", path, 1);
    child_finish(child_start(connect_two_agents));
    unsetenv("UCX_LOG_LEVEL");
    unsetenv("UCX_LOG_FILE");
    unlink(path);
    unsigned seen = 0;
    while (fgets(line, sizeof line, log)) {
        if (!strstr(line, "created RC QP") || !strstr(line, " resp:"))
            continue;
        assert_contains(line, " resp:0 RX");
        seen++;
    }
    fclose(log);
    assert_true(seen > 0);
}

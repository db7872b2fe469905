/* Scattered writes and reads that are spread over two links, with every byte checked at its target. */
#include "paths/hosts.h"
#include <string.h>

#define AREA (4 * MIB)
#define SHARE (2 * AREA) /* what each cable must carry */
#define STOP_TAG UINT64_MAX

static void check_each_write(struct side side)
{
    unsigned char *area = buffer_new(AREA);
    region_register(side.agent, area, AREA, ACCESS(.name = "area"));
    for (;;) {
        xfer_request *notice;
        assert_ok(xfer_recv(side.agent, side.peer, 0, 0, NULL, 0, NULL, &notice));
        uint64_t round = assert_done(notice).tag;
        if (round == STOP_TAG)
            return;
        assert_pattern(area, AREA, round, 0);
        assert_done(post_send(side.peer, round, NULL, 0, NULL));
    }
}

/* The whole area, in pieces of odd lengths that go backwards so that none merge. The longest take several
 * operations, and so several links. */
static xfer_request *post_scattered(unsigned direction, xfer_region *local, xfer_region *remote,
                                    uint64_t round, const xfer_options *options)
{
    static const uint64_t longest[] = {16 * KIB, 256 * KIB, 3 * MIB};
    static xfer_entry entries[AREA / (4 * KIB) + 1];
    uint64_t state = test_seed() + round;
    size_t count = 0;
    for (uint64_t end = AREA, length; end; end -= length) {
        length = 4 * KIB + random_below(&state, longest[round % COUNT_OF(longest)]);
        length = length < end ? length : end;
        entries[count++] = (xfer_entry){local, end - length, remote, end - length, length};
    }
    xfer_request *request;
    assert_ok(xfer_batch(direction, entries, count, options, &request));
    return request;
}

static bool both_carried_a_share(const char *direction, const uint64_t before[2])
{
    return cable_bytes(0, direction) - before[0] >= SHARE && cable_bytes(1, direction) - before[1] >= SHARE;
}

static void write_once(struct side side, xfer_region *local, xfer_region *remote, uint64_t round)
{
    pattern_fill(region_info(local).address, AREA, round, 0);
    xfer_request *write =
        post_scattered(XFER_WRITE, local, remote, round, OPTIONS(.notice = "", .notice_tag = round));
    /* Over TCP a native write could land after its link was given up, so there it is served. */
    assert_string_equal(assert_done(write).method, testing_rdma() ? "native" : "served");
    assert_done(post_recv(side, round, NULL, 0, NULL));
}

static void read_once(xfer_region *local, xfer_region *remote, uint64_t round, uint64_t last_written)
{
    buffer_blank(region_info(local).address, AREA);
    assert_string_equal(assert_done(post_scattered(XFER_READ, local, remote, round, NULL)).method, "native");
    assert_pattern(region_info(local).address, AREA, last_written, 0);
}

/* A link's share follows its speed, so the rounds go on until each has had enough. */
static void stripe(struct process *b, struct setup setup)
{
    struct side side;
    uint64_t writes = 0, reads = 0;
    if (!testing_rdma()) /* where it is the default */
        strcpy(setup.rma, "native");
    cables_lay(b, 2);
    assert_ok(hosts_connect(b, &setup, check_each_write, &side));
    xfer_region *local = region_register(side.agent, buffer_new(AREA), AREA, NULL);
    xfer_region *remote = region_find(side.peer, "area");

    const uint64_t sent[] = {cable_bytes(0, "tx"), cable_bytes(1, "tx")};
    assert_soon((write_once(side, local, remote, ++writes), both_carried_a_share("tx", sent)));
    const uint64_t received[] = {cable_bytes(0, "rx"), cable_bytes(1, "rx")};
    assert_soon((read_once(local, remote, ++reads, writes), both_carried_a_share("rx", received)));

    assert_done(post_send(side.peer, STOP_TAG, NULL, 0, OPTIONS(.flags = XFER_SYNC)));
    hosts_finish(b, side);
}

HOSTS_TEST(writes_and_reads_arrive_whole_over_both_links_on_ucx)
{
    stripe(b, (struct setup){.providers = "ucx"});
}

HOSTS_TEST(writes_and_reads_arrive_whole_over_both_links_on_ofi)
{
    stripe(b, (struct setup){.providers = "ofi"});
}

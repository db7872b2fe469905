/* A sender floods a receiver that posts nothing. */
#include "usage.h"
#include "work.h"
#include <stdlib.h>

#define LENGTH (4 * KIB)
/* The default limit on unexpected bytes, a description of each send that waits, and the transport's pools.
 * The flood itself is over 256 MiB. */
#define GROWTH_MAX (4 * MIB + PENDING_SENDS_PER_CHANNEL * 400 + 16 * MIB)
#define RECEIVED 3000

static int64_t resident_bytes(struct end *end, struct process *parent, int64_t messages)
{
    (void)parent;
    assert_soon(peer_info(end->peer).messages_received >= (uint64_t)messages);
    return (int64_t)usage_now().resident_bytes;
}

static int64_t receive_in_order(struct end *end, struct process *parent, int64_t count)
{
    (void)parent;
    xfer_request **requests = calloc((size_t)count, sizeof *requests);
    for (int64_t i = 0; i < count; i++)
        assert_ok(xfer_recv(end->agent, end->peer, 0, 0, end->data, LENGTH, NULL, &requests[i]));
    for (int64_t i = 0; i < count; i++)
        assert_int_equal(assert_done(requests[i]).tag, i);
    assert_pattern(end->data, LENGTH, AREA_SEED, 0);
    free(requests);
    return 0;
}

TEST_WITHIN(meets_back_pressure_and_holds_up_nothing_else, 120)
{
    struct duo duo = duo_open((struct setup){.length = SMALL_AREA});
    struct end *end = &duo.end;
    int64_t before = errand_run(&duo.other, resident_bytes, 0), sent = 0;
    int status;
    while (!(status = xfer_send(end->peer, (uint64_t)sent, end->data, LENGTH, NULL, NULL)))
        assert_true(++sent < 2 * PENDING_SENDS_PER_CHANNEL);
    assert_status(status, -EAGAIN);
    assert_error_names("limit");
    assert_in_range(errand_run(&duo.other, resident_bytes, sent), 0, (uint64_t)before + GROWTH_MAX);
    work_all(end);

    errand_run(&duo.other, receive_in_order, RECEIVED);
    assert_soon(xfer_send(end->peer, 0, end->data, LENGTH, NULL, NULL) == 0);
    duo_close(&duo);
}

static int64_t close_one_peer(struct end *end, struct process *parent, int64_t unused)
{
    xfer_peer *peer;
    (void)parent, (void)unused;
    assert_ok(xfer_peer_find(end->agent, NULL, PATIENCE_MS, &peer));
    return xfer_peer_close(peer, 0, PATIENCE_MS);
}

static int64_t await_no_peers(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    assert_soon(agent_info(end->agent).peers == 0);
    return 0;
}

TEST_WITHIN(over_one_connection_after_another_is_refused_until_there_is_room, 120)
{
    struct end end = end_open((struct setup){0});
    struct other receiver = other_start(end.setup);
    for (uint64_t left = 0; left < ORPHANED_LIMIT; left += READ_AHEAD_LIMIT) {
        end_dial(&end, &receiver.card);
        for (uint64_t sent = 0; sent < READ_AHEAD_LIMIT; sent += LARGE_AREA)
            assert_ok(xfer_send(end.peer, 0, end.data, LARGE_AREA, NULL, NULL));
        assert_ok(xfer_peer_close(end.peer, 0, PATIENCE_MS));
        errand_run(&receiver, await_no_peers, 0);
    }
    assert_status(end_try_dial(&end, &receiver.card, PATIENCE_MS), -ENOBUFS);
    assert_error_names("limit");
    assert_ok((int)errand_run(&receiver, close_one_peer, 0));
    assert_ok(run_trial(&end, &receiver.card, PATIENCE_MS).status);
    other_finish(&receiver);
    end_close(&end);
}

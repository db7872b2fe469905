/* A notice never overtakes the data that it announces. */
#include "work.h"

#define ROUNDS ((uint64_t)thinned(400, 40))
#define AREA (512 * KIB)

static int64_t check_each_round(struct end *end, struct process *parent, int64_t unused)
{
    (void)unused;
    unsigned char *seen = buffer_new(AREA);
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = 0;
        assert_done(post_recv((struct side){end->agent, end->peer}, round, &seed, sizeof seed, NULL));
        /* A copy is quicker than the check, and so leaves late bytes less time. */
        buffer_read(end->data, seen, AREA);
        assert_pattern(seen, AREA, seed, 0);
        assert_done(post_send(end->peer, round, NULL, 0, NULL));
    }
    (void)parent;
    return 0;
}

/* Pieces of one size in a new order, which is the same on both sides. */
static size_t shuffle(xfer_entry *entries, const struct end *end, uint64_t piece, uint64_t *state)
{
    size_t count = AREA / piece;
    for (size_t i = 0; i < count; i++) {
        size_t place = random_below(state, i + 1);
        entries[i] = entries[place];
        entries[place] = (xfer_entry){end->region, i * piece, end->remote, i * piece, piece};
    }
    return count;
}

TEST(no_round_of_a_scattered_write_is_torn)
{
    /* Each operation is a round trip where native RMA is emulated, so the smallest pieces are rare. */
    static const uint64_t pieces[] = {512, 32 * KIB, 16 * KIB, 64 * KIB, 8 * KIB, 32 * KIB, 128 * KIB};
    static xfer_entry entries[AREA / 512];
    uint64_t state = test_seed();
    EACH_SETUP (setup) {
        setup.length = AREA;
        struct duo duo = duo_open(setup);
        struct end *end = &duo.end;
        errand_start(&duo.other, check_each_round, 0);
        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t seed = random_next(&state);
            uint64_t piece = pieces[round % 20 ? 1 + round % (COUNT_OF(pieces) - 1) : 0];
            xfer_request *request;
            pattern_fill(end->data, AREA, seed, 0);
            assert_ok(xfer_batch(XFER_WRITE, entries, shuffle(entries, end, piece, &state),
                                 OPTIONS(.flags = setup.request_flags, .notice = &seed,
                                         .notice_length = sizeof seed, .notice_tag = round),
                                 &request));
            assert_method(assert_done(request).method);
            assert_done(post_recv((struct side){end->agent, end->peer}, round, NULL, 0, NULL));
        }
        errand_wait(&duo.other);
        duo_close(&duo);
    }
}

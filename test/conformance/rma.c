/* Puts, gets and batches against another process, which never calls xfer once it is connected. */
#include "conformance/fixtures.h"

enum origin { REGISTERED, ALLOCATED, ORIGINS };
static const char *const region_names[ORIGINS] = {"registered", "allocated"};

/* A process's regions, of one length. */
struct memories {
    unsigned char *data[ORIGINS];
    xfer_region *regions[ORIGINS];
};

static struct memories memories_open(xfer_agent *agent, uint64_t length)
{
    struct memories memories = {.data[REGISTERED] = buffer_new(length)};
    void *allocated;
    memories.regions[REGISTERED] =
        region_register(agent, memories.data[REGISTERED], length, ACCESS(.name = region_names[REGISTERED]));
    assert_ok(xfer_allocate(agent, length, ACCESS(.memory = buffer_memory(), .name = region_names[ALLOCATED]),
                            &allocated, &memories.regions[ALLOCATED]));
    memories.data[ALLOCATED] = allocated;
    buffer_blank(allocated, length);
    return memories;
}

/* What the target does to its memory when asked over the side channel. */
struct order {
    enum { FILL, BLANK, CHECK_PATTERN, CHECK_BLANK, SHOW, LEAVE } verb;
    enum origin origin;
    uint64_t offset, length, seed;
};

static void show(struct process *parent, xfer_agent *agent, const unsigned char *data, uint64_t length)
{
    unsigned char *copy = malloc(length);
    assert_non_null(copy);
    buffer_read(data, copy, length);
    agent_synchronise(agent);
    tell(parent, copy, length);
    free(copy);
}

static void be_target(struct process *parent)
{
    uint64_t length = hear_number(parent);
    struct side side = side_accept(parent, NULL);
    struct memories memories = memories_open(side.agent, length);
    struct order order;
    do {
        hear(parent, &order, sizeof order);
        unsigned char *data = memories.data[order.origin] + order.offset;
        agent_synchronise(side.agent);
        if (order.verb == FILL)
            pattern_fill(data, order.length, order.seed, 0);
        if (order.verb == CHECK_PATTERN)
            assert_pattern(data, order.length, order.seed, 0);
        if (order.verb == CHECK_BLANK)
            assert_blank(data, order.length);
        if (order.verb == BLANK)
            buffer_blank(data, order.length);
        agent_synchronise(side.agent);
        if (order.verb == SHOW)
            show(parent, side.agent, data, order.length);
        else
            barrier(parent);
    } while (order.verb != LEAVE);
    agent_close(side.agent);
}

struct rig {
    struct process *target;
    struct side side;
    struct memories own;
    xfer_region *remote[ORIGINS];
};

static struct rig rig_open(uint64_t length)
{
    struct rig rig = {.target = child_start(be_target)};
    tell_number(rig.target, length);
    rig.side = side_dial(rig.target, NULL);
    rig.own = memories_open(rig.side.agent, length);
    for (int origin = 0; origin < ORIGINS; origin++)
        rig.remote[origin] = region_find(rig.side.peer, region_names[origin]);
    return rig;
}

static void command(struct rig *rig, struct order order)
{
    tell(rig->target, &order, sizeof order);
    barrier(rig->target);
}

static void rig_close(struct rig *rig)
{
    agent_close(rig->side.agent);
    command(rig, (struct order){.verb = LEAVE});
}

#define MARGIN 128

static void assert_moved(xfer_request *request, uint64_t length, enum origin remote)
{
    xfer_result result = assert_done(request);
    assert_int_equal(result.length, length);
    if (length == 0)
        return;
    assert_method(result.method);
    if (testing_provider("shm") && strcmp(tested_rma(), "native") == 0)
        assert_string_equal(result.method, remote == ALLOCATED ? "mapped" : "cma");
}

static void put_and_get(struct rig *rig, enum origin local, enum origin remote, uint64_t length,
                        uint64_t seed)
{
    uint64_t near = (2 * seed + 1) % MARGIN, far = (6 * seed + 11) % MARGIN;
    xfer_entry entry = {rig->own.regions[local], near, rig->remote[remote], far, length};
    const xfer_options *options = OPTIONS(.flags = seed % 2 ? XFER_UNCANCELLABLE : 0);
    unsigned char *data = rig->own.data[local];

    pattern_fill(data + near, length, seed, 0);
    assert_moved(post_rma(XFER_WRITE, entry, options), length, remote);
    buffer_blank(data + near, length);
    command(rig, (struct order){CHECK_PATTERN, remote, far, length, seed});
    command(rig, (struct order){CHECK_BLANK, remote, .length = far});
    command(rig, (struct order){CHECK_BLANK, remote, .offset = far + length, .length = MARGIN - far});

    /* With other bytes all around, so that reading or writing one too many shows. */
    command(rig, (struct order){FILL, remote, 0, length + MARGIN, ~seed});
    assert_moved(post_rma(XFER_READ, entry, options), length, remote);
    assert_blank(data, near);
    assert_pattern(data + near, length, ~seed, far);
    assert_blank(data + near + length, MARGIN - near);
    buffer_blank(data, length + MARGIN);
    command(rig, (struct order){BLANK, remote, .length = length + MARGIN});
}

TEST(every_edge_length_is_put_and_got_at_odd_offsets)
{
    const uint64_t *lengths;
    size_t count = edge_lengths(&lengths);
    struct rig rig = rig_open(lengths[count - 1] + MARGIN);
    for (size_t i = 0; i < count; i++) {
        put_and_get(&rig, REGISTERED, REGISTERED, lengths[i], i);
        put_and_get(&rig, i % 2 ? REGISTERED : ALLOCATED, ALLOCATED, lengths[i], i + 1);
        put_and_get(&rig, ALLOCATED, REGISTERED, lengths[i], i + 1);
    }
    rig_close(&rig);
}

#define POOL (4 * MIB)
#define RANDOM_ENTRIES_MAX 3000

/* The two sides' memory as it should be. */
struct model {
    unsigned char *near[ORIGINS], *far[ORIGINS];
};

static void shuffle(xfer_entry *entries, size_t count, uint64_t *random)
{
    for (size_t i = count; i > 1; i--) {
        xfer_entry *other = &entries[random_below(random, i)], last = entries[i - 1];
        entries[i - 1] = *other;
        *other = last;
    }
}

/* No two pieces overlap where they land. Many touch on one side or both, so that they may be merged. */
static size_t plan_batch(struct rig *rig, struct model *model, unsigned direction, uint64_t *random,
                         xfer_entry *entries)
{
    uint64_t length_limit = (uint64_t)4 << random_below(random, 18), to = 0, from = 0;
    size_t count = 0, wanted = 1 + random_below(random, RANDOM_ENTRIES_MAX);
    uint64_t local = 0, remote = 0;
    while (count < wanted) {
        uint64_t length = random_below(random, random_below(random, 4) ? length_limit : 64);
        if (random_below(random, 3) == 0)
            to += random_below(random, 100);
        if (random_below(random, 3) == 0 || from + length > POOL)
            from = random_below(random, POOL - length);
        if (random_below(random, 8) == 0) {
            local = random_below(random, ORIGINS);
            remote = random_below(random, ORIGINS);
        }
        if (to + length > POOL)
            break;
        bool put = direction == XFER_WRITE;
        entries[count++] = (xfer_entry){rig->own.regions[local], put ? from : to, rig->remote[remote],
                                        put ? to : from, length};
        memcpy((put ? model->far[remote] : model->near[local]) + to,
               (put ? model->near[local] : model->far[remote]) + from, length);
        to += length;
        from += length;
    }
    if (random_below(random, 3) == 0)
        shuffle(entries, count, random);
    return count;
}

static void assert_like_model(struct rig *rig, const struct model *model)
{
    static unsigned char shown[POOL];
    for (int origin = 0; origin < ORIGINS; origin++) {
        assert_bytes(rig->own.data[origin], model->near[origin], POOL);
        tell(rig->target, &(struct order){SHOW, origin, .length = POOL}, sizeof(struct order));
        hear(rig->target, shown, POOL);
        assert_bytes(shown, model->far[origin], POOL);
    }
}

TEST(random_batches_follow_the_model)
{
    static unsigned char modelled[2][ORIGINS][POOL];
    static xfer_entry entries[RANDOM_ENTRIES_MAX];
    uint64_t random = test_seed();
    struct rig rig = rig_open(POOL);
    struct model model;
    for (int origin = 0; origin < ORIGINS; origin++) {
        pattern_fill(model.near[origin] = modelled[0][origin], POOL, NEAR_SEED + origin, 0);
        pattern_fill(model.far[origin] = modelled[1][origin], POOL, FAR_SEED + origin, 0);
        buffer_write(rig.own.data[origin], model.near[origin], POOL);
        command(&rig, (struct order){FILL, origin, 0, POOL, FAR_SEED + origin});
    }
    for (int round = 0; round < 32; round++) {
        unsigned direction = round % 2 ? XFER_READ : XFER_WRITE;
        size_t count = plan_batch(&rig, &model, direction, &random, entries);
        uint64_t total = 0;
        for (size_t i = 0; i < count; i++)
            total += entries[i].length;
        xfer_request *request =
            post_batch(direction, entries, count, OPTIONS(.flags = round % 4 < 2 ? XFER_UNCANCELLABLE : 0));
        memset(entries, 0, sizeof entries);
        assert_int_equal(assert_done(request).length, total);
        assert_like_model(&rig, &model);
    }
    rig_close(&rig);
}

#define BATCH 1000
#define SLOT 64
#define BAD_ENTRY 617

static void assert_rejected(unsigned direction, xfer_entry *entries, xfer_entry bad)
{
    struct ending ending = {0};
    xfer_entry good = entries[BAD_ENTRY];
    entries[BAD_ENTRY] = bad;
    assert_status(
        xfer_batch(direction, entries, BATCH, NOTING(&ending, .notice = "no", .notice_length = 2), NULL),
        -ERANGE);
    assert_error_names_number("entry ", BAD_ENTRY);
    entries[BAD_ENTRY] = good;
}

TEST(one_bad_entry_of_a_thousand_rejects_the_batch)
{
    const uint64_t length = (uint64_t)BATCH * SLOT;
    static xfer_entry entries[BATCH];
    struct rig rig = rig_open(length);
    xfer_region *local = rig.own.regions[REGISTERED];
    unsigned char *data = rig.own.data[REGISTERED];
    for (int origin = 0; origin < ORIGINS; origin++) {
        xfer_region *remote = rig.remote[origin];
        const xfer_entry bad[] = {
            {local, 0, remote, length - SLOT + 1, SLOT}, {local, length - SLOT + 1, remote, 0, SLOT},
            {local, 0, remote, length + 1, 0},           {local, 0, remote, UINT64_MAX - 7, SLOT},
            {local, UINT64_MAX - 7, remote, 0, SLOT},    {local, 8, remote, 8, UINT64_MAX - 3},
            {local, 0, remote, (uint64_t)1 << 32, SLOT},
        };
        for (size_t i = 0; i < BATCH; i++)
            entries[i] = (xfer_entry){local, i * 7 % BATCH * SLOT, remote, i * 7 % BATCH * SLOT, SLOT};
        pattern_fill(data, length, 1, 0);
        for (size_t i = 0; i < COUNT_OF(bad); i++) {
            assert_rejected(XFER_WRITE, entries, bad[i]);
            assert_rejected(XFER_READ, entries, bad[i]);
        }
        assert_done(post_rma(XFER_WRITE, (xfer_entry){local, length, remote, length, 0}, NULL));
        assert_pattern(data, length, 1, 0);
        command(&rig, (struct order){CHECK_BLANK, origin, .length = length});
        assert_int_equal(peer_info(rig.side.peer).messages_sent, 0);

        assert_moved(post_batch(XFER_WRITE, entries, BATCH, NULL), length, origin);
        command(&rig, (struct order){CHECK_PATTERN, origin, 0, length, 1});
    }
    rig_close(&rig);
}

static void publish_and_sleep(struct process *parent)
{
    char address[XFER_ADDRESS_SIZE];
    xfer_agent *agent = agent_open(NULL);
    unsigned char *data = buffer_patterned(LONG_LENGTH, FAR_SEED);
    region_register(agent, data, LONG_LENGTH, ACCESS(.flags = XFER_BY_ADDRESS, .name = "sleeper"));
    assert_ok(xfer_agent_address(agent, address));
    tell(parent, address, sizeof address);
    tell_number(parent, (uintptr_t)data);
    sleep_forever();
}

TEST(a_target_that_only_sleeps_is_connected_to_read_and_written)
{
    struct process *child = child_start(publish_and_sleep);
    struct side side = side_dial(child, NULL);
    unsigned char *data = buffer_new(LONG_LENGTH);
    xfer_region *local = region_register(side.agent, data, LONG_LENGTH, NULL);
    xfer_entry by_name = {local, 0, region_find(side.peer, "sleeper"), 0, LONG_LENGTH};
    xfer_entry by_address = {local, 0, region_find(side.peer, NULL), hear_number(child), LONG_LENGTH};
    assert_moved(post_rma(XFER_READ, by_address, NULL), LONG_LENGTH, REGISTERED);
    assert_pattern(data, LONG_LENGTH, FAR_SEED, 0);

    pattern_fill(data, LONG_LENGTH, NEAR_SEED, 0);
    /* Long enough for the target's thread to fall asleep. */
    sleep_ms(GLANCE_MS);
    assert_moved(post_rma(XFER_WRITE, by_address, NULL), LONG_LENGTH, REGISTERED);
    buffer_blank(data, LONG_LENGTH);
    assert_moved(post_rma(XFER_READ, by_name, NULL), LONG_LENGTH, REGISTERED);
    assert_pattern(data, LONG_LENGTH, NEAR_SEED, 0);
    agent_close(side.agent);
    child_kill(child);
}

TEST(a_write_that_fills_the_way_to_a_stopped_target_arrives_whole)
{
    enum { TURNS = 32 };
    xfer_request *requests[TURNS];
    struct rig rig = rig_open(TURNS * MIB);
    pattern_fill(rig.own.data[REGISTERED], TURNS * MIB, NEAR_SEED, 0);
    child_freeze(rig.target);
    for (uint64_t i = 0; i < TURNS; i++) {
        xfer_entry put = {rig.own.regions[REGISTERED], i * MIB, rig.remote[REGISTERED], i * MIB, MIB};
        requests[i] = post_rma(XFER_WRITE, put, NULL);
    }
    sleep_ms(GLANCE_MS);
    child_thaw(rig.target);
    for (size_t i = 0; i < TURNS; i++)
        assert_done(requests[i]);
    command(&rig, (struct order){CHECK_PATTERN, REGISTERED, 0, TURNS * MIB, NEAR_SEED});
    rig_close(&rig);
}

TEST(many_transfers_are_in_flight_at_once)
{
    enum { WINDOW = 500, PIECE = 3001 };
    xfer_request *requests[WINDOW];
    struct rig rig = rig_open((uint64_t)2 * WINDOW * PIECE);
    const uint64_t half = (uint64_t)WINDOW * PIECE;
    unsigned char *data = rig.own.data[REGISTERED];
    pattern_fill(data, half, NEAR_SEED, 0);
    command(&rig, (struct order){FILL, REGISTERED, half, half, FAR_SEED});
    for (uint64_t i = 0; i < WINDOW; i++) {
        xfer_entry put = {rig.own.regions[REGISTERED], i * PIECE, rig.remote[REGISTERED], i * PIECE, PIECE};
        xfer_entry get = {put.local, half + i * PIECE, put.remote, half + i * PIECE, PIECE};
        assert_ok(xfer_batch(XFER_WRITE, &put, 1, NULL, NULL));
        requests[i] = post_rma(XFER_READ, get, NULL);
    }
    for (size_t i = WINDOW; i > 0; i--)
        assert_done(requests[i - 1]);
    assert_soon(agent_info(rig.side.agent).requests == 0);
    assert_pattern(data + half, half, FAR_SEED, 0);
    command(&rig, (struct order){CHECK_PATTERN, REGISTERED, 0, half, NEAR_SEED});
    rig_close(&rig);
}

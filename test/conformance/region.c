/* Regions: registering, publishing, keys, rights, raw addresses and withdrawal. */
#include "conformance/fixtures.h"

#define LENGTH (8 * KIB)

TEST(a_region_is_described_alike_on_both_sides)
{
    struct arena arena = arena_open(LENGTH, ACCESS(.flags = XFER_READ, .name = "weights"));
    xfer_region_info own = region_info(arena.target);
    assert_ptr_equal(own.address, arena.far);
    assert_true(own.length == LENGTH && own.flags == XFER_READ && own.memory == buffer_memory());
    assert_null(own.owner);
    assert_int_equal(region_info(arena.local).flags, XFER_READ | XFER_WRITE);

    xfer_region *views[] = {arena.remote, region_find(arena.pair.a.peer, "weights")};
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        xfer_region_info seen = region_info(views[i]);
        assert_ptr_equal(seen.address, own.address);
        assert_true(seen.length == LENGTH && seen.flags == XFER_READ && seen.memory == own.memory);
        assert_ptr_equal(seen.owner, arena.pair.a.peer);
        assert_memory_equal(seen.key, own.key, XFER_REGION_KEY_SIZE);
    }
    pair_close(&arena.pair);
}

/* On a busy machine, a glance may end before the answer has come. */
static void assert_unpublished(xfer_peer *peer, const char *name)
{
    xfer_region *found;
    int status;
    assert_soon((status = xfer_region_find(peer, name, GLANCE_MS, &found)) != -ETIMEDOUT);
    assert_status(status, -ENOENT);
}

static void publish_late(void *context, const xfer_result *result)
{
    struct arena *arena = context;
    assert_status(result->status, -ETIMEDOUT);
    region_register(arena->pair.b.agent, arena->far + 100, 50, ACCESS(.name = "late"));
}

TEST(finding_a_name_waits_for_it_to_be_published)
{
    struct arena arena = arena_open(LENGTH, NULL);
    assert_unpublished(arena.pair.a.peer, "late");
    assert_error_names("late");
    assert_ok(xfer_recv(arena.pair.b.agent, NULL, 0, 0, NULL, 0,
                        OPTIONS(.deadline_ms = GLANCE_MS, .on_end = publish_late, .context = &arena), NULL));
    xfer_region *found = region_find(arena.pair.a.peer, "late");
    arena_prepare(&arena, XFER_READ);
    assert_done(post_rma(XFER_READ, (xfer_entry){arena.local, 0, found, 0, 50}, NULL));
    arena_take(&arena, XFER_READ, arena_entry(&arena, 0, 100, 50));
    pair_close(&arena.pair);
}

static void wait_to_be_killed(struct process *parent)
{
    side_accept(parent, NULL);
    barrier(parent);
    sleep_forever();
}

TEST(a_peer_that_does_not_answer_has_not_denied_the_name)
{
    struct process *child = child_start(wait_to_be_killed);
    struct side side = side_dial(child, NULL);
    xfer_region *found;
    barrier(child);
    child_freeze(child);
    assert_status(xfer_region_find(side.peer, "unknown", GLANCE_MS, &found), -ETIMEDOUT);
    child_kill(child);
    agent_close(side.agent);
}

TEST(a_name_belongs_to_one_region_at_a_time)
{
    char name[XFER_MAX_NAME + 2] = {0};
    memset(name, 'r', XFER_MAX_NAME);
    struct arena arena = arena_open(LENGTH, ACCESS(.name = name));
    xfer_agent *owner = arena.pair.b.agent;
    xfer_region *region;
    assert_status(xfer_register(owner, arena.far, 1, ACCESS(.name = name), &region), -EEXIST);
    assert_int_equal(region_info(region_find(arena.pair.a.peer, name)).length, LENGTH);

    assert_ok(xfer_region_close(arena.target, PATIENCE_MS));
    pair_exchange(&arena.pair);
    assert_unpublished(arena.pair.a.peer, name);
    region_register(owner, arena.far, 1, ACCESS(.name = name));
    assert_int_equal(region_info(region_find(arena.pair.a.peer, name)).length, 1);

    name[XFER_MAX_NAME] = 'r';
    assert_status(xfer_register(owner, arena.far, 1, ACCESS(.name = name), &region), -E2BIG);
    assert_status(xfer_region_find(arena.pair.a.peer, name, 0, &region), -E2BIG);
    pair_close(&arena.pair);
}

TEST(a_withdrawn_region_is_stale_and_its_twins_live_on)
{
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_agent *owner = arena.pair.b.agent;
    xfer_peer *peer = arena.pair.a.peer;
    xfer_region *twin = region_import(peer, region_register(owner, arena.far, LENGTH, NULL));
    xfer_region *inner = region_import(peer, region_register(owner, arena.far + 10, 20, NULL));
    xfer_region *brief = region_register(owner, arena.far, LENGTH, NULL),
                *unused = region_import(peer, brief);
    assert_done(post_rma(XFER_WRITE, arena_entry(&arena, 0, 0, LENGTH), NULL));
    assert_ok(xfer_region_close(arena.target, PATIENCE_MS));
    assert_ok(xfer_region_close(brief, PATIENCE_MS));
    /* The same memory registered afresh does not revive a key. */
    region_register(owner, arena.far, LENGTH, NULL);

    EACH_DIRECTION (direction) {
        arena_prepare(&arena, direction);
        assert_ends(post_rma(direction, arena_entry(&arena, 0, 0, LENGTH), NULL), -ESTALE);
        assert_ends(post_rma(direction, (xfer_entry){arena.local, 0, unused, 0, 1}, NULL), -ESTALE);
        assert_nothing_else_moved(&arena, direction);
        assert_done(post_rma(direction, (xfer_entry){arena.local, 0, twin, 0, LENGTH}, NULL));
        arena_take(&arena, direction, arena_entry(&arena, 0, 0, LENGTH));
        assert_done(post_rma(direction, (xfer_entry){arena.local, 3, inner, 1, 19}, NULL));
        arena_take(&arena, direction, arena_entry(&arena, 3, 11, 19));
        assert_nothing_else_moved(&arena, direction);
    }
    assert_ok(xfer_region_close(arena.remote, 0));
    pair_close(&arena.pair);
}

TEST(rights_bind_peers_but_not_the_owner)
{
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_region *private =
        region_register(arena.pair.a.agent, arena.near, LENGTH, ACCESS(.flags = XFER_LOCAL));
    const unsigned rights[] = {XFER_READ, XFER_WRITE, XFER_READ | XFER_WRITE, XFER_LOCAL};
    for (size_t i = 0; i < COUNT_OF(rights); i++) {
        xfer_region *target =
            region_register(arena.pair.b.agent, arena.far, LENGTH, ACCESS(.flags = rights[i]));
        xfer_entry entry = {private, 0, region_import(arena.pair.a.peer, target), 0, LENGTH};
        EACH_DIRECTION (direction) {
            arena_prepare(&arena, direction);
            if (rights[i] & direction) {
                assert_done(post_rma(direction, entry, NULL));
                arena_take(&arena, direction, entry);
            } else {
                assert_status(xfer_batch(direction, &entry, 1, NULL, NULL), -EACCES);
                assert_error_names("entry 0");
                pair_exchange(&arena.pair);
            }
            assert_nothing_else_moved(&arena, direction);
        }
    }
    pair_close(&arena.pair);
}

TEST(a_damaged_or_foreign_key_is_refused)
{
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_peer *peer = arena.pair.a.peer;
    xfer_region_info info = region_info(arena.target);
    xfer_region *region;
    for (size_t i = 0; i < XFER_REGION_KEY_SIZE; i++) {
        assert_status(xfer_region_import(peer, info.key, i, &region), -EINVAL);
        info.key[i] ^= 0x04;
        assert_status(xfer_region_import(peer, info.key, XFER_REGION_KEY_SIZE, &region), -EINVAL);
        info.key[i] ^= 0x04;
    }
    info = region_info(arena.local);
    assert_status(xfer_region_import(peer, info.key, XFER_REGION_KEY_SIZE, &region), -ESTALE);
    pair_close(&arena.pair);
}

TEST(thousands_of_regions_register_in_one_call_or_none_do)
{
    enum { REGIONS = 3000, EACH = 24 };
    static xfer_part buffers[REGIONS];
    static xfer_region *regions[REGIONS];
    static xfer_entry entries[REGIONS];
    struct arena arena = arena_open((uint64_t)REGIONS * EACH, NULL);
    xfer_agent *owner = arena.pair.b.agent;
    for (size_t i = 0; i < REGIONS; i++)
        buffers[i] = (xfer_part){arena.far + i * EACH, EACH};
    assert_status(xfer_register_many(owner, buffers, REGIONS, ACCESS(.name = "all"), regions), -EINVAL);
    buffers[REGIONS - 2].data = NULL;
    assert_status(xfer_register_many(owner, buffers, REGIONS, NULL, regions), -EINVAL);
    assert_int_equal(agent_info(owner).regions, 1);
    buffers[REGIONS - 2].data = arena.far + (size_t)(REGIONS - 2) * EACH;
    assert_ok(xfer_register_many(owner, buffers, REGIONS, NULL, regions));
    assert_int_equal(agent_info(owner).regions, 1 + REGIONS);

    for (size_t i = 0; i < REGIONS; i++)
        entries[i] =
            (xfer_entry){arena.local, i * EACH, region_import(arena.pair.a.peer, regions[i]), 0, EACH};
    EACH_DIRECTION (direction) {
        arena_prepare(&arena, direction);
        assert_done(post_batch(direction, entries, REGIONS, NULL));
        arena_take(&arena, direction, arena_entry(&arena, 0, 0, arena.length));
    }
    for (size_t i = 0; i < REGIONS; i += 10)
        assert_ok(xfer_region_close(regions[i], PATIENCE_MS));
    assert_int_equal(agent_info(owner).regions, 1 + REGIONS - REGIONS / 10);
    pair_close(&arena.pair);
}

TEST(raw_addresses_reach_only_regions_that_allow_them)
{
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_agent *owner = arena.pair.b.agent;
    uint64_t base = (uintptr_t)arena.far;
    xfer_region *open = region_register(owner, arena.far + 1000, 1000, ACCESS(.flags = XFER_BY_ADDRESS));
    xfer_region *all = region_find(arena.pair.a.peer, NULL);
    /* Later than the find, and around a smaller one that starts nearer. */
    region_register(owner, arena.far + 3000, 2000, ACCESS(.flags = XFER_BY_ADDRESS));
    region_register(owner, arena.far + 3500, 10, ACCESS(.flags = XFER_BY_ADDRESS));
    region_register(owner, arena.far + 6000, 100, ACCESS(.flags = XFER_BY_ADDRESS | XFER_READ));

    const xfer_entry allowed[] = {{arena.local, 1, all, base + 1000, 1000},
                                  {arena.local, 2001, all, base + 3505, 999}};
    const uint64_t forbidden[] = {base, base + 999, base + 1991, base + 2000, 0};
    EACH_DIRECTION (direction) {
        arena_prepare(&arena, direction);
        assert_method(assert_done(post_batch(direction, allowed, 2, NULL)).method);
        arena_take(&arena, direction, arena_entry(&arena, 1, 1000, 1000));
        arena_take(&arena, direction, arena_entry(&arena, 2001, 3505, 999));
        for (size_t i = 0; i < COUNT_OF(forbidden); i++)
            assert_ends(post_rma(direction, (xfer_entry){arena.local, 0, all, forbidden[i], 10}, NULL),
                        -ESTALE);
        assert_nothing_else_moved(&arena, direction);
    }
    xfer_entry read_only = {arena.local, 0, all, base + 6000, 100};
    assert_ends(post_rma(XFER_WRITE, read_only, NULL), -EACCES);
    assert_ok(xfer_region_close(open, PATIENCE_MS));
    assert_ends(post_rma(XFER_WRITE, allowed[0], NULL), -ESTALE);
    assert_nothing_else_moved(&arena, XFER_WRITE);
    assert_done(post_rma(XFER_READ, read_only, NULL));
    assert_blank(arena.near, 100);
    pair_close(&arena.pair);
}

TEST(allocated_memory_is_zeroed_and_goes_with_its_region)
{
    const uint64_t lengths[] = {1, 4096, LONG_LENGTH};
    struct arena arena = arena_open(LONG_LENGTH, NULL);
    arena_prepare(&arena, XFER_WRITE);
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        uint64_t length = lengths[i / 2];
        xfer_region *region;
        void *memory;
        assert_ok(xfer_allocate(arena.pair.b.agent, length, ACCESS(.memory = buffer_memory(), .name = "pool"),
                                &memory, &region));
        assert_zeroed(memory, length);
        assert_true(region_info(region).address == memory && region_info(region).length == length);
        xfer_entry entry = {arena.local, 0, region_find(arena.pair.a.peer, "pool"), 0, length};
        assert_done(post_rma(XFER_WRITE, entry, NULL));
        assert_pattern(memory, length, NEAR_SEED, 0);
        assert_status(xfer_put(arena.local, 0, entry.remote, length, 1, NULL, NULL), -ERANGE);

        assert_ok(xfer_region_close(region, PATIENCE_MS));
        assert_ends(post_rma(XFER_WRITE, entry, NULL), -ESTALE);
        assert_ok(xfer_region_close(entry.remote, 0));
    }
    pair_close(&arena.pair);
}

TEST(a_region_in_use_cannot_be_closed)
{
    /* A manual target that is never called serves nothing, so the put stays pending. */
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL, .rma = "served"), CONFIG(.rma = "served"));
    unsigned char *far = buffer_new(LENGTH);
    xfer_region *local = region_register(pair.b.agent, buffer_patterned(LENGTH, 1), LENGTH, NULL);
    xfer_region *remote = region_import(pair.b.peer, region_register(pair.a.agent, far, LENGTH, NULL));
    xfer_request *put = post_rma(XFER_WRITE, (xfer_entry){local, 0, remote, 0, LENGTH}, NULL);
    assert_status(xfer_region_close(local, GLANCE_MS), -EBUSY);
    assert_soon(xfer_progress(pair.a.agent, 0) >= 0 && xfer_wait(put, 0, NULL) == 0);
    assert_pattern(far, LENGTH, 1, 0);
    assert_ok(xfer_region_close(local, PATIENCE_MS));
    pair_close(&pair);
}

TEST(closing_is_busy_only_while_an_idle_peer_holds_a_providers_key)
{
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    xfer_agent *idle = pair.a.agent;
    xfer_region *local = region_register(idle, buffer_patterned(LENGTH, 1), LENGTH, NULL), *targets[2];
    xfer_entry entries[2];
    for (size_t i = 0; i < 2; i++) {
        targets[i] = region_register(pair.b.agent, buffer_new(LENGTH), LENGTH, NULL);
        entries[i] = (xfer_entry){local, 0, region_import(pair.a.peer, targets[i]), 0, LENGTH};
        assert_done(post_rma(XFER_WRITE, entries[i], NULL));
    }
    int status = xfer_region_close(targets[0], GLANCE_MS);
    assert_status(status, uses_native_network() ? -EBUSY : 0);
    assert_soon(!status || (xfer_progress(idle, 0) >= 0 && !(status = xfer_region_close(targets[0], 0))));
    assert_ends(post_rma(XFER_WRITE, entries[0], NULL), -ESTALE);

    status = xfer_peer_close(pair.b.peer, XFER_ABORT, GLANCE_MS);
    assert_status(status, uses_native_network() ? -EBUSY : 0);
    assert_soon(!status || (xfer_progress(idle, 0) >= 0 && !(status = xfer_peer_close(pair.b.peer, 0, 0))));
    assert_ok(xfer_region_close(targets[1], 0));
    pair_close(&pair);
}

TEST(a_prepared_region_is_registered_before_its_first_transfer)
{
    struct arena arena = arena_open(LENGTH, NULL);
    struct side side = arena.pair.a;
    bool refused = buffer_memory() != XFER_MEMORY_HOST && !testing_rdma();
    uint64_t before = COUNTED(side.agent, NULL, "registered_bytes");
    assert_status(xfer_region_prepare(arena.remote, side.peer, PATIENCE_MS), -EINVAL);
    assert_status(xfer_region_prepare(arena.local, arena.pair.b.peer, PATIENCE_MS), -EINVAL);
    assert_status(xfer_region_prepare(arena.local, NULL, PATIENCE_MS), -EINVAL);
    assert_status(xfer_region_prepare(arena.local, side.peer, PATIENCE_MS), refused ? -ENOTSUP : 0);
    if (testing_native_network() && !refused)
        assert_true(COUNTED(side.agent, NULL, "registered_bytes") >= before + LENGTH);
    pair_close(&arena.pair);
}

TEST(an_abort_takes_a_region_from_an_idle_peer_only_if_a_nic_guards_it)
{
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    unsigned char *far = buffer_new(LENGTH);
    xfer_region *local = region_register(pair.a.agent, buffer_patterned(LENGTH, 1), LENGTH, NULL),
                *target = region_register(pair.b.agent, far, LENGTH, NULL);
    xfer_entry entry = {local, 0, region_import(pair.a.peer, target), 0, LENGTH};
    assert_done(post_rma(XFER_WRITE, entry, NULL));
    assert_status(xfer_region_abort(entry.remote), -EINVAL);
    int status = xfer_region_abort(target);
    assert_status(status, uses_native_network() && !testing_rdma() ? -EBUSY : 0);
    assert_soon(!status || (xfer_progress(pair.a.agent, 0) >= 0 && !(status = xfer_region_abort(target))));
    buffer_blank(far, LENGTH);
    assert_ends(post_rma(XFER_WRITE, entry, NULL), -ESTALE);
    assert_blank(far, LENGTH);
    pair_close(&pair);
}

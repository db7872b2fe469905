/* Regions whose pages the process itself cannot write. */
#include "conformance/fixtures.h"
#include <sys/mman.h>
#include <unistd.h>

#define PAGES 64
#define SEED 5

static size_t page(void)
{
    return (size_t)getpagesize();
}

static unsigned char *map_patterned(size_t pages)
{
    unsigned char *data =
        mmap(NULL, pages * page(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(data != MAP_FAILED);
    pattern_fill(data, pages * page(), SEED, 0);
    return data;
}

static void protect(unsigned char *data, size_t first, size_t count, int protection)
{
    assert_return_code(mprotect(data + first * page(), count * page(), protection), errno);
}

static void assert_no_write_reaches(struct arena *arena, xfer_region *remote, uint64_t offset,
                                    uint64_t length)
{
    xfer_request *request;
    xfer_entry entries[] = {{arena->local, 0, remote, offset, 8}, {arena->local, 0, remote, offset, length}};
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        assert_status(outcome(xfer_batch(XFER_WRITE, entries + i, 1, NULL, &request), &request), -EACCES);
    assert_status(outcome(xfer_batch(XFER_WRITE, entries, 2, NULL, &request), &request), -EACCES);
    assert_status(outcome(xfer_atomic(remote, offset, XFER_UINT64, XFER_SUM, 1, 0, NULL, &request), &request),
                  -EACCES);
    assert_status(
        outcome(xfer_put(arena->local, 0, arena->remote, 0, 8,
                         OPTIONS(.signal = remote, .signal_offset = offset, .signal_value = 1), &request),
                &request),
        -EACCES);
}

static void assert_readable(struct arena *arena, xfer_region *remote, uint64_t offset, uint64_t length)
{
    buffer_blank(arena->near, length);
    assert_done(post_rma(XFER_READ, (xfer_entry){arena->local, 0, remote, offset, length}, NULL));
    assert_pattern(arena->near, length, SEED, 0);
}

TEST(peers_may_read_them_and_never_write_them_whatever_the_rights)
{
    const unsigned rights[] = {0, XFER_READ, XFER_READ | XFER_WRITE};
    const uint64_t length = PAGES * page();
    struct arena arena = arena_open(length, NULL);
    unsigned char *data = map_patterned(PAGES);
    protect(data, 0, PAGES, PROT_READ);
    for (size_t i = 0; i < COUNT_OF(rights); i++) {
        xfer_region *region = region_register(arena.pair.b.agent, data, length, ACCESS(.flags = rights[i]));
        xfer_region *remote = region_import(arena.pair.a.peer, region);
        assert_no_write_reaches(&arena, remote, 0, length);
        assert_readable(&arena, remote, 0, length);
    }
    pair_close(&arena.pair);
    munmap(data, length);
}

TEST(nor_by_their_address)
{
    const uint64_t length = PAGES * page();
    struct arena arena = arena_open(length, NULL);
    unsigned char *data = map_patterned(PAGES);
    protect(data, 0, PAGES, PROT_READ);
    region_register(arena.pair.b.agent, data, length, ACCESS(.flags = XFER_BY_ADDRESS));
    xfer_region *all = region_find(arena.pair.a.peer, NULL);
    assert_no_write_reaches(&arena, all, (uintptr_t)data, length);
    assert_readable(&arena, all, (uintptr_t)data, length);
    assert_no_write_reaches(&arena, all, (uintptr_t)data, length); /* now with the grant */
    pair_close(&arena.pair);
    munmap(data, length);
}

TEST(their_owner_may_put_from_them_but_not_get_into_them)
{
    const uint64_t length = PAGES * page();
    struct arena arena = arena_open(length, NULL);
    unsigned char *data = map_patterned(PAGES);
    xfer_request *request;
    protect(data, 0, PAGES, PROT_READ);
    xfer_region *local = region_register(arena.pair.a.agent, data, length, ACCESS(.flags = XFER_LOCAL));
    assert_status(xfer_get(local, 0, arena.remote, 0, length, NULL, &request), -EACCES);
    assert_error_names("read-only");
    assert_done(post_rma(XFER_WRITE, (xfer_entry){local, 0, arena.remote, 0, length}, NULL));
    agent_synchronise(arena.pair.b.agent);
    assert_pattern(arena.far, length, SEED, 0);
    pair_close(&arena.pair);
    munmap(data, length);
}

/* By an empty get, which checks the region and writes nothing. */
static bool is_writable(struct arena *arena, unsigned char *data, uint64_t length)
{
    xfer_request *request;
    xfer_region *region = region_register(arena->pair.a.agent, data, length, NULL);
    int status = outcome(xfer_get(region, 0, arena->remote, 0, 0, NULL, &request), &request);
    assert_true(status == 0 || status == -EACCES);
    assert_ok(xfer_region_close(region, PATIENCE_MS));
    return status == 0;
}

TEST(pages_count_as_they_are_when_written_and_registering_touches_none)
{
    const uint64_t length = PAGES * page();
    struct arena arena = arena_open(length, NULL);
    unsigned char resident[PAGES];
    unsigned char *data = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(data != MAP_FAILED);
    xfer_region *remote =
        region_import(arena.pair.a.peer, region_register(arena.pair.b.agent, data, length, NULL));
    assert_return_code(mincore(data, length, resident), errno);
    assert_zeroed(resident, PAGES);

    protect(data, 0, PAGES, PROT_READ);
    assert_no_write_reaches(&arena, remote, 0, length);
    protect(data, 0, PAGES, PROT_READ | PROT_WRITE);
    pattern_fill(arena.near, length, SEED, 0);
    assert_done(post_rma(XFER_WRITE, (xfer_entry){arena.local, 0, remote, 0, length}, NULL));
    agent_synchronise(arena.pair.b.agent);
    assert_pattern(data, length, SEED, 0);
    pair_close(&arena.pair);
    munmap(data, length);
}

TEST(one_such_page_anywhere_in_a_region_is_found_and_none_beside_it)
{
    const size_t pages = 6;
    struct arena arena = arena_open(8, NULL);
    unsigned char *data = map_patterned(pages);
    for (size_t fixed = 0; fixed < pages; fixed++) {
        protect(data, fixed, 1, PROT_READ);
        for (size_t first = 0; first < pages; first++)
            for (size_t last = first; last < pages; last++)
                assert_int_equal(
                    is_writable(&arena, data + first * page() + 1, (last - first + 1) * page() - 1),
                    fixed < first || fixed > last);
        protect(data, fixed, 1, PROT_READ | PROT_WRITE);
    }
    assert_pattern(data, pages * page(), SEED, 0);
    /* Guard pages, and pages that are only reserved so far, take no right away. */
    protect(data, 2, 1, PROT_NONE);
    assert_true(is_writable(&arena, data, pages * page()));
    assert_true(is_writable(&arena, data + 2 * page(), page()));
    protect(data, 3, 1, PROT_READ);
    assert_false(is_writable(&arena, data + 2 * page(), 3 * page()));
    pair_close(&arena.pair);
    munmap(data, pages * page());
}

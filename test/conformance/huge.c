/* Lengths and offsets that need more than 32 bits. */
#include "conformance/fixtures.h"
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_LENGTH (((uint64_t)1 << 32) + 1)
#define WINDOW (2 * MIB)
#define WINDOWS (HUGE_LENGTH / WINDOW + 1)

/* To spare memory, all windows of a buffer are one file, but for these. Each is where a length or an offset
 * cut to 31 or 32 bits would put the wrong bytes, or none. */
static const uint64_t own_windows[] = {0, WINDOWS / 2 - 1, WINDOWS / 2, WINDOWS - 2, WINDOWS - 1};
#define SHARED_WINDOW 1

static unsigned char *map_huge(void)
{
    unsigned char *base =
        mmap(NULL, WINDOWS * WINDOW, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int fd = memfd_create("huge", MFD_CLOEXEC);
    assert_true(base != MAP_FAILED && fd >= 0);
    assert_return_code(ftruncate(fd, (off_t)((1 + COUNT_OF(own_windows)) * WINDOW)), errno);
    for (uint64_t window = 0, own = 0; window < WINDOWS; window++) {
        off_t offset = window == own_windows[own] ? (off_t)(++own * WINDOW) : 0;
        assert_true(mmap(base + window * WINDOW, WINDOW, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, offset) != MAP_FAILED);
    }
    close(fd);
    return base;
}

static void prepare(unsigned char *source, unsigned char *destination)
{
    for (size_t i = 0; i <= COUNT_OF(own_windows); i++) {
        uint64_t window = i < COUNT_OF(own_windows) ? own_windows[i] : SHARED_WINDOW;
        pattern_fill(source + window * WINDOW, WINDOW, window, 0);
        buffer_blank(destination + window * WINDOW, WINDOW);
    }
}

static void assert_arrived(const unsigned char *destination)
{
    assert_pattern(destination + SHARED_WINDOW * WINDOW, WINDOW, SHARED_WINDOW, 0);
    for (size_t i = 0; i < COUNT_OF(own_windows) - 1; i++)
        assert_pattern(destination + own_windows[i] * WINDOW, WINDOW, own_windows[i], 0);
    assert_pattern(destination + HUGE_LENGTH - 1, 1, WINDOWS - 1, 0);
    assert_blank(destination + HUGE_LENGTH, WINDOW - 1);
}

static void assert_moves_it_all(xfer_request *request)
{
    xfer_result result = {.size = sizeof result};
    assert_ok(xfer_wait(request, XFER_FOREVER, &result));
    assert_int_equal(result.length, HUGE_LENGTH);
}

TEST_WITHIN(four_gibibytes_and_a_byte_move_as_one, 240)
{
    unsigned char *near = map_huge(), *far = map_huge();
    struct pair pair = pair_open(NULL, NULL);
    xfer_region *local = region_register(pair.a.agent, near, HUGE_LENGTH, NULL);
    xfer_region *remote = region_import(pair.a.peer, region_register(pair.b.agent, far, HUGE_LENGTH, NULL));
    xfer_entry whole = {local, 0, remote, 0, HUGE_LENGTH};
    assert_int_equal(region_info(remote).length, HUGE_LENGTH);

    prepare(near, far);
    assert_moves_it_all(post_rma(XFER_WRITE, whole, NULL));
    assert_arrived(far);
    assert_method(peer_info(pair.a.peer).method);
    assert_int_equal(peer_info(pair.a.peer).bytes_written, HUGE_LENGTH);

    /* A rendezvous is read as a get is, unless gets are a network's own. Each takes seconds, so one will do.
     */
    prepare(far, near);
    if (uses_native_network()) {
        assert_moves_it_all(post_rma(XFER_READ, whole, NULL));
    } else {
        xfer_request *send = post_send(pair.b.peer, 1, far, HUGE_LENGTH, NULL);
        assert_int_equal(await_message(pair.a, 1, NULL).sent_length, HUGE_LENGTH);
        assert_moves_it_all(post_recv(pair.a, 1, near, HUGE_LENGTH, NULL));
        assert_moves_it_all(send);
    }
    assert_arrived(near);

    pair_close(&pair);
    munmap(near, WINDOWS * WINDOW);
    munmap(far, WINDOWS * WINDOW);
}

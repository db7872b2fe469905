/* The memory of an idle peer, new and after it has been busy. Nothing is timed, so this is a test too.
 *
 *     idle [shm|stand-in|ucx|ofi]...
 *
 * Every agent of a mesh has all the others as peers, and shared memory counts in full at both of its ends.
 * The stand-in shows what a network peer takes of our own; ucx and ofi add their libraries' memory. */
#include "rig.h"
#include "support/sanitized.h"

#define BAR_KIB 64
#define AGENTS 24
#define PEERS (AGENTS * (AGENTS - 1))
#define LARGE (1 << 20)
#define TIMEOUT_SECONDS 10

static xfer_agent *agents[AGENTS];
static xfer_peer *peers[AGENTS][AGENTS];
static char buffers[2][LARGE];
static size_t pending;

static void drive_all(void)
{
    for (int i = 0; i < AGENTS; i++)
        check(xfer_progress(agents[i], 0));
}

static void count_end(void *unused, const xfer_result *result)
{
    (void)unused;
    check(result->status);
    pending--;
}

/* All peers exchange at once, so that none can reuse memory that another has freed. */
static void exchange(uint64_t length, int rounds)
{
    const xfer_options counted = {sizeof counted, .on_end = count_end};
    double deadline = now() + TIMEOUT_MS / 1e3;
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < AGENTS; i++)
            for (xfer_peer **peer = peers[i]; peer < peers[i] + AGENTS; peer++) {
                if (!*peer)
                    continue;
                pending += 2;
                check(xfer_recv(agents[i], *peer, 0, XFER_EXACT_TAG, buffers[0], length, &counted, NULL));
                check(xfer_send(*peer, 0, buffers[1], length, &counted, NULL));
            }
        for (; pending; drive_all())
            require(now() < deadline, "an exchange");
    }
}

static void report_at_rest(const char *provider, const char *what, struct footprint before)
{
    if (SANITIZED || getpagesize() > 4096) /* or a single page might be over the bar */
        return;
    double deadline = now() + TIMEOUT_SECONDS, kib;
    do {
        usleep(20000);
        drive_all();
        kib = grown_since(before) / PEERS / 1024;
    } while (kib >= BAR_KIB && now() < deadline);
    report(provider, what, kib, BAR_KIB, "KiB");
}

static void join(int i, int j)
{
    struct duo duo = duo_join(agents[i], agents[j]);
    peers[i][j] = duo.peers[0];
    peers[j][i] = duo.peers[1];
}

static void measure(const char *provider)
{
    memset(buffers, 1, sizeof buffers);
    /* Connect one peer first, so that the memory of the agent's port is not charged to the peers. */
    xfer_agent *first = open_agent(provider, XFER_MANUAL);
    for (int i = 0; i < AGENTS; i++)
        duo_join(first, agents[i] = open_agent(provider, XFER_MANUAL));
    struct footprint before = footprint_now();
    for (int i = 0; i < AGENTS; i++)
        for (int j = 0; j < i; j++)
            join(i, j);
    report_at_rest(provider, "an idle peer that is new", before);
    exchange(512, 128); /* around the rings for small frames */
    exchange(8000, 4);
    exchange(LARGE, 1);
    report_at_rest(provider, "an idle peer that was busy", before);
    for (int i = 0; i < AGENTS; i++)
        check(xfer_agent_close(agents[i], XFER_FORCE | XFER_ABORT, TIMEOUT_MS));
    check(xfer_agent_close(first, XFER_FORCE | XFER_ABORT, TIMEOUT_MS));
}

int main(int argc, char **argv)
{
    static char *const ours[] = {"shm", STAND_IN, NULL};
    bool held = true;
    for (char *const *provider = argc > 1 ? argv + 1 : ours; *provider; provider++)
        held &= holds(measure, *provider);
    return !held;
}

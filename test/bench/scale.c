/* What size costs: posting many pieces, a large table, many regions and peers, and an agent at rest.
 * It prints each figure beside its bar, and exits 1 if one is missed. All traffic stays on loopback. */
#include "rig.h"
#include <sys/mman.h>
#include <sys/wait.h>

#define PIECE 512
#define SLOTS (1 << 18)
#define POOL ((uint64_t)SLOTS * PIECE)
#define POSTED_PIECES 100000
#define TABLE_BLOCKS 8000000
#define MANY_REGIONS 2712
#define MANY_PEERS 112
#define SAMPLES 21
#define IDLE_SECONDS 3

/* An agent here, connected to one in a child process that owns a pool and only sleeps. */
struct pair {
    pid_t child;
    char address[XFER_ADDRESS_SIZE];
    xfer_agent *agent;
    xfer_peer *peer;
    char *pool;
    xfer_region *mine, *theirs;
};

static char *filled_pool(xfer_agent *agent, int fill, xfer_region **region)
{
    char *pool = aligned_alloc(4096, POOL);
    require(pool != NULL, "allocating a pool");
    memset(pool, fill, POOL);
    check(xfer_register(agent, pool, POOL, &(xfer_access){sizeof(xfer_access), .name = "pool"}, region));
    return pool;
}

static void register_many(xfer_agent *agent, char *pool, size_t count)
{
    static xfer_part buffers[MANY_REGIONS];
    static xfer_region *regions[MANY_REGIONS];
    for (size_t i = 0; i < count; i++)
        buffers[i] = (xfer_part){pool + i * 4096, 4096};
    if (count)
        check(xfer_register_many(agent, buffers, count, NULL, regions));
}

/* Separate from connect_pair, so that all forks come before the first thread. `regions` includes the pool. */
static struct pair start_pair(const char *provider, size_t regions)
{
    struct pair pair = {0};
    char address[XFER_ADDRESS_SIZE];
    int fds[2];
    require(pipe(fds) == 0, "pipe");
    if ((pair.child = start_child()) == 0) {
        xfer_agent *agent = open_agent(provider, 0);
        register_many(agent, filled_pool(agent, 1, &pair.mine), regions - 1);
        check(xfer_agent_address(agent, address));
        require(write(fds[1], address, sizeof address) == sizeof address, "write");
        for (;;)
            pause();
    }
    close(fds[1]);
    require(read(fds[0], pair.address, sizeof address) == sizeof address, "starting the other process");
    close(fds[0]);
    return pair;
}

static void connect_pair(struct pair *pair, const char *provider, size_t regions)
{
    pair->agent = open_agent(provider, 0);
    pair->pool = filled_pool(pair->agent, 0, &pair->mine);
    register_many(pair->agent, pair->pool, regions - 1);
    check(xfer_connect_address(pair->agent, pair->address, XFER_ADDRESS_SIZE, TIMEOUT_MS, &pair->peer));
    check(xfer_region_find(pair->peer, "pool", TIMEOUT_MS, &pair->theirs));
}

static void end_pair(struct pair *pair)
{
    check(xfer_agent_close(pair->agent, XFER_FORCE, TIMEOUT_MS));
    end_child(pair->child);
    free(pair->pool);
}

static double timed_get(struct pair *pair, uint64_t length)
{
    xfer_request *request;
    double start = now();
    check(xfer_get(pair->mine, 0, pair->theirs, 0, length, NULL, &request));
    check(xfer_wait(request, TIMEOUT_MS, NULL));
    return now() - start;
}

static void measure_posting(const char *provider)
{
    struct pair pair = start_pair(provider, 1);
    uint32_t *to = shuffled(SLOTS, 1), *from = shuffled(SLOTS, 2);
    double samples[SAMPLES];
    xfer_table *mine, *theirs;
    xfer_request *request;
    connect_pair(&pair, provider, 1);
    check(xfer_table_create(&(xfer_span){pair.mine, .length = PIECE, .count = SLOTS}, 1, &mine));
    check(xfer_table_create(&(xfer_span){pair.theirs, .length = PIECE, .count = SLOTS}, 1, &theirs));
    for (int i = 0; i < SAMPLES; i++) {
        double start = now();
        check(xfer_table_batch(XFER_READ, mine, to, theirs, from, POSTED_PIECES, NULL, &request));
        samples[i] = now() - start;
        check(xfer_wait(request, TIMEOUT_MS, NULL));
    }
    for (uint32_t i = 0; i < SLOTS; i++)
        require(pair.pool[(uint64_t)to[i] * PIECE] == (i < POSTED_PIECES), "checking the pieces");
    report(provider, "posting 100,000 prepared pieces, each", median(samples, SAMPLES) * 1e9 / POSTED_PIECES,
           20, "ns");
    end_pair(&pair);
    free(to);
    free(from);
}

/* As a KV cache is laid out: a span for each layer, of blocks with gaps between them. */
static void measure_table(const char *provider)
{
    enum { LAYERS = 80, BLOCKS = TABLE_BLOCKS / LAYERS, BLOCK = 8, STRIDE = 16 };
    xfer_agent *agent = open_agent(provider, 0);
    xfer_span spans[LAYERS];
    xfer_region *region;
    xfer_table *table;
    char *pool = filled_pool(agent, 0, &region);
    for (uint64_t i = 0; i < LAYERS; i++)
        spans[i] = (xfer_span){region, i * BLOCKS * STRIDE, BLOCK, BLOCKS, STRIDE};
    struct footprint before = footprint_now();
    check(xfer_table_create(spans, LAYERS, &table));
    report(provider, "a strided table of 8 million blocks", grown_since(before) / (1 << 20), 1, "MiB");
    check(xfer_agent_close(agent, XFER_FORCE, TIMEOUT_MS));
    free(pool);
}

/* Agents that connect to the pair's other process, and that this side then connects to. */
static pid_t start_crowd(const char *provider, const struct pair *pair, int *addresses_fd)
{
    int fds[2];
    require(pipe(fds) == 0, "pipe");
    pid_t child = start_child();
    if (child) {
        close(fds[1]);
        *addresses_fd = fds[0];
        return child;
    }
    for (int i = 1; i < MANY_PEERS; i++) {
        char address[XFER_ADDRESS_SIZE];
        xfer_agent *agent = open_agent(provider, 0);
        xfer_peer *peer;
        check(xfer_connect_address(agent, pair->address, XFER_ADDRESS_SIZE, TIMEOUT_MS, &peer));
        check(xfer_send(peer, 0, NULL, 0, NULL, NULL));
        check(xfer_agent_address(agent, address));
        require(write(fds[1], address, sizeof address) == sizeof address, "write");
    }
    for (;;)
        pause();
}

static void join_crowd(struct pair *pair, int addresses_fd)
{
    for (int i = 1; i < MANY_PEERS; i++) {
        char address[XFER_ADDRESS_SIZE];
        xfer_peer *peer;
        require(read(addresses_fd, address, sizeof address) == sizeof address, "starting the peers");
        check(xfer_connect_address(pair->agent, address, sizeof address, TIMEOUT_MS, &peer));
        check(xfer_send(peer, 0, NULL, 0, NULL, NULL));
    }
    close(addresses_fd);
}

static double burst_of_gets(struct pair *pair, uint64_t length)
{
    double samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i++)
        samples[i] = timed_get(pair, length);
    return median(samples, SAMPLES);
}

/* A plain pair and a crowded one take turns, so that the machine's drift falls on both alike. */
static void measure_crowding(const char *provider)
{
    static const struct {
        const char *what;
        uint64_t length;
    } gets[] = {{"2,712 regions and 112 peers slow a 4 KiB get by", 4096},
                {"2,712 regions and 112 peers slow a 1 MiB get by", 1 << 20}};
    struct pair plain = start_pair(provider, 1), crowded = start_pair(provider, MANY_REGIONS);
    int addresses_fd;
    pid_t crowd = start_crowd(provider, &crowded, &addresses_fd);
    connect_pair(&plain, provider, 1);
    connect_pair(&crowded, provider, MANY_REGIONS);
    join_crowd(&crowded, addresses_fd);
    for (size_t g = 0; g < sizeof gets / sizeof *gets; g++) {
        double ratios[SAMPLES];
        for (int i = 0; i < SAMPLES; i++) {
            double alone = burst_of_gets(&plain, gets[g].length);
            ratios[i] = burst_of_gets(&crowded, gets[g].length) / alone;
        }
        report(provider, gets[g].what, (median(ratios, SAMPLES) - 1) * 100, 10, "%");
    }
    end_pair(&plain);
    end_pair(&crowded);
    end_child(crowd);
}

static void measure_idling(const char *provider)
{
    struct pair pair = start_pair(provider, 1);
    clockid_t their_clock;
    connect_pair(&pair, provider, 1);
    timed_get(&pair, 1 << 20);
    require(clock_getcpuclockid(pair.child, &their_clock) == 0, "clock_getcpuclockid");
    double start = now(), mine = seconds_of(CLOCK_PROCESS_CPUTIME_ID), theirs = seconds_of(their_clock);
    sleep(IDLE_SECONDS);
    mine = seconds_of(CLOCK_PROCESS_CPUTIME_ID) - mine;
    theirs = seconds_of(their_clock) - theirs;
    report(provider, "CPU of an idle connected agent, the busier side",
           100 * (mine > theirs ? mine : theirs) / (now() - start), 1, "%");
    end_pair(&pair);
}

/* Each sample is the first agent of a new process, which pays for whatever is done once. */
static void measure_opening(const char *provider)
{
    double *samples =
        mmap(NULL, SAMPLES * sizeof *samples, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(samples != MAP_FAILED, "mmap");
    for (int i = 0; i < SAMPLES; i++) {
        int status;
        pid_t child = start_child();
        if (child == 0) {
            double start = now();
            open_agent(provider, 0);
            samples[i] = now() - start;
            _exit(0);
        }
        require(waitpid(child, &status, 0) == child && status == 0, "opening an agent");
    }
    report(provider, "opening an agent", median(samples, SAMPLES) * 1e3, 20, "ms");
}

int main(int argc, char **argv)
{
    static char *const all[] = {"shm", "ucx", "ofi", NULL};
    if (argc > 1 && argv[1][0] == '-') {
        fputs("Usage: scale [shm|ucx|ofi]...\n", stderr);
        return 2;
    }
    bool held = holds(measure_opening, "shm");
    held &= holds(measure_table, "shm");
    for (char *const *provider = argc > 1 ? argv + 1 : all; *provider; provider++) {
        held &= holds(measure_posting, *provider);
        held &= holds(measure_crowding, *provider);
        held &= holds(measure_idling, *provider);
    }
    return !held;
}

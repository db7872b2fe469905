/* The supervisor of the random test, which itself never calls xfer.
 *
 * TEST_SEED seeds every choice, though not the timing. TEST_SECONDS is shared out among the modes. */
#include "model/board.h"
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MODES 9
#define DEFAULT_SECONDS slowed(9)
#define STORMS_IN_A_ROUND 12
#define STORM_MS slowed(200)

struct board *board;

static struct {
    uint64_t random;
    int board_fd;
    unsigned lives, settled_letters;
    struct process *nodes[NODES];
} game;

void board_map(int fd)
{
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_true(board != MAP_FAILED);
}

static int seconds_for_a_mode(void)
{
    const char *text = getenv("TEST_SECONDS");
    return ((text ? (int)strtol(text, NULL, 10) : DEFAULT_SECONDS) + MODES - 1) / MODES;
}

int patience_ms(void)
{
    return PATIENCE_MS + 500 * seconds_for_a_mode();
}

static unsigned below(unsigned limit)
{
    return (unsigned)random_below(&game.random, limit);
}

static void start_node(int node)
{
    struct birth birth = {game.board_fd, node, ++game.lives, random_next(&game.random)};
    for (int other = 0; other < NODES; other++)
        board->disturbed[node][other] = board->disturbed[other][node] = board->lossy[node][other] =
            board->lossy[other][node] = true;
    if (game.nodes[node]) {
        board->lives[board->life_of[node]].killed = true;
        child_kill(game.nodes[node]);
        board->tallies[KILLS]++;
    }
    game.nodes[node] = child_start(node_main);
    tell(game.nodes[node], &birth, sizeof birth);
}

static void watch_nodes(int milliseconds)
{
    struct pollfd channels[NODES];
    for (int node = 0; node < NODES; node++)
        channels[node] = (struct pollfd){game.nodes[node]->fd, POLLIN, 0};
    poll(channels, NODES, milliseconds);
    for (int node = 0; node < NODES; node++)
        if (channels[node].revents) {
            child_finish(game.nodes[node]);
            fail_at(HERE, "node %d left early", node);
        }
}

static void storm(bool must_kill)
{
    board->step++;
    for (unsigned faults = must_kill + below(3); faults; faults--, must_kill = false) {
        int node = (int)below(NODES);
        bool freezes = below(2);
        watch_nodes((int)below(STORM_MS));
        if (freezes) {
            child_freeze(game.nodes[node]);
            board->tallies[FREEZES]++;
            watch_nodes((int)below(STORM_MS));
        }
        if (must_kill || !freezes || !below(3))
            start_node(node);
        else
            child_thaw(game.nodes[node]);
    }
    watch_nodes((int)below(STORM_MS));
}

/* A thread that can still run says what it waits for, so it gets the time to. */
static void take_step(void)
{
    unsigned step = ++board->step;
    int64_t give_up = now_ms() + 2 * patience_ms();
    for (int node = 0; node < NODES; node++)
        for (int thread = 0; thread < THREADS; thread++)
            for (; board->reached[node][thread] != step; watch_nodes(1))
                if (now_ms() > give_up)
                    fail_at(HERE, "thread %d of node %d hangs before step %u", thread, node, step % STEPS);
}

static bool is_owed(const struct letter *letter)
{
    /* Closing a handle drops what its handler has not been given yet. */
    bool excused =
        (letter->channel == HANDLER_CHANNEL ? board->disturbed : board->lossy)[letter->from][letter->to];
    return (letter->fate & (SENT | TAKEN)) == SENT && !excused;
}

static void await_letters(void)
{
    int64_t give_up = now_ms() + patience_ms();
    while (game.settled_letters < board->letter_count) {
        const struct letter *letter = &board->letters[++game.settled_letters];
        for (; is_owed(letter); watch_nodes(1))
            if (now_ms() > give_up)
                fail_at(HERE,
                        "letter %u, of %" PRIu64 " bytes from node %d to node %d, was sent and never arrived",
                        game.settled_letters, letter->length, letter->from, letter->to);
    }
}

static void settle(void)
{
    while (board->step % STEPS != VERIFY) {
        take_step();
        if (board->step % STEPS == SETTLE)
            await_letters();
    }
    for (int from = 0; from < NODES; from++)
        for (int to = 0; to < NODES; to++)
            board->disturbed[from][to] = board->lossy[from][to] = false;
}

static bool has_room(void)
{
    return board->letter_count < LETTERS_MAX / 2 && board->record_count < RECORDS_MAX / 2;
}

/* From new processes to their graceful exit. */
static void play_round(int64_t until, uint64_t *tallies)
{
    int fd = memfd_create("board", MFD_CLOEXEC);
    /* Inherited, and above the side channel. */
    game.board_fd = fcntl(fd, F_DUPFD, 10);
    assert_return_code(ftruncate(game.board_fd, sizeof *board), errno);
    close(fd);
    board_map(game.board_fd);
    game.lives = game.settled_letters = 0;
    for (int node = 0; node < NODES; node++) {
        game.nodes[node] = NULL;
        start_node(node);
    }
    settle();
    for (int storms = 0; storms < 2 || (storms < STORMS_IN_A_ROUND && now_ms() < until && has_room());
         storms++) {
        storm(storms == 1);
        settle();
    }
    board->over = true;
    children_finish_all();
    for (enum tally tally = 0; tally < TALLIES; tally++)
        tallies[tally] += board->tallies[tally];
    munmap(board, sizeof *board);
    close(game.board_fd);
}

static void play(const char *provider, const char *rma)
{
    static const char *const names[TALLIES] = {"sends",    "receives",        "gets",   "puts",  "notices",
                                               "failures", "deregistrations", "closes", "kills", "freezes"};
    uint64_t tallies[TALLIES] = {0};
    int64_t until = now_ms() + 1000 * seconds_for_a_mode();
    setenv("XFER_PROVIDERS", provider, 1);
    setenv("XFER_RMA", rma, 1);
    game.random = test_seed() << 16 ^ (uint64_t)(*provider << 8 | *rma);
    /* On a busy machine it may take longer to have done something of each kind. */
    for (enum tally tally = 0; tally <= KILLS; tally++)
        while (!tallies[tally] || now_ms() < until)
            play_round(until, tallies);
    for (enum tally tally = 0; tally < TALLIES; tally++)
        printf("%" PRIu64 " %s%s", tallies[tally], names[tally], tally + 1 < TALLIES ? ", " : "\n");
    fflush(stdout);
}

#define MODE(provider, rma)                                                                                  \
    TEST_WITHIN(provider##_##rma, seconds_for_a_mode() + 6 * patience_ms() / slowed(1000))                   \
    {                                                                                                        \
        play(#provider, #rma);                                                                               \
    }

MODE(shm, auto)
MODE(shm, native)
MODE(shm, served)
MODE(tcp, auto)
#ifdef HAVE_UCX
MODE(ucx, auto)
MODE(ucx, native)
MODE(ucx, served)
#endif
#ifdef HAVE_LIBFABRIC
MODE(ofi, auto)
MODE(ofi, native)
MODE(ofi, served)
#endif

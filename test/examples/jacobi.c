/* Heat on a plate, by Jacobi's method. Each member of a team has a strip of the rows. It puts its edge rows
 * into its neighbours' memory with a signal, and an allreduce tells all when the plate has settled.
 * At the end each solves the whole plate alone, and compares. Start it with mpirun, srun or torchrun. */
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <xfer.h>

#define ROWS 29
#define COLUMNS 24
#define SETTLED 0.05
#define STEPS_MAX 10000
#define TIMEOUT_MS 30000

enum side { ABOVE, BELOW };

typedef double row[COLUMNS];

/* A step reads one grid and writes the other. Each has a halo row above the strip and one below. */
struct plate {
    uint64_t halo_step[2]; /* the signal words: the last step whose halo has come from each side */
    row grids[2][ROWS + 2];
};

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "jacobi: %s\n", xfer_error());
        exit(1);
    }
}

static int first_row(int rank, int ranks)
{
    return rank * ROWS / ranks;
}

/* The rim keeps these temperatures. */
static void heat(struct plate *plate, int first, int rows)
{
    for (int i = 0; i < rows + 2; i++)
        for (int j = 0; j < COLUMNS; j++)
            plate->grids[0][i][j] = plate->grids[1][i][j] = first + i == 0 ? 100
                                                            : j == 0       ? 3 * (first + i)
                                                                           : 0;
}

/* Returns the largest change. */
static double relax(struct plate *plate, int rows, uint64_t step)
{
    row *old = plate->grids[(step - 1) % 2], *new = plate->grids[step % 2];
    double most = 0;
    for (int i = 1; i <= rows; i++) {
        for (int j = 1; j < COLUMNS - 1; j++) {
            new[i][j] = (old[i - 1][j] + old[i + 1][j] + old[i][j - 1] + old[i][j + 1]) / 4;
            double change = fabs(new[i][j] - old[i][j]);
            most = change > most ? change : most;
        }
    }
    return most;
}

static uint64_t row_offset(uint64_t step, int i)
{
    return offsetof(struct plate, grids) + (step % 2 * (ROWS + 2) + i) * sizeof(row);
}

struct strip {
    xfer_team_info member;
    xfer_team *team;
    xfer_region *region;
    xfer_window *window;
    int rows;
};

static void swap_halos(const struct strip *strip, uint64_t step)
{
    int rank = strip->member.rank, ranks = strip->member.ranks;
    int neighbours[] = {[ABOVE] = rank - 1, [BELOW] = rank + 1 < ranks ? rank + 1 : -1};
    for (enum side side = ABOVE; side <= BELOW; side++) {
        xfer_region *theirs;
        if (neighbours[side] < 0)
            continue;
        int edge = side == ABOVE ? 1 : strip->rows;
        int halo = side == ABOVE ? first_row(rank, ranks) - first_row(rank - 1, ranks) + 1 : 0;
        check(xfer_window_at(strip->window, neighbours[side], &theirs));
        xfer_options signalled = {sizeof signalled, .signal = theirs, .signal_offset = !side * sizeof step,
                                  .signal_value = step};
        check(xfer_put(strip->region, row_offset(step, edge), theirs, row_offset(step, halo), sizeof(row),
                       &signalled, NULL));
    }
    for (enum side side = ABOVE; side <= BELOW; side++) {
        xfer_peer *peer;
        if (neighbours[side] < 0)
            continue;
        check(xfer_team_peer(strip->team, neighbours[side], &peer));
        check(xfer_signal_wait(strip->region, side * sizeof step, step, peer, TIMEOUT_MS, NULL));
    }
    /* The edge rows will be written again. */
    check(xfer_flush(strip->member.agent, NULL, TIMEOUT_MS));
}

static uint64_t solve_together(const struct strip *strip, struct plate *plate)
{
    uint64_t step = 0;
    for (double change = INFINITY; change > SETTLED && step < STEPS_MAX;) {
        change = relax(plate, strip->rows, ++step);
        swap_halos(strip, step);
        check(xfer_allreduce(strip->team, &change, &change, 1, XFER_DOUBLE, XFER_MAX, TIMEOUT_MS));
    }
    return step;
}

static int count_differences(const struct plate *plate, int first, int rows, uint64_t steps)
{
    static struct plate whole;
    uint64_t step = 0;
    heat(&whole, 0, ROWS);
    for (double change = INFINITY; change > SETTLED && step < STEPS_MAX;)
        change = relax(&whole, ROWS, ++step);
    int differences = step != steps;
    for (int i = 1; i <= rows; i++)
        for (int j = 0; j < COLUMNS; j++)
            differences += plate->grids[steps % 2][i][j] != whole.grids[step % 2][first + i][j];
    return differences;
}

int main(void)
{
    struct strip strip = {.member.size = sizeof strip.member};
    void *plate;
    check(xfer_team_open(NULL, TIMEOUT_MS, &strip.team));
    check(xfer_team_query(strip.team, &strip.member));
    int rank = strip.member.rank, ranks = strip.member.ranks, first = first_row(rank, ranks);
    if (ranks > ROWS) {
        fprintf(stderr, "jacobi: the plate has rows for %d ranks at most\n", ROWS);
        return 1;
    }
    strip.rows = first_row(rank + 1, ranks) - first;
    check(xfer_allocate(strip.member.agent, sizeof(struct plate), NULL, &plate, &strip.region));
    heat(plate, first, strip.rows);
    check(xfer_window_create(strip.team, strip.region, TIMEOUT_MS, &strip.window));

    uint64_t steps = solve_together(&strip, plate);

    int32_t differences = count_differences(plate, first, strip.rows, steps);
    check(xfer_allreduce(strip.team, &differences, &differences, 1, XFER_INT32, XFER_SUM, TIMEOUT_MS));
    if (rank == 0)
        printf("%d ranks, %d steps, %d differences from the serial solution\n", ranks, (int)steps,
               differences);
    check(xfer_team_close(strip.team, 0, TIMEOUT_MS));
    return differences != 0;
}

/* One agent on a simulated host of 8 GPUs and 8 NICs, in real time. The thread that is timed also drives the
 * peer and the simulation. Exits 1 if a bar is missed. */
#include "hosts.h"
#include <sys/param.h>

#define LABEL "simulated"
#define SAMPLES 21
#define MIB ((uint64_t)1 << 20)

static bool missed;

static void show(const char *what, double figure, const char *unit, bool at_least, double bar)
{
    bool holds_bar = at_least ? figure >= bar : figure <= bar;
    printf("%s  %-62s %7.2f %-3s  at %s %4g  %s\n", LABEL, what, figure, unit, at_least ? "least" : "most ",
           bar, holds_bar ? "holds" : "MISSED");
    fflush(stdout);
    missed |= !holds_bar;
}

/* A direction of 0 stands for messages. */
static double median_utilisation(unsigned direction, uint64_t piece, unsigned shift)
{
    double samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i++)
        samples[i] =
            direction ? utilisation_by_batches(direction, piece, shift) : utilisation_by_messages(shift);
    return median(samples, SAMPLES);
}

static double longest_wait(unsigned gpus)
{
    uint64_t longest = 0;
    for (int i = 0; i < SAMPLES; i++) {
        uint64_t bytes = bytes_before_small_put(gpus, 100e-6 * (i + 1));
        longest = MAX(longest, bytes);
    }
    return (double)longest / 1024;
}

/* With NICs that take no time, a batch takes what xfer does, and the few nanoseconds of the simulation. */
static double time_of_piece(unsigned shift)
{
    double samples[SAMPLES];
    size_t count = SMALL_PIECES;
    xfer_entry *entries = zeroed(count, sizeof *entries);
    for (size_t i = 0; i < count; i++)
        entries[i] = (xfer_entry){hosts.own[0][0], 2 * i * SMALL_PIECE, hosts.remote[shift],
                                  2 * i * SMALL_PIECE, SMALL_PIECE};
    for (int i = 0; i < SAMPLES; i++) {
        xfer_request *request;
        double start = now();
        check(xfer_batch(XFER_READ, entries, count, NULL, &request));
        duo_wait(&hosts.duo, request, NULL);
        samples[i] = now() - start;
    }
    free(entries);
    return median(samples, SAMPLES) * 1e9 / (double)count;
}

/* Pieces a second, with NICs whose only cost is that of a post. */
static double rate_of_posts(const char *workers)
{
    const uint64_t pieces = NICS * SMALL_PIECES;
    double samples[SAMPLES];
    hosts_connect(&(struct simulation){USUAL_NICS}, workers);
    hosts_open_every_link();
    hosts_run(0.05);
    hosts.simulation->bytes_per_ns = 0;
    hosts.simulation->latency = 0;
    for (int i = 0; i < SAMPLES; i++) {
        xfer_request *requests[NICS];
        double start = now();
        for (unsigned gpu = 0; gpu < NICS; gpu++)
            requests[gpu] = post_small_pieces(XFER_READ, gpu, gpu);
        for (unsigned gpu = 0; gpu < NICS; gpu++)
            hosts_wait_native(requests[gpu]);
        samples[i] = (double)pieces / (now() - start);
    }
    hosts_close();
    return median(samples, SAMPLES);
}

int main(void)
{
    alarm(300);
    hosts_open();
    printf("The NICs are simulated, and move no bytes: %g Gbit/s, %g us each way, %g ns for a post.\n",
           hosts.simulation->bytes_per_ns * 8, (double)hosts.simulation->latency / 1e3,
           (double)hosts.simulation->post_time);
    show("pairs of GPUs whose puts use the near NIC at both ends", count_near_pairs(XFER_WRITE), "", true,
         64);
    show("pairs of GPUs whose gets do", count_near_pairs(XFER_READ), "", true, 64);
    hosts_use_real_time();
    show("use of 8 links: puts of 1 MiB pieces", 100 * median_utilisation(XFER_WRITE, MIB, 0), "%", true, 90);
    show("use of 8 links: gets of 1 MiB pieces", 100 * median_utilisation(XFER_READ, MIB, 0), "%", true, 90);
    show("use of 8 links: the same between unequal GPU numbers", 100 * median_utilisation(XFER_READ, MIB, 3),
         "%", true, 90);
    show("use of 8 links: messages of 16 MiB", 100 * median_utilisation(0, 0, 3), "%", true, 90);
    show("longest wait of an 8-byte put behind a 256 MiB one", longest_wait(1), "KiB", false, 1024);
    show("the same while all 8 links are busy", longest_wait(EVERY_GPU), "KiB", false, 1024);
    *hosts.simulation = (struct simulation){0};
    show("xfer's time for a native piece of a batch", time_of_piece(0), "ns", false, 40);
    show("the same between unequal GPU numbers", time_of_piece(3), "ns", false, 40);
    hosts_close();
    double alone = rate_of_posts("1");
    show("pieces that two workers post, for each that one does", rate_of_posts("2") / alone, "", true, 1.7);
    return missed;
}

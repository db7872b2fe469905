/* The cost of an 8-byte round trip, with both ends on one thread, so that nothing waits for a cache miss or
 * for the other core. It prints the fastest sample. To count instructions instead, divide by COUNT the total
 * of:
 *
 *     valgrind --tool=callgrind --fair-sched=yes --toggle-collect='round_trips*' round_trip shm message COUNT
 */
#include "rig.h"

#define USAGE "usage: round_trip shm|ucx|ofi message|burst|get COUNT"
#define SAMPLE 1000
#define BURST 50

static void exchange(const struct duo *duo)
{
    for (int from = 0; from < 2; from++) {
        xfer_request *send, *receive;
        uint64_t sent = 1, received = 0;
        check(xfer_recv(duo->agents[!from], duo->peers[!from], 0, XFER_EXACT_TAG, &received, sizeof received,
                        NULL, &receive));
        check(xfer_send(duo->peers[from], 0, &sent, sizeof sent, NULL, &send));
        duo_wait(duo, send, NULL);
        duo_wait(duo, receive, NULL);
        require(received == sent, "the message's bytes");
    }
}

/* So many messages each way, which count as so many round trips. */
static void exchange_bursts(const struct duo *duo)
{
    for (int from = 0; from < 2; from++) {
        xfer_request *sends[BURST], *receives[BURST];
        uint64_t sent = 1, received = 0;
        for (int i = 0; i < BURST; i++)
            check(xfer_recv(duo->agents[!from], duo->peers[!from], 0, XFER_EXACT_TAG, &received,
                            sizeof received, NULL, &receives[i]));
        for (int i = 0; i < BURST; i++)
            check(xfer_send(duo->peers[from], 0, &sent, sizeof sent, NULL, &sends[i]));
        for (int i = 0; i < 2 * BURST; i++)
            duo_wait(duo, i < BURST ? sends[i] : receives[i - BURST], NULL);
        require(received == sent, "the messages' bytes");
    }
}

/* Gets from `theirs`, or with NULL exchanges messages. */
__attribute__((noinline)) static void round_trips(const struct duo *duo, xfer_region *mine,
                                                  xfer_region *theirs, bool bursts)
{
    for (int i = 0; i < SAMPLE; i += bursts ? BURST : 1) {
        xfer_request *get;
        if (!theirs) {
            (bursts ? exchange_bursts : exchange)(duo);
            continue;
        }
        check(xfer_get(mine, 0, theirs, 0, sizeof(uint64_t), NULL, &get));
        duo_wait(duo, get, NULL);
    }
}

int main(int argc, char **argv)
{
    xfer_region *regions[2];
    long count = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
    bool gets = count && strcmp(argv[2], "get") == 0, bursts = count && strcmp(argv[2], "burst") == 0;
    if (count < SAMPLE || count % SAMPLE || (!gets && !bursts && strcmp(argv[2], "message") != 0)) {
        fprintf(stderr, "%s\nCOUNT is a multiple of %d.\n", USAGE, SAMPLE);
        return 2;
    }
    struct duo duo = duo_open(argv[1], 0);
    for (int i = 0; i < 2; i++)
        check(xfer_allocate(duo.agents[i], sizeof(uint64_t), NULL, &(void *){NULL}, &regions[i]));
    xfer_region *theirs = gets ? duo_import(&duo, regions[1]) : NULL;
    double fastest = 0;
    for (long done = 0; done < count; done += SAMPLE) {
        double start = now();
        round_trips(&duo, regions[0], theirs, bursts);
        double seconds = now() - start;
        fastest = !done || seconds < fastest ? seconds : fastest;
    }
    printf("%.1f ns a round trip\n", fastest / SAMPLE * 1e9);
    duo_close(&duo);
    return 0;
}

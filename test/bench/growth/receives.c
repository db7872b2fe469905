/* 100,000 receives, each for a tag of its own, from their posts to their ends. */
#include "growth.h"

#define RECEIVES 100000
#define WINDOW 64
#define CHANNELS 8 /* of the messages that wait */
#define LOW_HALF UINT32_MAX

struct pattern {
    const char *what;
    bool shuffled, any_source;
    uint64_t mask;
    unsigned waiting_masks; /* if not 0, the messages come first, and are taken newest first under so many */
};

static uint64_t tags[RECEIVES], received[RECEIVES];
static xfer_request *requests[RECEIVES];

static double match_waiting(const struct duo *duo, const struct pattern *pattern, uint32_t count)
{
    xfer_options options = {.size = sizeof options};
    for (uint32_t i = 0; i < count; i++) {
        tags[i] = i;
        options.channel = i % CHANNELS;
        check(xfer_send(duo->peers[1], i | ~pattern->mask, &tags[i], sizeof *tags, &options, NULL));
    }
    while (xfer_probe(duo->agents[0], NULL, (count - 1) | ~pattern->mask, XFER_EXACT_TAG, &options, 0, NULL))
        check(xfer_progress(duo->agents[1], 0));
    double start = now();
    for (uint32_t i = count; i--;) {
        uint64_t mask = pattern->mask | (uint64_t)(i % pattern->waiting_masks) << 32;
        options.channel = i % CHANNELS;
        check(xfer_recv(duo->agents[0], duo->peers[0], i | ~pattern->mask, mask, &received[i],
                        sizeof *received, &options, &requests[i]));
        duo_wait(duo, requests[i], NULL);
        require(received[i] == i, "checking the messages");
    }
    return (now() - start) / count;
}

static double match_all(const struct duo *duo, const struct pattern *pattern, uint32_t count)
{
    if (pattern->waiting_masks)
        return match_waiting(duo, pattern, count / 2);
    uint32_t *order = shuffled(count, 1);
    for (uint32_t i = 0; i < count; i++) {
        tags[i] = pattern->shuffled ? order[i] : i;
        received[i] = RECEIVES;
    }
    free(order);
    double start = now();
    for (uint32_t i = 0; i < count; i++)
        check(xfer_recv(duo->agents[0], pattern->any_source ? NULL : duo->peers[0], i, pattern->mask,
                        &received[i], sizeof *received, NULL, &requests[i]));
    for (uint32_t sent = 0, ended = 0; ended < count;) {
        for (; sent < count && sent < ended + WINDOW; sent++)
            check(
                xfer_send(duo->peers[1], tags[sent] | ~pattern->mask, &tags[sent], sizeof *tags, NULL, NULL));
        check(xfer_progress(duo->agents[1], 0)); /* for its credit */
        for (; ended < sent; ended++)
            duo_wait(duo, requests[tags[ended]], NULL);
    }
    double seconds = now() - start;
    for (uint32_t i = 0; i < count; i++)
        require(received[i] == i, "checking the messages");
    return seconds / count;
}

void measure_receives(const char *provider)
{
    static const struct pattern patterns[] = {
        {"100,000 receives, in order", false, false, XFER_EXACT_TAG, 0},
        {"100,000 receives, masked, in order", false, false, LOW_HALF, 0},
        {"100,000 receives, shuffled", true, false, XFER_EXACT_TAG, 0},
        {"100,000 receives, any source, shuffled", true, true, XFER_EXACT_TAG, 0},
        {"100,000 receives, masked, shuffled", true, false, LOW_HALF, 0},
        {"50,000 waiting messages, masked, newest first", false, false, LOW_HALF, 1},
        {"50,000 waiting messages, 16 masks, newest first", false, false, LOW_HALF, 16},
    };
    for (const struct pattern *pattern = patterns; pattern < patterns + COUNT_OF(patterns); pattern++) {
        if (pattern->waiting_masks) /* or only the larger size would need rendezvous */
            setenv("XFER_UNEXPECTED", "64M", 1);
        struct duo duos[SIZES] = {duo_open(provider, 0), duo_open(provider, 0)};
        unsetenv("XFER_UNEXPECTED");
        struct costs costs;
        for (int i = 0; i < SAMPLES; i++)
            for (enum size size = 0; size < SIZES; size++)
                costs.of[size][i] = match_all(&duos[size], pattern, items_at(size, RECEIVES));
        report_growth(provider, pattern->what, &costs);
        duo_close(&duos[TENTH]);
        duo_close(&duos[WHOLE]);
    }
}

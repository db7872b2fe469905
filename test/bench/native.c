/* What the core adds to a provider's own read or write, from the post to the end of the wait. The provider is
 * a stand-in that only completes, and its few nanoseconds are not subtracted. Exits 1 if a bar is missed. */
#include "rig.h"

#define BAR_NS 50
#define PIECE 4096
#define PIECES 16384
#define LAYERS 64
#define WINDOW 64
#define SAMPLES 51

struct scene {
    struct duo duo;
    xfer_entry *in_one_region, *in_layers;
};

static void put(const xfer_entry *entry, xfer_request **request)
{
    check(xfer_put(entry->local, entry->local_offset, entry->remote, entry->remote_offset, entry->length,
                   NULL, request));
}

static void put_in_windows(const struct scene *scene, size_t window)
{
    xfer_request *requests[WINDOW];
    for (const xfer_entry *entry = scene->in_one_region; entry < scene->in_one_region + PIECES;) {
        for (size_t i = 0; i < window; i++)
            put(entry++, &requests[i]);
        for (size_t i = 0; i < window; i++)
            check(xfer_wait(requests[i], TIMEOUT_MS, NULL));
    }
}

static void singly(const struct scene *scene)
{
    put_in_windows(scene, 1);
}

static void waited_for(const struct scene *scene)
{
    put_in_windows(scene, WINDOW);
}

static void flushed(const struct scene *scene)
{
    for (const xfer_entry *entry = scene->in_one_region; entry < scene->in_one_region + PIECES;) {
        for (size_t i = 0; i < WINDOW; i++)
            put(entry++, NULL);
        check(xfer_flush(scene->duo.agents[0], scene->duo.peers[0], TIMEOUT_MS));
    }
}

static void get_batch(const struct scene *scene, const xfer_entry *entries)
{
    xfer_request *request;
    xfer_result result = {.size = sizeof result};
    check(xfer_batch(XFER_READ, entries, PIECES, NULL, &request));
    duo_wait(&scene->duo, request, &result);
    require(strcmp(result.method, "native") == 0, "taking the native way");
}

static void batched(const struct scene *scene)
{
    get_batch(scene, scene->in_one_region);
}

static void batched_in_layers(const struct scene *scene)
{
    get_batch(scene, scene->in_layers);
}

/* Pieces between random slots of two pools, each of which is registered as so many regions. */
static xfer_entry *scatter(const struct duo *duo, char *pools[2], size_t regions)
{
    xfer_region *mine[LAYERS], *theirs[LAYERS];
    xfer_entry *entries = zeroed(PIECES, sizeof *entries);
    uint32_t *to = shuffled(PIECES, 1), *from = shuffled(PIECES, 2);
    size_t slots = PIECES / regions, length = slots * PIECE;
    for (size_t i = 0; i < regions; i++) {
        check(xfer_register(duo->agents[0], pools[0] + i * length, length, NULL, &mine[i]));
        check(xfer_register(duo->agents[1], pools[1] + i * length, length, NULL, &theirs[i]));
        theirs[i] = duo_import(duo, theirs[i]);
    }
    for (size_t i = 0; i < PIECES; i++)
        entries[i] = (xfer_entry){mine[to[i] / slots], to[i] % slots * PIECE, theirs[from[i] / slots],
                                  from[i] % slots * PIECE, PIECE};
    free(to);
    free(from);
    return entries;
}

static void measure_with(const char *provider, unsigned flags, const char *mode)
{
    static const struct {
        const char *what;
        void (*run)(const struct scene *scene);
    } ways[] = {{"a piece of a batch", batched},
                {"a piece of a batch over 64 regions a side", batched_in_layers},
                {"a put, 64 and then a flush", flushed},
                {"a put, 64 and then a wait for each", waited_for},
                {"a put and its wait", singly}};
    char *pools[2] = {zeroed(PIECES, PIECE), zeroed(PIECES, PIECE)};
    struct scene scene = {.duo = duo_open(provider, flags)};
    scene.in_one_region = scatter(&scene.duo, pools, 1);
    scene.in_layers = scatter(&scene.duo, pools, LAYERS);
    for (size_t way = 0; way < COUNT_OF(ways); way++) {
        double samples[SAMPLES];
        char what[128];
        for (int i = 0; i < SAMPLES; i++) {
            double start = now();
            ways[way].run(&scene);
            samples[i] = now() - start;
        }
        snprintf(what, sizeof what, "%s: %s", mode, ways[way].what);
        report(provider, what, median(samples, SAMPLES) * 1e9 / PIECES, BAR_NS, "ns");
    }
    duo_close(&scene.duo);
    free(scene.in_one_region);
    free(scene.in_layers);
    free(pools[0]);
    free(pools[1]);
}

static void measure(const char *provider)
{
    measure_with(provider, XFER_SINGLE_THREAD, "no locking");
    measure_with(provider, 0, "thread-safe");
}

int main(void)
{
    puts("The provider is a stand-in that moves no data. These are the core's costs, and no NIC's.");
    return !holds(measure, STAND_IN);
}

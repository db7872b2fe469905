/* Whether the kernel or the ring copies faster depends on the CPU, and on where the two processes run. So for
 * each kind of long transfer we time one of them for a while, which is a heat, and take the faster. The
 * slower gets a heat now and then, so seldom that it costs about 1%. */
#include "transfer/direct/direct.h"
#include <stdlib.h>
#include <sys/param.h>

#define HEAT_TIME (4 * MILLISECOND)
#define HEATS_BETWEEN_LEAST 8
#define HEATS_BETWEEN_MOST 200
#define PIECE_CLASSES 3
/* From here on, no cache holds a transfer. */
#define UNCACHED (32 * MIB)

enum { KERNEL, RING };

struct race {
    float rates[2];    /* in bytes a nanosecond; 0 until known */
    float bytes, time; /* of this heat */
    uint8_t runner;
    uint8_t heats_left; /* of the runner's, after this one */
    bool is_warm;       /* the first transfer faults its pages in */
};

struct races {
    uint64_t last_end;
    struct race at[2][2][PIECE_CLASSES];
};

static struct race *race_of(const xfer_request *request)
{
    uint64_t length = request->result.length, piece = length / request->piece_count;
    size_t class = (piece >= 4 * MEASURED_PIECE_MIN) + (piece >= 16 * MEASURED_PIECE_MIN);
    return &request->result.peer->transfers.direct.races
                ->at[request->transfer.write][length >= UNCACHED][class];
}

bool race_wants_ring(const xfer_request *request)
{
    return request->result.peer->transfers.direct.races && race_of(request)->runner == RING;
}

static void end_heat(struct race *race)
{
    float rate = race->bytes / race->time, *own = &race->rates[race->runner],
          other = race->rates[!race->runner];
    bool was_ahead = *own >= other;
    race->bytes = race->time = 0;
    /* A leader's rate is recent, and one slow heat is more likely a busy core than a change. */
    *own = was_ahead && *own ? (3 * *own + rate) / 4 : rate;
    if (!other || (*own >= other && was_ahead && !race->heats_left--)) {
        race->runner = !race->runner;
        race->heats_left = 0;
    } else if (*own < other || !was_ahead) {
        float lead = MAX(*own, other) / MIN(*own, other) - 1;
        race->runner = race->rates[RING] > race->rates[KERNEL];
        race->heats_left = (uint8_t)MIN(MAX(100 * lead, HEATS_BETWEEN_LEAST), HEATS_BETWEEN_MOST);
    }
}

/* Transfers that overlap share the time, so each is given what has passed since the last one ended. */
void race_note(const xfer_request *request, uint64_t began)
{
    struct races **races = &request->result.peer->transfers.direct.races;
    if (!is_raced(request) || transfer_touches_gpu(request) || direct_is_mapped(&request->transfer) ||
        !(*races = *races ? *races : calloc(1, sizeof **races)))
        return;
    struct race *race = race_of(request);
    uint64_t now = clock_now(), time = now - MAX(began, (*races)->last_end);
    (*races)->last_end = now;
    if (race->is_warm && race->runner == transfer_was_packed(request)) {
        race->bytes += (float)request->result.length;
        race->time += (float)time;
    }
    race->is_warm = true;
    if (race->time >= (float)HEAT_TIME)
        end_heat(race);
}

/* Whether the kernel or the ring copies faster is raced, for each kind of long transfer. */
#include "transfer/direct/direct.h"
#include <stdlib.h>
#include <sys/param.h>

#define HEAT_TIME (4 * MILLISECOND)
#define PIECE_CLASSES 3
/* From here on, no cache holds a transfer. */
#define UNCACHED (32 * MIB)

enum { KERNEL, RING };

struct kind {
    struct race race;
    bool is_warm; /* the first transfer faults its pages in */
};

struct races {
    uint64_t last_end;
    struct kind at[2][2][PIECE_CLASSES];
};

static struct kind *kind_of(const xfer_request *request)
{
    uint64_t length = request->result.length, piece = length / request->piece_count;
    size_t class = (piece >= 4 * MEASURED_PIECE_MIN) + (piece >= 16 * MEASURED_PIECE_MIN);
    return &request->result.peer->transfers.direct.races
                ->at[request->transfer.write][length >= UNCACHED][class];
}

bool race_wants_ring(const xfer_request *request)
{
    return request->result.peer->transfers.direct.races && kind_of(request)->race.runner == RING;
}

/* Transfers that overlap share the time, so each is given what has passed since the last one ended. */
void race_note(const xfer_request *request, uint64_t began)
{
    struct races **races = &request->result.peer->transfers.direct.races;
    if (!is_raced(request) || transfer_touches_gpu(request) || direct_is_mapped(&request->transfer) ||
        !(*races = *races ? *races : calloc(1, sizeof **races)))
        return;
    struct kind *kind = kind_of(request);
    uint64_t now = clock_now(), time = now - MAX(began, (*races)->last_end);
    (*races)->last_end = now;
    if (kind->is_warm && kind->race.runner == transfer_was_packed(request))
        race_add(&kind->race, request->result.length, time, HEAT_TIME);
    kind->is_warm = true;
}

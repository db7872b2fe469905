#include "base/race.h"
#include <sys/param.h>

#define HEATS_BETWEEN_LEAST 8
#define HEATS_BETWEEN_MOST 200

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
        race->runner = race->rates[1] > race->rates[0];
        race->heats_left = (uint8_t)MIN(MAX(100 * lead, HEATS_BETWEEN_LEAST), HEATS_BETWEEN_MOST);
    }
}

void race_add(struct race *race, uint64_t bytes, uint64_t time, uint64_t heat_time)
{
    race->bytes += (float)bytes;
    race->time += (float)time;
    if (race->time >= (float)heat_time)
        end_heat(race);
}

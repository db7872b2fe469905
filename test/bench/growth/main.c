/* Runs the benchmarks of growth. It prints each ratio beside its limit, and exits 1 if one is missed. */
#include "growth.h"

#define BAR 1.5

void report_growth(const char *provider, const char *what, struct costs *costs)
{
    double ratios[SAMPLES];
    char line[128];
    for (int i = 0; i < SAMPLES; i++)
        ratios[i] = costs->of[WHOLE][i] / costs->of[TENTH][i];
    snprintf(line, sizeof line, "%s: %.0f ns over %.0f", what, median(costs->of[WHOLE], SAMPLES) * 1e9,
             median(costs->of[TENTH], SAMPLES) * 1e9);
    report(provider, line, median(ratios, SAMPLES), BAR, "x");
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*measure)(const char *provider);
    } parts[] = {{"pieces", measure_pieces},
                 {"regions", measure_regions},
                 {"receives", measure_receives},
                 {"peers", measure_peers}};
    bool held = true, ran = false;
    for (size_t i = 0; (argc == 2 || argc == 3) && i < COUNT_OF(parts); i++)
        if (argc == 2 || strcmp(argv[2], parts[i].name) == 0) {
            held &= holds(parts[i].measure, argv[1]);
            ran = true;
        }
    if (!ran)
        fputs("Usage: tenfold shm|ucx|ofi [pieces|regions|receives|peers]\n", stderr);
    return ran ? !held : 2;
}

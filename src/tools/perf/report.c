#include "report.h"
#include "failure.h"
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#define DUMP_FLAGS (JSON_ENCODE_ANY | JSON_REAL_PRECISION(6))

static double mops(const struct plan *plan, const struct figures *figures)
{
    return plan->count / figures->mean_us;
}

static double gb_per_s(const struct plan *plan, const struct figures *figures)
{
    return mops(plan, figures) * (double)figures->size / 1e3;
}

static void print_heading(const struct options *options, const struct figures *figures)
{
    static const char *const rounds[TEST_COUNT] = {
        [TEST_LAT] = "half a round trip",
        [TEST_BW] = "a window and its reply",
        [TEST_AM] = "half a round trip of active messages",
        [TEST_GET] = "a batch of reads",
        [TEST_PUT] = "a batch of writes",
        [TEST_PREPARED] = "a batch of reads from prepared tables",
        [TEST_ATOMIC] = "a fetch-and-add",
        [TEST_SIGNAL] = "half a round trip of puts with a signal",
        [TEST_ALLREDUCE] = "a sum of floats",
    };
    const struct plan *plan = &options->plan;
    fputs(test_names[plan->test], stdout);
    if (plan->test == TEST_ALLREDUCE)
        printf(" of %d ranks", figures->ranks);
    printf(" over %s", figures->provider);
    if (*figures->devices)
        printf(" (%s)", figures->devices);
    printf(", %s memory: times are for %s\n%s, %s requests\n", plan_memory_name(plan), rounds[plan->test],
           options->thread_safe ? "thread-safe with a progress thread" : "single-threaded without locks",
           plan->cancellable ? "cancellable" : "uncancellable");
    printf("%7s %7s %10s %10s %10s %9s %8s %8s %5s  %-7s %s\n", "size", "count", "mean_us", "p50_us",
           "p99_us", "post_us", "GB/s", "Mops/s", "cpu%", "method", "verified");
}

static void print_row(const struct plan *plan, const struct figures *figures)
{
    uint64_t size = figures->size;
    const char *unit = " KMG";
    for (; size % 1024 == 0 && unit[1]; size /= 1024)
        unit++;
    printf("%6" PRIu64 "%c %7" PRIu32 " %10.3f %10.3f %10.3f %9.3f %8.3f %8.3f %5.0f  %-7s %s\n", size, *unit,
           plan->count, figures->mean_us, figures->p50_us, figures->p99_us, figures->post_us,
           gb_per_s(plan, figures), mops(plan, figures), figures->cpu_percent, figures->method,
           figures->verified ? "yes"
           : plan->verify    ? "NO"
                             : "-");
}

static json_t *record_of(const struct options *options, const struct figures *figures)
{
    const struct plan *plan = &options->plan;
    // clang-format off
    return json_pack("{ss sI sI ss ss ss sf sf sf sf sf sf sf sb ss sb sb si}",
                     "test", test_names[plan->test],
                     "size", (json_int_t)figures->size,
                     "count", (json_int_t)plan->count,
                     "provider", figures->provider,
                     "devices", figures->devices,
                     "method", figures->method,
                     "mean_us", figures->mean_us,
                     "p50_us", figures->p50_us,
                     "p99_us", figures->p99_us,
                     "post_us", figures->post_us,
                     "gb_per_s", gb_per_s(plan, figures),
                     "mops", mops(plan, figures),
                     "cpu_percent", figures->cpu_percent,
                     "verified", figures->verified,
                     "memory", plan_memory_name(plan),
                     "single_thread", !options->thread_safe,
                     "uncancellable", !plan->cancellable,
                     "ranks", figures->ranks);
    // clang-format on
}

static void print_csv_text(const char *text)
{
    if (!strpbrk(text, ",\"\r\n")) {
        fputs(text, stdout);
        return;
    }
    putchar('"');
    for (; *text; text++) {
        if (*text == '"')
            putchar('"');
        putchar(*text);
    }
    putchar('"');
}

static void print_csv_line(json_t *record, bool names)
{
    const char *name, *separator = "";
    json_t *value;
    json_object_foreach (record, name, value) {
        fputs(separator, stdout);
        separator = ",";
        if (names || json_is_string(value))
            print_csv_text(names ? name : json_string_value(value));
        else
            json_dumpf(value, stdout, DUMP_FLAGS);
    }
    putchar('\n');
}

int flush_output(void)
{
    return fflush(stdout) || ferror(stdout) ? fail("cannot write the output: %s", strerror(errno)) : 0;
}

int report(const struct options *options, const struct figures *figures)
{
    bool first = figures->size == options->plan.min_size;
    if (options->format == FORMAT_TABLE) {
        if (first)
            print_heading(options, figures);
        print_row(&options->plan, figures);
        return flush_output();
    }
    json_t *record = record_of(options, figures);
    if (!record)
        return fail("cannot encode the figures");
    if (options->format == FORMAT_JSON) {
        json_dumpf(record, stdout, DUMP_FLAGS);
        putchar('\n');
    } else {
        if (first)
            print_csv_line(record, true);
        print_csv_line(record, false);
    }
    json_decref(record);
    return flush_output();
}

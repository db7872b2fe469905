#include "options.h"
#include "failure.h"
#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xfer.h>

#define DEFAULT_POOL ((uint64_t)256 << 20)
#define BYTES_MAX ((uint64_t)1 << 40)
#define SECONDS_MAX 1e6

static const char usage[] =
    "Usage: xfer_perf [--listen HOST:PORT | --connect HOST:PORT] [OPTION]...\n"
    "Measures xfer between two processes. With no address it starts both, on loopback,\n"
    "unless mpirun, srun or torchrun has started them.\n"
    "The connecting side chooses the test. Sizes take K, M and G, as powers of two.\n"
    "\n"
    "  --test NAME       lat (the default), bw, am, get, put, prepared,\n"
    "                    atomic, signal or allreduce\n"
    "  --provider NAME   auto (the default), or a provider such as shm, ucx, ofi or tcp\n"
    "  --memory KIND     user (the default), xfer, cuda or rocm; A,B gives each side its own\n"
    "  --size N|MIN:MAX  bytes in a message or piece, doubling from MIN (8:4M)\n"
    "  --window N        bw: messages sent before each reply (64)\n"
    "  --count N         get, put, prepared: pieces in a batch (1)\n"
    "  --pool N          bytes that each side allocates (256M, or what the test needs)\n"
    "  --seconds S       time for each size (1, or 0.1 in a sweep)\n"
    "  --timeout S       fail after this long with no progress (30)\n"
    "  --cpus A,B        pin the connecting side to A and the listening side to B\n"
    "  --verify          check every byte, outside the timed part\n"
    "  --thread-safe     use locks and a progress thread, not XFER_SINGLE_THREAD\n"
    "  --cancellable     do not mark requests XFER_UNCANCELLABLE\n"
    "  --json, --csv     print a line for each size in that format\n"
    "  --help, --version\n"
    "\n"
    "Exit status: 0, 1 for a failure, 2 for a usage error.\n";

/* Above every character, so that none is taken for a short option. */
enum flag {
    LISTEN = 256,
    CONNECT,
    TEST,
    PROVIDER,
    MEMORY,
    SIZE,
    WINDOW,
    COUNT,
    POOL,
    SECONDS,
    TIMEOUT,
    CPUS,
    VERIFY,
    THREAD_SAFE,
    CANCELLABLE,
    JSON,
    CSV,
    HELP,
    VERSION
};

static const struct option flags[] = {
    {"listen", required_argument, NULL, LISTEN},
    {"connect", required_argument, NULL, CONNECT},
    {"test", required_argument, NULL, TEST},
    {"provider", required_argument, NULL, PROVIDER},
    {"memory", required_argument, NULL, MEMORY},
    {"size", required_argument, NULL, SIZE},
    {"window", required_argument, NULL, WINDOW},
    {"count", required_argument, NULL, COUNT},
    {"pool", required_argument, NULL, POOL},
    {"seconds", required_argument, NULL, SECONDS},
    {"timeout", required_argument, NULL, TIMEOUT},
    {"cpus", required_argument, NULL, CPUS},
    {"verify", no_argument, NULL, VERIFY},
    {"thread-safe", no_argument, NULL, THREAD_SAFE},
    {"cancellable", no_argument, NULL, CANCELLABLE},
    {"json", no_argument, NULL, JSON},
    {"csv", no_argument, NULL, CSV},
    {"help", no_argument, NULL, HELP},
    {"version", no_argument, NULL, VERSION},
    {0},
};

#define PROVIDER(name, ...) name,
static const char *const provider_choices[] = {
    "auto",
#include "providers.def"
    NULL,
};

struct parser {
    struct options *options;
    const char *flag;
    uint64_t window, count;
};

static char *trimmed(char *text)
{
    char *end = text + strlen(text);
    while (end > text && isspace((unsigned char)end[-1]))
        *--end = '\0';
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

static int parse_name(const struct parser *parser, char *text, const char *const *names, uint32_t *index)
{
    char choices[128] = "";
    text = trimmed(text);
    for (uint32_t i = 0; names[i]; i++) {
        size_t used = strlen(choices);
        if (strcasecmp(text, names[i]) == 0) {
            *index = i;
            return 0;
        }
        snprintf(choices + used, sizeof choices - used, "%s%s", i ? ", " : "", names[i]);
    }
    return fail("--%s: '%s' is not one of %s", parser->flag, text, choices);
}

static int parse_number(const struct parser *parser, char *text, uint64_t min, uint64_t max, uint64_t *number)
{
    static const char *const units[] = {"", "B", "K", "KiB", "M", "MiB", "G", "GiB"};
    char *unit;
    text = trimmed(text);
    uint64_t digits = strtoull(text, &unit, 10);
    unit = trimmed(unit);
    for (unsigned i = 0; isdigit((unsigned char)*text) && i < sizeof units / sizeof *units; i++) {
        unsigned shift = i / 2 * 10;
        if (strcasecmp(unit, units[i]) != 0)
            continue;
        if (digits > max >> shift || digits << shift < min)
            return fail("--%s: %s is not from %" PRIu64 " to %" PRIu64, parser->flag, text, min, max);
        *number = digits << shift;
        return 0;
    }
    return fail("--%s: '%s' is not a whole number, alone or with K, M or G", parser->flag, text);
}

static int parse_seconds(const struct parser *parser, char *text, double *seconds)
{
    char *end;
    text = trimmed(text);
    *seconds = strtod(text, &end);
    if (*end || !(*seconds > 0 && *seconds <= SECONDS_MAX))
        return fail("--%s: '%s' is not a number of seconds above 0 and up to %.0f", parser->flag, text,
                    SECONDS_MAX);
    return 0;
}

static int parse_sizes(const struct parser *parser, char *text, struct plan *plan)
{
    char *min = strsep(&text, ":");
    if (parse_number(parser, min, 1, BYTES_MAX, &plan->min_size))
        return -1;
    return parse_number(parser, text ? text : min, 1, BYTES_MAX, &plan->max_size);
}

static int parse_memory(const struct parser *parser, char *text, struct plan *plan)
{
    char *server = text, *driver = strsep(&server, ",");
    if (parse_name(parser, driver, memory_names, &plan->memory))
        return -1;
    return parse_name(parser, server ? server : driver, memory_names, &plan->server_memory);
}

static int parse_cpus(const struct parser *parser, char *text, int *cpus)
{
    char *first = strsep(&text, ",");
    uint64_t a, b;
    if (!text)
        return fail("--cpus: give one for each side, as in 0,1");
    if (parse_number(parser, first, 0, CPU_SETSIZE - 1, &a) ||
        parse_number(parser, text, 0, CPU_SETSIZE - 1, &b))
        return -1;
    cpus[0] = (int)a;
    cpus[1] = (int)b;
    return 0;
}

static int set_format(struct options *options, enum format format)
{
    if (options->format != FORMAT_TABLE && options->format != format)
        return fail("give --json or --csv, not both");
    options->format = format;
    return 0;
}

static int parse_flag(struct parser *parser, enum flag flag, char *text)
{
    struct options *options = parser->options;
    struct plan *plan = &options->plan;
    uint32_t provider;
    switch (flag) {
    case LISTEN:
        options->listen = text;
        break;
    case CONNECT:
        options->connect = text;
        break;
    case TEST:
        return parse_name(parser, text, test_names, &plan->test);
    case PROVIDER:
        if (parse_name(parser, text, provider_choices, &provider))
            return -1;
        options->provider = provider ? provider_choices[provider] : NULL;
        break;
    case MEMORY:
        return parse_memory(parser, text, plan);
    case SIZE:
        return parse_sizes(parser, text, plan);
    case WINDOW:
        return parse_number(parser, text, 1, WINDOW_MAX, &parser->window);
    case COUNT:
        return parse_number(parser, text, 1, XFER_MAX_PIECES, &parser->count);
    case POOL:
        return parse_number(parser, text, 1, BYTES_MAX, &plan->pool);
    case SECONDS:
        return parse_seconds(parser, text, &options->seconds);
    case TIMEOUT:
        return parse_seconds(parser, text, &options->timeout);
    case CPUS:
        return parse_cpus(parser, text, options->cpus);
    case VERIFY:
        plan->verify = true;
        break;
    case THREAD_SAFE:
        options->thread_safe = true;
        break;
    case CANCELLABLE:
        plan->cancellable = true;
        break;
    case JSON:
        return set_format(options, FORMAT_JSON);
    case CSV:
        return set_format(options, FORMAT_CSV);
    case HELP:
        fputs(usage, stdout);
        return 1;
    case VERSION:
        printf("xfer_perf %s\n", xfer_version());
        return 1;
    }
    return 0;
}

static bool sides_share_a_cpu(const struct options *options)
{
    cpu_set_t allowed;
    if (options->cpus[0] >= 0)
        return options->cpus[0] == options->cpus[1];
    return !options->connect && !options->launched && sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
           CPU_COUNT(&allowed) == 1;
}

static bool has_launcher(void)
{
    static const char *const marks[] = {"PMIX_RANK", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "WORLD_SIZE"};
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++)
        if (getenv(marks[i]))
            return true;
    return false;
}

void options_set_launched(struct options *options, bool launched)
{
    options->launched = launched;
    options->plan.one_cpu = sides_share_a_cpu(options);
}

static void fill_defaults(const struct parser *parser)
{
    struct options *options = parser->options;
    struct plan *plan = &options->plan;
    plan->count = plan_is_batched(plan) ? parser->count : plan->test == TEST_BW ? parser->window : 1;
    options_set_launched(options, !options->listen && !options->connect && has_launcher());
    uint64_t slots = plan_slots(plan), room = (plan->pool ? plan->pool : DEFAULT_POOL) / slots;
    if (!plan->min_size) {
        plan->min_size = 8;
        plan->max_size = plan->test == TEST_ATOMIC ? 8 : 4 << 20;
        while (plan->max_size > room && plan->max_size > plan->min_size)
            plan->max_size /= 2;
    }
    if (!plan->pool && plan->max_size <= room)
        plan->pool = DEFAULT_POOL;
    else if (!plan->pool)
        plan->pool = plan->max_size > BYTES_MAX / slots ? BYTES_MAX : plan->max_size * slots;
    if (options->seconds == 0)
        options->seconds = plan->min_size == plan->max_size ? 1 : 0.1;
}

int options_parse(int argc, char **argv, struct options *options)
{
    struct parser parser = {options, .window = 64, .count = 1};
    int flag, index;
    *options = (struct options){.plan.version = PLAN_VERSION, .timeout = 30, .cpus = {-1, -1}};
    while ((flag = getopt_long(argc, argv, ":", flags, &index)) != -1) {
        if (flag == ':')
            return fail("%s needs a value", argv[optind - 1]);
        if (flag == '?' && optopt > 0 && optopt < LISTEN)
            return fail("'-%c' is not an option", optopt);
        if (flag == '?')
            return fail("'%s' is not an option", argv[optind - 1]);
        parser.flag = flags[index].name;
        int status = parse_flag(&parser, flag, optarg);
        if (status)
            return status;
    }
    if (optind < argc)
        return fail("'%s' is not an option", argv[optind]);
    if (options->listen && options->connect)
        return fail("give --listen or --connect, not both");
    fill_defaults(&parser);
    return plan_check(&options->plan);
}

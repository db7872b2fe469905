#include "rig.h"
#include <err.h>
#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define WATCHDOG_SECONDS 300

static bool missed;

void give_up(const char *what)
{
    errx(1, "%s failed", what);
}

void check(int status)
{
    if (status < 0)
        errx(1, "%s", xfer_error());
}

void *zeroed(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    require(memory != NULL, "allocating");
    return memory;
}

void report(const char *provider, const char *what, double figure, double bar, const char *unit)
{
    printf("%-8s %-72s %9.3f %-3s  under %3g  %s\n", provider, what, figure, unit, bar,
           figure < bar ? "holds" : "MISSED");
    fflush(stdout);
    missed |= !(figure < bar);
}

bool holds(void (*measure)(const char *provider), const char *provider)
{
    int status;
    pid_t child = start_child();
    if (child == 0) {
        struct rlimit files; /* a process may hold a hundred agents */
        require(getrlimit(RLIMIT_NOFILE, &files) == 0, "getrlimit");
        files.rlim_cur = files.rlim_max;
        require(setrlimit(RLIMIT_NOFILE, &files) == 0, "setrlimit");
        if (strcmp(provider, STAND_IN) == 0)
            setenv("XFER_MODULE_PATH", STAND_IN_FOLDER, 1);
        alarm(WATCHDOG_SECONDS);
        measure(provider);
        exit(missed);
    }
    require(waitpid(child, &status, 0) == child, "waitpid");
    if (WIFSIGNALED(status))
        warnx("a measurement over %s ended: %s", provider, strsignal(WTERMSIG(status)));
    return status == 0;
}

double seconds_of(clockid_t clock)
{
    struct timespec time;
    require(clock_gettime(clock, &time) == 0, "clock_gettime");
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

double now(void)
{
    return seconds_of(CLOCK_MONOTONIC);
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double median(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, ascending);
    return samples[count / 2];
}

uint32_t *shuffled(uint32_t count, unsigned seed)
{
    uint32_t *numbers = zeroed(count, sizeof *numbers);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t j = rand_r(&seed) % (i + 1);
        numbers[i] = numbers[j];
        numbers[j] = i;
    }
    return numbers;
}

struct footprint footprint_now(void)
{
    malloc_trim(0);
    struct mallinfo2 heap = mallinfo2();
    unsigned long resident;
    FILE *file = fopen("/proc/self/statm", "re");
    require(file && fscanf(file, "%*u %lu", &resident) == 1, "reading /proc/self/statm");
    fclose(file);
    return (struct footprint){(double)(heap.uordblks + heap.hblkhd), (double)resident * getpagesize()};
}

double grown_since(struct footprint before)
{
    struct footprint after = footprint_now();
    return MAX(after.heap - before.heap, after.resident - before.resident);
}

pid_t start_child(void)
{
    fflush(stdout);
    pid_t child = fork();
    require(child >= 0 && (child || prctl(PR_SET_PDEATHSIG, SIGKILL) == 0), "fork");
    return child;
}

void end_child(pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

xfer_agent *open_agent(const char *provider, unsigned flags)
{
    xfer_agent *agent;
    xfer_config config = {sizeof config, .flags = flags, .devices = "lo",
                          .providers = strcmp(provider, STAND_IN) == 0 ? "ofi" : provider};
    check(xfer_agent_open(&config, &agent));
    return agent;
}

void duo_wait(const struct duo *duo, xfer_request *request, xfer_result *result)
{
    int status;
    double deadline = 0;
    for (unsigned pass = 1; (status = xfer_wait(request, 0, result)) == -EINPROGRESS; pass++) {
        check(xfer_progress(duo->agents[0], 0));
        check(xfer_progress(duo->agents[1], 0));
        if (pass == 1024)
            deadline = now() + TIMEOUT_MS / 1e3;
        require(pass % 1024 || now() < deadline, "waiting for a request");
    }
    check(status);
}

struct duo duo_join(xfer_agent *first, xfer_agent *second)
{
    struct duo duo = {.agents = {first, second}};
    char address[XFER_ADDRESS_SIZE];
    xfer_result greeting = {.size = sizeof greeting};
    xfer_request *request;
    check(xfer_agent_address(second, address));
    check(xfer_connect_address(first, address, sizeof address, 0, &duo.peers[0]));
    check(xfer_send(duo.peers[0], 0, NULL, 0, NULL, NULL));
    check(xfer_recv(second, NULL, 0, XFER_EXACT_TAG, NULL, 0, NULL, &request));
    duo_wait(&duo, request, &greeting);
    duo.peers[1] = greeting.peer;
    return duo;
}

struct duo duo_open(const char *provider, unsigned flags)
{
    return duo_join(open_agent(provider, XFER_MANUAL | flags), open_agent(provider, XFER_MANUAL | flags));
}

void duo_close(const struct duo *duo)
{
    for (int i = 0; i < 2; i++)
        check(xfer_agent_close(duo->agents[i], XFER_FORCE | XFER_ABORT, TIMEOUT_MS));
}

xfer_region *duo_import(const struct duo *duo, xfer_region *region)
{
    xfer_region_info info = {.size = sizeof info};
    check(xfer_region_query(region, &info));
    check(xfer_region_import(duo->peers[0], info.key, sizeof info.key, &region));
    return region;
}

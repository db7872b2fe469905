#include "hosts.h"
#include "base/clock.h"
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <sys/param.h>
#include <unistd.h>

#define BATCH_BYTES (REGION_BYTES >> 1)
#define MESSAGES 8
#define PAIR_BYTES ((uint64_t)4 << 20)
#define CLOCK_READ_TIME 50
#define THREAD_TIME (10 * MICROSECOND) /* that another thread's work takes, by the virtual clock */

struct hosts hosts;

/* ---- What libxfer sees of the machine. These replace the C library's functions. */

static _Thread_local uint64_t virtual_now, idle_since, clock_lead;

int clock_gettime(clockid_t clock, struct timespec *time)
{
    static _Thread_local int (*real)(clockid_t, struct timespec *);
    bool monotonic = clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE;
    if (monotonic && virtual_now) {
        *time = clock_timespec(virtual_now += CLOCK_READ_TIME);
        return 0;
    }
    if (!real)
        real = (__typeof__(real))dlsym(RTLD_NEXT, "clock_gettime");
    int status = real(clock, time);
    if (monotonic)
        time->tv_sec += (time_t)clock_lead;
    return status;
}

/* libxfer finds the RDMA devices this way. */
int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
    (void)flags, (void)on_error;
    *found = (glob_t){0};
    if (!strstr(pattern, "infiniband") || pattern[strlen(pattern) - 1] != '*')
        return GLOB_NOMATCH;
    *found = (glob_t){.gl_pathc = NICS, .gl_pathv = zeroed(NICS + 1, sizeof(char *))};
    for (unsigned nic = 0; nic < NICS; nic++)
        require(asprintf(&found->gl_pathv[nic], "/simulated/" NIC_NAME, nic) > 0, "naming a NIC");
    return 0;
}

static void use_virtual_time(void)
{
    virtual_now = clock_now();
}

/* The clock must not go back. */
void hosts_use_real_time(void)
{
    uint64_t reached = virtual_now;
    virtual_now = 0;
    while (clock_now() < reached)
        clock_lead++;
}

/* ---- The hosts */

static xfer_agent *open_host(unsigned host, const char *workers)
{
    char devices[128] = "lo";
    xfer_agent *agent;
    for (unsigned nic = 0; nic < NICS; nic++)
        sprintf(strchr(devices, '\0'), "," NIC_NAME, nic);
    check(xfer_agent_open(&(xfer_config){.size = sizeof(xfer_config),
                                         .flags = XFER_MANUAL,
                                         .devices = devices,
                                         .providers = "ofi",
                                         .workers = workers},
                          &agent));
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        check(xfer_register(agent, gpu_memory(host, gpu), REGION_BYTES, NULL, &hosts.own[host][gpu]));
    return agent;
}

void hosts_connect(const struct simulation *settings, const char *workers)
{
    static const char *const variables[] = {"XFER_DEVICES", "XFER_PROVIDERS", "XFER_RMA", "XFER_WORKERS"};
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        unsetenv(variables[i]);
    setenv("XFER_MODULE_PATH", MODULE_FOLDER, 1);
    setenv("HWLOC_XMLFILE", TOPOLOGY, 1);
    setenv("HWLOC_LIBXML", "0", 1); /* libxml2 leaks a little for each thread that has used it */
    void *module = dlopen(MODULE_FOLDER "/xfer-ofi.so", RTLD_NOW);
    require(module && (hosts.simulation = dlsym(module, "simulation")), "loading the simulated NICs");
    *hosts.simulation = *settings;
    xfer_agent *first = open_host(0, workers);
    hosts.duo = duo_join(first, open_host(1, NULL));
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        hosts.remote[gpu] = duo_import(&hosts.duo, hosts.own[1][gpu]);
}

void hosts_open_every_link(void)
{
    for (unsigned gpu = 0; gpu < NICS; gpu++) {
        xfer_region *region;
        int status;
        check(xfer_register(hosts.duo.agents[0], gpu_memory(0, gpu), 1, NULL, &region));
        for (double until = now() + TIMEOUT_MS / 1e3;
             (status = xfer_region_prepare(region, hosts.duo.peers[0], 0)) == -ETIMEDOUT && now() < until;)
            hosts_run(1e-4);
        check(status);
        check(xfer_region_close(region, 0));
    }
    for (double until = now() + TIMEOUT_MS / 1e3; hosts.simulation->endpoints < HOSTS * NICS; hosts_run(1e-4))
        require(now() < until, "opening the links");
    hosts.simulation->registrations = 0;
}

void hosts_open(void)
{
    hosts_connect(&(struct simulation){USUAL_NICS}, NULL);
    hosts_open_every_link(); /* by the real clock, since other threads open the ports */
    use_virtual_time();
    hosts_run(0.2);
}

void hosts_close(void)
{
    hosts_use_real_time(); /* to wait for other threads */
    duo_close(&hosts.duo);
    clock_lead = 0; /* or each sleep until a given time would last that much longer */
}

static bool another_thread_is_at_work(void)
{
    DIR *threads = opendir("/proc/self/task");
    unsigned at_work = 0;
    require(threads, "listing the threads");
    for (const struct dirent *thread; (thread = readdir(threads));) {
        char path[PATH_MAX], state = 'S';
        snprintf(path, sizeof path, "/proc/self/task/%s/stat", thread->d_name);
        FILE *file = thread->d_name[0] == '.' ? NULL : fopen(path, "re");
        if (!file)
            continue;
        at_work += fscanf(file, "%*s (%*[^)]) %c", &state) == 1 && (state == 'R' || state == 'D');
        fclose(file);
    }
    closedir(threads);
    return at_work > 1;
}

/* They run in real time, so on a busy machine the virtual clock would leave them behind. It looks twice,
 * since a thread may wake one that has been looked at, and then sleep. */
static void await_other_threads(void)
{
    for (int quiet_looks = 0, pauses = 0; quiet_looks < 2; quiet_looks++) {
        for (; another_thread_is_at_work(); quiet_looks = 0) {
            require(pauses++ < TIMEOUT_MS, "waiting for the library's threads");
            usleep(1000);
        }
    }
}

/* Virtual time takes long strides while nothing happens, so that waiting for a timer costs little. */
static void pass(void)
{
    static _Thread_local uint64_t awaited_for;
    int worked = 0;
    for (int host = 0; host < HOSTS - hosts.second_is_busy; host++) {
        int status = xfer_progress(hosts.duo.agents[host], 0);
        check(status);
        worked |= status;
    }
    if (!virtual_now)
        return;
    if (worked)
        idle_since = virtual_now;
    if (virtual_now - idle_since >= THREAD_TIME && awaited_for != idle_since) {
        awaited_for = idle_since;
        await_other_threads();
    }
    virtual_now += MIN((virtual_now - idle_since) / 64, MILLISECOND) + CLOCK_READ_TIME;
}

void hosts_run(double seconds)
{
    idle_since = virtual_now;
    for (double until = now() + seconds; now() < until;)
        pass();
}

const char *hosts_wait(xfer_request *request)
{
    xfer_result result = {.size = sizeof result};
    int status;
    idle_since = virtual_now;
    for (double until = now() + TIMEOUT_MS / 1e3;
         (status = xfer_wait(request, 0, &result)) == -EINPROGRESS;) {
        require(now() < until, "waiting for a request");
        pass();
    }
    check(status);
    return result.method;
}

void hosts_wait_native(xfer_request *request)
{
    require(strcmp(hosts_wait(request), "native") == 0, "taking the native way");
}

/* ---- Their work */

xfer_request *post_transfer(unsigned direction, unsigned gpu, unsigned remote_gpu, uint64_t length)
{
    xfer_request *request;
    xfer_entry entry = {hosts.own[0][gpu], 0, hosts.remote[remote_gpu], 0, length};
    check(xfer_batch(direction, &entry, 1, NULL, &request));
    return request;
}

bool moves_between(unsigned direction, unsigned gpu, unsigned remote_gpu, unsigned nic, unsigned remote_nic)
{
    uint64_t before = hosts.simulation->moved[nic][remote_nic];
    hosts_wait_native(post_transfer(direction, gpu, remote_gpu, PAIR_BYTES));
    return hosts.simulation->moved[nic][remote_nic] - before == PAIR_BYTES;
}

unsigned count_near_pairs(unsigned direction)
{
    unsigned count = 0;
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        for (unsigned remote = 0; remote < NICS; remote++)
            count += moves_between(direction, gpu, remote, gpu, remote);
    return count;
}

static double utilisation_since(double start)
{
    return (double)BATCH_BYTES / hosts.simulation->bytes_per_ns / ((now() - start) * 1e9);
}

double utilisation_by_batches(unsigned direction, uint64_t piece, unsigned shift)
{
    size_t count = BATCH_BYTES / piece;
    xfer_entry *entries = zeroed(NICS * count, sizeof *entries);
    xfer_request *requests[NICS];
    for (size_t i = 0; i < NICS * count; i++) { /* with gaps, so that none are merged */
        uint64_t offset = i % count * 2 * piece;
        entries[i] = (xfer_entry){hosts.own[0][i / count], offset, hosts.remote[(i / count + shift) % NICS],
                                  offset, piece};
    }
    double start = now();
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        check(xfer_batch(direction, entries + gpu * count, count, NULL, &requests[gpu]));
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        hosts_wait_native(requests[gpu]);
    double utilisation = utilisation_since(start);
    free(entries);
    return utilisation;
}

double utilisation_by_messages(unsigned shift)
{
    const uint64_t length = BATCH_BYTES / MESSAGES;
    xfer_request *requests[NICS * MESSAGES][2];
    double start = now();
    for (unsigned tag = 0; tag < NICS * MESSAGES; tag++) {
        uint64_t offset = tag / NICS * length;
        check(xfer_recv(hosts.duo.agents[0], hosts.duo.peers[0], tag, XFER_EXACT_TAG,
                        (char *)gpu_memory(0, tag % NICS) + offset, length, NULL, &requests[tag][0]));
        check(xfer_send(hosts.duo.peers[1], tag, (char *)gpu_memory(1, (tag + shift) % NICS) + offset, length,
                        NULL, &requests[tag][1]));
    }
    for (unsigned tag = 0; tag < NICS * MESSAGES; tag++) {
        hosts_wait(requests[tag][0]);
        hosts_wait(requests[tag][1]);
    }
    return utilisation_since(start);
}

xfer_request *post_small_pieces(unsigned direction, unsigned gpu, unsigned remote_gpu)
{
    xfer_request *request;
    xfer_entry entry = {hosts.own[0][gpu], 0, hosts.remote[remote_gpu], 0, SMALL_PIECE};
    const xfer_options apart = {.size = sizeof apart,
                                .repeat = SMALL_PIECES,
                                .local_stride = 2 * SMALL_PIECE,
                                .remote_stride = 2 * SMALL_PIECE};
    check(xfer_batch(direction, &entry, 1, &apart, &request));
    return request;
}

uint64_t bytes_before_small_put(unsigned gpus, double seconds)
{
    struct simulation *simulation = hosts.simulation;
    xfer_request *large[NICS] = {0};
    hosts_wait_native(post_transfer(XFER_WRITE, 0, 0, 1));
    const struct wire *wire = simulation->last_wire;
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        if (gpus >> gpu & 1)
            large[gpu] = post_transfer(XFER_WRITE, gpu, gpu, REGION_BYTES);
    hosts_run(seconds);
    double queued = MAX(wire->free_at - (double)clock_now(), 0) * simulation->bytes_per_ns;
    uint64_t left = wire->accepted - (uint64_t)queued;
    hosts_wait_native(post_transfer(XFER_WRITE, 0, 0, sizeof(uint64_t)));
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        if (large[gpu])
            hosts_wait_native(large[gpu]);
    return simulation->before_word - left;
}

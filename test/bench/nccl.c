/* One way through the NCCL plugin with 8 steps in flight, driven as NCCL's proxy drives it. For comparison it
 * can drive libfabric's tagged messages over TCP in the same way, one message for each step.
 *
 *     nccl plugin|libfabric BYTES BUFFERS SECONDS [CPU CPU]
 *
 * NCCL has a buffer for each step, so BUFFERS is 8. With 1, as in xfer_perf, the data stays in the cache.
 * It prints GB/s.
 */
#include "bench/nccl.h"
#include "nccl/host.h"
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SLACK_SECONDS 60
#define WARM_UP_SHARE 0.2

static struct host host;
static void *comm, *memory, *requests[STEPS];

void swap_with_other(const struct run *run, void *bytes, size_t length)
{
    if (send(run->other, bytes, length, MSG_NOSIGNAL) != (ssize_t)length ||
        recv(run->other, bytes, length, MSG_WAITALL) != (ssize_t)length)
        errx(1, "the other side has ended");
}

static void must(int result)
{
    if (result)
        errx(1, "the plugin returned %d", result);
}

static void plugin_open(const struct run *run)
{
    char handle[HANDLE_SIZE] = {0};
    void *listener = NULL;
    const char *error = host_load(&host, NEWEST_VERSION);
    if (error)
        errx(1, "%s", error);
    must(host_init(&host));
    if (!run->sends)
        must(host_listen(&host, 0, handle, &listener));
    swap_with_other(run, handle, sizeof handle);
    for (; !comm; usleep(100))
        must(run->sends ? host_connect(&host, 0, handle, &comm, NULL)
                        : host_accept(&host, listener, &comm, NULL));
    if (listener)
        must(host_close_listener(&host, listener));
    must(host_register(&host, comm, run->buffer, STEPS * run->size, POINTER_HOST, &memory));
}

static bool plugin_post(const struct run *run, size_t slot, size_t size)
{
    void *data = slot_data(run, slot);
    must(run->sends ? host_send(&host, comm, data, size, 0, memory, &requests[slot])
                    : host_receive(&host, comm, 1, &data, &size, &(int){0}, &memory, &requests[slot]));
    return requests[slot];
}

static long plugin_test(size_t slot)
{
    int done, size;
    must(host_test(&host, requests[slot], &done, &size));
    return done ? size : -1;
}

static const struct carrier plugin = {plugin_open, plugin_post, plugin_test};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Each message starts with its number, and an empty one is the last. */
static void send_for(const struct carrier *carrier, const struct run *run, double seconds)
{
    double end = now() + seconds;
    bool ending = false;
    for (size_t posted = 0, done = 0; !ending || done < posted;) {
        if (!ending && posted < done + STEPS) {
            size_t size = posted % 64 == 0 && now() > end ? 0 : run->size;
            memcpy(slot_data(run, posted), &posted, sizeof posted);
            if (carrier->post(run, posted % STEPS, size)) {
                ending = !size;
                posted++;
                continue;
            }
        }
        done += done < posted && carrier->test(done % STEPS) >= 0;
    }
}

/* Returns bytes per second, from the end of the warm-up. */
static double receive_all(const struct carrier *carrier, const struct run *run, double warm_up)
{
    double start = 0;
    size_t first = 0;
    for (size_t posted = 0, done = 0;;) {
        while (posted < done + STEPS && carrier->post(run, posted % STEPS, run->size))
            posted++;
        long size = done < posted ? carrier->test(done % STEPS) : -1;
        if (size < 0)
            continue;
        if (!size)
            return first ? (double)((done - first - 1) * run->size) / (now() - start) : 0;
        if ((size_t)size != run->size ||
            (run->buffers == STEPS && memcmp(slot_data(run, done), &done, sizeof done) != 0))
            errx(1, "message %zu is wrong", done);
        if (!done || (!first && now() > start + warm_up)) {
            first = done;
            start = now();
        }
        done++;
    }
}

static void pin(const char *cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET((size_t)strtoul(cpu, NULL, 10), &set);
    if (sched_setaffinity(0, sizeof set, &set))
        err(2, "cannot run on CPU %s", cpu);
}

static const struct carrier *carrier_named(const char *name)
{
#ifdef HAVE_LIBFABRIC
    if (strcmp(name, "libfabric") == 0)
        return &libfabric;
#endif
    return strcmp(name, "plugin") == 0 ? &plugin : NULL;
}

int main(int argc, char **argv)
{
    const struct carrier *carrier = argc == 5 || argc == 7 ? carrier_named(argv[1]) : NULL;
    size_t size = carrier ? strtoul(argv[2], NULL, 10) : 0;
    size_t buffers = carrier ? strtoul(argv[3], NULL, 10) : 0;
    double seconds = carrier ? strtod(argv[4], NULL) : 0;
    int sockets[2], status;
    if (size < sizeof size || size > 1 << 27 || (buffers != 1 && buffers != STEPS) ||
        !(seconds > 0 && seconds < 3600))
        errx(2, "usage: nccl plugin|libfabric BYTES 1|8 SECONDS [CPU CPU], with 8 bytes to 128 MiB");
    setenv("XFER_DEVICES", "lo", 1);
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) ? -1 : fork();
    struct run run = {.sends = !child,
                      .size = size,
                      .buffers = buffers,
                      .buffer = aligned_alloc(4096, (STEPS * size + 4095) & ~4095UL)};
    if (child < 0 || !run.buffer)
        err(1, "cannot start");
    run.other = sockets[run.sends];
    close(sockets[!run.sends]);
    if (run.sends)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm((unsigned)seconds + SLACK_SECONDS);
    if (argc == 7)
        pin(argv[5 + run.sends]);
    memset(run.buffer, 1, STEPS * size);
    carrier->open(&run);
    swap_with_other(&run, &(char){0}, 1);
    if (run.sends)
        send_for(carrier, &run, seconds * (1 + WARM_UP_SHARE));
    else
        printf("%.3f\n", receive_all(carrier, &run, seconds * WARM_UP_SHARE) / 1e9);
    fflush(stdout);
    swap_with_other(&run, &(char){0}, 1);
    _exit(child && (waitpid(child, &status, 0) != child || status));
}

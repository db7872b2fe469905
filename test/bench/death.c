/* How long after kill(2) a peer's request ends, over loopback. That includes the time that the kernel takes
 * to tear the process down. Exits 1 if the median misses its bar.
 *
 *     death shm|ucx|ofi|tcp... */
#include "rig.h"
#include <errno.h>
#include <signal.h>

#define VICTIMS 21
#define BAR_MS 15

static _Noreturn void be_victim(const char *provider, int addresses)
{
    unsigned char address[XFER_ADDRESS_SIZE];
    const pid_t pid = getpid();
    xfer_peer *peer;
    require(read(addresses, address, sizeof address) == sizeof address, "reading the address");
    check(xfer_connect_address(open_agent(provider, 0), address, sizeof address, TIMEOUT_MS, &peer));
    check(xfer_send(peer, 0, &pid, sizeof pid, NULL, NULL));
    sleep(TIMEOUT_MS / 1000);
    give_up("waiting to be killed");
}

static double time_a_death(xfer_agent *agent)
{
    xfer_request *receive;
    xfer_result result = {.size = sizeof result};
    pid_t pid = 0;
    check(xfer_recv(agent, NULL, 0, XFER_EXACT_TAG, &pid, sizeof pid, NULL, &receive));
    check(xfer_wait(receive, TIMEOUT_MS, &result));
    check(xfer_recv(agent, result.peer, 1, XFER_EXACT_TAG, NULL, 0, NULL, &receive));
    require(xfer_wait(receive, 50, NULL) == -EINPROGRESS, "an idle peer");
    double start = now();
    require(pid > 0 && kill(pid, SIGKILL) == 0, "kill");
    require(xfer_wait(receive, TIMEOUT_MS, NULL) == -ECONNRESET, "the end of the receive");
    double milliseconds = (now() - start) * 1e3;
    end_child(pid);
    return milliseconds;
}

static void measure(const char *provider)
{
    unsigned char address[XFER_ADDRESS_SIZE];
    double samples[VICTIMS];
    int ends[2];
    require(pipe(ends) == 0, "pipe");
    /* All at once, since UCX does not work in the child of a process that uses it. */
    for (int i = 0; i < VICTIMS; i++)
        if (start_child() == 0)
            be_victim(provider, ends[0]);
    xfer_agent *agent = open_agent(provider, 0);
    check(xfer_agent_address(agent, address));
    for (int i = 0; i < VICTIMS; i++) {
        require(write(ends[1], address, sizeof address) == sizeof address, "writing the address");
        samples[i] = time_a_death(agent);
    }
    report(provider, "from a peer's kill to the end of its request", median(samples, VICTIMS), BAR_MS, "ms");
    check(xfer_agent_close(agent, XFER_FORCE | XFER_ABORT, TIMEOUT_MS));
}

int main(int argc, char **argv)
{
    bool held = true;
    require(argc > 1, "naming a provider");
    for (int i = 1; i < argc; i++)
        held &= holds(measure, argv[i]);
    return !held;
}

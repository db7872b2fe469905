/* A hub with 1,000 peers. They live in other processes, which sleep while the hub's work is timed. */
#include "growth.h"
#include <poll.h>
#include <sys/socket.h>

#define PEERS 1000
#define CROWD 100 /* agents in one process */
#define ROUNDS 9

enum order { CONNECT, SEND, RECEIVE };

struct hub {
    xfer_agent *agent;
    uint32_t peer_count;
    int crowds[PEERS / CROWD];
    xfer_peer *peers[PEERS];
};

struct errand {
    enum order order;
    char address[XFER_ADDRESS_SIZE];
};

static void obey(const struct errand *errand, xfer_agent *agent, xfer_peer **peer)
{
    xfer_request *request;
    if (errand->order == CONNECT)
        check(xfer_connect_address(agent, errand->address, XFER_ADDRESS_SIZE, TIMEOUT_MS, peer));
    if (errand->order == RECEIVE)
        check(xfer_recv(agent, *peer, 0, XFER_EXACT_TAG, NULL, 0, NULL, &request));
    else
        check(xfer_send(*peer, 0, NULL, 0, NULL, &request));
    check(xfer_wait(request, TIMEOUT_MS, NULL));
}

static int start_crowd(const char *provider)
{
    xfer_agent *agents[CROWD];
    xfer_peer *peers[CROWD] = {0};
    struct errand errand;
    int fds[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds) == 0, "socketpair");
    if (start_child()) {
        close(fds[1]);
        require(read(fds[0], &errand, 1) == 1, "starting the peers");
        return fds[0];
    }
    for (int i = 0; i < CROWD; i++)
        agents[i] = open_agent(provider, XFER_MANUAL);
    while (write(fds[1], "", 1) == 1 && read(fds[1], &errand, sizeof errand) == sizeof errand)
        for (int i = 0; i < CROWD; i++)
            obey(&errand, agents[i], &peers[i]);
    _exit(0);
}

/* The hub makes no progress while the peers send, so that all the work of receiving falls in the timed
 * part. */
static void command(const struct hub *hub, enum order order)
{
    struct errand errand = {.order = order};
    check(xfer_agent_address(hub->agent, errand.address));
    for (const int *crowd = hub->crowds; crowd < hub->crowds + hub->peer_count / CROWD; crowd++) {
        require(write(*crowd, &errand, sizeof errand) == sizeof errand, "write");
        while (order != SEND && poll(&(struct pollfd){*crowd, POLLIN, 0}, 1, 0) == 0)
            check(xfer_progress(hub->agent, 1));
        require(read(*crowd, &(char){0}, 1) == 1, "a process of peers");
    }
}

static double connect_all(struct hub *hub)
{
    double start = now();
    command(hub, CONNECT);
    for (uint32_t i = 0; i < hub->peer_count; i++) {
        xfer_result result = {.size = sizeof result};
        xfer_request *request;
        check(xfer_recv(hub->agent, NULL, 0, XFER_EXACT_TAG, NULL, 0, NULL, &request));
        check(xfer_wait(request, TIMEOUT_MS, &result));
        hub->peers[i] = result.peer;
    }
    return (now() - start) / hub->peer_count;
}

static double answer_all(const struct hub *hub)
{
    static xfer_request *requests[PEERS];
    command(hub, SEND);
    double start = now();
    for (uint32_t i = 0; i < hub->peer_count; i++)
        check(xfer_recv(hub->agent, hub->peers[i], 0, XFER_EXACT_TAG, NULL, 0, NULL, &requests[i]));
    for (uint32_t i = 0; i < hub->peer_count; i++) {
        check(xfer_wait(requests[i], TIMEOUT_MS, NULL));
        check(xfer_send(hub->peers[i], 0, NULL, 0, NULL, &requests[i]));
    }
    for (uint32_t i = 0; i < hub->peer_count; i++)
        check(xfer_wait(requests[i], TIMEOUT_MS, NULL));
    double seconds = now() - start;
    command(hub, RECEIVE);
    return seconds / hub->peer_count;
}

/* Returns the time for a poll, not divided by the number of peers, since silent peers should cost nothing. */
static double poll_in_silence(const struct hub *hub)
{
    enum { PASSES = 10000 };
    for (double settled = now() + 0.02; now() < settled;)
        check(xfer_progress(hub->agent, 0));
    double start = now();
    for (int i = 0; i < PASSES; i++)
        check(xfer_progress(hub->agent, 0));
    return (now() - start) / PASSES;
}

void measure_peers(const char *provider)
{
    static struct hub hubs[SIZES];
    struct costs connecting, answering, polling;
    for (enum size size = 0; size < SIZES; size++) {
        hubs[size].peer_count = items_at(size, PEERS);
        for (uint32_t i = 0; i < hubs[size].peer_count / CROWD; i++)
            hubs[size].crowds[i] = start_crowd(provider);
    }
    for (enum size size = 0; size < SIZES; size++) {
        hubs[size].agent = open_agent(provider, XFER_MANUAL);
        double once = connect_all(&hubs[size]);
        for (int i = 0; i < SAMPLES; i++)
            connecting.of[size][i] = once;
    }
    for (int i = 0; i < SAMPLES; i++)
        for (enum size size = 0; size < SIZES; size++) {
            double rounds[ROUNDS];
            for (int round = 0; round < ROUNDS; round++)
                rounds[round] = answer_all(&hubs[size]);
            answering.of[size][i] = median(rounds, ROUNDS);
            polling.of[size][i] = poll_in_silence(&hubs[size]);
        }
    report_growth(provider, "1,000 peers, connected (one sample)", &connecting);
    report_growth(provider, "1,000 peers, each answered", &answering);
    report_growth(provider, "1,000 silent peers, a whole progress call", &polling);
}

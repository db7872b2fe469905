/* An owner registers buffers and goes to sleep. Four requesters read them at once, by raw address. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xfer.h>

enum { REQUESTERS = 4, BUFFERS = 3, LENGTH = 1 << 20, TIMEOUT = 20000 };

struct invitation {
    char agent[XFER_ADDRESS_SIZE];
    uint64_t buffers[BUFFERS];
};

static const xfer_config config = {sizeof config, .devices = "lo"};
static unsigned char owned[BUFFERS][LENGTH], copies[BUFFERS][LENGTH], expected[BUFFERS][LENGTH];

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", xfer_error());
        exit(1);
    }
}

static int requester(int from_owner)
{
    struct invitation invitation;
    xfer_agent *agent;
    xfer_peer *owner;
    xfer_region *mine, *theirs;
    xfer_entry entries[BUFFERS];
    xfer_request *request;
    if (read(from_owner, &invitation, sizeof invitation) != sizeof invitation)
        return 1;
    check(xfer_agent_open(&config, &agent));
    check(xfer_register(agent, copies, sizeof copies, NULL, &mine));
    check(xfer_connect_address(agent, invitation.agent, sizeof invitation.agent, TIMEOUT, &owner));
    check(xfer_region_find(owner, NULL, TIMEOUT, &theirs)); /* in which an offset is a raw address */
    for (uint64_t i = 0; i < BUFFERS; i++)
        entries[i] = (xfer_entry){mine, i * LENGTH, theirs, invitation.buffers[i], LENGTH};
    check(xfer_batch(XFER_READ, entries, BUFFERS, NULL, &request));
    check(xfer_wait(request, TIMEOUT, NULL));
    check(xfer_agent_close(agent, XFER_FORCE, TIMEOUT));
    return memcmp(copies, expected, sizeof copies) != 0;
}

static int owner(int to_requesters)
{
    xfer_access by_address = {sizeof by_address, .flags = XFER_READ | XFER_BY_ADDRESS};
    struct invitation invitation;
    xfer_agent *agent;
    xfer_region *region;
    int status, satisfied = 0;
    memcpy(owned, expected, sizeof owned);
    check(xfer_agent_open(&config, &agent));
    check(xfer_agent_address(agent, invitation.agent));
    for (int i = 0; i < BUFFERS; i++) {
        check(xfer_register(agent, owned[i], LENGTH, &by_address, &region));
        invitation.buffers[i] = (uintptr_t)owned[i];
        printf("buffer %d is at %#" PRIx64 "\n", i, invitation.buffers[i]);
    }
    for (int i = 0; i < REQUESTERS; i++)
        if (write(to_requesters, &invitation, sizeof invitation) < 0)
            return 1;

    while (wait(&status) > 0) /* the agent's thread serves the reads */
        satisfied += status == 0;
    printf("%d of %d requesters read the right data\n", satisfied, REQUESTERS);
    check(xfer_agent_close(agent, XFER_FORCE, TIMEOUT));
    return satisfied != REQUESTERS;
}

int main(void)
{
    int pipes[2];
    if (pipe(pipes))
        return 1;
    for (int i = 0; i < BUFFERS * LENGTH; i++)
        expected[i / LENGTH][i % LENGTH] = 1 + i % 251;
    for (int i = 0; i < REQUESTERS; i++)
        if (fork() == 0)
            return close(pipes[1]) || requester(pipes[0]);
    return owner(pipes[1]);
}

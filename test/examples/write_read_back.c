/* Two agents in one process. One writes into the other's memory and reads it back at an offset, with a
 * status for each entry. With XFER_DIRECTORY=etcd://host:port they meet by name. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xfer.h>

enum { LENGTH = 4096000, ENTRIES = 10, PIECE = LENGTH / ENTRIES, REMOTE_OFFSET = 4096, TIMEOUT = 20000 };

static unsigned char local[2 * LENGTH], remote[REMOTE_OFFSET + LENGTH];

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", xfer_error());
        exit(1);
    }
}

/* Returns how many entries did not succeed. */
static int transfer(unsigned direction, xfer_region *mine, uint64_t offset, xfer_region *theirs)
{
    int statuses[ENTRIES], failures = 0;
    xfer_options options = {sizeof options, .statuses = statuses};
    xfer_result result = {.size = sizeof result};
    xfer_entry entries[ENTRIES];
    xfer_request *request;
    for (uint64_t i = 0; i < ENTRIES; i++) {
        entries[i] = (xfer_entry){mine, offset + i * PIECE, theirs, REMOTE_OFFSET + i * PIECE, PIECE};
        statuses[i] = -EINPROGRESS;
    }
    check(xfer_batch(direction, entries, ENTRIES, &options, &request));
    check(xfer_wait(request, TIMEOUT, &result));
    for (int i = 0; i < ENTRIES; i++)
        failures += statuses[i] != 0;
    printf("%s %lu bytes in %lu us, method %s; %d entries failed\n",
           direction == XFER_READ ? "read" : "wrote", (unsigned long)result.length,
           (unsigned long)result.nanoseconds / 1000, result.method, failures);
    return failures;
}

int main(void)
{
    const char *directory = getenv("XFER_DIRECTORY");
    char name[32], address[XFER_ADDRESS_SIZE];
    xfer_access published = {sizeof published, .name = "buffer"};
    xfer_agent *initiator, *target;
    xfer_region *mine, *offered, *theirs;
    xfer_peer *peer;
    snprintf(name, sizeof name, "target-%d", getpid());
    check(xfer_agent_open(&(xfer_config){sizeof(xfer_config), .name = name, .devices = "lo"}, &target));
    check(xfer_register(target, remote, sizeof remote, &published, &offered));

    check(xfer_agent_open(&(xfer_config){sizeof(xfer_config), .devices = "lo"}, &initiator));
    check(xfer_register(initiator, local, sizeof local, NULL, &mine));
    if (directory && *directory) {
        check(xfer_connect(initiator, name, TIMEOUT, &peer));
        printf("found %s in %s\n", name, directory);
    } else {
        check(xfer_agent_address(target, address));
        check(xfer_connect_address(initiator, address, sizeof address, TIMEOUT, &peer));
    }
    check(xfer_region_find(peer, "buffer", TIMEOUT, &theirs));

    for (int i = 0; i < LENGTH; i++)
        local[i] = 1 + i % 251;
    int failures = transfer(XFER_WRITE, mine, 0, theirs);
    failures += transfer(XFER_READ, mine, LENGTH, theirs);
    check(xfer_agent_close(initiator, XFER_FORCE, TIMEOUT));
    check(xfer_agent_close(target, XFER_FORCE, TIMEOUT));
    return failures || memcmp(local, remote + REMOTE_OFFSET, LENGTH) != 0 ||
           memcmp(local, local + LENGTH, LENGTH) != 0;
}

/* Two agents in one process. One writes into the other's memory and reads it back at an offset, with a
 * status for each entry. With XFER_DIRECTORY=etcd://host:port they meet by name. With the argument
 * "cuda" or "rocm", both regions are on a GPU. */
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

/* Registers the array, or allocates as much on the GPU. */
static xfer_region *make_region(xfer_agent *agent, xfer_access access, unsigned char *array, uint64_t length,
                                void **memory)
{
    xfer_region *region;
    *memory = array;
    if (access.memory != XFER_MEMORY_HOST)
        check(xfer_allocate(agent, length, &access, memory, &region));
    else
        check(xfer_register(agent, array, length, &access, &region));
    return region;
}

/* A message goes between any two kinds of memory. */
static void copy(xfer_peer *peer, xfer_agent *target, void *to, const void *from, uint64_t length)
{
    xfer_request *send, *receive;
    if (to == from)
        return;
    check(xfer_recv(target, NULL, 0, 0, to, length, NULL, &receive));
    check(xfer_send(peer, 0, from, length, NULL, &send));
    check(xfer_wait(receive, TIMEOUT, NULL));
    check(xfer_wait(send, TIMEOUT, NULL));
}

int main(int argc, char **argv)
{
    const char *kind = argc > 1 ? argv[1] : "host";
    xfer_memory memory = strcmp(kind, "cuda") == 0   ? XFER_MEMORY_CUDA
                         : strcmp(kind, "rocm") == 0 ? XFER_MEMORY_ROCM
                                                     : XFER_MEMORY_HOST;
    const char *directory = getenv("XFER_DIRECTORY");
    char name[32], address[XFER_ADDRESS_SIZE];
    xfer_access unnamed = {sizeof unnamed, .memory = memory},
                published = {sizeof published, .memory = memory, .name = "buffer"};
    xfer_agent *initiator, *target;
    xfer_region *theirs;
    void *near, *far;
    xfer_peer *peer;
    snprintf(name, sizeof name, "target-%d", getpid());
    check(xfer_agent_open(&(xfer_config){sizeof(xfer_config), .name = name, .devices = "lo"}, &target));
    make_region(target, published, remote, sizeof remote, &far);

    check(xfer_agent_open(&(xfer_config){sizeof(xfer_config), .devices = "lo"}, &initiator));
    xfer_region *mine = make_region(initiator, unnamed, local, sizeof local, &near);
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
    copy(peer, target, near, local, LENGTH);
    int failures = transfer(XFER_WRITE, mine, 0, theirs);
    failures += transfer(XFER_READ, mine, LENGTH, theirs);
    copy(peer, target, local + LENGTH, (char *)near + LENGTH, LENGTH);
    copy(peer, target, remote, far, sizeof remote);
    check(xfer_agent_close(initiator, XFER_FORCE, TIMEOUT));
    check(xfer_agent_close(target, XFER_FORCE, TIMEOUT));
    return failures || memcmp(local, remote + REMOTE_OFFSET, LENGTH) != 0 ||
           memcmp(local, local + LENGTH, LENGTH) != 0;
}

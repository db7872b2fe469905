/* A target describes two buffers in a notice. An initiator reads both, with a notice that it is done.
 * Then each closes all that it opened. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xfer.h>

enum { TAG_DESCRIPTORS, TAG_DONE, LENGTH = 100000, TIMEOUT = 20000 };

static unsigned char buffers[2][LENGTH], expected[2][LENGTH];

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", xfer_error());
        exit(1);
    }
}

static xfer_result receive_notice(xfer_agent *agent, xfer_peer *peer, uint64_t tag)
{
    xfer_options any_length = {sizeof any_length, .flags = XFER_ANY_LENGTH};
    xfer_result notice = {.size = sizeof notice};
    xfer_request *request;
    check(xfer_recv(agent, peer, tag, XFER_EXACT_TAG, NULL, 0, &any_length, &request));
    check(xfer_wait(request, TIMEOUT, &notice));
    return notice;
}

static int offer(xfer_agent *agent, xfer_peer *peer, xfer_table *mine)
{
    void *descriptors;
    size_t length;
    xfer_request *request;
    memcpy(buffers, expected, sizeof buffers);
    check(xfer_table_export(mine, &descriptors, &length));
    check(xfer_send(peer, TAG_DESCRIPTORS, descriptors, length, NULL, &request));
    check(xfer_wait(request, TIMEOUT, NULL));
    free(descriptors);

    xfer_result notice = receive_notice(agent, peer, TAG_DONE);
    int wrong = notice.length != 6 || memcmp(notice.data, "pulled", 6) != 0;
    free(notice.data);
    return wrong;
}

static int pull(xfer_agent *agent, xfer_peer *peer, xfer_table *mine)
{
    xfer_options done = {sizeof done, .notice = "pulled", .notice_length = 6, .notice_tag = TAG_DONE};
    xfer_result result = receive_notice(agent, peer, TAG_DESCRIPTORS);
    xfer_table *theirs;
    xfer_request *request;
    check(xfer_table_import(peer, result.data, result.length, &theirs));
    free(result.data);

    check(xfer_table_batch(XFER_READ, mine, NULL, theirs, NULL, 2, &done, &request));
    check(xfer_wait(request, TIMEOUT, &result));
    check(xfer_table_close(theirs));
    printf("pulled %lu bytes, method %s\n", (unsigned long)result.length, result.method);
    return memcmp(buffers, expected, sizeof buffers) != 0;
}

int main(void)
{
    xfer_config config = {sizeof config, .devices = "lo"};
    xfer_span spans[2] = {{.length = LENGTH}, {.length = LENGTH}};
    xfer_agent *agent;
    xfer_table *table;
    xfer_peer *peer;
    char address[XFER_ADDRESS_SIZE];
    int pipes[2], status = 0;
    pid_t initiator = pipe(pipes) ? -1 : fork();
    if (initiator < 0)
        return 1;
    close(pipes[initiator ? 0 : 1]);
    for (int i = 0; i < 2 * LENGTH; i++)
        expected[i / LENGTH][i % LENGTH] = 1 + i % 251;

    check(xfer_agent_open(&config, &agent));
    for (int i = 0; i < 2; i++)
        check(xfer_register(agent, buffers[i], LENGTH, NULL, &spans[i].region));
    check(xfer_table_create(spans, 2, &table));
    if (initiator == 0) {
        check(xfer_connect_address(agent, address, read(pipes[0], address, sizeof address), TIMEOUT, &peer));
    } else {
        check(xfer_agent_address(agent, address));
        check(write(pipes[1], address, sizeof address) < 0 ? -1 : 0);
        check(xfer_peer_find(agent, NULL, TIMEOUT, &peer));
    }
    int wrong = initiator == 0 ? pull(agent, peer, table) : offer(agent, peer, table);

    check(xfer_table_close(table));
    check(xfer_peer_close(peer, 0, TIMEOUT));
    for (int i = 0; i < 2; i++)
        check(xfer_region_close(spans[i].region, TIMEOUT));
    check(xfer_agent_close(agent, 0, TIMEOUT)); /* refused if anything were still open */
    return wrong || (initiator && wait(&status) < 0) || status;
}

/* One process writes into another's memory, and tells it so with a notice. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xfer.h>

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", xfer_error());
        exit(1);
    }
}

int main(void)
{
    char text[32] = "", address[XFER_ADDRESS_SIZE], notice[4];
    int pipes[2], status = 0;
    pid_t writer = pipe(pipes) ? -1 : fork();
    xfer_agent *agent;
    xfer_region *mine, *theirs;
    xfer_request *request;
    xfer_peer *peer;
    if (writer < 0)
        return 1;
    close(pipes[writer ? 0 : 1]);
    check(xfer_agent_open(NULL, &agent));
    check(
        xfer_register(agent, text, sizeof text, &(xfer_access){sizeof(xfer_access), .name = "text"}, &mine));

    if (writer == 0) {
        xfer_options with_notice = {sizeof with_notice, .notice = "done", .notice_length = 4};
        strcpy(text, "hello, xfer");
        check(xfer_connect_address(agent, address, read(pipes[0], address, sizeof address), 5000, &peer));
        check(xfer_region_find(peer, "text", 5000, &theirs));
        check(xfer_put(mine, 0, theirs, 0, sizeof text, &with_notice, &request));
    } else {
        check(xfer_agent_address(agent, address));
        check(write(pipes[1], address, sizeof address) < 0 ? -1 : 0);
        check(xfer_recv(agent, NULL, 0, 0, notice, sizeof notice, NULL, &request));
    }
    check(xfer_wait(request, 5000, NULL));
    check(xfer_agent_close(agent, XFER_FORCE, 5000));
    if (writer && waitpid(writer, &status, 0) == writer)
        puts(text);
    return status || strcmp(text, "hello, xfer") != 0;
}

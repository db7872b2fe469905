/* A server with two listeners holds 200 clients at once. It echoes their active messages from a handler,
 * echoes their tagged messages in the opposite order, and learns from a callback that they have left. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xfer.h>

enum { PROCESSES = 4, AGENTS = 50, CLIENTS = PROCESSES * AGENTS, TIMEOUT = 60000 };
enum { TAG_FIRST = 1, TAG_SECOND, TAG_ACTIVE, ACTIVE_CHANNEL = 1 };

static char addresses[2][64];
static xfer_listener *listeners[2];
static xfer_peer *clients[CLIENTS];
static int connected, through[2], ended, closed_well;

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "%s\n", xfer_error());
        exit(1);
    }
}

static void send_number(xfer_peer *peer, uint32_t channel, uint64_t tag, int number)
{
    xfer_options options = {sizeof options, .channel = channel};
    xfer_request *request;
    check(xfer_send(peer, tag, &number, sizeof number, &options, &request));
    check(xfer_wait(request, TIMEOUT, NULL));
}

static int receive_number(xfer_agent *agent, xfer_peer *peer, uint64_t tag, uint64_t mask)
{
    xfer_request *request;
    int number;
    check(xfer_recv(agent, peer, tag, mask, &number, sizeof number, NULL, &request));
    check(xfer_wait(request, TIMEOUT, NULL));
    return number;
}

static int run_clients(int from_server, int first_id)
{
    xfer_config config = {sizeof config, .devices = "lo"};
    xfer_agent *agents[AGENTS];
    xfer_peer *servers[AGENTS];
    int wrong = 0;
    if (read(from_server, addresses, sizeof addresses) != sizeof addresses)
        return 1;
    for (int i = 0, id = first_id; i < AGENTS; i++, id++) {
        check(xfer_agent_open(&config, &agents[i]));
        check(xfer_connect(agents[i], addresses[i % 2], TIMEOUT, &servers[i]));
        send_number(servers[i], ACTIVE_CHANNEL, TAG_ACTIVE, id);
        wrong |= receive_number(agents[i], servers[i], TAG_ACTIVE, XFER_EXACT_TAG) != id;
        send_number(servers[i], 0, TAG_FIRST, 1000 + id);
        send_number(servers[i], 0, TAG_SECOND, 2000 + id);
    }
    for (int i = 0, id = first_id; i < AGENTS; i++, id++) {
        wrong |= receive_number(agents[i], servers[i], 0, 0) != 2000 + id; /* any tag: in the order sent */
        wrong |= receive_number(agents[i], servers[i], 0, 0) != 1000 + id;
        check(xfer_peer_close(servers[i], 0, TIMEOUT));
        check(xfer_agent_close(agents[i], 0, TIMEOUT));
    }
    return wrong;
}

static void on_active_message(void *context, const xfer_result *message)
{
    xfer_request *request;
    (void)context;
    check(xfer_send(message->peer, message->tag, message->data, message->length, NULL, &request));
    check(xfer_wait(request, TIMEOUT, NULL)); /* the data lasts only for this call */
}

static void on_event(void *context, const xfer_event *event)
{
    (void)context;
    if (event->type == XFER_EVENT_CONNECTED && connected < CLIENTS) {
        clients[connected++] = event->peer;
        for (int i = 0; i < 2; i++)
            through[i] += event->listener == listeners[i];
    } else if (event->type == XFER_EVENT_CLOSED) {
        ended++;
        closed_well += event->status == 0;
    }
}

static int run_server(int to_clients)
{
    /* With no progress thread, callbacks run inside this thread's calls and the counters need no lock. */
    xfer_config config = {sizeof config, .flags = XFER_MANUAL, .devices = "lo", .on_event = on_event};
    xfer_agent *agent;
    check(xfer_agent_open(&config, &agent));
    check(xfer_set_handler(agent, ACTIVE_CHANNEL, on_active_message, NULL));
    for (int i = 0; i < 2; i++) {
        check(xfer_listen(agent, "127.0.0.1:0", &listeners[i]));
        snprintf(addresses[i], sizeof addresses[i], "%s", xfer_listener_address(listeners[i]));
    }
    for (int i = 0; i < PROCESSES; i++)
        if (write(to_clients, addresses, sizeof addresses) < 0)
            return 1;

    while (connected < CLIENTS)
        check(xfer_progress(agent, TIMEOUT));
    for (int i = 0; i < CLIENTS; i++)
        for (int tag = TAG_SECOND; tag >= TAG_FIRST; tag--)
            send_number(clients[i], 0, tag, receive_number(agent, clients[i], tag, XFER_EXACT_TAG));
    while (ended < CLIENTS)
        check(xfer_progress(agent, TIMEOUT));
    check(xfer_agent_close(agent, XFER_FORCE, TIMEOUT));
    printf("%d and %d clients came through the listeners; %d closed gracefully\n", through[0], through[1],
           closed_well);
    return through[0] != CLIENTS / 2 || through[1] != CLIENTS / 2 || closed_well != CLIENTS;
}

int main(void)
{
    struct rlimit files; /* the usual 1024 are too few */
    int pipes[2], status;
    if (getrlimit(RLIMIT_NOFILE, &files) || pipe(pipes) ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}))
        return 1;
    for (int i = 0; i < PROCESSES; i++)
        if (fork() == 0)
            return close(pipes[1]) || run_clients(pipes[0], i * AGENTS);
    alarm(120);
    int wrong = run_server(pipes[1]);
    while (wait(&status) > 0)
        wrong |= status != 0;
    return wrong;
}

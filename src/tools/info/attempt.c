/* One attempt, as a client of xfer_perf that asks only for a pool to put to and get from. */
#include "check.h"
#include "tools/perf/protocol.h"
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

/* Several packets of the largest size, which a path with too small an MTU loses. */
#define LENGTH ((size_t)1 << 20)
#define CLOSE_MS 500

struct client {
    struct attempt *attempt;
    struct timespec began;
    int timeout_ms;
    xfer_agent *agent;
    xfer_peer *peer;
    xfer_request *request;
};

static int time_left(const struct client *client)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long spent = (now.tv_sec - client->began.tv_sec) * 1000 + (now.tv_nsec - client->began.tv_nsec) / 1000000;
    return spent < client->timeout_ms ? client->timeout_ms - (int)spent : 0;
}

static int fail_with(struct client *client, int status, const char *error)
{
    snprintf(client->attempt->error, sizeof client->attempt->error, "%s", error);
    return status;
}

/* Takes what the post of client->request returned. */
static int await(struct client *client, int status)
{
    xfer_result result = {.size = sizeof result};
    if (!status)
        status = xfer_wait(client->request, time_left(client), &result);
    if (!status && client->attempt->stage >= STAGE_PUT)
        snprintf(client->attempt->method, sizeof client->attempt->method, "%s", result.method);
    return status == -EINPROGRESS ? fail_with(client, -ETIMEDOUT, "no answer came in time") : status;
}

static int connect_to(struct client *client, const char *address)
{
    struct attempt *attempt = client->attempt;
    xfer_peer_info info = {.size = sizeof info};
    /* xfer must give up on a blocked path before the attempt ends, since only then does it say why. */
    const xfer_config config = {sizeof config, .peer_timeout_ms = client->timeout_ms / 3 + 1,
                                .providers = *attempt->provider ? attempt->provider : NULL,
                                .devices = *attempt->devices ? attempt->devices : NULL};
    int status = xfer_agent_open(&config, &client->agent);
    if (status)
        return status;
    attempt->stage = STAGE_CONNECT;
    if ((status = xfer_connect(client->agent, address, time_left(client), &client->peer)) ||
        (status = xfer_peer_query(client->peer, &info)))
        return status;
    snprintf(attempt->provider, sizeof attempt->provider, "%s", info.provider);
    snprintf(attempt->devices, sizeof attempt->devices, "%s", info.devices ? info.devices : "");
    return 0;
}

static int ask_for_pool(struct client *client, xfer_region **pool)
{
    static const struct plan plan = {PLAN_VERSION,       TEST_PUT,           MEMORY_USER,    .count = 1,
                                     .min_size = LENGTH, .max_size = LENGTH, .pool = LENGTH, .one_cpu = true};
    static const xfer_options exact = {sizeof exact, .flags = XFER_EXACT_LENGTH};
    static struct reply reply;
    client->attempt->stage = STAGE_MESSAGES;
    int status =
        await(client, xfer_send(client->peer, TAG_CONTROL, &plan, sizeof plan, NULL, &client->request));
    if (status || (status = await(client, xfer_recv(client->agent, client->peer, TAG_CONTROL, XFER_EXACT_TAG,
                                                    &reply, sizeof reply, &exact, &client->request))))
        return status;
    reply.failure[CAUSE_SIZE - 1] = '\0';
    return *reply.failure ? fail_with(client, -EREMOTEIO, reply.failure)
                          : xfer_region_import(client->peer, reply.pool_key, sizeof reply.pool_key, pool);
}

static int put_and_get(struct client *client, xfer_region *pool)
{
    static uint32_t words[2][LENGTH / sizeof(uint32_t)];
    xfer_region *local;
    for (uint32_t i = 0; i < LENGTH / sizeof i; i++)
        words[0][i] = ~i;
    client->attempt->stage = STAGE_PUT;
    int status = xfer_register(client->agent, words, sizeof words, NULL, &local);
    if (status || (status = await(client, xfer_put(local, 0, pool, 0, LENGTH, NULL, &client->request))))
        return status;
    client->attempt->stage = STAGE_GET;
    if ((status = await(client, xfer_get(local, LENGTH, pool, 0, LENGTH, NULL, &client->request))))
        return status;
    return memcmp(words[0], words[1], LENGTH) != 0 ? fail_with(client, -EILSEQ, "the data came back altered")
                                                   : 0;
}

void attempt_run(const struct target *target, struct attempt *attempt)
{
    static const struct command end = {.what = COMMAND_END};
    struct client client = {attempt, .timeout_ms = target->timeout_ms};
    xfer_region *pool = NULL;
    clock_gettime(CLOCK_MONOTONIC, &client.began);
    int status = connect_to(&client, target->address);
    if (status || (status = ask_for_pool(&client, &pool)) || (status = put_and_get(&client, pool))) {
        attempt->status = *attempt->error ? status : fail_with(&client, status, xfer_error());
    } else {
        attempt->stage = STAGE_DONE;
        xfer_send(client.peer, TAG_CONTROL, &end, sizeof end, NULL, NULL);
    }
    if (client.agent)
        xfer_agent_close(client.agent, XFER_FORCE | (status ? XFER_ABORT : 0),
                         status ? CLOSE_MS : CLOSE_MS + time_left(&client));
}

/* Exchanging the members' addresses through a port on rank 0. Each member uses a temporary agent for this, so
 * that the team's own agent starts with no connection and no listener. */
#include "base/clock.h"
#include "base/sized.h"
#include "team/launch.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

/* Rank 0 answers with every member's entry, or on failure with an error message and its status as immediate
 * data. */
enum { TAG_MEMBER, TAG_ANSWER };

#define CLOSE_MS 1000
#define REDIAL_PAUSE (20 * MILLISECOND)

void agent_discard(xfer_agent *agent, unsigned flags, int timeout_ms)
{
    char reason[ERROR_MAX];
    snprintf(reason, sizeof reason, "%s", xfer_error());
    xfer_agent_close(agent, XFER_FORCE | flags, timeout_ms);
    error_set("%s", reason);
}

/* Waits for the request. At the deadline it cancels it, so that its buffer is free, and returns
 * -ETIMEDOUT. */
static int finish(xfer_request *request, uint64_t deadline, xfer_result *result)
{
    int status = xfer_wait(request, clock_timeout_ms(deadline), result);
    if (status != -EINPROGRESS)
        return status;
    xfer_cancel(request);
    status = xfer_wait(request, XFER_FOREVER, result);
    return status == -ECANCELED ? fail(-ETIMEDOUT, "no answer came in time") : status;
}

static int fail_missing(const struct member_info *all, int ranks, int arrived)
{
    int first = 0;
    while (all[first].version)
        first++;
    return fail(-ETIMEDOUT, "only %d of %d members came in time; rank %d is the first that did not", arrived,
                ranks, first);
}

static int admit(const struct member_info *member, const xfer_result *result, struct member_info *all)
{
    if (result->sent_length != sizeof *member || member->version != TEAM_VERSION)
        return fail(-EPROTO, "a member has another release of xfer");
    if (member->ranks != all->ranks || member->rank < 0 || member->rank >= all->ranks)
        return fail(-EINVAL, "rank 0 is in a team of %d, but rank %d of %d came to it", all->ranks,
                    member->rank, member->ranks);
    if (all[member->rank].version)
        return fail(-EINVAL, "two members take themselves for rank %d", member->rank);
    all[member->rank] = *member;
    return 0;
}

/* Receives the other members' entries. `callers` gets the peers to answer, in order of arrival. */
static int collect(xfer_agent *agent, struct member_info *all, xfer_peer **callers, uint64_t deadline)
{
    for (int arrived = 1; arrived < all->ranks; arrived++) {
        xfer_result result = {.size = sizeof result};
        xfer_request *request;
        struct member_info member;
        int status =
            xfer_recv(agent, NULL, TAG_MEMBER, XFER_EXACT_TAG, &member, sizeof member, NULL, &request);
        if (!status)
            status = finish(request, deadline, &result);
        *callers++ = result.peer;
        if (status == -ETIMEDOUT)
            return fail_missing(all, all->ranks, arrived);
        if ((status && status != -EMSGSIZE) || (status = admit(&member, &result, all)))
            return status;
    }
    return 0;
}

/* A caller that cannot be answered has died or given up, which the first collective will show. */
static void answer(xfer_peer **callers, int status, const void *data, size_t length, uint64_t deadline)
{
    xfer_options options = {sizeof options, .immediate = (uint64_t)-status};
    for (; *callers; callers++) {
        xfer_request *request;
        if (xfer_send(*callers, TAG_ANSWER, data, length, &options, &request) == 0)
            finish(request, deadline, NULL);
    }
}

static int exchange_as_root(xfer_agent *agent, const struct launch *launch, const struct member_info *mine,
                            struct member_info *all, uint64_t deadline)
{
    xfer_listener *listener;
    char reason[ERROR_MAX] = "";
    int status = xfer_listen(agent, launch->listen_at, &listener);
    if (status)
        return fail(status, "rank 0 cannot listen at %s: %s", launch->listen_at, xfer_error());
    xfer_peer **callers = calloc((size_t)launch->ranks, sizeof *callers);
    if (!callers)
        return fail_memory();
    *all = *mine;
    status = collect(agent, all, callers, deadline);
    snprintf(reason, sizeof reason, "%s", xfer_error());
    /* Close before answering, or a member that goes on to open another team could reach this listener
     * again. */
    xfer_listener_close(listener);
    deadline = MAX(deadline, clock_deadline(CLOSE_MS));
    if (status)
        answer(callers, status, reason, sizeof reason, deadline);
    else
        answer(callers, 0, all, (size_t)launch->ranks * sizeof *all, deadline);
    free(callers);
    return status ? fail(status, "%s", reason) : 0;
}

/* Retries, because a listener drops callers when too many come at once, and a new host's name may not resolve
 * yet. */
static int dial(xfer_agent *agent, const char *root, uint64_t deadline, xfer_peer **peer)
{
    const struct timespec pause = clock_timespec(REDIAL_PAUSE);
    for (;;) {
        int status = xfer_connect(agent, root, clock_timeout_ms(deadline), peer);
        bool may_pass = status == -ECONNREFUSED || status == -ECONNRESET || status == -EHOSTUNREACH ||
                        status == -ETIMEDOUT;
        if (!may_pass || clock_now() + 2 * REDIAL_PAUSE >= deadline)
            return status;
        nanosleep(&pause, NULL);
    }
}

static int exchange_with_root(xfer_agent *agent, const struct launch *launch, const struct member_info *mine,
                              struct member_info *all, uint64_t deadline)
{
    xfer_options any_length = {sizeof any_length, .flags = XFER_ANY_LENGTH};
    xfer_result result = {.size = sizeof result};
    xfer_request *request;
    xfer_peer *root;
    int status = dial(agent, launch->root, deadline, &root);
    if (status || (status = xfer_send(root, TAG_MEMBER, mine, sizeof *mine, NULL, NULL)) ||
        (status = xfer_recv(agent, root, TAG_ANSWER, XFER_EXACT_TAG, NULL, 0, &any_length, &request)) ||
        (status = finish(request, deadline, &result)))
        return fail(status, "rank %d cannot meet the team at %s: %s", launch->rank, launch->root,
                    xfer_error());
    if (result.immediate)
        status = fail(abort_status(&result), "%.*s", (int)MIN(result.length, ERROR_MAX), (char *)result.data);
    else if (result.length != (size_t)launch->ranks * sizeof *all)
        status = fail(-EPROTO, "what listens at %s is not rank 0 of this team", launch->root);
    for (int rank = 0; !status && rank < launch->ranks; rank++)
        all[rank] = ((struct member_info *)result.data)[rank];
    free(result.data);
    return status;
}

int bootstrap_exchange(const struct launch *launch, const struct member_info *mine, struct member_info *all,
                       uint64_t deadline)
{
    xfer_config config;
    xfer_agent *agent;
    int status = sized_read(&config, sizeof config, launch->config.agent_config, "xfer_config");
    if (status)
        return status;
    config.size = sizeof config;
    config.flags = XFER_SINGLE_THREAD;
    config.name = NULL;
    config.directory = "none";
    config.on_event = NULL;
    if ((status = xfer_agent_open(&config, &agent)))
        return status;
    status = (launch->rank ? exchange_with_root : exchange_as_root)(agent, launch, mine, all, deadline);
    agent_discard(agent, 0, CLOSE_MS);
    return status;
}

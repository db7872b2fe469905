/* The two-sided tests: lat, bw and am. */
#include "pattern.h"
#include "workload.h"
#include <stdlib.h>
#include <string.h>

#define REPLY_SIZE 8

enum role { RECEIVE, SEND };

/* Posts `count` messages and waits for them all. They use the pool's first `slots` buffers in turn. */
static int move(struct session *session, enum role role, uint64_t length, uint32_t count, uint64_t slots,
                struct probe *probe)
{
    xfer_request **requests = session->requests;
    uint32_t posted = 0, ended = 0;
    int status = 0;
    for (uint64_t slot = 0; posted < count; posted++) {
        char *data = session->pool + slot * length;
        status = checked(
            role == SEND ? xfer_send(session->peer, TAG_DATA, data, length, &session->post, &requests[posted])
                         : xfer_recv(session->agent, session->peer, TAG_DATA, XFER_EXACT_TAG, data, length,
                                     &session->post, &requests[posted]));
        if (status)
            break;
        slot = slot + 1 == slots ? 0 : slot + 1;
    }
    if (probe)
        probe->posted_at = now();
    for (; status == 0 && ended < posted; ended++)
        status = session_wait(session, requests[ended], probe && ended == 0 ? &probe->result : NULL);
    while (ended < posted)
        xfer_release(requests[ended++]);
    return status;
}

static uint64_t reply_size(const struct session *session)
{
    if (session->plan.test == TEST_LAT)
        return session->size;
    return session->plan.pool < REPLY_SIZE ? session->plan.pool : REPLY_SIZE;
}

static int start_tagged(struct session *session)
{
    session->requests = calloc(session->plan.count, sizeof(xfer_request *));
    return session->requests ? 0 : fail("out of memory");
}

/* Pages that were never written all map one page of zeros, which would always be in the cache. */
static int touch_buffer(struct session *session)
{
    pattern_fill(session->image, session->size, 0);
    return session_store(session, session->size);
}

static int drive_tagged(struct session *session, struct probe *probe)
{
    if (move(session, SEND, session->size, session->plan.count, 1, probe))
        return -1;
    return move(session, RECEIVE, reply_size(session), 1, 1, NULL);
}

static int serve_tagged(struct session *session)
{
    if (move(session, RECEIVE, session->size, session->plan.count, 1, NULL))
        return -1;
    return move(session, SEND, reply_size(session), 1, 1, NULL);
}

/* The offset in the pattern for a verified message, chosen so that it differs from what the pool held
 * before. */
static uint64_t checked_origin(const struct session *session, bool from_driver)
{
    return (2 * session->size + from_driver) * 8;
}

static void check_message(struct session *session, const void *data, uint64_t index)
{
    uint64_t size = session->size;
    uint64_t right = pattern_span(data, size, checked_origin(session, !session->drives) + index * size);
    if (right < size)
        session_note_mismatch(session, "message", index, right);
}

/* The timed rounds share one buffer, which would hide a lost or swapped message. This round uses many. */
static int verify_window(struct session *session, enum role role)
{
    uint64_t size = session->size, fit = session->plan.pool / size;
    uint64_t slots = fit < session->plan.count ? fit : session->plan.count;
    if (role == SEND)
        pattern_fill(session->image, slots * size, checked_origin(session, session->drives));
    else
        memset(session->image, BLANK, slots * size);
    if (session_store(session, slots * size) || move(session, role, size, session->plan.count, slots, NULL) ||
        session_load(session, slots * size))
        return -1;
    for (uint64_t i = 0; role == RECEIVE && i < slots; i++)
        check_message(session, session->image + i * size, i);
    return 0;
}

static int verify_one_way(struct session *session)
{
    return verify_window(session, session->drives ? SEND : RECEIVE);
}

static int verify_both_ways(struct session *session)
{
    return verify_one_way(session) ? -1 : verify_window(session, session->drives ? RECEIVE : SEND);
}

const struct workload round_trips = {
    2, start_tagged, touch_buffer, drive_tagged, serve_tagged, verify_both_ways};
const struct workload windows = {1, start_tagged, touch_buffer, drive_tagged, serve_tagged, verify_one_way};

static void check_placed_message(struct session *session)
{
    if (session_load(session, session->size))
        session_note_mismatch(session, "unreadable message", 0, 0);
    check_message(session, session->image, 0);
}

static void on_active_message(void *context, const xfer_result *result)
{
    struct session *session = context;
    /* A payload fails only with its peer, which the waiting loop reports. */
    if (result->status || result->peer != session->peer)
        return;
    if (session->checks_arrivals && result->length != session->size)
        session_note_mismatch(session, "message", 0,
                              result->length < session->size ? result->length : session->size);
    else if (session->checks_arrivals && result->data == session->pool)
        check_placed_message(session);
    else if (session->checks_arrivals)
        check_message(session, result->data, 0);
    session->arrived++;
}

static void *place_in_pool(void *context, const xfer_result *message)
{
    struct session *session = context;
    return message->length <= session->plan.pool ? session->pool : NULL;
}

static int start_active(struct session *session)
{
    uint32_t senders = session->drives ? session->plan.server_memory : session->plan.memory;
    xfer_memory memory = kind_of(senders);
    if (checked(xfer_set_allocator(session->agent, memory, place_in_pool, session)))
        return -1;
    return checked(xfer_set_handler(session->agent, ACTIVE_CHANNEL, on_active_message, session));
}

static int send_active(struct session *session, struct probe *probe)
{
    xfer_options options = session->post;
    xfer_request *request;
    options.channel = ACTIVE_CHANNEL;
    if (checked(xfer_send(session->peer, TAG_DATA, session->pool, session->size, &options, &request)))
        return -1;
    return await_posted(session, request, probe);
}

/* With no receive posted, nothing fails if the peer dies. So a long wait also checks the peer's state. */
static int await_active(struct session *session)
{
    struct watchdog watchdog = {0};
    session->awaited++;
    while (session->arrived < session->awaited) {
        xfer_peer_info peer = {.size = sizeof peer};
        if (checked(xfer_progress(session->agent, session->plan.one_cpu ? 1 : 0)) ||
            session_keep_waiting(session, &watchdog))
            return -1;
        if (watchdog.deadline != 0 && xfer_peer_query(session->peer, &peer) == 0 && peer.status)
            return fail("the other side has gone: %s", strerror(-peer.status));
    }
    return 0;
}

static int drive_active(struct session *session, struct probe *probe)
{
    return send_active(session, probe) ? -1 : await_active(session);
}

static int serve_active(struct session *session)
{
    return await_active(session) ? -1 : send_active(session, NULL);
}

/* A handler runs whenever its message comes, so the sender waits to hear that it will be checked. */
static int verify_active_message(struct session *session, enum role role)
{
    if (role == SEND) {
        pattern_fill(session->image, session->size, checked_origin(session, session->drives));
        return session_store(session, session->size) || session_receive(session, NULL, 0)
                   ? -1
                   : send_active(session, NULL);
    }
    memset(session->image, BLANK, session->size);
    if (session_store(session, session->size))
        return -1;
    session->checks_arrivals = true;
    int status = session_send(session, NULL, 0) ? -1 : await_active(session);
    session->checks_arrivals = false;
    return status;
}

static int verify_active(struct session *session)
{
    if (verify_active_message(session, session->drives ? SEND : RECEIVE))
        return -1;
    return verify_active_message(session, session->drives ? RECEIVE : SEND);
}

const struct workload active_messages = {
    2, start_active, touch_buffer, drive_active, serve_active, verify_active};

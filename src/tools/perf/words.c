/* The tests that update one word of the other side's memory: atomic and signal. */
#include "pattern.h"
#include "workload.h"
#include <errno.h>
#include <string.h>

/* The other side's pool starts with the word. */
static int clear_word(struct session *session)
{
    session->awaited = 0;
    memset(session->pool, 0, session->size);
    return 0;
}

static int add_one(struct session *session, struct probe *probe)
{
    xfer_request *request;
    if (checked(xfer_atomic(session->remote, 0, session->size == 4 ? XFER_UINT32 : XFER_UINT64, XFER_SUM, 1,
                            0, NULL, &request)))
        return -1;
    session->awaited++;
    return await_posted(session, request, probe);
}

static int verify_count(struct session *session)
{
    struct probe last = {.result.size = sizeof last.result};
    uint64_t added = session->size == sizeof(uint32_t) ? (uint32_t)session->awaited : session->awaited;
    if (!session->drives)
        return 0;
    if (add_one(session, &last))
        return -1;
    if (last.result.previous != added)
        session_note_mismatch(session, "word", 0,
                              (unsigned)__builtin_ctzll(last.result.previous ^ added) / 8);
    return 0;
}

const struct workload fetch_adds = {1, NULL, clear_word, add_one, NULL, verify_count};

/* The word is apart from the pool, which may be full, or on a GPU. */
static int meet_for_signals(struct session *session)
{
    xfer_region_info pool = {.size = sizeof pool}, word = {.size = sizeof word};
    void *address;
    if (checked(xfer_allocate(session->agent, sizeof(uint64_t), NULL, &address, &session->word)) ||
        checked(xfer_region_query(session->local, &pool)) || checked(xfer_region_query(session->word, &word)))
        return -1;
    unsigned char *mine = session->swapped[0], *theirs = session->swapped[1];
    memcpy(mine, pool.key, XFER_REGION_KEY_SIZE);
    memcpy(mine + XFER_REGION_KEY_SIZE, word.key, XFER_REGION_KEY_SIZE);
    if (session_swap(session, 2 * XFER_REGION_KEY_SIZE) ||
        checked(xfer_region_import(session->peer, theirs, XFER_REGION_KEY_SIZE, &session->remote)))
        return -1;
    return checked(xfer_region_import(session->peer, theirs + XFER_REGION_KEY_SIZE, XFER_REGION_KEY_SIZE,
                                      &session->remote_word));
}

static int resize_signalled(struct session *session)
{
    if (!session->word && meet_for_signals(session))
        return -1;
    pattern_fill(session->image, session->size, 0);
    return session_store(session, session->size);
}

static int put_signalled(struct session *session, struct probe *probe)
{
    xfer_options options = session->post;
    xfer_request *request;
    options.flags |= XFER_SIGNAL_ADD;
    options.signal = session->remote_word;
    options.signal_value = 1;
    if (checked(xfer_put(session->local, 0, session->remote, 0, session->size, &options, &request)))
        return -1;
    return await_posted(session, request, probe);
}

static int await_signal(struct session *session)
{
    struct watchdog watchdog = {0};
    int status;
    session->awaited++;
    while ((status = xfer_signal_wait(session->word, 0, session->awaited, session->peer,
                                      session_nap_ms(session), NULL)) == -EINPROGRESS)
        if (session_keep_waiting(session, &watchdog))
            return -1;
    return checked(status);
}

static int drive_signalled(struct session *session, struct probe *probe)
{
    return put_signalled(session, probe) ? -1 : await_signal(session);
}

static int serve_signalled(struct session *session)
{
    return await_signal(session) ? -1 : put_signalled(session, NULL);
}

/* The target checks the data as soon as it sees the signal, so it can also catch a signal that overtook its
 * data. */
static int verify_signalled_put(struct session *session, bool from_driver)
{
    uint64_t size = session->size, origin = (2 * size + from_driver) * 8;
    if (session->drives == from_driver) {
        pattern_fill(session->image, size, origin);
        return session_store(session, size) || session_receive(session, NULL, 0)
                   ? -1
                   : put_signalled(session, NULL);
    }
    memset(session->image, BLANK, size);
    if (session_store(session, size) || session_send(session, NULL, 0) || await_signal(session) ||
        session_load(session, size))
        return -1;
    uint64_t right = pattern_span(session->image, size, origin);
    if (right < size)
        session_note_mismatch(session, "put", 0, right);
    return 0;
}

static int verify_signalled(struct session *session)
{
    return verify_signalled_put(session, true) ? -1 : verify_signalled_put(session, false);
}

const struct workload signalled_puts = {
    2, NULL, resize_signalled, drive_signalled, serve_signalled, verify_signalled};

/* Making comms, and sharing a connection between them. */
#include "nccl/rig.h"
#include <string.h>

#define COMMS 40

struct attempt {
    char handle[HANDLE_SIZE];
    void *listener;
    struct end sender, receiver;
};

static bool try_both_ends(struct host *host, struct attempt *attempt)
{
    if (!attempt->receiver.comm)
        assert_ok(host_accept(host, attempt->listener, &attempt->receiver.comm, NULL));
    if (!attempt->sender.comm)
        assert_ok(host_connect(host, 0, attempt->handle, &attempt->sender.comm, NULL));
    return attempt->receiver.comm && attempt->sender.comm;
}

static void connect_to_self(struct host *host, struct attempt *attempts, int count)
{
    for (int i = 0; i < count; i++) {
        attempts[i] = (struct attempt){.sender = {.host = host, .sends = true}, .receiver = {.host = host}};
        assert_ok(host_listen(host, 0, attempts[i].handle, &attempts[i].listener));
    }
    int64_t start = now_ms();
    for (int ready = 0; ready < count; pause_polling(start)) {
        ready = 0;
        for (int i = count - 1; i >= 0; i--)
            ready += try_both_ends(host, &attempts[i]);
    }
    for (int i = 0; i < count; i++)
        assert_ok(host_close_listener(host, attempts[i].listener));
}

TEST_WITHIN(one_thread_holds_both_ends_of_many_comms, 300)
{
    static struct attempt attempts[COMMS];
    EACH_VERSION (version) {
        struct host host = host_open(version);
        void *sends[COMMS], *unused;
        char handle[HANDLE_SIZE];
        assert_ok(host_listen(&host, 0, handle, &unused));
        connect_to_self(&host, attempts, COMMS);
        assert_ok(host_close_listener(&host, unused));
        for (int i = 0; i < COMMS; i++) {
            end_register(&attempts[i].sender, 100);
            end_register(&attempts[i].receiver, 100);
            pattern_fill(attempts[i].sender.buffer, 100, (uint64_t)i, 0);
            sends[i] = post(&attempts[i].sender, 0, 100, 0);
        }
        for (int i = COMMS - 1; i >= 0; i--) {
            void *receive = post(&attempts[i].receiver, 0, 100, 0);
            finish(&attempts[i].sender, sends[i]);
            assert_int_equal(finish(&attempts[i].receiver, receive), 100);
            assert_pattern(attempts[i].receiver.buffer, 100, (uint64_t)i, 0);
            end_close(&attempts[i].sender);
            end_close(&attempts[i].receiver);
        }
        host_close(&host);
    }
}

BOTH_ENDS(communicators_overlap_and_share_one_connection, 100)
{
    struct host second = *end->host;
    struct end more[COMMS];
    move(end, 100, 1);
    int fds = 0;
    assert_ok(host_init(&second));
    for (int i = 0; i < COMMS; i++) {
        more[i] = end_open(&second, 0, end->other, i % 2 == end->sends, 100);
        move(&more[i], 100, (uint64_t)i);
        if (i == 1) /* data has now moved both ways */
            fds = count_fds();
    }
    /* A provider may still have been finishing the first connection. */
    assert_in_range(count_fds(), 0, fds + 4);
    assert_true(host_logged(false, tested_provider()) >= COMMS);
    for (int i = 0; i < COMMS; i++)
        end_close(&more[i]);
    assert_ok(host_finalize(&second));
    move(end, 100, 2);
}

static void listen_once(struct process *parent)
{
    struct host host = host_open(NEWEST_VERSION);
    char handle[HANDLE_SIZE];
    void *listener;
    assert_ok(host_listen(&host, 0, handle, &listener));
    tell(parent, handle, sizeof handle);
    sleep_forever();
}

TEST_WITHIN(connect_never_waits_and_fails_for_a_dead_listener, 300)
{
    struct process *child = child_start(listen_once);
    char handles[NEWEST_VERSION + 1][HANDLE_SIZE], foreign[HANDLE_SIZE] = "another plugin's";
    struct host hosts[NEWEST_VERSION + 1];
    void *comm;
    hear(child, handles[0], HANDLE_SIZE);
    child_freeze(child);
    EACH_VERSION (version) {
        hosts[version] = host_open(version);
        memcpy(handles[version], handles[0], HANDLE_SIZE);
        assert_status(host_connect(&hosts[version], 0, foreign, &comm, NULL), RESULT_USAGE);
        assert_ok(host_connect(&hosts[version], 0, handles[version], &comm, NULL));
        assert_null(comm);
    }
    child_kill(child);
    EACH_VERSION (version) {
        int result;
        assert_soon((result = host_connect(&hosts[version], 0, handles[version], &comm, NULL)) || comm);
        assert_status(result, RESULT_REMOTE);
        host_close(&hosts[version]);
    }
    assert_soon(count_xfer_threads() == 0);
}

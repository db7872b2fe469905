/* Closes, aborts and dead peers. */
#include "nccl/rig.h"
#include <stdio.h>
#include <string.h>

#define STEPS 8

/* The sender leaves before the receiver has tested anything or, with messages, posted anything. It never
 * tests its last send. */
BOTH_ENDS(closing_delivers_what_was_sent, 0)
{
    static char data[STEPS * KIB];
    void *receives[STEPS] = {0};
    buffer_blank(data, sizeof data);
    end_register_host(end, data, sizeof data);
    if (end->sends) {
        pattern_fill(end->buffer, STEPS * KIB, 1, 0);
        barrier(end->other);
        for (size_t i = 0; i < STEPS - 1; i++)
            finish(end, post(end, i * KIB, KIB, 0));
        post(end, (STEPS - 1) * KIB, KIB, 0);
        end_close(end);
        barrier(end->other);
        return;
    }
    for (size_t i = 0; sends_are_writes() && i < STEPS; i++)
        receives[i] = post(end, i * KIB, KIB, 0);
    barrier(end->other);
    barrier(end->other);
    for (size_t i = 0; i < STEPS; i++)
        assert_int_equal(finish(end, sends_are_writes() ? receives[i] : post(end, i * KIB, KIB, 0)), KIB);
    assert_pattern(end->buffer, STEPS * KIB, 1, 0);
}

static void overflow_a_receive(struct end *end, size_t size)
{
    struct end failing = end_open(end->host, 0, end->other, end->sends, size);
    host_forget_log();
    if (end->sends)
        pattern_fill(failing.buffer, size, 1, 0);
    void *request = post(&failing, 0, end->sends ? size : size - 8, 0);
    if (end->sends) {
        outcome(&failing, request, NULL);
    } else {
        assert_status(outcome(&failing, request, NULL), RESULT_USAGE);
        assert_status(outcome(&failing, request, NULL), RESULT_USAGE);
        assert_int_equal(host_logged(true, " sent "), 1);
        assert_blank(failing.buffer + size - 8, 8);
    }
    barrier(end->other);
    end_close(&failing);
}

BOTH_ENDS(a_send_larger_than_its_receive_fails_that_comm_alone, 100)
{
    overflow_a_receive(end, 100);
    overflow_a_receive(end, LONG_MESSAGE);
    move(end, 100, 1);
}

/* Each process aborts a send comm and a receive comm, whose tags keep them from matching. */
BOTH_ENDS(an_abort_fails_the_other_end_and_spares_other_comms, LONG_MESSAGE)
{
    struct end ends[4];
    void *requests[4];
    for (int i = 0; i < 4; i++) {
        bool quits = i % 2 == end->sends, sends = quits == (i < 2);
        ends[i] = end_open(end->host, 0, end->other, sends, LONG_MESSAGE);
        requests[i] = post(&ends[i], 0, LONG_MESSAGE, sends);
    }
    barrier(end->other);
    for (int i = end->sends; i < 4; i += 2)
        end_close(&ends[i]);
    for (int i = !end->sends; i < 4; i += 2) {
        struct end *left = &ends[i];
        int result = outcome(left, requests[i], NULL);
        /* A send may be discarded without an error, but not for ever. */
        for (int64_t start = now_ms(); !result && left->sends; pause_polling(start))
            if (!(result = host_send(left->host, left->comm, left->buffer, 8, 1, left->memory, &requests[i])))
                result = outcome(left, requests[i], NULL);
        assert_status(result, RESULT_REMOTE);
        end_close(&ends[i]);
    }
    move(end, LONG_MESSAGE, 1);
}

BOTH_ENDS(nothing_lands_in_a_deregistered_buffer, 2 * KIB)
{
    struct end second = end_open(end->host, 0, end->other, end->sends, KIB);
    if (!end->sends) {
        post(&second, 0, KIB, 0);
        assert_ok(host_deregister(end->host, second.comm, second.memory));
    }
    barrier(end->other);
    if (end->sends) {
        pattern_fill(second.buffer, KIB, 1, 0);
        /* With XFER_RMA=native, host memory is written through a bounce buffer. */
        bool direct = sends_are_writes() && (nic_reaches_gpu() || strcmp(tested_rma(), "native") != 0);
        assert_status(outcome(&second, post(&second, 0, KIB, 0), NULL), direct ? RESULT_REMOTE : 0);
    }
    move(end, KIB, 2);
    if (!end->sends) {
        assert_blank(second.buffer, KIB);
        second.buffer = NULL;
    }
    end_close(&second);
}

/* Each order of closing leaves more unreceived than a peer may hold, after which every send would wait. */
BOTH_ENDS(unreceived_messages_do_not_slow_other_comms, 0)
{
    static char data[8 * KIB];
    if (sends_are_writes()) /* which wait for their receives, and so leave nothing */
        return;
    end_register_host(end, data, sizeof data);
    for (int round = 0; round < 4; round++) {
        struct end second = end_open(end->host, 0, end->other, end->sends, 0);
        end_register_host(&second, data, sizeof data);
        for (int i = 0; end->sends && i < 256; i++)
            post(&second, 0, sizeof data, 0);
        barrier(end->other);
        if (round % 2 == end->sends)
            end_close(&second);
        move(end, 8, 1);
        barrier(end->other);
        end_close(&second);
    }
    int64_t start = now_ms();
    for (bool eager = false; !eager; pause_polling(start)) {
        if (!end->sends) {
            eager = hear_number(end->other);
            finish(end, post(end, 0, sizeof data, 0));
            continue;
        }
        void *request = post(end, 0, sizeof data, 0);
        sleep_ms(2);
        tell_number(end->other, eager = is_done(end, request, NULL));
        if (!eager)
            finish(end, request);
    }
}

static void post_steps(struct end *end, void **requests)
{
    for (size_t i = 0; i < STEPS; i++)
        requests[i] = post(end, 0, LONG_MESSAGE, 0);
}

/* A comm each way for each version, all of which have moved data. */
static void open_all(struct host *hosts, struct end (*ends)[2], struct process *other, bool first_sends)
{
    EACH_VERSION (version) {
        hosts[version] = host_open(version);
        for (int i = 0; i < 2; i++) {
            ends[version][i] =
                end_open(&hosts[version], 0, other, i ? !first_sends : first_sends, LONG_MESSAGE);
            move(&ends[version][i], LONG_MESSAGE, 1);
        }
    }
    barrier(other);
}

static void be_victim(struct process *parent)
{
    struct host hosts[NEWEST_VERSION + 1];
    struct end ends[NEWEST_VERSION + 1][2];
    open_all(hosts, ends, parent, true);
    sleep_forever();
}

static void close_all(struct host *hosts, struct end (*ends)[2])
{
    EACH_VERSION (version) {
        end_close(&ends[version][0]);
        end_close(&ends[version][1]);
        host_close(&hosts[version]);
    }
    assert_soon(count_xfer_threads() == 0);
}

TEST_WITHIN(a_dead_peer_is_a_remote_error_that_names_it, 300)
{
    struct host hosts[NEWEST_VERSION + 1];
    struct end ends[NEWEST_VERSION + 1][2];
    void *requests[NEWEST_VERSION + 1][2][STEPS];
    struct process *victim = child_start(be_victim);
    char name[32];
    snprintf(name, sizeof name, "-%d-", victim->pid);
    open_all(hosts, ends, victim, false);
    EACH_VERSION (version)
        for (int i = 0; i < 2; i++)
            post_steps(&ends[version][i], requests[version][i]);
    child_kill(victim);
    int64_t death = now_ms();
    EACH_VERSION (version) {
        for (int i = 0; i < 2; i++) {
            host_forget_log();
            assert_status(outcome(&ends[version][i], requests[version][i][0], NULL), RESULT_REMOTE);
            assert_true(host_logged(true, name));
        }
    }
    printf("    all had failed %d ms after the kill\n", (int)(now_ms() - death));
    close_all(hosts, ends);
}

/* The peer is stopped, so a close that waited for it would never end. */
static void abort_with_requests_outstanding(void)
{
    struct host hosts[NEWEST_VERSION + 1];
    struct end ends[NEWEST_VERSION + 1][2];
    void *requests[STEPS];
    struct process *victim = child_start(be_victim);
    open_all(hosts, ends, victim, false);
    child_freeze(victim);
    EACH_VERSION (version)
        for (int i = 0; i < 2; i++)
            post_steps(&ends[version][i], requests);
    int64_t start = now_ms();
    close_all(hosts, ends);
    printf("    all had closed after %d ms\n", (int)(now_ms() - start));
    child_kill(victim);
}

/* The first round is for what a provider keeps for the life of the process. */
TEST_WITHIN(an_abort_closes_at_once_and_leaks_nothing, 300)
{
    abort_with_requests_outstanding();
    int fds = count_fds();
    abort_with_requests_outstanding();
    assert_int_equal(count_fds(), fds);
}

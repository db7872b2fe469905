/* Dials, the choice of a path, and the end of a session. */
#include "unit/control_rig.h"

#include "module/loader.h"
#include <dlfcn.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static void assert_rung(const struct side *side)
{
    for (size_t i = 0; i < 2; i++) {
        eventfd_t rings;
        assert_ok(eventfd_read(side->config.doorbell_fds[i], &rings));
        assert_int_equal(rings, i + 1);
    }
}

static void assert_linked(const struct side *a, const struct side *b, const char *provider)
{
    const struct side *sides[] = {a, b};
    for (size_t i = 0; i < 2; i++) {
        const struct control_event *ours = &sides[i]->last, *theirs = &sides[!i]->last;
        assert_false(ours->session->shm);
        assert_int_equal(ours->link_count, 1);
        assert_string_equal(ours->links[0].port->provider->module.name, provider);
        assert_int_equal(ours->links[0].local_token, theirs->links[0].remote_token);
        assert_int_equal(ours->links[0].address_length, PROVIDER_ADDRESS_MAX);
        assert_memory_equal(ours->links[0].address, theirs->links[0].port->traits.address,
                            PROVIDER_ADDRESS_MAX);
        assert_contains((const char *)ours->links[0].address, "127.0.0.1");
    }
}

/* It comes first, before any test has loaded a module. */
UNIT(one_host_shares_memory_and_loads_nothing)
{
    struct side *a = SIDE(.name = "a"), *b = SIDE(.name = "b", .unexpected_limit = 1 << 17);
    side_connect(a, b);
    const struct session *of_b = a->last.session, *of_a = b->last.session;
    assert_true(of_b->shm && of_a->shm && of_b->dialed && !of_a->dialed && !of_b->self);
    assert_string_equal(of_b->name, "b");
    assert_string_equal(of_a->name, "a");
    assert_int_equal(of_b->unexpected_limit, 1 << 17);
    assert_int_equal(of_a->incarnation, control_incarnation(a->control));
    assert_int_equal(of_a->pid, getpid());
    assert_int_equal(a->link_inode, b->link_inode);
    assert_rung(a);
    assert_rung(b);
    assert_null(dlopen(MOCK_FOLDER "/xfer-ucx.so", RTLD_NOW | RTLD_NOLOAD));

    side_dial(a, b);
    side_dial(b, a);
    side_expect_nothing(a);
    side_expect_nothing(b);
    side_close(a);
    assert_contains(side_expect(b, CONTROL_GONE, -ECONNRESET)->text, "a closed the connection");
    side_close(b);
}

/* As Python's is, this handler is in a shared library. */
UNIT(what_the_program_does_to_signals_while_a_module_loads_stays)
{
    struct signal_guard guard;
    void (*on_pipe)(int) = signal(SIGPIPE, SIG_DFL);
    signal_guard_enter(&guard);
    signal(SIGUSR1, _exit);
    signal(SIGPIPE, SIG_IGN);
    signal_guard_leave(&guard);
    assert_true(signal(SIGUSR1, SIG_DFL) == _exit);
    assert_true(signal(SIGPIPE, on_pipe) == SIG_IGN);
}

UNIT(a_port_is_opened_once_and_leaves_signals_alone)
{
    static const int taken[] = {SIGHUP, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        signal(taken[i], SIG_DFL);
    struct side *a = SIDE(.providers = "ofi,ucx"), *b = SIDE(), *far = SIDE();
    side_move_away(far);
    side_connect(a, b);
    assert_linked(a, b, "ucx");
    const struct port *port = b->last.links[0].port;
    side_connect(far, b);
    assert_linked(far, b, "ucx");
    assert_ptr_equal(b->last.links[0].port, port);
    assert_int_equal(b->last.session->pid, 0);
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        assert_true(signal(taken[i], SIG_DFL) == SIG_DFL);
    side_close(a);
    side_close(b);
    side_close(far);
}

UNIT(a_module_that_cannot_be_used_says_why)
{
    const struct module *module;
    for (int again = 0; again < 2; again++) {
        assert_status(module_load("old", &module), -ENOEXEC);
        assert_contains(xfer_error(), "another release");
        assert_status(module_load("absent", &module), -ENOENT);
        assert_contains(xfer_error(), "xfer-absent.so");
        assert_ok(module_load("ofi", &module));
    }
}

UNIT(an_agent_dials_itself)
{
    struct side *a = SIDE(), *b = SIDE(.providers = "ofi");
    side_dial(a, a);
    struct session *session = side_expect(a, CONTROL_CONNECTED, 0)->session;
    assert_true(session->self && session->shm);
    assert_rung(a);
    control_hang_up(a->control, session);
    side_expect(a, CONTROL_GONE, -ECONNRESET);
    side_dial(b, b);
    assert_true(side_expect(b, CONTROL_CONNECTED, 0)->session->self);
    assert_linked(b, b, "ofi");
    side_expect_nothing(b);
    side_close(a);
    side_close(b);
}

UNIT(crossed_dials_make_one_session)
{
    for (int kind = 0; kind < 3; kind++) {
        struct side *a = SIDE(.providers = kind == 1 ? "ucx" : NULL), *b = SIDE();
        if (kind == 2)
            side_move_away(a);
        for (int round = 0; round < 60; round++) {
            side_dial(round % 2 ? a : b, round % 2 ? b : a);
            usleep((unsigned)round * 5);
            side_dial(round % 2 ? b : a, round % 2 ? a : b);
            struct session *of_b = side_expect(a, CONTROL_CONNECTED, 0)->session;
            struct session *of_a = side_expect(b, CONTROL_CONNECTED, 0)->session;
            assert_true(of_a->dialed != of_b->dialed);
            control_release(a->control, of_b);
            assert_ptr_equal(side_expect(b, CONTROL_GONE, -ECONNRESET)->session, of_a);
            control_release(b->control, of_a);
        }
        side_expect_nothing(a);
        side_close(a);
        side_close(b);
    }
}

UNIT(a_provider_that_fails_gives_way)
{
    static const char *const cases[][2] = {{"ucx.fail=no luck", "no luck"},
                                           {"ucx.version=2", "its version is"}};
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        struct side *a = SIDE(.providers = "ucx,ofi", .provider_options = cases[i / 2][0]), *b = SIDE();
        side_connect(i % 2 ? a : b, i % 2 ? b : a);
        assert_linked(a, b, "ofi");
        side_expect_log(a, cases[i / 2][1]);
        side_expect_log(b, cases[i / 2][1]);
        side_close(a);
        side_close(b);
    }
}

static void assert_both_told(struct side *a, struct side *b, const char *to_a, const char *to_b)
{
    side_dial(a, b);
    assert_contains(side_expect(a, CONTROL_DIAL_FAILED, -ENOTSUP)->text, to_a);
    assert_int_equal(a->last.incarnation, control_incarnation(b->control));
    assert_contains(side_expect(b, CONTROL_REFUSED, -ENOTSUP)->text, to_b);
    side_close(a);
    side_close(b);
}

UNIT(agents_that_cannot_work_together_are_both_told)
{
    assert_both_told(SIDE(.providers = "shm"), SIDE(.providers = "ucx,ofi"), "shm here and ucx, ofi there",
                     "ucx, ofi here and shm there");
    assert_both_told(SIDE(.rma = "native"), SIDE(.rma = "served"), "native here and served there",
                     "served here and native there");
    assert_both_told(SIDE(.providers = "ucx", .rma = "native"), SIDE(), "which lo lacks", "which lo lacks");
    assert_both_told(SIDE(.providers = "ucx,ofi", .provider_options = "ucx.fail=A"),
                     SIDE(.provider_options = "ofi.fail=B"), "ucx on TCP, here: A; ofi on TCP, there: B",
                     "ucx on TCP, there: A; ofi on TCP, here: B");
    struct side *far = SIDE(.providers = "shm");
    side_move_away(far);
    assert_both_told(far, SIDE(), "shm needs one host", "shm needs one host");
}

UNIT(links_that_never_came_up_are_replaced)
{
    for (int both = 0; both < 2; both++) {
        struct side *a = SIDE(.providers = "ucx,ofi"), *b = SIDE();
        side_connect(a, b);
        control_relink(b->control, b->last.session, "first");
        if (both)
            control_relink(a->control, a->last.session, "first");
        side_expect(a, CONTROL_RELINKED, 0);
        side_expect(b, CONTROL_RELINKED, 0);
        assert_linked(a, b, "ofi");
        control_relink(a->control, a->last.session, "second");
        assert_contains(side_expect(a, CONTROL_GONE, -EHOSTUNREACH)->text, "first; ofi on TCP, here: second");
        assert_contains(side_expect(b, CONTROL_GONE, -EHOSTUNREACH)->text,
                        "first; ofi on TCP, there: second");
        side_close(a);
        side_close(b);
    }
}

UNIT(a_slow_provider_holds_up_nobody_else)
{
    int gate[2];
    char option[32];
    assert_ok(pipe(gate));
    snprintf(option, sizeof option, "ucx.block=%d", gate[0]);
    struct side *slow = SIDE(.provider_options = option), *a = SIDE(.providers = "ucx"), *b = SIDE();
    unsigned char address[XFER_ADDRESS_SIZE];
    assert_ok(control_export(slow->control, address));
    assert_ok(control_dial(a->control, address, NULL, clock_deadline(100)));
    assert_contains(side_expect(a, CONTROL_DIAL_FAILED, -ETIMEDOUT)->text, "in time");
    side_connect(b, slow);

    assert_ok(control_dial(a->control, address, NULL, clock_deadline(2 * GLANCE_MS)));
    assert_ok(control_dial(a->control, address, NULL, NEVER));
    for (int i = 0; i < 4; i++)
        side_expect_nothing(a);
    control_stop_dialing(a->control, control_incarnation(slow->control));
    control_stop(slow->control);
    assert_int_equal(write(gate[1], "", 1), 1);
    side_close(slow);
    side_expect_nothing(a);
    side_close(a);
    side_close(b);
    close(gate[0]);
    close(gate[1]);
}

UNIT(a_hang_up_is_seen_by_the_peer_first)
{
    struct side *a = SIDE(), *b = SIDE();
    side_connect(a, b);
    struct session *old = a->last.session;
    control_hang_up(a->control, old);
    struct session *peers = side_expect(b, CONTROL_GONE, -ECONNRESET)->session;
    side_expect_nothing(a);
    side_connect(a, b);
    control_hang_up(b->control, peers);
    assert_ptr_equal(side_expect(a, CONTROL_GONE, -ECONNRESET)->session, old);
    assert_false(old->exited);
    side_expect_nothing(b);
    side_expect_nothing(a);
    side_close(a);
    side_close(b);
}

UNIT(untaken_events_leaks_nothing)
{
    struct side *a = SIDE(), *b = SIDE();
    side_dial(a, b);
    struct session *session = side_expect(a, CONTROL_CONNECTED, 0)->session;
    side_close(b);
    while (!a->has_control_events)
        usleep(1000);
    control_release(a->control, session);
    assert_null(control_take_event(a->control));
    side_close(a);
}

UNIT(a_dial_does_not_inherit_the_failure_of_the_one_before)
{
    struct side *a = SIDE(.name = "a"), *b = SIDE(.name = "b");
    unsigned char address[XFER_ADDRESS_SIZE];
    assert_ok(control_export(b->control, address));
    assert_ok(control_dial(a->control, address, NULL, clock_now()));
    assert_true(becomes_readable(a->config.wake_fd, PATIENCE_MS));
    side_connect(a, b);
    side_close(a);
    side_close(b);
}

UNIT(a_dead_agent_is_unreachable)
{
    for (int far = 0; far < 2; far++) {
        struct side *a = SIDE(), *b = SIDE();
        if (far)
            side_move_away(b);
        unsigned char address[XFER_ADDRESS_SIZE];
        assert_ok(control_export(b->control, address));
        side_close(b);
        assert_ok(control_dial(a->control, address, NULL, NEVER));
        assert_contains(side_expect(a, CONTROL_DIAL_FAILED, -EHOSTUNREACH)->text, "refused");
        side_close(a);
    }
}

UNIT(only_the_secret_lets_a_dialer_in)
{
    struct side *a = SIDE(), *b = SIDE();
    struct agent_address guess = b->control->local.address;
    guess.secret[0] ^= 1;
    unsigned char address[XFER_ADDRESS_SIZE];
    address_encode(&guess, address);
    assert_ok(control_dial(a->control, address, NULL, patience()));
    side_expect(a, CONTROL_DIAL_FAILED, -EACCES);
    side_expect_log(b, "does not hold this agent's address");
    side_expect_nothing(b);
    side_close(a);
    side_close(b);
}

UNIT(a_stopped_peer_lives_and_a_killed_one_is_seen_unreaped)
{
    int channel[2];
    unsigned char address[XFER_ADDRESS_SIZE];
    assert_ok(pipe(channel));
    pid_t child = fork();
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (control_export(SIDE()->control, address) == 0 && write(channel[1], address, sizeof address) > 0)
            pause();
        _exit(1);
    }
    close(channel[1]);
    assert_int_equal(read(channel[0], address, sizeof address), sizeof address);
    close(channel[0]);
    struct side *a = SIDE(.peer_timeout_ms = 1);
    assert_ok(control_dial(a->control, address, NULL, patience()));
    struct session *session = side_expect(a, CONTROL_CONNECTED, 0)->session;
    assert_int_equal(session->pid, child);
    assert_ok(kill(child, SIGSTOP));
    side_expect_nothing(a);
    assert_false(session->exited);
    assert_ok(kill(child, SIGKILL));
    side_expect(a, CONTROL_GONE, -ECONNRESET);
    while (!session->exited)
        usleep(1000);
    side_expect_nothing(a);
    assert_int_equal(waitpid(child, NULL, 0), child);
    side_close(a);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_host_shares_memory_and_loads_nothing),
        cmocka_unit_test(what_the_program_does_to_signals_while_a_module_loads_stays),
        cmocka_unit_test(a_port_is_opened_once_and_leaves_signals_alone),
        cmocka_unit_test(a_module_that_cannot_be_used_says_why),
        cmocka_unit_test(an_agent_dials_itself),
        cmocka_unit_test(crossed_dials_make_one_session),
        cmocka_unit_test(a_provider_that_fails_gives_way),
        cmocka_unit_test(agents_that_cannot_work_together_are_both_told),
        cmocka_unit_test(links_that_never_came_up_are_replaced),
        cmocka_unit_test(a_slow_provider_holds_up_nobody_else),
        cmocka_unit_test(a_hang_up_is_seen_by_the_peer_first),
        cmocka_unit_test(untaken_events_leaks_nothing),
        cmocka_unit_test(a_dial_does_not_inherit_the_failure_of_the_one_before),
        cmocka_unit_test(a_dead_agent_is_unreachable),
        cmocka_unit_test(only_the_secret_lets_a_dialer_in),
        cmocka_unit_test(a_stopped_peer_lives_and_a_killed_one_is_seen_unreaped),
    };
    return rig_run(tests, COUNT_OF(tests));
}

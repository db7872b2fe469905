/* Two builds with different lists of providers agree by name. This file is built twice, with the lists in
 * providers_a and providers_b. The first build runs the tests, and starts the second as the peer. */
#include "unit/control_rig.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>

static const char *provider_in_use(const struct side *side)
{
    return side->last.links[0].port->provider->module.name;
}

/* Writes its address to stdout. Then it must get links from each of `expected` in turn, and lose the peer. */
static int run_peer(const char *providers, char **expected)
{
    unsigned char address[XFER_ADDRESS_SIZE];
    unit_start();
    struct side *side = SIDE(.providers = providers);
    assert_ok(control_export(side->control, address));
    assert_int_equal(write(STDOUT_FILENO, address, sizeof address), sizeof address);
    for (char **name = expected; *name; name++) {
        side_expect(side, name == expected ? CONTROL_CONNECTED : CONTROL_RELINKED, 0);
        assert_string_equal(provider_in_use(side), *name);
    }
    if (*expected)
        side_expect(side, CONTROL_GONE, -EHOSTUNREACH);
    else
        side_expect(side, CONTROL_REFUSED, -ENOTSUP);
    side_close(side);
    return 0;
}

/* `arguments` are the peer's program, its XFER_PROVIDERS, and the providers that it must end up trying. */
static pid_t dial_peer(struct side *side, char **arguments)
{
    int channel[2];
    pid_t peer;
    posix_spawn_file_actions_t actions;
    unsigned char address[XFER_ADDRESS_SIZE];
    assert_ok(pipe(channel));
    assert_ok(posix_spawn_file_actions_init(&actions));
    assert_ok(posix_spawn_file_actions_adddup2(&actions, channel[1], STDOUT_FILENO));
    assert_ok(posix_spawn(&peer, *arguments, &actions, NULL, arguments, environ));
    posix_spawn_file_actions_destroy(&actions);
    close(channel[1]);
    assert_int_equal(read(channel[0], address, sizeof address), sizeof address);
    close(channel[0]);
    assert_ok(control_dial(side->control, address, NULL, patience()));
    return peer;
}

static void assert_succeeds(pid_t peer)
{
    int status;
    assert_int_equal(waitpid(peer, &status, 0), peer);
    assert_int_equal(status, 0);
}

/* It comes first, before any test has loaded a module. */
UNIT(both_sides_try_the_common_providers_in_one_order)
{
    char *arguments[] = {PEER_PROGRAM, "ofi,ucx,third,only_b", "third", "ucx", "ofi", NULL};
    struct side *side = SIDE(.providers = "ucx,ofi,only_a,Third", .provider_options = "third.version=1");
    pid_t peer = dial_peer(side, arguments);
    struct session *session = side_expect(side, CONTROL_CONNECTED, 0)->session;
    assert_string_equal(provider_in_use(side), "third");
    assert_null(dlopen(MOCK_FOLDER "/xfer-ucx.so", RTLD_NOW | RTLD_NOLOAD));
    for (char **name = arguments + 3; *name; name++) {
        control_relink(side->control, session, "next");
        side_expect(side, CONTROL_RELINKED, 0);
        assert_string_equal(provider_in_use(side), *name);
    }
    control_relink(side->control, session, "last");
    assert_null(strstr(side_expect(side, CONTROL_GONE, -EHOSTUNREACH)->text, "only_"));
    assert_succeeds(peer);
    side_close(side);
}

UNIT(with_none_in_common_the_error_has_the_peers_names)
{
    struct side *side = SIDE(.providers = "ucx,only_a");
    pid_t peer = dial_peer(side, (char *[]){PEER_PROGRAM, "only_b,ofi", NULL});
    assert_contains(side_expect(side, CONTROL_DIAL_FAILED, -ENOTSUP)->text,
                    "ucx, only_a here and only_b, ofi there");
    assert_succeeds(peer);
    side_close(side);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_sides_try_the_common_providers_in_one_order),
        cmocka_unit_test(with_none_in_common_the_error_has_the_peers_names),
    };
    return argc > 1 ? run_peer(argv[1], argv + 2) : rig_run(tests, COUNT_OF(tests));
}

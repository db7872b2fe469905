/* What merely having a GPU driver costs: nothing, for a buffer whose kind is known. */
#include "gpu/scene.h"
#include "support/sanitized.h"
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define STEPS_MAX 1000000

static char buffers[2][64];

static long calls_to_send_and_receive(struct pair pair, unsigned flags)
{
    long calls = gpu_counted("stand_in_calls");
    xfer_request *receive, *send;
    xfer_part parts[] = {{buffers[0], 8}, {buffers[0] + 32, 8}};
    assert_done(post_send(pair.a.peer, 1, buffers[0], 8, OPTIONS(.flags = flags)));
    assert_done(post_recv(pair.b, 1, buffers[1], 8, OPTIONS(.flags = flags)));
    assert_ok(xfer_recvv(pair.b.agent, NULL, 1, 0, &(xfer_part){buffers[1], 16}, 1, OPTIONS(.flags = flags),
                         &receive));
    assert_ok(xfer_sendv(pair.a.peer, 1, parts, 2, OPTIONS(.flags = flags), &send));
    assert_done(receive);
    assert_done(send);
    return gpu_counted("stand_in_calls") - calls;
}

static void assert_try_send(struct pair pair, unsigned flags, int on_shm)
{
    int status = xfer_try_send(pair.a.peer, 1, buffers[0], 8, OPTIONS(.flags = flags));
    assert_status(status, testing_provider("shm") ? on_shm : -EAGAIN);
    if (!status)
        assert_done(post_recv(pair.b, 1, buffers[1], 8, OPTIONS(.flags = XFER_HOST_MEMORY)));
}

TEST(the_driver_is_asked_only_about_a_buffer_that_nobody_vouches_for)
{
    struct pair pair = pair_open(NULL, NULL);
    buffer_new(1); /* which initialises the driver */
    assert_int_not_equal(calls_to_send_and_receive(pair, 0), 0);
    assert_try_send(pair, 0, -EAGAIN);
    assert_int_equal(calls_to_send_and_receive(pair, XFER_HOST_MEMORY), 0);
    assert_try_send(pair, XFER_HOST_MEMORY, 0);

    xfer_region *region =
        region_register(pair.a.agent, buffers[0], sizeof buffers[0], ACCESS(.flags = XFER_LOCAL));
    region_register(pair.b.agent, buffers[1], sizeof buffers[1], NULL);
    assert_int_equal(calls_to_send_and_receive(pair, 0), 0);
    assert_try_send(pair, 0, 0);
    assert_ok(xfer_region_close(region, 0)); /* after which its addresses may become a GPU's */
    assert_try_send(pair, 0, -EAGAIN);
    pair_close(&pair);
}

TEST(an_agent_for_host_memory_asks_nothing_and_refuses_gpu_memory)
{
    const xfer_config *host = CONFIG(.flags = XFER_HOST_MEMORY);
    struct pair pair = pair_open(host, host);
    xfer_region *region;
    assert_status(xfer_register(pair.a.agent, buffer_new(1), 1, ACCESS(.memory = gpu_kind()), &region),
                  -ENOTSUP);
    assert_error_names("XFER_HOST_MEMORY");
    assert_int_equal(calls_to_send_and_receive(pair, 0), 0);
    assert_try_send(pair, 0, 0);
    pair_close(&pair);
}

TEST(the_driver_is_not_asked_about_gpu_memory_inside_a_region)
{
    struct arena arena = arena_open(KIB, NULL);
    xfer_memory memory;
    arena_prepare(&arena, XFER_WRITE);
    long calls = gpu_counted("stand_in_calls");
    xfer_request *send = post_send(arena.pair.a.peer, 1, arena.near + 1, 100, OPTIONS(.flags = XFER_SYNC));
    xfer_request *other = post_recv(arena.pair.b, 2, arena.far + 1, 100, NULL);
    assert_ok(xfer_locate(arena.pair.a.agent, arena.near + 1, 100, &memory));
    assert_int_equal(memory, gpu_kind());
    assert_int_equal(gpu_counted("stand_in_calls"), calls);
    assert_ok(xfer_cancel(other));
    assert_ends(other, -ECANCELED);
    assert_done(post_recv(arena.pair.b, 1, arena.far + 1, 100, NULL));
    assert_done(send);
    assert_pattern(arena.far + 1, 100, NEAR_SEED, 1);
    pair_close(&arena.pair);
}

enum vouching { BY_FLAG, BY_REGION, VOUCHINGS };

/* It stops itself on both sides of one receive and send, which its parent steps through. */
static void send_under_watch(struct process *parent)
{
    unsigned char address[XFER_ADDRESS_SIZE];
    xfer_request *receive, *send;
    xfer_peer *self;
    bool has_driver = hear_number(parent);
    enum vouching vouching = (enum vouching)hear_number(parent);
    const xfer_options *options = OPTIONS(.flags = vouching == BY_FLAG ? XFER_HOST_MEMORY : 0);
    buffer_new(1);
    xfer_agent *agent =
        agent_open(CONFIG(.providers = "shm", .flags = XFER_MANUAL | (has_driver ? 0 : XFER_HOST_MEMORY)));
    assert_ok(xfer_agent_address(agent, address));
    assert_ok(xfer_connect_address(agent, address, sizeof address, PATIENCE_MS, &self));
    if (vouching == BY_REGION)
        region_register(agent, buffers, sizeof buffers, NULL);
    for (int rounds_left = 3; rounds_left--;) {
        if (!rounds_left) {
            assert_return_code(ptrace(PTRACE_TRACEME, 0, NULL, NULL), errno);
            raise(SIGUSR1);
        }
        int status = xfer_recv(agent, self, 1, XFER_EXACT_TAG, buffers[1], 8, options, &receive);
        status |= xfer_send(self, 1, buffers[0], 8, options, &send);
        if (!rounds_left)
            raise(SIGUSR1);
        assert_ok(status);
        assert_done(receive);
        assert_done(send);
    }
    agent_close(agent);
}

static int await_stop(const struct process *child)
{
    int status;
    assert_int_equal(waitpid(child->pid, &status, 0), child->pid);
    assert_true(WIFSTOPPED(status));
    return WSTOPSIG(status);
}

static long count_instructions(bool has_driver, enum vouching vouching)
{
    struct process *child = child_start(send_under_watch);
    long steps = 0;
    tell_number(child, has_driver);
    tell_number(child, vouching);
    assert_int_equal(await_stop(child), SIGUSR1);
    do
        assert_return_code(ptrace(PTRACE_SINGLESTEP, child->pid, NULL, NULL), errno);
    while (await_stop(child) == SIGTRAP && ++steps < STEPS_MAX);
    assert_return_code(ptrace(PTRACE_DETACH, child->pid, NULL, NULL), errno);
    child_finish(child);
    assert_in_range(steps, 100, STEPS_MAX - 1);
    return steps;
}

TEST(a_known_host_message_takes_the_same_instructions_with_a_driver_as_without)
{
    /* A sanitizer's own work varies from run to run. */
    for (enum vouching vouching = 0; vouching < VOUCHINGS && !SANITIZED; vouching++)
        assert_int_equal(count_instructions(true, vouching), count_instructions(false, vouching));
}

/* Requests that are made of others. */
#include "conformance/fixtures.h"

#define PARTS 2

/* Sends a number and waits for its echo, `left` times. */
struct rally {
    struct side side;
    xfer_request *parts[PARTS];
    int left, status;
    uint64_t sent, echo;
};

static int hit(void *state, size_t index, const xfer_result *result)
{
    struct rally *rally = state;
    if (result && result->status && !rally->status) {
        assert_true(index == PARTS || !rally->parts[index]);
        rally->status = result->status;
        for (int i = 0; i < PARTS; i++)
            if (rally->parts[i])
                assert_ok(xfer_cancel(rally->parts[i]));
    }
    if (rally->parts[0] || rally->parts[1])
        return -EINPROGRESS;
    if (rally->status || !rally->left--)
        return rally->status;
    assert_int_equal(rally->echo, rally->sent++);
    rally->parts[0] = post_recv(rally->side, 1, &rally->echo, sizeof rally->echo, NULL);
    rally->parts[1] = post_send(rally->side.peer, 1, &rally->sent, sizeof rally->sent, NULL);
    return -EINPROGRESS;
}

static xfer_request *rally_start(struct rally *rally, const xfer_options *options)
{
    xfer_request *request;
    assert_ok(xfer_compose(rally->side.agent, rally->parts, PARTS, hit, rally, options, &request));
    return request;
}

static void echo(struct side side)
{
    uint64_t number;
    assert_done(post_recv(side, 1, &number, sizeof number, NULL));
    assert_done(post_send(side.peer, 1, &number, sizeof number, NULL));
}

TEST(the_steps_of_a_request_run_with_no_call)
{
    struct pair pair = pair_open(NULL, NULL);
    struct rally rally = {pair.a, .left = 20};
    xfer_request *request = rally_start(&rally, NULL);
    for (int i = 0; i < 20; i++)
        echo(pair.b);
    assert_done(request);
    assert_int_equal(rally.echo, 20);
    pair_close(&pair);
}

TEST(a_step_hears_of_a_cancel_a_deadline_and_a_failed_part)
{
    struct pair pair = pair_open(NULL, NULL);
    struct rally rallies[] = {{pair.a, .left = 1}, {pair.a, .left = 1}, {pair.a, .left = 1}};
    xfer_request *request = rally_start(&rallies[0], NULL);
    assert_pending(request);
    assert_ok(xfer_cancel(request));
    assert_ends(request, -ECANCELED);
    assert_ends(rally_start(&rallies[1], OPTIONS(.deadline_ms = 1)), -ETIMEDOUT);
    request = rally_start(&rallies[2], NULL);
    assert_done(post_send(pair.b.peer, 1, "far too long", 12, NULL));
    assert_ends(request, -EMSGSIZE);
    pair_close(&pair);
}

static int report_first(void *unused, size_t index, const xfer_result *result)
{
    (void)unused;
    (void)index;
    return result ? result->status : -EINPROGRESS;
}

static int go_on(void *unused, size_t index, const xfer_result *result)
{
    (void)unused;
    (void)index;
    (void)result;
    return -EINPROGRESS;
}

static void ignore(void *unused, const xfer_result *result)
{
    (void)unused;
    (void)result;
}

TEST(a_misused_composition_ends_with_an_error)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_agent *agent = pair.a.agent;
    xfer_request *request,
        *parts[] = {post_recv(pair.a, 1, NULL, 0, OPTIONS(.on_end = ignore)),
                    post_recv(pair.b, 1, NULL, 0, NULL), post_recv(pair.a, 1, NULL, 0, NULL)};
    assert_status(xfer_compose(agent, NULL, 1, go_on, NULL, NULL, NULL), -EINVAL);
    assert_status(xfer_compose(agent, parts, 1, NULL, NULL, NULL, NULL), -EINVAL);
    assert_status(xfer_compose(agent, NULL, 0, go_on, NULL, OPTIONS(.cuda_event = agent), NULL), -EINVAL);
    assert_ok(xfer_release(parts[2]));
    for (int i = 0; i < 3; i++) {
        assert_ok(xfer_compose(agent, &parts[i], 1, report_first, NULL, NULL, &request));
        assert_ends(request, i < 2 ? -EINVAL : -EBADF);
    }
    assert_ok(xfer_compose(agent, NULL, 0, go_on, NULL, OPTIONS(.deadline_ms = 1), &request));
    assert_ends(request, -ETIMEDOUT);
    pair_close(&pair);
}

static void keep_status(void *status, const xfer_result *result)
{
    *(int *)status = result->status;
}

TEST(closing_the_agent_ends_a_composed_request)
{
    xfer_agent *agent = agent_open(NULL);
    xfer_request *part = post_recv((struct side){agent, NULL}, 1, NULL, 0, NULL);
    int status = 0;
    assert_ok(
        xfer_compose(agent, &part, 1, go_on, NULL, OPTIONS(.on_end = keep_status, .context = &status), NULL));
    agent_close(agent);
    assert_status(status, -ECANCELED);
}

/* Forming teams from torchrun's variables, from a root's address, and from a callback. */
#include "team/crew.h"
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PORT_DISTANCE 1009
#define FIRST_PORT 17000
#define PORTS 5000
#define TEXT_MAX 256

/* A port that a socket of ours holds, so that no other test is given it. One that does not listen still lets
 * xfer listen there. */
static int hold_port(int *fd)
{
    *fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    for (int port = FIRST_PORT + getpid() % PORTS; port < FIRST_PORT + 2 * PORTS; port++) {
        struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
        if (bind(*fd, (void *)&address, sizeof address) == 0) {
            assert_return_code(setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), errno);
            return port;
        }
    }
    fail_at(HERE, "no port is free");
}

/* "NAME=value;NAME=value", in place of whatever started the tests. */
static void set_variables(struct process *parent)
{
    static const char *const names[] = {
        "RANK",     "WORLD_SIZE",           "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "PMIX_RANK",
        "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "XFER_KEY",         "PMI_FD",      "PMI_RANK",    "PMI_PORT"};
    static char text[TEXT_MAX];
    hear(parent, text, sizeof text);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        unsetenv(names[i]);
    for (char *rest = text, *item; (item = strsep(&rest, ";"));)
        if (*item)
            putenv(item);
}

__attribute__((format(printf, 2, 3))) static struct process *launch(child_main *run, const char *format, ...)
{
    char text[TEXT_MAX] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct process *child = child_start(run);
    tell(child, text, sizeof text);
    return child;
}

static void assert_sum_of_ranks(const struct member *member)
{
    int sum = member->rank;
    assert_ok(xfer_allreduce(member->team, &sum, &sum, 1, XFER_INT32, XFER_SUM, PATIENCE_MS));
    assert_int_equal(sum, member->ranks * (member->ranks - 1) / 2);
}

static void open_two_teams(struct process *parent)
{
    xfer_team *teams[2];
    set_variables(parent);
    for (size_t i = 0; i < COUNT_OF(teams); i++)
        assert_ok(xfer_team_open(NULL, PATIENCE_MS, &teams[i]));
    struct member first = member_of(teams[0], parent), second = member_of(teams[1], parent);
    tell_number(parent, (uint64_t)first.rank);
    tell_number(parent, (uint64_t)first.ranks);
    assert_int_equal(agent_info(first.agent).peers, 0);
    barrier(parent);

    /* The root sends on one team first, and the others receive on the other team first. */
    int values[2] = {0};
    for (int i = 0; i < 2; i++) {
        int which = first.rank ? 1 - i : i;
        values[which] = first.rank ? 0 : 10 + which;
        assert_ok(xfer_broadcast(teams[which], &values[which], sizeof *values, 0, PATIENCE_MS));
    }
    assert_true(values[0] == 10 && values[1] == 11);
    assert_ok(xfer_team_close(first.team, 0, PATIENCE_MS));
    assert_sum_of_ranks(&second);
    assert_ok(xfer_team_close(second.team, 0, PATIENCE_MS));
}

static void run_job(int ranks, const char *variables)
{
    struct crew crew = {.ranks = ranks};
    int fd, port = hold_port(&fd) - PORT_DISTANCE;
    for (int rank = ranks - 1; rank >= 0; rank--)
        crew.members[rank] = launch(open_two_teams, "RANK= %d\r;WORLD_SIZE=%d ;MASTER_PORT=\t%d\r\n;%s", rank,
                                    ranks, port, variables);
    for (int rank = 0; rank < ranks; rank++) {
        assert_int_equal(hear_number(crew.members[rank]), rank);
        assert_int_equal(hear_number(crew.members[rank]), ranks);
    }
    crew_barrier(&crew);
    crew_finish(&crew);
    close(fd);
}

TEST(the_variables_of_torchrun_give_teams_that_do_not_mix)
{
    run_job(1, "MASTER_PORT=");
    run_job(3, "MASTER_ADDR= LocalHost\r;XFER_KEY=secret;PMIX_RANK=0");
    run_job(2, "MASTER_ADDR=[127.0.0.1]");
    run_job(2, "MASTER_ADDR=node1.invalid;LOCAL_WORLD_SIZE=2");
}

static void report_failure(struct process *parent)
{
    char sentence[2 * TEXT_MAX] = "";
    xfer_team *team;
    set_variables(parent);
    const char *timeout = getenv("TIMEOUT");
    int status = xfer_team_open(NULL, timeout ? (int)strtol(timeout, NULL, 10) : PATIENCE_MS, &team);
    snprintf(sentence, sizeof sentence, "%s", xfer_error());
    tell_number(parent, (uint64_t)-status);
    tell(parent, sentence, sizeof sentence);
}

static void assert_fails(struct process *child, int status, const char *cause)
{
    char sentence[2 * TEXT_MAX];
    int given = -(int)hear_number(child);
    hear(child, sentence, sizeof sentence);
    assert_contains(sentence, cause);
    assert_int_equal(given, status);
    child_finish(child);
}

TEST(a_bad_environment_is_named)
{
    static const struct {
        const char *variables;
        int status;
        const char *cause;
    } cases[] = {
        {"RANK=0", -EINVAL, "WORLD_SIZE is not set"},
        {"WORLD_SIZE=2", -EINVAL, "RANK is not set"},
        {"RANK=2;WORLD_SIZE=2", -EINVAL, "RANK is \"2\", not a whole number from 0 to 1"},
        {"RANK=0;WORLD_SIZE=two", -EINVAL, "WORLD_SIZE is \"two\""},
        {"RANK=0;WORLD_SIZE=99999999999999999999", -EINVAL, "WORLD_SIZE is"},
        {"RANK=0;WORLD_SIZE=2;MASTER_PORT=1", -EINVAL, "MASTER_ADDR is not set"},
        {"RANK=0;WORLD_SIZE=2;MASTER_ADDR=localhost:29500", -EINVAL, "no scheme and no port"},
        {"RANK=0;WORLD_SIZE=2;MASTER_ADDR=tcp://localhost", -EINVAL, "no scheme and no port"},
        {"RANK=0;WORLD_SIZE=2;MASTER_ADDR=[::1];MASTER_PORT=65536", -EINVAL, "MASTER_PORT is \"65536\""},
        {"RANK=0;WORLD_SIZE=2;MASTER_ADDR=node1.invalid;MASTER_PORT=29500", -EACCES, "XFER_KEY"},
        {"PMI_SIZE=4", -ENOTSUP, "without PMIx"},
        {"PMI_PORT=localhost:1", -ENOTSUP, "PMI_FD"},
        {"PMI_SIZE=4;PMI_FD=999", -EINVAL, "PMI_RANK is not"},
        {"PMI_SIZE=4;PMI_FD=999;PMI_RANK=4", -EINVAL, "PMI_RANK is \"4\""},
        {"PMI_SIZE=4;PMI_FD=999;PMI_RANK=1", -ECOMM, "not the launcher's socket"},
        {"SLURM_STEP_NUM_TASKS=4", -ENOTSUP, "--mpi=pmix"},
        {"PMIX_RANK=0;XFER_MODULE_PATH=/nonexistent", -ENOENT, "xfer-pmix.so"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(launch(report_failure, "%s", cases[i].variables), cases[i].status, cases[i].cause);
}

static struct process *launch_rank(int rank, int ranks, int port, const char *more)
{
    return launch(report_failure, "RANK=%d;WORLD_SIZE=%d;MASTER_ADDR=127.0.0.1;MASTER_PORT=%d;%s", rank,
                  ranks, port - PORT_DISTANCE, more);
}

TEST(members_that_cannot_form_a_team_all_learn_why)
{
    int fd, port = hold_port(&fd);
    struct process *twins[] = {launch_rank(0, 3, port, ""), launch_rank(1, 3, port, ""),
                               launch_rank(1, 3, port, "")};
    for (size_t i = 0; i < COUNT_OF(twins); i++)
        assert_fails(twins[i], -EINVAL, "two members take themselves for rank 1");

    struct process *root = launch_rank(0, 2, port, ""), *other = launch_rank(1, 3, port, "");
    assert_fails(root, -EINVAL, "rank 1 of 3");
    assert_fails(other, -EINVAL, "team of 2");

    assert_fails(launch_rank(0, 2, port, "TIMEOUT=50"), -ETIMEDOUT, "rank 1 is the first that did not");
    assert_fails(launch_rank(1, 2, port, "TIMEOUT=50"), -ECONNREFUSED,
                 "rank 1 cannot meet the team at 127.0.0.1");
    assert_return_code(listen(fd, 1), errno);
    assert_fails(launch_rank(0, 2, port, ""), -EADDRINUSE, "rank 0 cannot listen at 127.0.0.1");
    close(fd);
}

TEST(a_high_master_port_is_halved)
{
    char root[TEXT_MAX];
    int fd, port = hold_port(&fd);
    snprintf(root, sizeof root, "127.0.0.1:%d:", port);
    assert_fails(launch(report_failure, "RANK=1;WORLD_SIZE=2;MASTER_ADDR=127.0.0.1;MASTER_PORT=%d;TIMEOUT=50",
                        2 * port + 1),
                 -ECONNREFUSED, root);
    close(fd);
}

static void meet_at_root(struct process *parent)
{
    char root[TEXT_MAX];
    xfer_team *team;
    hear(parent, root, sizeof root);
    int rank = (int)hear_number(parent);
    assert_ok(xfer_team_open(SIZED(xfer_team_config, .rank = rank, .ranks = 3, .meet_at = root), XFER_FOREVER,
                             &team));
    struct member member = member_of(team, parent);
    assert_sum_of_ranks(&member);
    assert_ok(xfer_team_close(team, 0, XFER_FOREVER));
}

TEST(a_config_may_name_the_root)
{
    int fd, port = hold_port(&fd);
    for (uint64_t rank = 0; rank < 3; rank++)
        tell_number(launch(meet_at_root, " 127.0.0.1:%d ", port), rank);
    children_finish_all();
    close(fd);
}

static int gather_on_team(void *team, const void *mine, void *all, size_t length)
{
    return xfer_allgather(team, mine, all, length, PATIENCE_MS);
}

static int fail_to_gather(void *context, const void *mine, void *all, size_t length)
{
    (void)context, (void)mine, (void)all, (void)length;
    return 17;
}

static void open_in_wrong_ways(struct member *member)
{
    xfer_team *team;
    xfer_team_config config = {sizeof config, NULL, member->rank, member->ranks, .context = member->team};
    assert_status(xfer_team_open(&config, 0, &team), -EINVAL);
    config.allgather = fail_to_gather;
    assert_status(xfer_team_open(&config, 0, &team), -EIO);
    assert_error_names("17");

    config.allgather = gather_on_team;
    config.rank = 1 - member->rank;
    assert_status(xfer_team_open(&config, 0, &team), -EINVAL);
    assert_error_names("takes itself for rank 1");
    config.rank = member->ranks;
    assert_status(xfer_team_open(&config, 0, &team), -EINVAL);

    config.rank = member->rank;
    config.agent_config = CONFIG(.rma = member->rank ? "sideways" : NULL);
    assert_status(xfer_team_open(&config, 0, &team), member->rank ? -EINVAL : -ECONNRESET);
    assert_error_names(member->rank ? "sideways" : "rank 1 could not open its agent");
}

TEST(a_bad_config_or_callback_is_named)
{
    crew_run(2, open_in_wrong_ways);
}

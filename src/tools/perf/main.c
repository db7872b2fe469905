/* xfer_perf: finds or starts the other side. See xfer_perf(1). */
#include "report.h"
#include "session.h"
#include "sides.h"
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define CLOSE_MS 500
#define USAGE_ERROR (-2)

enum side { DRIVER, SERVER };

/* What a forked server tells its parent, in one write to a pipe. */
struct greeting {
    char address[XFER_ADDRESS_SIZE];
    char failure[CAUSE_SIZE];
};

/* The result is static, and lasts as long as the process. */
static const xfer_config *config_of(const struct options *options)
{
    static xfer_config config;
    config = (xfer_config){
        .size = sizeof config,
        .flags = options->thread_safe ? 0 : XFER_SINGLE_THREAD,
        .providers = options->provider,
        .devices = options->listen || options->connect || options->launched ? NULL : "lo",
    };
    return &config;
}

static int open_agent(const struct options *options, xfer_agent **agent)
{
    return checked(xfer_agent_open(config_of(options), agent));
}

/* Closes the session, which is NULL if it failed to open. */
static int run_session(struct session *session, const struct options *options)
{
    return session ? session_close(session, session->drives ? drive(session, options) : serve(session)) : -1;
}

static int take_side(xfer_agent *agent, xfer_peer *peer, const struct options *options, enum side side)
{
    return run_session(session_open(agent, peer, config_of(options), side == DRIVER, options->timeout),
                       options);
}

static int close_agent(xfer_agent *agent, int status)
{
    if (agent)
        xfer_agent_close(agent, XFER_FORCE | (status ? XFER_ABORT : 0), CLOSE_MS);
    return status;
}

/* Called once the library has its threads, which would otherwise inherit the one CPU. */
static int pin(const struct options *options, enum side side)
{
    int cpu = options->cpus[side];
    cpu_set_t set;
    if (cpu < 0)
        return 0;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    return sched_setaffinity(0, sizeof set, &set) ? fail("cannot run on CPU %d: %s", cpu, strerror(errno))
                                                  : 0;
}

/* An address that xfer cannot parse is a mistake on the command line. */
static int checked_address(int status)
{
    return checked(status) && status == -EINVAL ? USAGE_ERROR : status < 0 ? -1 : 0;
}

static int serve_clients(xfer_agent *agent, const struct options *options)
{
    xfer_listener *listener;
    xfer_peer *peer;
    int status = checked_address(xfer_listen(agent, options->listen, &listener));
    if (status || (status = pin(options, SERVER)))
        return status;
    printf("listening on %s\n", xfer_listener_address(listener));
    if (flush_output())
        return -1;
    while (checked(xfer_peer_find(agent, NULL, XFER_FOREVER, &peer)) == 0)
        if (take_side(agent, peer, options, SERVER))
            print_cause();
    return -1;
}

static int drive_listener(xfer_agent *agent, const struct options *options)
{
    xfer_peer *peer;
    int status =
        checked_address(xfer_connect(agent, options->connect, milliseconds(options->timeout), &peer));
    if (status || (status = pin(options, DRIVER)))
        return status;
    return take_side(agent, peer, options, DRIVER);
}

static int run_one_side(const struct options *options)
{
    xfer_agent *agent;
    if (open_agent(options, &agent))
        return -1;
    return close_agent(agent,
                       options->listen ? serve_clients(agent, options) : drive_listener(agent, options));
}

static int serve_parent(const struct options *options, int pipe_fd)
{
    struct greeting greeting = {0};
    xfer_agent *agent = NULL;
    xfer_peer *peer;
    if (open_agent(options, &agent) || checked(xfer_agent_address(agent, greeting.address)) ||
        pin(options, SERVER))
        memcpy(greeting.failure, cause, CAUSE_SIZE);
    if (write(pipe_fd, &greeting, sizeof greeting) != sizeof greeting || *greeting.failure ||
        xfer_peer_find(agent, NULL, XFER_FOREVER, &peer) < 0)
        return close_agent(agent, -1);
    return close_agent(agent, take_side(agent, peer, options, SERVER));
}

static int drive_child(const struct options *options, int pipe_fd)
{
    int timeout_ms = milliseconds(options->timeout);
    struct greeting greeting;
    xfer_agent *agent;
    xfer_peer *peer;
    if (open_agent(options, &agent))
        return -1;
    if (poll(&(struct pollfd){pipe_fd, .events = POLLIN}, 1, timeout_ms) != 1 ||
        read(pipe_fd, &greeting, sizeof greeting) != sizeof greeting)
        return close_agent(agent,
                           fail("the other side died, or did not start within %g s", options->timeout));
    if (*greeting.failure)
        return close_agent(agent, fail("%s", greeting.failure));
    if (checked(xfer_connect_address(agent, greeting.address, XFER_ADDRESS_SIZE, timeout_ms, &peer)) ||
        pin(options, DRIVER))
        return close_agent(agent, -1);
    return close_agent(agent, take_side(agent, peer, options, DRIVER));
}

/* Returns whether the child exited with 0 in time. Its end of the pipe closes when it exits. */
static bool reap(pid_t child, int pipe_fd, int timeout_ms)
{
    int status;
    if (poll(&(struct pollfd){.fd = pipe_fd}, 1, timeout_ms) != 1)
        kill(child, SIGKILL);
    return waitpid(child, &status, 0) == child && status == 0;
}

static int run_both_sides(const struct options *options)
{
    pid_t parent = getpid(), child;
    int fds[2];
    signal(SIGCHLD, SIG_DFL); /* were it inherited as ignored, the child's status would be lost */
    if (pipe2(fds, O_CLOEXEC) || (child = fork()) < 0)
        return fail("cannot start the other side: %s", strerror(errno));
    if (child == 0) {
        /* It prints nothing: the parent learns of each failure, and reports it once. */
        bool orphaned = prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent;
        exit(orphaned || serve_parent(options, fds[1]) ? EXIT_FAILURE : EXIT_SUCCESS);
    }
    close(fds[1]);
    int status = drive_child(options, fds[0]);
    if (!reap(child, fds[0], status ? 0 : milliseconds(options->timeout)) && status == 0)
        status = fail("the other side did not end well");
    close(fds[0]);
    return status;
}

static int take_rank(const struct options *options, const xfer_team_info *member)
{
    if (member->ranks > 2 && (options->plan.test != TEST_ALLREDUCE || options->cpus[0] >= 0)) {
        set_cause("%s is for 2 processes, but the launcher started %d",
                  options->plan.test != TEST_ALLREDUCE ? test_names[options->plan.test] : "--cpus",
                  member->ranks);
        return USAGE_ERROR;
    }
    return pin(options, member->rank ? SERVER : DRIVER);
}

static int run_launched(struct options *options)
{
    xfer_team_config config = {sizeof config, .agent_config = config_of(options)};
    xfer_team_info member = {.size = sizeof member};
    int timeout_ms = milliseconds(options->timeout);
    xfer_team *team;
    if (xfer_team_open(&config, timeout_ms, &team) || xfer_team_query(team, &member))
        return fail("the environment names a launcher, but: %s", xfer_error());
    /* A job of one is often just a shell on a cluster's node. */
    if (member.ranks == 1) {
        options_set_launched(options, false);
        return checked(xfer_team_close(team, 0, timeout_ms)) ? -1 : run_both_sides(options);
    }
    int status = take_rank(options, &member);
    if (status) {
        xfer_team_close(team, 0, CLOSE_MS);
        return status;
    }
    return run_session(session_open_on_team(team, options->timeout), options);
}

int main(int argc, char **argv)
{
    struct options options;
    int status = options_parse(argc, argv, &options);
    if (status < 0)
        status = USAGE_ERROR;
    else if (status > 0)
        status = flush_output();
    else if (options.launched)
        status = run_launched(&options);
    else
        status = options.listen || options.connect ? run_one_side(&options) : run_both_sides(&options);
    if (status == 0)
        return EXIT_SUCCESS;
    print_cause();
    if (status != USAGE_ERROR)
        return EXIT_FAILURE;
    fputs("Try 'xfer_perf --help'.\n", stderr);
    return EXIT_USAGE;
}

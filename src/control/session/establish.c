/* Chooses a session's transport, runs the steps that come before its setup, and dispatches its messages. */
#include "control/session/establish.h"
#include "base/limits.h"
#include "control/session/negotiation.h"
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool has_same_user(const struct connection *connection)
{
    return !connection || (connection->local && socket_credentials(connection->watch.fd).uid == geteuid());
}

struct control_message establish_hello(const struct control *control, const struct connection *connection,
                                       uint64_t listener)
{
    const struct settings *settings = control->settings;
    struct control_message message = {.type = CTL_HELLO,
                                      .hello = {.incarnation = control->local.address.incarnation,
                                                .listener = listener,
                                                .unexpected_limit = settings->unexpected_limit,
                                                .fabrics = control->fabrics,
                                                .rma = settings->rma,
                                                .required = settings->required,
                                                .same_user = has_same_user(connection),
                                                .providers = control->providers}};
    memcpy(message.hello.name, settings->name, strlen(settings->name));
    return message;
}

/* The one place that tells the transports apart. Everything after it goes through session->setup. */
static int choose_transport(struct control_session *session, const struct ctl_hello *theirs)
{
    const struct provider_set *ours = &session->control->providers;
    const struct connection *connection = session->connection;
    bool both_allow_shm = policy_find(ours, "shm") && policy_find(&theirs->providers, "shm");
    if (both_allow_shm && theirs->same_user && has_same_user(connection)) {
        session->base.shm = true;
        session->setup = &shm_setup;
        return 0;
    }
    session->setup = &network_setup;
    int status = negotiation_open(session, theirs);
    if (status != -ENOTSUP)
        return status;
    bool ours_requires = session->control->settings->required & REQUIRE_RDMA;
    if (ours_requires || theirs->required & REQUIRE_RDMA)
        return fail(status, "no RDMA path to %s, which XFER_REQUIRE needs %s: %s", session->base.name,
                    ours_requires ? "here" : "there",
                    !(session->control->fabrics & ~(1U << FABRIC_TCP))
                        ? "this side has no allowed RDMA device"
                    : !(theirs->fabrics & ~(1U << FABRIC_TCP))
                        ? "that side has no allowed RDMA device"
                        : "the two have no kind of RDMA network and provider in common");
    char here[PROVIDER_NAMES_SIZE], there[PROVIDER_NAMES_SIZE];
    const char *hint =
        !connection || connection->local ? ", and shm needs one user" : ", and shm needs one host";
    bool has_fabric = session->control->fabrics & theirs->fabrics;
    return fail(status, "no provider in common with %s: XFER_PROVIDERS allows %s here and %s there%s%s",
                session->base.name, policy_describe(ours, here), policy_describe(&theirs->providers, there),
                both_allow_shm ? hint : "",
                has_fabric ? "" : ", and XFER_DEVICES leaves no kind of network that both have");
}

/* Each side has both hellos, so each reaches the same result without a further message. */
static int compare_hellos(struct control_session *session, const struct ctl_hello *hello)
{
    enum rma_mode ours = session->control->settings->rma, theirs = session->base.rma;
    int status = choose_transport(session, hello);
    if (ours != RMA_AUTO && theirs != RMA_AUTO && ours != theirs)
        return fail(-ENOTSUP, "cannot work with %s: XFER_RMA is %s here and %s there", session->base.name,
                    ours == RMA_NATIVE ? "native" : "served", theirs == RMA_NATIVE ? "native" : "served");
    return status;
}

/* Ends the step before the setup, which is either the passing of fds or the route check. */
static void start_linking(void *owner, int status)
{
    struct control_session *session = owner;
    if (status) {
        session_abort(session, status);
        return;
    }
    session_set_state(session, SESSION_LINKING);
    session->setup->start(session);
}

static void on_process_exit(struct watch *watch)
{
    struct control_session *session = CONTAINER(watch, struct control_session, process);
    watch_stop(&session->control->reactor, watch);
    atomic_store(&session->base.exited, true);
    /* The socket closes first, so the data side may already have CONTROL_GONE and be waiting for `exited`. */
    if (session->state == SESSION_GONE)
        eventfd_write(session->control->config.wake_fd, 1);
    session_fail(session, fail(-ECONNRESET, "the process of %s has exited", session->base.name));
}

/* CTL_FDS carries the transport's fds and then a pidfd, which shows an exit even before the process is
 * reaped, and across PID namespaces. If the kernel has no pidfds, the closing of the socket shows it. */
static int send_fds(struct control_session *session)
{
    struct passed_fds fds = {0};
    int status = session->setup->give_fds ? session->setup->give_fds(session, &fds) : 0;
    if (status)
        return status;
    int pidfd = session->base.pid == getpid() ? -1 : (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (pidfd >= 0)
        fds.at[fds.count++] = pidfd;
    connection_send(session->connection, &(struct control_message){.type = CTL_FDS}, &fds);
    if (pidfd >= 0)
        close(pidfd);
    return 0;
}

static int receive_fds(struct control_session *session)
{
    struct passed_fds *fds = &session->connection->fds;
    int *places[PASSED_FDS_MAX], status = 0;
    size_t due = session->setup->expect_fds ? session->setup->expect_fds(session, places) : 0;
    if (fds->truncated)
        return fail(-EMFILE, "cannot receive a peer's fds: too many open files (see ulimit -n)");
    if (fds->count != due && fds->count != due + 1)
        return fail(-EPROTO, "the handshake passed %zu fds where %zu were due", fds->count, due);
    for (size_t i = 0; i < due; i++)
        *places[i] = fds->at[i];
    if (fds->count > due)
        status = watch_start(&session->control->reactor, &session->process, fds->at[due], on_process_exit);
    fds->count = 0;
    return status || session->base.dialed ? status : send_fds(session);
}

static int explain_loss(const struct control_session *session, const struct connection *connection,
                        int status)
{
    const char *name = session->base.name;
    if (status == -ECONNRESET && !connection->local && connection->state != CONNECTION_ENDED)
        return fail(status, "the connection to %s was reset, by its host or by the network", name);
    if (status == -ECONNRESET)
        return fail(status, "%s closed the connection, or its process has exited", name);
    if (status == -EPROTO || status == -ENOMEM || status == -ETOOMANYREFS)
        return fail(status, "lost the connection to %s: %s", name, xfer_error());
    /* When TCP gives up it reports the last ICMP error, if there was one, in place of ETIMEDOUT. */
    return fail(-ETIMEDOUT, "the host of %s is silent (XFER_PEER_TIMEOUT is %d ms): %s", name,
                session->control->settings->peer_timeout_ms, xfer_error());
}

static void read_message(struct connection *connection)
{
    struct control_session *session = connection->owner;
    bool negotiating = !session_has_connected(session) || session->state == SESSION_RELINKING;
    struct control_message message;
    int status = connection_read(connection, &message);
    if (status == -EAGAIN ||
        (status && session->sockets && control_sockets_survive(session->sockets, connection, negotiating)))
        return;
    if (status)
        session_fail(session, explain_loss(session, connection, status));
    else if (message.type == CTL_ABORT)
        session_fail(session,
                     fail(message.reason.status, "%s gave up: %s", session->base.name, message.reason.text));
    else if (session->state == SESSION_PASSING_FDS)
        start_linking(session, message.type == CTL_FDS ? receive_fds(session) : fail_out_of_turn());
    else if (session->state == SESSION_CHECKING_ROUTES)
        control_sockets_receive(session->sockets, &message);
    else if (session_is_live(session))
        session->setup->receive(session, &message);
}

/* The dialer sends its fds first, and the acceptor responds with its own. */
static int start_passing_fds(struct control_session *session)
{
    session_set_state(session, SESSION_PASSING_FDS);
    session->base.pid = socket_credentials(session->connection->watch.fd).pid;
    return session->base.dialed ? send_fds(session) : 0;
}

static int start_route_check(struct control_session *session, const struct agent_address *dialed)
{
    session_set_state(session, SESSION_CHECKING_ROUTES);
    session->sockets = control_sockets_open(&session->control->local, session->connection, session->base.name,
                                            dialed, start_linking);
    if (!session->sockets)
        return fail_memory();
    session->connection = NULL;
    return 0;
}

void establish_session(struct control *control, struct connection *connection, const struct ctl_hello *theirs,
                       const struct agent_address *dialed)
{
    struct control_session *session = session_create(control, connection, theirs, dialed);
    if (!session) {
        connection_close(connection);
        control->setup_ended(control, theirs->incarnation, dialed, fail_memory());
        return;
    }
    if (dialed)
        session->peer = *dialed;
    int status = compare_hellos(session, theirs);
    if (status) {
        session_fail(session, status);
        return;
    }
    if (!connection) {
        session->base.pid = getpid();
        start_linking(session, 0);
    } else if (!dialed && atomic_load(&control->full)) {
        status =
            fail(-ENOBUFS, "it holds %zu MiB of unreceived messages from ended peers, which is the limit",
                 ORPHANED_LIMIT / MIB);
    } else {
        connection->ready = read_message;
        connection->owner = session;
        status = connection->local ? start_passing_fds(session) : start_route_check(session, dialed);
    }
    if (status)
        session_abort(session, status);
}

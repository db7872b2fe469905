/* Sets up a session over shared memory. The peers exchange their doorbells, and the dialer adds a memfd. */
#include "control/session/session.h"
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static int make_memfd(struct session *base)
{
    base->link_fd = memfd_create("xfer-link", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return base->link_fd < 0 ? fail_errno("cannot make shared memory") : 0;
}

static int give_fds(struct control_session *session, struct passed_fds *fds)
{
    fds->at[fds->count++] = session->control->config.doorbell_fds[0];
    fds->at[fds->count++] = session->control->config.doorbell_fds[1];
    if (!session->base.dialed)
        return 0;
    int status = make_memfd(&session->base);
    fds->at[fds->count++] = session->base.link_fd;
    return status;
}

static size_t expect_fds(struct control_session *session, int *places[PASSED_FDS_MAX])
{
    places[0] = &session->base.doorbell_fds[0];
    places[1] = &session->base.doorbell_fds[1];
    places[2] = &session->base.link_fd;
    return session->base.dialed ? 2 : 3;
}

/* A session with the agent itself has no socket to pass them over. */
static int make_own_fds(struct control_session *session)
{
    for (size_t i = 0; i < 2; i++) {
        session->base.doorbell_fds[i] = fcntl(session->control->config.doorbell_fds[i], F_DUPFD_CLOEXEC, 0);
        if (session->base.doorbell_fds[i] < 0)
            return fail_errno("cannot duplicate a doorbell");
    }
    return make_memfd(&session->base);
}

static void start(struct control_session *session)
{
    int status = session->base.self ? make_own_fds(session) : 0;
    struct control_event *event = status ? NULL : calloc(1, sizeof(struct control_event));
    if (!event) {
        session_abort(session, status ? status : fail_memory());
        return;
    }
    log_line(session->control->log, XFER_LOG_INFO, "connected to %s over shm", session->base.name);
    session_post_links(session, event);
}

static void receive(struct control_session *session, const struct control_message *message)
{
    (void)message;
    session_abort(session, fail_out_of_turn());
}

/* Once the data side has taken CONTROL_CONNECTED, the fds are its to close. */
static void release(struct control_session *session)
{
    const int fds[] = {session->base.doorbell_fds[0], session->base.doorbell_fds[1], session->base.link_fd};
    for (size_t i = 0; i < sizeof fds / sizeof *fds && !session->links_taken; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

const struct transport_setup shm_setup = {
    .give_fds = give_fds,
    .expect_fds = expect_fds,
    .start = start,
    .receive = receive,
    .relink = session_abort, /* there is no other link to fall back to */
    .release = release,
};

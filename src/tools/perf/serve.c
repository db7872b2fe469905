/* The serving side: it receives the plan, and then carries out the driving side's commands. */
#include "sides.h"
#include "workload.h"
#include <string.h>

/* Sends the reply. It includes any failure, since the user is watching the driving side. */
static int answer(struct session *session, int status)
{
    if (status)
        memcpy(session->reply.failure, cause, CAUSE_SIZE);
    memcpy(session->reply.mismatch, session->mismatch, CAUSE_SIZE);
    if (session_pass_reply(session))
        return -1;
    /* Aborting now could drop the reply, so wait for the other side to leave. */
    if (status) {
        session_broadcast(session, &session->command, sizeof session->command);
        return fail("%s", session->reply.failure);
    }
    return 0;
}

static int start(struct session *session)
{
    xfer_region_info pool = {.size = sizeof pool};
    if (session_adopt_plan(session) || checked(xfer_region_query(session->local, &pool)))
        return -1;
    memcpy(session->reply.pool_key, pool.key, XFER_REGION_KEY_SIZE);
    return workload_start(session);
}

static int run_command(struct session *session, struct command command)
{
    const struct workload *workload = workload_of(&session->plan);
    if (command.what == COMMAND_SIZE && command.number > 0 && command.number <= session->plan.max_size) {
        session->size = command.number;
        return answer(session, workload->resize(session));
    }
    if (command.what == COMMAND_VERIFY && session->size && session->plan.verify)
        return answer(session, workload->verify(session));
    if (command.what != COMMAND_ROUNDS || !session->size)
        return fail("the other side asked for something outside its plan");
    for (uint64_t i = 0; workload->serve && i < command.number; i++)
        if (workload->serve(session))
            return -1;
    return 0;
}

int serve(struct session *session)
{
    if (session_broadcast(session, &session->plan, sizeof session->plan) || answer(session, start(session)))
        return -1;
    while (session_broadcast(session, &session->command, sizeof session->command) == 0) {
        if (session->command.what == COMMAND_END)
            return 0;
        if (run_command(session, session->command))
            break;
    }
    return -1;
}

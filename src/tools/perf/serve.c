#include "sides.h"
#include "workload.h"
#include <string.h>

/* A failure goes to the driving side too, whose user is the one watching. */
static int answer(struct session *session, int status)
{
    if (status)
        memcpy(session->reply.failure, cause, CAUSE_SIZE);
    memcpy(session->reply.mismatch, session->mismatch, CAUSE_SIZE);
    if (session_pass_reply(session))
        return -1;
    /* Aborting now could drop the reply, so wait for the other side to leave. */
    if (status) {
        session_announce(session, &session->order, sizeof session->order);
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

static int obey(struct session *session, struct order order)
{
    const struct workload *workload = workload_of(&session->plan);
    if (order.what == ORDER_SIZE && order.number > 0 && order.number <= session->plan.max_size) {
        session->size = order.number;
        return answer(session, workload->resize(session));
    }
    if (order.what == ORDER_VERIFY && session->size && session->plan.verify)
        return answer(session, workload->verify(session));
    if (order.what != ORDER_ROUNDS || !session->size)
        return fail("the other side asked for something outside its plan");
    for (uint64_t i = 0; workload->serve && i < order.number; i++)
        if (workload->serve(session))
            return -1;
    return 0;
}

static int follow(struct session *session)
{
    if (session_announce(session, &session->plan, sizeof session->plan) || answer(session, start(session)))
        return -1;
    while (session_announce(session, &session->order, sizeof session->order) == 0) {
        if (session->order.what == ORDER_END)
            return 0;
        if (obey(session, session->order))
            break;
    }
    return -1;
}

int serve(struct session *session)
{
    return session ? session_close(session, follow(session)) : -1;
}

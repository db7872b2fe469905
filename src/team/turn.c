#include "team/turn.h"

/* A gate has no parts, so its only event is the cancel that opens it. */
static int keep_gate(void *state, size_t index, const xfer_result *result)
{
    (void)state;
    (void)index;
    return result ? 0 : -EINPROGRESS;
}

int turn_take(xfer_team *team, struct turn *turn)
{
    turn->gate = NULL;
    pthread_mutex_lock(&team->lock);
    int status =
        list_empty(&team->turns) ? 0 : xfer_compose(team->agent, NULL, 0, keep_gate, NULL, NULL, &turn->gate);
    if (!status) {
        list_append(&team->turns, &turn->node);
        team->queued++;
    }
    pthread_mutex_unlock(&team->lock);
    return status;
}

void turn_leave(xfer_team *team, struct turn *turn)
{
    pthread_mutex_lock(&team->lock);
    bool was_first = team->turns.next == &turn->node;
    list_remove(&turn->node);
    /* The next may have failed too, and freed its gate. That must not replace the cause of our failure. */
    if (was_first && !list_empty(&team->turns) &&
        xfer_cancel(LIST_FIRST(&team->turns, struct turn, node)->gate) && team->status)
        error_set("%s", team->reason);
    team->queued--;
    pthread_mutex_unlock(&team->lock);
}

bool turns_await(xfer_team *team, int timeout_ms)
{
    struct turn turn;
    if (turn_take(team, &turn))
        return false;
    bool is_first = !turn.gate || xfer_wait(turn.gate, timeout_ms, NULL) == 0;
    turn_leave(team, &turn);
    if (!is_first)
        cancel_and_wait(turn.gate);
    return is_first;
}

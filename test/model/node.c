/* What a node's threads do in each step. */
#include "model/node.h"
#include <stdlib.h>

struct node node;

static void rage(struct worker *worker)
{
    unsigned choice = below(worker, 1000);
    size_t slot = below(worker, OPS_MAX);
    bool has_room = worker->op_count < OPS_MAX - NODES;
    if (choice < 2)
        link_close(worker, any_peer(worker));
    else if (choice < 12)
        region_replace(worker, below(worker, REGIONS));
    else if (choice < 30)
        region_inspect(worker);
    else if (choice < 80)
        link_mend(worker, any_peer(worker));
    else if (choice < 200)
        op_cancel(worker, slot);
    else if (choice < 230)
        op_await(worker, slot);
    else if (choice < 450 && has_room)
        send_post(worker, any_peer(worker), false);
    else if (choice < 670 && has_room)
        receive_post(worker, false);
    else if (choice < 920 && has_room)
        transfer_post(worker);
    else
        ops_collect(worker, !has_room);
}

static bool has_to_end(const struct op *op, enum step step)
{
    if (op->kind != OP_RECEIVE || step == CLEAR)
        return true;
    return op->peer >= 0 && (board->lives[op->life].killed || op->wire != node.links[op->peer].wire);
}

static const struct op *overdue(const struct worker *worker, enum step step)
{
    for (size_t slot = 0; slot < OPS_MAX; slot++)
        if (worker->ops[slot] && has_to_end(worker->ops[slot], step))
            return worker->ops[slot];
    return NULL;
}

static bool mend(struct worker *worker, unsigned step)
{
    for (int peer = 0; peer < NODES && !worker->index; peer++) {
        if (peer == node.index || worker->proven[peer] == step)
            continue;
        if (!overdue(worker, MEND)) {
            link_mend(worker, peer);
            send_post(worker, peer, true);
        }
        return false;
    }
    return true;
}

static bool is_done(struct worker *worker, unsigned step)
{
    switch (step % STEPS) {
    case SETTLE:
        return !overdue(worker, SETTLE);
    case MEND:
        return mend(worker, step);
    case CLEAR:
        for (size_t slot = 0; slot < OPS_MAX; slot++)
            op_cancel(worker, slot);
        return !worker->op_count;
    case VERIFY:
        ops_check_resting(worker);
        if (!worker->index)
            regions_verify();
        return !agent_info(node.agent).requests;
    default:
        return true;
    }
}

static void receive_anything(struct worker *worker)
{
    for (size_t slot = 0; slot < OPS_MAX; slot++) {
        const struct op *op = worker->ops[slot];
        if (op && op->kind == OP_RECEIVE && op->peer < 0 && !op->mask)
            return;
    }
    receive_post(worker, true);
}

static void keep_step(struct worker *worker, unsigned step)
{
    atomic_uint *reached = &board->reached[node.index][worker->index];
    for (int64_t give_up = now_ms() + patience_ms(); board->step == step && !board->over;) {
        if (*reached != step && is_done(worker, step))
            *reached = step;
        if (*reached != step && now_ms() > give_up) {
            if (overdue(worker, step % STEPS))
                op_fail(overdue(worker, step % STEPS), "hangs");
            fail_at(HERE, "node %d cannot finish step %u", node.index, step % STEPS);
        }
        if (step % STEPS < CLEAR)
            receive_anything(worker);
        ops_collect(worker, 2);
    }
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    while (!board->over) {
        unsigned step = board->step;
        if (step % STEPS == STORM)
            rage(worker);
        else
            keep_step(worker, step);
    }
    ops_check_resting(worker);
    return NULL;
}

static void open_agent(struct worker *worker)
{
    static const uint64_t thresholds[] = {0, 0, 1, 1000};
    node.agent =
        agent_open(CONFIG(.peer_timeout_ms = patience_ms(), .flags = one_in(worker, 3) ? XFER_MANUAL : 0,
                          .rendezvous_threshold = thresholds[below(worker, COUNT_OF(thresholds))],
                          .unexpected_limit = one_in(worker, 3) ? 64 * KIB : 0));
    assert_ok(xfer_set_handler(node.agent, HANDLER_CHANNEL, receive_by_handler, NULL));
    for (int peer = 0; peer < NODES; peer++)
        pthread_rwlock_init(&node.links[peer].lock, NULL);
    for (unsigned slot = 0; slot < REGIONS; slot++)
        region_replace(worker, slot);
    assert_ok(xfer_agent_address(node.agent, board->lives[node.life].address));
    board->life_of[node.index] = node.life;
}

void node_main(struct process *supervisor)
{
    static struct worker workers[THREADS];
    struct birth birth;
    hear(supervisor, &birth, sizeof birth);
    board_map(birth.board_fd);
    node.index = birth.node;
    node.life = birth.life;
    for (unsigned i = 0; i < THREADS; i++)
        workers[i] = (struct worker){.index = i, .random = random_next(&birth.seed)};
    open_agent(workers);
    for (unsigned i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    for (unsigned i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(workers[i].thread, NULL), 0);
    assert_ok(xfer_agent_close(node.agent, XFER_FORCE, patience_ms()));
}

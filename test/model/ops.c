/* What all requests have in common: one end, a reason for any failure, and buffers left alone afterwards. */
#include "model/node.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define GUARD_LENGTH 64

struct loan loan_make(uint64_t length)
{
    unsigned char *data = mmap(NULL, length + GUARD_LENGTH, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    assert_true(data != MAP_FAILED);
    memset(data, BLANK_BYTE, length + GUARD_LENGTH);
    return (struct loan){.data = data, .length = length};
}

struct loan loan_register(struct worker *worker, uint64_t length, unsigned flags)
{
    struct loan loan = {.length = length, .allocated = true};
    if (one_in(worker, 3)) {
        assert_ok(
            xfer_allocate(node.agent, length, ACCESS(.flags = flags), (void **)&loan.data, &loan.region));
    } else {
        loan = loan_make(length);
        loan.region = region_register(node.agent, loan.data, length, ACCESS(.flags = flags));
    }
    return loan;
}

/* A fault shows a late touch by this process, and a watched buffer a late write by any. Whoever reads it
 * late gets blank bytes, which no pattern has. */
static void loan_take_back(struct worker *worker, struct loan *loan)
{
    if (loan->region)
        assert_ok(xfer_region_close(loan->region, 0));
    if (loan->allocated || !loan->data) {
        loan->data = NULL;
        return;
    }
    memset(loan->data, BLANK_BYTE, loan->length);
    assert_blank(loan->data + loan->length, GUARD_LENGTH);
    loan->watched = one_in(worker, 2);
    if (loan->watched)
        return;
    if (one_in(worker, 2)) {
        assert_return_code(mprotect(loan->data, loan->length + GUARD_LENGTH, PROT_NONE), errno);
    } else {
        munmap(loan->data, loan->length + GUARD_LENGTH);
        loan->data = NULL;
    }
}

void op_fail(const struct op *op, const char *why)
{
    static const char *const kinds[] = {"send", "receive", "get", "put", "closed region"};
    fail_at(HERE,
            "node %d: a %s of %" PRIu64 " bytes with node %d (flags %#x, letter %u%s) %s. Status %d: %s",
            node.index, kinds[op->kind], op->loan.length, op->peer, op->options.flags, op->letter,
            op->cancelled ? ", cancelled" : "", why, op->result.status, op->error);
}

static void bury(struct op *op)
{
    if (!op)
        return;
    if (op->callbacks != (op->accepted && op->options.on_end))
        op_fail(op, "had a wrong number of callbacks");
    const unsigned char *data = op->loan.data;
    if (op->loan.watched && (*data != BLANK_BYTE || memcmp(data, data + 1, op->loan.length) != 0))
        op_fail(op, "had its memory written after it was given back");
    if (data)
        munmap(op->loan.data, op->loan.length + GUARD_LENGTH);
    free(op);
}

void op_rest(struct worker *worker, struct op *op)
{
    struct op **place = &worker->resting[worker->rested++ % RESTING_MAX];
    loan_take_back(worker, &op->loan);
    bury(*place);
    *place = op;
}

void ops_check_resting(struct worker *worker)
{
    for (size_t i = 0; i < RESTING_MAX; i++) {
        bury(worker->resting[i]);
        worker->resting[i] = NULL;
    }
}

static void keep_result(struct op *op, const xfer_result *result)
{
    op->result = *result;
    snprintf(op->error, sizeof op->error, "%s", result->status ? xfer_error() : "");
}

static void on_end(void *context, const xfer_result *result)
{
    struct op *op = context;
    if (op->callbacks++)
        op_fail(op, "ended twice");
    keep_result(op, result);
    op->called = true;
}

struct op *op_make(struct worker *worker, enum op_kind kind, const struct link *link)
{
    struct op *op = calloc(1, sizeof *op);
    assert_non_null(op);
    op->kind = kind;
    op->peer = link ? (int)(link - node.links) : -1;
    op->life = link ? link->life : 0;
    op->wire = link ? link->wire : 0;
    op->options = *OPTIONS(.flags = one_in(worker, 3) ? XFER_UNCANCELLABLE : 0, .channel = worker->index,
                           .deadline_ms = one_in(worker, 8) ? 1 + (int)below(worker, 20) : 0,
                           .on_end = one_in(worker, 2) ? on_end : NULL, .context = op);
    return op;
}

xfer_request **op_handle(struct worker *worker, struct op *op)
{
    size_t slot = 0;
    while (worker->ops[slot])
        assert_true(++slot < OPS_MAX);
    worker->ops[slot] = op;
    worker->op_count++;
    /* A receive needs its handle, since only a cancel is sure to end it. */
    return op->options.on_end && op->kind != OP_RECEIVE && one_in(worker, 3) ? NULL : &worker->requests[slot];
}

static bool is_excused(const struct op *op)
{
    const struct letter *letter = &board->letters[op->letter];
    bool matched = op->kind == OP_RECEIVE && op->letter;
    int peer = matched ? letter->from : op->peer;
    bool disturbed = (peer >= 0 && board->disturbed[node.index][peer]) ||
                     (matched && letter->storm != board->step / STEPS);
    switch (op->result.status) {
    case 0:
        return true;
    case -ECANCELED:
        return op->cancelled || disturbed || (matched && letter->fate & CANCELLABLE);
    case -ETIMEDOUT:
        return op->options.deadline_ms;
    case -ECONNRESET:
    case -ESHUTDOWN:
    case -EHOSTUNREACH:
        return disturbed;
    case -ESTALE:
        return op->record && op->record->withdrawn;
    case -EMSGSIZE:
        return matched && letter->length > op->loan.length;
    default:
        return false;
    }
}

static void judge_letter(struct worker *worker, const struct op *op)
{
    int status = op->result.status;
    unsigned fate = !status ? SENT : !op->accepted || status == -ESTALE ? REFUSED : 0;
    if ((atomic_fetch_or(&board->letters[op->letter].fate, fate) & TAKEN) && fate == REFUSED)
        op_fail(op, "was refused, and yet its letter arrived");
    if (!status && op->options.flags & XFER_SYNC)
        worker->proven[op->peer] = board->step;
}

static void judge(struct worker *worker, size_t slot)
{
    struct op *op = worker->ops[slot];
    worker->ops[slot] = NULL;
    worker->requests[slot] = NULL;
    worker->op_count--;
    if (op->kind == OP_RECEIVE)
        op->letter = (unsigned)op->result.immediate;
    if (op->letter > board->letter_count)
        op_fail(op, "got a letter that nobody wrote");
    if (!is_excused(op))
        op_fail(op, "failed for no reason");
    if (op->kind == OP_RECEIVE)
        receive_judge(worker, op);
    else if (op->letter)
        judge_letter(worker, op);
    if (op->zone)
        transfer_judge(op);
    board->tallies[op->result.status ? FAILURES : SENDS + op->kind]++;
    op_rest(worker, op);
}

static void judge_waited(struct worker *worker, size_t slot, const xfer_result *result)
{
    struct op *op = worker->ops[slot];
    if (op->options.on_end && (!op->called || op->result.status != result->status))
        op_fail(op, "ended without a callback that says the same");
    keep_result(op, result);
    judge(worker, slot);
}

static bool wait_for(struct worker *worker, size_t slot, int timeout_ms)
{
    xfer_result result = {.size = sizeof result};
    if (xfer_wait(worker->requests[slot], timeout_ms, &result) == -EINPROGRESS)
        return false;
    judge_waited(worker, slot, &result);
    return true;
}

void op_posted(struct worker *worker, struct op *op, int status)
{
    size_t slot = 0;
    while (worker->ops[slot] != op)
        slot++;
    op->accepted = !status;
    if (status) {
        keep_result(op, &(xfer_result){.status = status});
        judge(worker, slot);
    } else if (worker->requests[slot] && op->options.on_end && op->kind != OP_RECEIVE && one_in(worker, 4)) {
        assert_ok(xfer_release(worker->requests[slot]));
        worker->requests[slot] = NULL;
    }
}

void op_cancel(struct worker *worker, size_t slot)
{
    struct op *op = worker->ops[slot];
    if (!worker->requests[slot])
        return;
    op->cancelled = true;
    if (op->letter)
        board->letters[op->letter].fate |= CANCELLABLE;
    assert_ok(xfer_cancel(worker->requests[slot]));
    wait_for(worker, slot, 0);
}

/* Sleeps on a request that needs no call from any other thread, so that a lost wake-up shows. */
void op_await(struct worker *worker, size_t slot)
{
    const struct op *op = worker->ops[slot];
    int64_t give_up = now_ms() + patience_ms();
    if (!worker->requests[slot] || !(op->cancelled || op->options.deadline_ms || (op->zone && !op->letter)))
        return;
    if (!wait_for(worker, slot, patience_ms()) || now_ms() >= give_up)
        op_fail(op, "hangs");
}

void ops_collect(struct worker *worker, int timeout_ms)
{
    bool has_handle = false;
    for (size_t slot = 0; slot < OPS_MAX; slot++) {
        has_handle |= worker->requests[slot] != NULL;
        if (worker->ops[slot] && !worker->requests[slot] && worker->ops[slot]->called)
            judge(worker, slot);
    }
    if (!has_handle)
        assert_true(xfer_progress(node.agent, timeout_ms) >= 0);
    for (size_t slot = 0; has_handle && slot < OPS_MAX; timeout_ms = 0) {
        xfer_result result = {.size = sizeof result};
        xfer_wait_any(worker->requests, OPS_MAX, timeout_ms, &slot, &result);
        if (slot < OPS_MAX)
            judge_waited(worker, slot, &result);
    }
}

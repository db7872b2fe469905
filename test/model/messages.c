/* Sends and receives. A letter arrives at most once, whole, and in the order sent. */
#include "model/node.h"
#include <stdlib.h>
#include <sys/param.h>

#define LENGTH_BITS 20
#define PARTS_MAX 4

unsigned letter_write(struct worker *worker, struct op *op, uint64_t length)
{
    op->letter = ++board->letter_count;
    assert_true(op->letter < LETTERS_MAX);
    if (!(op->options.flags & XFER_SYNC) && one_in(worker, 8))
        op->options.channel = HANDLER_CHANNEL;
    op->options.immediate = op->letter;
    board->letters[op->letter] = (struct letter){.from = node.index,
                                                 .to = op->peer,
                                                 .thread = worker->index,
                                                 .channel = op->options.channel,
                                                 .storm = board->step / STEPS,
                                                 .wire = op->wire,
                                                 .tag = below(worker, TAGS),
                                                 .length = length,
                                                 .notice = op->kind != OP_SEND,
                                                 .fate = op->options.deadline_ms ? CANCELLABLE : 0};
    return op->letter;
}

static size_t cut_into_parts(struct worker *worker, const struct loan *loan, xfer_part *parts)
{
    size_t count = one_in(worker, 4) ? 1 + below(worker, PARTS_MAX) : 1;
    for (uint64_t i = 0, at = 0; i < count; at += parts[i++].length)
        parts[i] = (xfer_part){loan->data + at,
                               i + 1 < count ? below(worker, loan->length - at + 1) : loan->length - at};
    return count;
}

void send_post(struct worker *worker, int peer, bool as_proof)
{
    struct link *link = link_enter(peer);
    xfer_part parts[PARTS_MAX];
    if (!link)
        return;
    struct op *op = op_make(worker, OP_SEND, link);
    op->options.flags |= as_proof || one_in(worker, 8) ? XFER_SYNC : 0;
    op->loan = loan_make(as_proof ? 1 : any_length(worker, LENGTH_BITS));
    pattern_fill(op->loan.data, op->loan.length, letter_write(worker, op, op->loan.length), 0);
    size_t count = cut_into_parts(worker, &op->loan, parts);
    int status = xfer_sendv(link->peer, board->letters[op->letter].tag, parts, count, &op->options,
                            op_handle(worker, op));
    link_leave(link);
    op_posted(worker, op, status);
}

static void claim(struct op *op, xfer_peer *from)
{
    xfer_result found = {.size = sizeof found};
    if (!xfer_probe(node.agent, from, op->tag, op->mask,
                    OPTIONS(.flags = XFER_CLAIM, .channel = op->options.channel), 0, &found))
        op->options.message = found.message;
}

void receive_post(struct worker *worker, bool anything)
{
    static const uint64_t masks[] = {XFER_EXACT_TAG, XFER_EXACT_TAG, 1, 0};
    struct link *link = anything || one_in(worker, 3) ? NULL : link_enter(any_peer(worker));
    xfer_peer *from = link ? link->peer : NULL;
    struct op *op = op_make(worker, OP_RECEIVE, link);
    xfer_part parts[PARTS_MAX];
    size_t count = 0;
    op->tag = below(worker, TAGS);
    op->mask = anything ? 0 : masks[below(worker, COUNT_OF(masks))];
    op->order = ++worker->receives_posted;
    if (one_in(worker, 3)) {
        op->options.flags |= XFER_ANY_LENGTH;
    } else {
        op->loan =
            loan_make(one_in(worker, 4) ? (uint64_t)1 << LENGTH_BITS : any_length(worker, LENGTH_BITS));
        count = cut_into_parts(worker, &op->loan, parts);
    }
    if (one_in(worker, 8))
        claim(op, from);
    int status =
        xfer_recvv(node.agent, from, op->tag, op->mask, parts, count, &op->options, op_handle(worker, op));
    if (link)
        link_leave(link);
    op_posted(worker, op, status);
}

static bool has_bytes(const xfer_result *result)
{
    return !result->status || result->status == -EMSGSIZE;
}

/* A receive that fails after it has matched uses up its letter too. */
static const struct letter *take(const xfer_result *result, const void *data, uint64_t room)
{
    assert_in_range(result->immediate, 1, board->letter_count);
    struct letter *letter = &board->letters[result->immediate];
    if (atomic_fetch_or(&letter->fate, TAKEN) & (TAKEN | REFUSED))
        fail_at(HERE, "letter %" PRIu64 " arrived twice, or after it was refused", result->immediate);
    assert_int_equal(letter->to, node.index);
    assert_int_equal(letter->channel, result->channel);
    assert_int_equal(letter->tag, result->tag);
    assert_int_equal(letter->length, result->sent_length);
    if (has_bytes(result)) {
        assert_int_equal(result->status, letter->length > room ? -EMSGSIZE : 0);
        assert_int_equal(result->length, MIN(letter->length, room));
        assert_pattern(data, result->length, result->immediate, 0);
    }
    if (letter->record)
        region_notice(letter, has_bytes(result));
    return letter;
}

/* A receive never passes over a letter that it accepts, in favour of a later one of the same connection. */
static bool is_out_of_order(const struct match *earlier, const struct match *later)
{
    const struct letter *first = &board->letters[earlier->letter], *second = &board->letters[later->letter];
    return earlier->order < later->order && first->wire == second->wire &&
           !((earlier->tag ^ second->tag) & earlier->mask) && earlier->letter > later->letter;
}

void receive_judge(struct worker *worker, const struct op *op)
{
    const xfer_result *result = &op->result;
    bool allocates = op->options.flags & XFER_ANY_LENGTH;
    if (!op->letter && !has_bytes(result))
        return;
    const struct letter *letter =
        take(result, allocates ? result->data : op->loan.data, allocates ? UINT64_MAX : op->loan.length);
    free(result->data);
    if ((letter->tag ^ op->tag) & op->mask || (op->peer >= 0 && op->peer != letter->from))
        op_fail(op, "got a letter that it does not match");
    if (!allocates && has_bytes(result))
        assert_blank(op->loan.data + result->length, MIN(op->loan.length - result->length, 4 * KIB));
    if (letter->notice)
        return;
    struct match match = {op->order, op->tag, op->mask, op->letter};
    for (size_t i = 0; i < MIN(worker->match_count, MATCHES_KEPT); i++)
        if (is_out_of_order(&match, &worker->matches[i]) || is_out_of_order(&worker->matches[i], &match))
            op_fail(op, "got a letter out of order");
    worker->matches[worker->match_count++ % MATCHES_KEPT] = match;
}

void receive_leftovers(xfer_peer *peer)
{
    for (unsigned channel = 0; channel < THREADS; channel++) {
        const xfer_options *options = OPTIONS(.flags = XFER_ANY_LENGTH, .channel = channel);
        for (xfer_request *request; !xfer_recv(node.agent, peer, 0, 0, NULL, 0, options, &request);) {
            xfer_result result = {.size = sizeof result};
            assert_int_not_equal(xfer_wait(request, patience_ms(), &result), -EINPROGRESS);
            if (result.immediate)
                take(&result, result.data, UINT64_MAX);
            free(result.data);
        }
    }
}

void receive_by_handler(void *context, const xfer_result *result)
{
    static unsigned last[NODES][THREADS]; /* callbacks run one at a time */
    const struct letter *letter = take(result, result->data, UINT64_MAX);
    unsigned *before = &last[letter->from][letter->thread];
    (void)context;
    if (letter->notice)
        return;
    if (*before > result->immediate && board->letters[*before].wire == letter->wire)
        fail_at(HERE, "the handler got letter %" PRIu64 " after letter %u", result->immediate, *before);
    *before = (unsigned)result->immediate;
}

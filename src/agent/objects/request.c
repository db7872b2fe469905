#include "agent/objects/gpu_request.h"
#include "base/sized.h"
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define BLOCK 64
/* Blocks beyond the first few share huge pages, or each of many requests would cost a miss in the TLB. */
#define LONE_BLOCKS 64
#define HUGE_PAGE (2 * MIB)
#define BLOCKS_IN_A_PAGE (HUGE_PAGE / (BLOCK * sizeof(xfer_request)))
/* The agent keeps one spare list of pieces, up to this long, so that a large post takes no page faults. */
#define SPARE_PIECES_MAX ((size_t)1 << 20)

const xfer_result blank_result = {.size = sizeof blank_result, .method = method_names[METHOD_NONE]};
const xfer_options default_options = {.size = sizeof default_options};

int options_convert(const xfer_options **options, xfer_options *copy, unsigned allowed, const char *call)
{
    int status = sized_read(copy, sizeof *copy, *options, "xfer_options");
    *options = copy;
    if (!status && copy->deadline_ms < XFER_FOREVER)
        return fail(-EINVAL, "%s: deadline_ms is %d", call, copy->deadline_ms);
    return status ? status : check_flags(copy->flags, allowed, call);
}

static void run_callback(struct task *task);

static bool starts_allocation(size_t block)
{
    return block < LONE_BLOCKS || (block - LONE_BLOCKS) % BLOCKS_IN_A_PAGE == 0;
}

static xfer_request *allocate_block(xfer_request **blocks, size_t count)
{
    if (count < LONE_BLOCKS) {
        void *block = aligned_alloc(_Alignof(xfer_request), BLOCK * sizeof **blocks);
        return block ? memset(block, 0, BLOCK * sizeof **blocks) : NULL;
    }
    if (!starts_allocation(count))
        return blocks[count - 1] + BLOCK;
    void *page = aligned_alloc(HUGE_PAGE, HUGE_PAGE);
    if (!page)
        return NULL;
    madvise(page, HUGE_PAGE, MADV_HUGEPAGE);
    return memset(page, 0, HUGE_PAGE);
}

static bool add_block(xfer_agent *agent, struct handle_slot **slots)
{
    size_t count = agent->request_block_count;
    xfer_request **blocks = reallocarray(agent->request_blocks, count + 1, sizeof(xfer_request *));
    if (!blocks)
        return false;
    agent->request_blocks = blocks;
    xfer_request *block = allocate_block(blocks, count);
    if (!block)
        return false;
    blocks[agent->request_block_count++] = block;
    for (xfer_request *request = block; request < block + BLOCK; request++) {
        request->agent = agent;
        request->slot = *slots++;
        request->slot->object = request;
        request->id = count * BLOCK + (size_t)(request - block);
        request->pieces = &request->one_piece;
        list_init(&request->outgoing.node);
        task_init(&request->callback, run_callback);
        list_init(&request->node);
        request_init_gpu(request);
        request->next = agent->spare_requests;
        agent->spare_requests = request;
    }
    return true;
}

bool requests_grow(xfer_agent *agent)
{
    struct handle_slot *slots[BLOCK];
    size_t opened = 0;
    while (opened < BLOCK && (slots[opened] = handle_open(agent, NULL)))
        opened++;
    if (opened == BLOCK && add_block(agent, slots))
        return true;
    while (opened)
        handle_close(slots[--opened]);
    return fail(false, "out of memory for a request");
}

void request_free_extras(xfer_request *request)
{
    if (request->owns_data)
        free(request->result.data);
    free(request->error);
    request->error = NULL;
}

static void pass_deadline(struct timer *timer)
{
    request_cancel(CONTAINER(timer, xfer_request, timer), -ETIMEDOUT);
}

void request_set_deadline(xfer_request *request, int deadline_ms)
{
    timer_set(&request->agent->loop.timers, &request->timer, clock_deadline(deadline_ms), pass_deadline);
}

int request_reserve_pieces(xfer_request *request, size_t count)
{
    xfer_agent *agent = request->agent;
    if (count <= 1)
        return 0;
    if (count <= agent->spare_piece_room && count > agent->spare_piece_room / 64) {
        request->pieces = agent->spare_pieces;
        request->piece_room = agent->spare_piece_room;
        agent->spare_pieces = NULL;
        agent->spare_piece_room = 0;
        return 0;
    }
    struct piece *pieces = reallocarray(NULL, count, sizeof *pieces);
    if (!pieces)
        return fail(-ENOMEM, "out of memory for a list of %zu pieces", count);
    request->pieces = pieces;
    request->piece_room = count;
    return 0;
}

void request_drop_pieces(xfer_request *request)
{
    xfer_agent *agent = request->agent;
    if (request->pieces == &request->one_piece)
        return;
    if (request->piece_room > agent->spare_piece_room && request->piece_room <= SPARE_PIECES_MAX) {
        free(agent->spare_pieces);
        agent->spare_pieces = request->pieces;
        agent->spare_piece_room = request->piece_room;
    } else {
        free(request->pieces);
    }
    request->pieces = &request->one_piece;
}

int request_set_any_parts(xfer_request *request, const xfer_part *parts, size_t count, uint64_t *length)
{
    uint64_t total = 0;
    if (count > XFER_MAX_PARTS)
        return fail(-E2BIG, "a message has at most %d parts, not %zu", XFER_MAX_PARTS, count);
    if (count && !parts)
        return fail(-EINVAL, "the array of %zu parts is NULL", count);
    if (count > 1 && request_reserve_pieces(request, count))
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        if (!parts[i].data && parts[i].length)
            return fail(-EINVAL, "part %zu is NULL, with a length of %llu", i,
                        (unsigned long long)parts[i].length);
        if (parts[i].length > (uint64_t)INT64_MAX - total)
            return fail(-EINVAL, "part %zu makes the message longer than any memory", i);
        request->pieces[i] =
            (struct piece){.local = parts[i].data, .length = parts[i].length, .remote = total};
        total += parts[i].length;
    }
    request->piece_count = count;
    request->cursor = cursor_over(request->pieces, count);
    *length = total;
    return 0;
}

int request_reject(xfer_request *request, int status)
{
    request_leave_stage(request);
    request_recycle(request);
    return status;
}

void request_fail(xfer_request *request, int status)
{
    xfer_peer *peer = request->result.peer;
    if (request->result.status)
        return;
    request->result.status = status;
    if (peer)
        count_failure(&peer->counters, FAILED_REQUEST, status);
    else
        count_cause(&request->agent->counters.failures[FAILED_REQUEST], status);
    request->error = strdup(xfer_error());
    timer_clear(&request->agent->loop.timers, &request->timer);
    outbox_remove(peer, &request->outgoing);
    request_stop_gpu_work(request);
    if (request->stage->abandon)
        request->stage->abandon(request);
    if (!request->ops_in_flight)
        request_end(request);
}

bool request_op_ended(xfer_request *request)
{
    request->ops_in_flight--;
    if (!request->result.status)
        return true;
    if (!request->ops_in_flight)
        request_end(request);
    return false;
}

void request_cancel(xfer_request *request, int status)
{
    const xfer_peer *peer = request->result.peer;
    if (!request->stage || request->gpu.is_all_that_is_left)
        return;
    if (request->flags & IS_COMPOSITE) {
        request->composite.interruption = status;
        task_queue(&request->agent->loop.steps, &request->composite.task);
        return;
    }
    /* Its notice is on its way and cannot be recalled, so the request must count as a success. */
    if (request->in_transport && request->send.notice) {
        list_remove(&request->outgoing.node);
        request_end(request);
        return;
    }
    request_fail(request, fail(status, "the request%s%s %s", peer ? " to peer " : "", peer ? peer->name : "",
                               status == -ETIMEDOUT ? "passed its deadline" : "was cancelled"));
}

void request_restore_error(const xfer_request *request)
{
    if (request->result.status)
        error_set("%s", request->error ? request->error : strerror(-request->result.status));
}

static void run_callback(struct task *task)
{
    xfer_request *request = CONTAINER(task, xfer_request, callback);
    struct loop *loop = &request->agent->loop;
    request_restore_error(request);
    if (request->internal || request->flags & CALLS_BACK_AT_ONCE) {
        request->on_end(request->context, &request->result);
    } else {
        xfer_result given = request->result;
        request->owns_data = false;
        given.peer = peer_hold_for_callback(request->agent, given.peer);
        loop_unlock(loop);
        request->on_end(request->context, &given);
        loop_lock(loop);
    }
    request->calling = false;
    loop->changed = true;
    if (!request->held)
        request_recycle(request);
}

void request_call_back(xfer_request *request)
{
    request->calling = true;
    if (request->flags & CALLS_BACK_AT_ONCE)
        run_callback(&request->callback);
    else
        task_queue(&request->agent->loop.callbacks, &request->callback);
}

int request_collect(xfer_request *request, xfer_result *result)
{
    int status = request->result.status;
    request_restore_error(request);
    if (result) {
        xfer_result given = request->result;
        xfer_peer *peer = given.peer;
        request->owns_data = false;
        if (peer) {
            peer_hold(peer);
            given.peer = peer->life.handle == HANDLE_CLOSED ? NULL : handle_of(peer->slot);
        }
        sized_write(result, &given, sizeof given);
    }
    request_release(request);
    return status;
}

xfer_request *request_find(const xfer_agent *agent, uint64_t id)
{
    size_t index = (uint32_t)id;
    if (index / BLOCK >= agent->request_block_count)
        return NULL;
    xfer_request *request = &agent->request_blocks[index / BLOCK][index % BLOCK];
    return request->id == id && request->stage ? request : NULL;
}

xfer_request *request_find_for(const xfer_peer *peer, uint64_t id, const struct stage *stage)
{
    xfer_request *request = request_find(peer->agent, id);
    bool fits = request && request->stage == stage && request->result.peer == peer && !request->result.status;
    return fits ? request : NULL;
}

void requests_cancel_all(xfer_agent *agent)
{
    for (size_t i = 0; i < agent->request_block_count * BLOCK; i++)
        request_cancel(&agent->request_blocks[i / BLOCK][i % BLOCK], -ECANCELED);
}

void requests_free(xfer_agent *agent)
{
    for (size_t i = 0; i < agent->request_block_count * BLOCK; i++) {
        xfer_request *request = &agent->request_blocks[i / BLOCK][i % BLOCK];
        if (request->compact.form)
            request_release_compact(agent, request);
        else if (request->held)
            request_release(request);
        handle_close(request->slot);
    }
    for (size_t i = 0; i < agent->request_block_count; i++)
        if (starts_allocation(i))
            free(agent->request_blocks[i]);
    free(agent->request_blocks);
    free(agent->spare_pieces);
}

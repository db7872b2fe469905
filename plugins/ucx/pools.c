/* UCX's pools of pinned buffers. All peers share them.
 *
 * By default they take over 100 MiB for a port, so they are made smaller. UCX pins each when it is first
 * used, and if that fails it tries again for ever. So when `ulimit -l` applies they cannot grow, and the port
 * sends to itself as it opens. It then works whatever the program pins later. */
#include "../common/locked.h"
#include "ucx.h"
#include <pthread.h>
#include <stdio.h>
#include <sys/param.h>

#define BUFFERS_MIN 48
#define BUFFERS_MAX 512
#define LIMIT_PER_BUFFER (1 << 19) /* so that a port takes about an eighth of the limit */
#define SPARE_RECEIVES 16
#define FIRST_DATAGRAMS 128 /* receives that a new worker posts */
#define SEND_QUEUE_MAX 64   /* a large packet, in pieces of 8 KiB */
/* With no limit, the pool for sending grows a queue's worth at a time, until this many peers have stopped
 * with full queues. */
#define FULL_QUEUES_MAX 16
/* A worker has a connected transport with buffers of 8 KiB, and a datagram one with buffers of 4 KiB. */
#define BUFFER_PAIR_BYTES ((size_t)13 * 1024)
#define DATAGRAM_BYTES ((size_t)4 * 1024)
/* The pool of headers for messages that are not copied, whose size is fixed. */
#define HEADERS 128
#define HEADER_BYTES ((size_t)1040 * 1024)
#define WARM_UP_TIME (3 * SECOND)
#define COPIED_LENGTH 256
#define UNCOPIED_LENGTH LARGE_PACKET

/* In each pool, for sending and for receiving. */
static size_t buffers(void)
{
    return MAX(BUFFERS_MIN, MIN(BUFFERS_MAX, locked_limit() / LIMIT_PER_BUFFER));
}

static size_t worker_bytes(void)
{
    return (2 * buffers() + SPARE_RECEIVES) * BUFFER_PAIR_BYTES;
}

/* The sample of the warm-up is registered for a moment. */
static size_t port_bytes(void)
{
    return 2 * worker_bytes() + HEADER_BYTES + LARGE_PACKET;
}

/* UCX 1.22 crashes if it cannot pin more headers. */
bool ucx_may_send_more(const struct provider_port *port)
{
    return port->packets < HEADERS || locked_room() >= HEADER_BYTES;
}

/* Registrations must not take the room that a warm-up has counted on. */
static pthread_rwlock_t pinning = PTHREAD_RWLOCK_INITIALIZER;

void ucx_begin_pinning(void)
{
    pthread_rwlock_rdlock(&pinning);
}

void ucx_end_pinning(void)
{
    pthread_rwlock_unlock(&pinning);
}

int ucx_check_room_for_worker(void)
{
    return locked_check(ucx_services, worker_bytes(), "a UCX worker");
}

int ucx_tune_pools(const struct editor *editor)
{
    char all[24], with_spares[24], queue[24], quarter[24], sends[24];
    bool grows = locked_limit() == SIZE_MAX;
    snprintf(sends, sizeof sends, "%zu", grows ? (size_t)FULL_QUEUES_MAX * SEND_QUEUE_MAX : buffers());
    snprintf(all, sizeof all, "%zu", buffers());
    snprintf(with_spares, sizeof with_spares, "%zu", buffers() + SPARE_RECEIVES);
    snprintf(queue, sizeof queue, "%zu", MIN(buffers() / 2, SEND_QUEUE_MAX));
    snprintf(quarter, sizeof quarter, "%zu", buffers() / 4);
    const struct tuning tuning[] = {
        {"ALLOC_PRIO", "mmap,heap"}, /* huge pages would round each pool up to 2 MiB */
        {"IB_ALLOC", "mmap,heap"},
        {"IB_RX_QUEUE_LEN", all},
        {"IB_RX_BUFS_GROW", with_spares},
        {"IB_TX_BUFS_GROW", grows ? queue : all},
        /* A send that finds no buffer spins within UCX, unless it is over one of these two limits. */
        {"RC_TX_MAX_BUFS", sends},
        {"RC_TX_CQ_LEN", sends},
        {"RC_TX_QUEUE_LEN", queue},     /* so that one peer cannot hold every buffer */
        {"RC_TX_CQ_MODERATION", "0"},   /* a buffer is free only after a completion, so each send gets one */
        {"KEEPALIVE_NUM_EPS", quarter}, /* each takes a datagram buffer, and UCX aborts if there is none */
    };
    return ucx_tune(editor, tuning, sizeof tuning / sizeof *tuning);
}

static ucs_status_t count_arrival(void *port, const void *header, size_t header_length, void *data,
                                  size_t length, const ucp_am_recv_param_t *about)
{
    (void)header, (void)header_length, (void)data, (void)length, (void)about;
    ((struct provider_port *)port)->warm_ups--;
    return UCS_OK;
}

/* Returns false if the port gave up first. */
static bool progress_until_arrived(struct provider_port *port, ucs_status_ptr_t request, uint64_t deadline)
{
    bool waiting = !UCS_PTR_IS_ERR(request);
    while (waiting && !ucx_ran_out_of_memory() && clock_now() < deadline) {
        ucp_worker_progress(port->worker);
        ucp_worker_progress(port->initiator);
        waiting = port->warm_ups || (request && ucp_request_check_status(request) == UCS_INPROGRESS);
    }
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
    return !waiting && !UCS_PTR_IS_ERR(request);
}

static bool send_sample(struct provider_port *port, ucp_ep_h ep, size_t length, uint64_t deadline)
{
    static char sample[UNCOPIED_LENGTH];
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_AM_SEND_FLAG_EAGER};
    port->warm_ups++;
    return progress_until_arrived(port, ucp_am_send_nbx(ep, AM_WARM_UP, NULL, 0, sample, length, &param),
                                  deadline);
}

/* Short messages are copied and long ones are not, which takes different pools. A device that cannot reach
 * itself is no failure. */
static void warm_up(struct provider_port *port, const struct provider_traits *traits)
{
    struct remote *self;
    uint64_t deadline = clock_now() + WARM_UP_TIME;
    if (ucx_set_handler(port, port->worker, AM_WARM_UP, count_arrival) ||
        ucx_find_remote(port, traits->address, traits->address_length, &self) || ucx_create_rma_ep(self))
        return;
    if (send_sample(port, self->ep, COPIED_LENGTH, deadline) &&
        send_sample(port, self->ep, UNCOPIED_LENGTH, deadline))
        send_sample(port, self->rma_ep, COPIED_LENGTH, deadline);
}

/* Creating the workers has pinned their queues, whose size depends on the device, and their datagram
 * receives. The rest is checked first, since UCX may crash or spin if it runs out of memory while it sends.
 */
static int pin_pools(struct provider_port *port, const struct provider_traits *traits, size_t room_before)
{
    size_t rest = port_bytes() - 2 * MIN(buffers(), FIRST_DATAGRAMS) * DATAGRAM_BYTES;
    pthread_rwlock_wrlock(&pinning);
    size_t room = locked_room();
    if (rest <= room)
        warm_up(port, traits);
    pthread_rwlock_unlock(&pinning);
    return rest <= room
               ? 0
               : locked_fail(ucx_services, MAX(room_before, room) - room + rest, room_before, "a UCX port");
}

int ucx_start_within_limit(port_starter *start, struct provider_port *port,
                           const struct provider_config *config, struct provider_traits *traits)
{
    /* Two agents that opened ports at once would count the same room. */
    static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&opening);
    size_t room = locked_room();
    int status = port_bytes() <= room ? 0 : locked_fail(ucx_services, port_bytes(), room, "a UCX port");
    if (!status) {
        ucx_hush();
        if (!(status = start(port, config, traits)))
            status = pin_pools(port, traits, room);
        if (ucx_ran_out_of_memory()) /* it needs more than there was, by an amount that is not known */
            status = locked_fail(ucx_services, room + port_bytes(), room, "a UCX port");
        ucx_unhush();
    }
    pthread_mutex_unlock(&opening);
    return status;
}

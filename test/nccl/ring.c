/* An allreduce over a ring of processes, each with NCCL's two threads. */
#include "nccl/rig.h"
#include <pthread.h>
#include <stdatomic.h>

#define RANKS 4
#define STEPS 8
#define SLICES 12 /* of one rank's share, so that the steps wrap round */
#define SLICE_MAX (96 * KIB)

struct ring {
    int rank;
    struct end next, previous;
    atomic_bool finished;
};

static uint32_t input(int rank, size_t index)
{
    return (uint32_t)(index * 2654435761U) >> rank;
}

static void pass_on(struct ring *ring, const uint32_t *out, uint32_t *in, size_t slice, bool add)
{
    void *sends[STEPS], *receives[STEPS];
    size_t size = slice * sizeof *in, sent = 0, gone = 0, posted = 0, received = 0;
    for (int64_t start = now_ms(); gone < SLICES || received < SLICES; pause_polling(start)) {
        for (; posted < SLICES && posted < received + STEPS; posted++)
            receives[posted % STEPS] = post(&ring->previous, posted % STEPS * SLICE_MAX, SLICE_MAX,
                                            (ring->rank + RANKS - 1) % RANKS);
        for (; sent < SLICES && sent < gone + STEPS; sent++) {
            buffer_write(ring->next.buffer + sent % STEPS * SLICE_MAX, out + sent * slice, size);
            sends[sent % STEPS] = post(&ring->next, sent % STEPS * SLICE_MAX, size, ring->rank);
        }
        while (gone < sent && is_done(&ring->next, sends[gone % STEPS], NULL))
            gone++;
        for (int got; received < posted && is_done(&ring->previous, receives[received % STEPS], &got);
             received++) {
            static uint32_t arrived[SLICE_MAX / sizeof *in];
            assert_int_equal(got, size);
            buffer_read(ring->previous.buffer + received % STEPS * SLICE_MAX, arrived, size);
            for (size_t i = 0; i < slice; i++)
                in[received * slice + i] = arrived[i] + (add ? in[received * slice + i] : 0);
        }
    }
}

static void allreduce(struct ring *ring, size_t slice)
{
    static uint32_t values[SLICE_MAX / sizeof(uint32_t) * SLICES * RANKS];
    size_t share = slice * SLICES;
    for (size_t i = 0; i < share * RANKS; i++)
        values[i] = input(ring->rank, i);
    for (int step = 0; step < 2 * (RANKS - 1); step++) {
        size_t out = (size_t)(ring->rank + 2 * RANKS - step) % RANKS, in = (out + RANKS - 1) % RANKS;
        pass_on(ring, values + out * share, values + in * share, slice, step < RANKS - 1);
    }
    for (size_t i = 0; i < share * RANKS; i++) {
        uint32_t sum = 0;
        for (int rank = 0; rank < RANKS; rank++)
            sum += input(rank, i);
        if (values[i] != sum)
            fail_at(HERE, "element %zu is %u, not %u", i, values[i], sum);
    }
}

static void *be_progress_thread(void *argument)
{
    struct ring *ring = argument;
    allreduce(ring, 25);
    allreduce(ring, SLICE_MAX / sizeof(uint32_t));
    ring->finished = true;
    return NULL;
}

static void connect_ring(struct ring *ring, struct host *host, struct process *bootstrap)
{
    char handle[HANDLE_SIZE];
    void *listener;
    ring->next = (struct end){.host = host, .sends = true};
    ring->previous = (struct end){.host = host};
    assert_ok(host_listen(host, 0, handle, &listener));
    tell(bootstrap, handle, sizeof handle);
    hear(bootstrap, handle, sizeof handle);
    for (int64_t start = now_ms(); !ring->next.comm || !ring->previous.comm; pause_polling(start)) {
        if (!ring->next.comm)
            assert_ok(host_connect(host, 0, handle, &ring->next.comm, NULL));
        if (!ring->previous.comm)
            assert_ok(host_accept(host, listener, &ring->previous.comm, NULL));
    }
    assert_ok(host_close_listener(host, listener));
    end_register(&ring->next, STEPS * SLICE_MAX);
    end_register(&ring->previous, STEPS * SLICE_MAX);
}

/* The service thread registers a user's buffers on the very comms that are at work. */
static void serve(struct ring *ring)
{
    static char user_buffer[4 * KIB];
    for (int turn = 0; !ring->finished; turn++) {
        struct end *end = turn % 2 ? &ring->next : &ring->previous;
        void *memory;
        assert_ok(
            host_register(end->host, end->comm, user_buffer, sizeof user_buffer, POINTER_HOST, &memory));
        sleep_ms(1);
        assert_ok(host_deregister(end->host, end->comm, memory));
    }
}

static void be_rank(struct process *bootstrap)
{
    int rank = (int)hear_number(bootstrap);
    EACH_VERSION (version) {
        struct host host = host_open(version);
        struct ring ring = {.rank = rank};
        pthread_t progress;
        connect_ring(&ring, &host, bootstrap);
        assert_ok(pthread_create(&progress, NULL, be_progress_thread, &ring));
        serve(&ring);
        assert_ok(pthread_join(progress, NULL));
        end_close(&ring.next);
        end_close(&ring.previous);
        assert_int_equal(host_logged(true, "NET/"), 0);
        host_close(&host);
    }
}

TEST_WITHIN(four_processes_allreduce, 300)
{
    struct process *ranks[RANKS];
    char handles[RANKS][HANDLE_SIZE];
    for (int rank = 0; rank < RANKS; rank++) {
        ranks[rank] = child_start(be_rank);
        tell_number(ranks[rank], (uint64_t)rank);
    }
    EACH_VERSION (version) {
        for (int rank = 0; rank < RANKS; rank++)
            hear(ranks[rank], handles[rank], HANDLE_SIZE);
        for (int rank = 0; rank < RANKS; rank++)
            tell(ranks[rank], handles[(rank + 1) % RANKS], HANDLE_SIZE);
    }
}

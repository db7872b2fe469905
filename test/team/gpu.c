/* What is particular to GPU buffers. With TEST_MEMORY, serial.c covers the rest. */
#include "support/gpu.h"
#include "team/crew.h"

#define LENGTH 100000

/* Rank 0 posts while its stream has yet to fill the buffer. */
static void reduce_after_a_stream(struct member *member)
{
    unsigned char *source = buffer_patterned(LENGTH, 1), *in = buffer_new(LENGTH), *out = buffer_new(LENGTH);
    unsigned char *word = buffer_new(sizeof(uint64_t));
    const xfer_collective *call = COLLECTIVE(XFER_ALLREDUCE, 0, in, out, LENGTH, XFER_UINT8, XFER_MIN);
    buffer_write(word, &(uint64_t){0}, sizeof(uint64_t));
    assert_done(post_collective(member->team, call, NULL)); /* an agent's first copy may wait for streams */
    if (member->rank == 0) {
        void *stream = gpu_stream_open();
        gpu_stream_wait_word(stream, word, 1);
        gpu_stream_copy(stream, in, source, LENGTH);
        void *filled = gpu_stream_record(stream);
        xfer_request *request = post_collective(member->team, call, OPTIONS(.cuda_event = filled));
        assert_pending(request);
        buffer_write(word, &(uint64_t){1}, sizeof(uint64_t));
        assert_done(request);
        gpu_event_free(filled);
        gpu_stream_close(stream);
    } else {
        assert_done(post_collective(member->team, call, NULL));
    }
    assert_pattern(out, LENGTH, 1, 0); /* every byte of a pattern is less than the blank one */
}

TEST(a_collective_waits_for_the_callers_event)
{
    crew_run(2, reduce_after_a_stream);
}

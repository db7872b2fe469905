/* A slice's bytes, at either end: where they lie, and which stream carries them. */
#include "transfer/parallel/parallel.h"
#include <stdlib.h>

struct stream_slice *stream_slice_create(struct peer_parallel *parallel, struct cursor from, uint64_t length,
                                         size_t pieces)
{
    struct stream_slice *slice = malloc(sizeof *slice + pieces * sizeof *slice->vectors);
    if (!slice)
        return NULL;
    *slice = (struct stream_slice){
        .job.vectors = slice->vectors, .parallel = parallel, .length = length, .pieces = pieces};
    list_init(&slice->job.node);
    list_init(&slice->node);
    while (length) {
        struct piece part = cursor_take(&from, length);
        if (part.length)
            slice->vectors[slice->job.count++] = (struct iovec){part.local, part.length};
        length -= part.length;
    }
    parallel->was_used = true;
    return slice;
}

void stream_slice_free(struct stream_slice *slice)
{
    stream_job_forget(slice->parallel->peer->agent->transfers.stream_workers, &slice->job);
    list_remove(&slice->node);
    free(slice);
}

static void count(const struct stream_slice *slice)
{
    struct net_link *link = parallel_link(slice->parallel->peer);
    tally_add(&link->counters.streamed[slice->sent_on != NULL], slice->length);
    net_link_moved(link, 0);
}

/* Streams with equally little take turns, so that none goes cold. */
uint16_t stream_slice_send(struct stream_slice *slice)
{
    struct peer_parallel *parallel = slice->parallel;
    for (size_t i = 1; i <= parallel->count; i++) {
        struct peer_stream *stream = &parallel->streams[(parallel->last_chosen + i) % parallel->count];
        if (!slice->sent_on || stream->in_flight < slice->sent_on->in_flight)
            slice->sent_on = stream;
    }
    parallel->last_chosen = (size_t)(slice->sent_on - parallel->streams);
    slice->sent_on->in_flight += slice->length;
    stream_submit(&slice->sent_on->stream, OUTWARD, &slice->job);
    return (uint16_t)parallel->last_chosen;
}

struct stream_slice *stream_slice_find_landed(struct peer_parallel *parallel, struct list *slices,
                                              uint64_t number)
{
    LIST_EACH (slice, slices, struct stream_slice, node) {
        if (slice->number == number && slice->sent_on &&
            stream_job_is_done(parallel->peer->agent->transfers.stream_workers, &slice->job)) {
            slice->sent_on->in_flight -= slice->length;
            count(slice);
            return slice;
        }
    }
    peer_break_protocol(parallel->peer, "it has received a slice that was not sent");
    return NULL;
}

bool stream_slice_receive(struct stream_slice *slice, size_t stream, void (*received)(struct stream_job *job))
{
    struct peer_parallel *parallel = slice->parallel;
    if (stream >= parallel->count) {
        peer_break_protocol(parallel->peer, "a slice is on a stream that does not exist");
        return false;
    }
    slice->job.ended = received;
    stream_submit(&parallel->streams[stream].stream, INWARD, &slice->job);
    return true;
}

struct stream_slice *stream_slice_confirm(struct stream_job *job, uint8_t flags)
{
    struct stream_slice *slice = CONTAINER(job, struct stream_slice, job);
    count(slice);
    peer_send_note(slice->parallel->peer, (struct frame_head){.type = FRAME_PARALLEL_LANDED, .flags = flags},
                   slice->parallel->token, slice->number);
    return slice;
}

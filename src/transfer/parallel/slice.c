/* A slice's bytes, at either end: where they lie, and which stream carries them. */
#include "transfer/parallel/parallel.h"
#include <stdlib.h>

struct stream_slice *stream_slice_create(struct peer_parallel *parallel, struct cursor from, uint64_t length,
                                         size_t pieces, void (*moved)(struct stream_job *job))
{
    struct stream_slice *slice = malloc(sizeof *slice + pieces * sizeof *slice->vectors);
    if (!slice)
        return NULL;
    *slice = (struct stream_slice){.job = {.vectors = slice->vectors, .ended = moved},
                                   .parallel = parallel,
                                   .length = length,
                                   .pieces = pieces};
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

/* Streams with equally little take turns, since what the kernel still holds of theirs is not counted. */
uint16_t stream_slice_send(struct stream_slice *slice)
{
    struct peer_parallel *parallel = slice->parallel;
    for (size_t i = 1; i <= parallel->count; i++) {
        struct peer_stream *stream = &parallel->streams[(parallel->last_chosen + i) % parallel->count];
        if (!slice->sent_on || stream->unsent < slice->sent_on->unsent)
            slice->sent_on = stream;
    }
    parallel->last_chosen = (size_t)(slice->sent_on - parallel->streams);
    slice->sent_on->unsent += slice->length;
    stream_submit(&slice->sent_on->stream, OUTWARD, &slice->job);
    return (uint16_t)parallel->last_chosen;
}

bool stream_slice_receive(struct stream_slice *slice, size_t stream)
{
    struct peer_parallel *parallel = slice->parallel;
    if (stream < parallel->count)
        stream_submit(&parallel->streams[stream].stream, INWARD, &slice->job);
    else
        peer_break_protocol(parallel->peer, "a slice is on a stream that does not exist");
    return stream < parallel->count;
}

struct stream_slice *stream_slice_moved(struct stream_job *job)
{
    struct stream_slice *slice = CONTAINER(job, struct stream_slice, job);
    struct net_link *link = parallel_link(slice->parallel->peer);
    tally_add(&link->counters.streamed[slice->sent_on != NULL], slice->length);
    net_link_moved(link, 0);
    if (slice->sent_on)
        slice->sent_on->unsent -= slice->length;
    return slice;
}

void stream_slice_free(struct stream_slice *slice)
{
    stream_job_forget(slice->parallel->peer->agent->transfers.stream_workers, &slice->job);
    list_remove(&slice->node);
    free(slice);
}

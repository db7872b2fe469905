/* The allreduce test: a sum of floats. The input is at the start of the pool, and the output follows it. */
#include "pattern.h"
#include "workload.h"
#include <string.h>

/* Small enough that the sums of 65,000 ranks are exact. */
#define TERMS 251

static int gather_both_sides(void *context, const void *mine, void *all, size_t length)
{
    struct session *session = context;
    if (length > sizeof *session->swapped)
        return -1;
    memcpy(session->swapped[0], mine, length);
    if (session_swap(session, length))
        return -1;
    memcpy(all, session->swapped[!session->drives], length);
    memcpy((char *)all + length, session->swapped[session->drives], length);
    return 0;
}

static int form_team(struct session *session)
{
    xfer_team_config config = {
        sizeof config,     session->config, !session->drives, 2, .allgather = gather_both_sides,
        .context = session};
    if (checked(xfer_team_open(&config, milliseconds(session->timeout), &session->team)))
        return -1;
    return checked(xfer_team_query(session->team, &session->member));
}

static float term(int rank, uint64_t index)
{
    return (float)((index * (uint64_t)(rank + 1) + (uint64_t)rank) % TERMS);
}

static int fill_terms(struct session *session)
{
    float *in = (void *)session->pool;
    if (!session->team && form_team(session))
        return -1;
    for (uint64_t i = 0; i < session->size / sizeof *in; i++)
        in[i] = term(session->member.rank, i);
    memset(session->pool + session->size, BLANK, session->size);
    return 0;
}

static int sum(struct session *session)
{
    return checked(xfer_allreduce(session->team, session->pool, session->pool + session->size,
                                  session->size / sizeof(float), XFER_FLOAT, XFER_SUM,
                                  milliseconds(session->timeout)));
}

static int drive_sum(struct session *session, struct probe *probe)
{
    (void)probe;
    return sum(session);
}

static int verify_sums(struct session *session)
{
    const float *out = (void *)(session->pool + session->size);
    float expected[TERMS] = {0};
    for (int rank = 0; rank < session->member.ranks; rank++)
        for (unsigned i = 0; i < TERMS; i++)
            expected[i] += term(rank, i);
    for (uint64_t i = 0; i < session->size / sizeof *out; i++)
        if (out[i] != expected[i % TERMS])
            session_note_mismatch(session, "the result of rank", (uint64_t)session->member.rank,
                                  i * sizeof *out);
    return 0;
}

const struct workload allreduces = {1, NULL, fill_terms, drive_sum, sum, verify_sums};

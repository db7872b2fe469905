#include "team/trial.h"
#include <stdlib.h>
#include <string.h>

#define GAP 3
#define EVERYONE (-1)

static uint64_t hash(const struct trial *trial, int a, int b)
{
    return random_next(&(uint64_t){trial->seed << 32 ^ (uint64_t)(a + 3) << 16 ^ (uint64_t)(b + 3)});
}

static bool is(const struct trial *trial, xfer_collective_kind even)
{
    return trial->kind == even || trial->kind == even + 1;
}

static bool is_uneven(xfer_collective_kind kind)
{
    return kind == XFER_GATHERV || kind == XFER_SCATTERV || kind == XFER_ALLGATHERV ||
           kind == XFER_ALLTOALLV || kind == XFER_REDUCE_SCATTERV;
}

static bool gathers(const struct trial *trial)
{
    return is(trial, XFER_GATHER) || is(trial, XFER_ALLGATHER) || is(trial, XFER_ALLTOALL);
}

static bool scatters(const struct trial *trial)
{
    return is(trial, XFER_SCATTER) || is(trial, XFER_REDUCE_SCATTER) || is(trial, XFER_ALLTOALL);
}

static uint64_t count_between(const struct trial *trial, int from, int to)
{
    if (!is_uneven(trial->kind))
        return trial->kind == XFER_BARRIER ? 0 : trial->count;
    uint64_t halves = hash(trial, gathers(trial) ? from : EVERYONE, scatters(trial) ? to : EVERYONE) % 5;
    return (trial->count * halves + 1) / 2;
}

/* Each element that a member gives has its weight as a factor. */
static uint32_t weight_of(const struct trial *trial, int rank)
{
    return (uint32_t)hash(trial, rank, -2) | 1;
}

static void fill(const struct trial *trial, uint32_t *block, int from, int to, uint32_t weight)
{
    uint32_t first = (uint32_t)hash(trial, -2, scatters(trial) ? to : EVERYONE);
    for (uint64_t i = 0, count = count_between(trial, from, to); i < count; i++)
        block[i] = (first + (uint32_t)i * 0x9e3779b1) * weight;
}

/* Sets the offsets, backwards if there are gaps. Returns the elements that they span. */
static uint64_t lay_out(int ranks, const uint64_t *counts, uint64_t *offsets, bool gaps)
{
    uint64_t end = 0;
    for (int i = 0; i < ranks; i++) {
        int rank = gaps ? ranks - 1 - i : i;
        offsets[rank] = end + (gaps ? GAP : 0);
        end = offsets[rank] + counts[rank];
    }
    return end;
}

static struct image blank_image(uint64_t elements)
{
    uint64_t length = (elements + GAP) * sizeof(uint32_t);
    struct image image = {length, malloc(length), malloc(length)};
    if (!image.before || !image.after)
        fail_at(HERE, "out of memory");
    memset(image.before, 0xee, length);
    return image;
}

struct layout {
    uint64_t *counts, *offsets;
    uint64_t span;
};

static void choose_spots(const struct trial *trial, int rank, struct role *role, const struct layout *in,
                         const struct layout *out)
{
    bool is_root = rank == role->call.root;
    bool has_in = trial->kind > XFER_BROADCAST && (is_root || !is(trial, XFER_SCATTER));
    bool has_out = is_root || (!is(trial, XFER_GATHER) && trial->kind != XFER_REDUCE);
    role->in = (struct spot){has_in ? 0 : -1, 0};
    role->out = (struct spot){has_out ? 1 : -1, 0};
    if (!has_in || !has_out || is(trial, XFER_ALLTOALL) || hash(trial, rank, -3) % 2)
        return;
    if (gathers(trial))
        role->in = (struct spot){1, out->offsets[rank]};
    else
        role->out = (struct spot){0, is(trial, XFER_SCATTER) ? in->offsets[rank] : 0};
}

static void write_images(const struct trial *trial, int rank, struct role *role, const struct layout *in,
                         const struct layout *out)
{
    int root = role->call.root;
    struct image *images = role->images;
    uint32_t result = 0;
    for (int to = 0; role->in.image >= 0 && to < (scatters(trial) ? trial->ranks : 1); to++)
        fill(trial, images[role->in.image].before + role->in.at + in->offsets[to], rank, to,
             weight_of(trial, rank));
    if (trial->kind == XFER_BROADCAST && rank == root)
        fill(trial, images[1].before, root, root, weight_of(trial, root));
    for (int i = 0; i < 2; i++)
        memcpy(images[i].after, images[i].before, images[i].length);
    for (int from = 0; from < trial->ranks; from++)
        result += trial->kind >= XFER_REDUCE || from == root ? weight_of(trial, from) : 0;
    for (int from = 0; role->out.image >= 0 && from < (gathers(trial) ? trial->ranks : 1); from++)
        fill(trial, images[role->out.image].after + role->out.at + out->offsets[from], from, rank,
             gathers(trial) ? weight_of(trial, from) : result);
}

struct role role_in(const struct trial *trial, int rank)
{
    size_t ranks = (size_t)trial->ranks;
    uint64_t *arrays = calloc(4 * ranks, sizeof *arrays);
    if (!arrays)
        fail_at(HERE, "out of memory");
    struct role role = {{sizeof role.call, trial->kind, (int)(hash(trial, -3, -3) % ranks),
                         .type = XFER_UINT32, .op = XFER_SUM},
                        .arrays = arrays};
    struct layout in = {arrays, arrays + ranks, 0}, out = {arrays + 2 * ranks, arrays + 3 * ranks, 0};
    bool uneven = is_uneven(trial->kind);
    bool gaps = uneven && trial->kind != XFER_REDUCE_SCATTERV && hash(trial, -3, rank) % 2;
    for (int other = 0; other < trial->ranks; other++) {
        in.counts[other] = count_between(trial, rank, other);
        out.counts[other] = count_between(trial, other, rank);
    }
    role.call.count = count_between(trial, rank, rank);
    in.span = scatters(trial) ? lay_out(trial->ranks, in.counts, in.offsets, gaps) : role.call.count;
    out.span = gathers(trial) ? lay_out(trial->ranks, out.counts, out.offsets, gaps) : role.call.count;
    choose_spots(trial, rank, &role, &in, &out);
    if (uneven && scatters(trial) && role.in.image >= 0) {
        role.call.in_counts = in.counts;
        role.call.in_offsets = gaps ? in.offsets : NULL;
    }
    if (uneven && gathers(trial) && role.out.image >= 0) {
        role.call.out_counts = out.counts;
        role.call.out_offsets = gaps ? out.offsets : NULL;
    }
    role.images[0] = blank_image(role.in.image == 0 ? in.span : 0);
    role.images[1] = blank_image(role.out.image == 1 ? out.span : 0);
    write_images(trial, rank, &role, &in, &out);
    return role;
}

void role_place(struct role *role, void *first, void *second)
{
    uint32_t *memory[] = {first, second};
    role->call.in = role->in.image < 0 ? NULL : memory[role->in.image] + role->in.at;
    role->call.out = role->out.image < 0 ? NULL : memory[role->out.image] + role->out.at;
}

void role_free(struct role *role)
{
    for (int i = 0; i < 2; i++) {
        free(role->images[i].before);
        free(role->images[i].after);
    }
    free(role->arrays);
}

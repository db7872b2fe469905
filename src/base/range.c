#include "base/range.h"
#include "base/map.h"

/* NOLINTBEGIN(misc-no-recursion): the depth is logarithmic */

static uint64_t priority(const struct range *range)
{
    return map_mix(map_mix((uintptr_t)range, 0), 0);
}

static int side_of(const struct range *range, const struct range *node)
{
    return range->start != node->start ? range->start > node->start : (uintptr_t)range > (uintptr_t)node;
}

static struct range *update(struct range *node)
{
    node->reach = node->end;
    for (int side = 0; side < 2; side++)
        if (node->child[side] && node->child[side]->reach > node->reach)
            node->reach = node->child[side]->reach;
    return node;
}

void range_add(struct range **root, struct range *range)
{
    struct range *node = *root;
    if (!node) {
        range->child[0] = range->child[1] = NULL;
        *root = update(range);
        return;
    }
    int side = side_of(range, node);
    range_add(&node->child[side], range);
    struct range *child = node->child[side];
    if (priority(child) > priority(node)) {
        node->child[side] = child->child[!side];
        child->child[!side] = update(node);
        *root = child;
    }
    update(*root);
}

static struct range *join(struct range *low, struct range *high)
{
    if (!low || !high)
        return low ? low : high;
    if (priority(low) > priority(high)) {
        low->child[1] = join(low->child[1], high);
        return update(low);
    }
    high->child[0] = join(low, high->child[0]);
    return update(high);
}

void range_remove(struct range **root, struct range *range)
{
    struct range *node = *root;
    if (node == range) {
        *root = join(node->child[0], node->child[1]);
        return;
    }
    range_remove(&node->child[side_of(range, node)], range);
    update(node);
}

struct range *range_covering(struct range *root, uint64_t start, uint64_t end, unsigned marks)
{
    for (struct range *node = root; node && node->reach >= end; node = node->child[0]) {
        if (node->start > start)
            continue;
        if (node->end >= end && (node->marks & marks) == marks)
            return node;
        struct range *found = range_covering(node->child[1], start, end, marks);
        if (found)
            return found;
    }
    return NULL;
}

/* NOLINTEND(misc-no-recursion) */

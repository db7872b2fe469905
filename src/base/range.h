/* An intrusive interval tree (a treap) of address ranges, which may overlap or repeat. */
#pragma once
#include <stdint.h>

struct range {
    uint64_t start, end;
    unsigned marks;
    uint64_t reach; /* the largest end in this subtree */
    struct range *child[2];
};

void range_add(struct range **root, struct range *range);
void range_remove(struct range **root, struct range *range);
/* Any range that covers start..end and has all these marks, or NULL. */
struct range *range_covering(struct range *root, uint64_t start, uint64_t end, unsigned marks);

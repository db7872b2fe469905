/* An intrusive hash multimap. Nodes of one key keep their order. Adding never fails. */
#pragma once
#include "base/list.h"
#include <stdint.h>

struct map_node {
    uint64_t key;
    struct map_node *chain; /* the first node of another key in this bucket */
    struct list same;       /* a ring of the nodes with this key, with no head */
};

struct map {
    struct map_node **buckets, *only_bucket;
    size_t mask, keys, count;
};

void map_init(struct map *map);
void map_free(struct map *map);
void map_grow(struct map *map);

static inline uint64_t map_mix(uint64_t a, uint64_t b)
{
    uint64_t mixed = (a ^ (a >> 31)) * 0x9e3779b97f4a7c15U + b;
    return mixed ^ (mixed >> 29);
}

static inline struct map_node **map_slot(const struct map *map, uint64_t key)
{
    struct map_node **slot = &map->buckets[((key * 0x9e3779b97f4a7c15U) >> 32) & map->mask];
    while (*slot && (*slot)->key != key)
        slot = &(*slot)->chain;
    return slot;
}

/* The oldest node of this key, or NULL. */
static inline struct map_node *map_first(const struct map *map, uint64_t key)
{
    return *map_slot(map, key);
}

static inline struct map_node *map_next(const struct map_node *first, const struct map_node *node)
{
    struct map_node *next = CONTAINER(node->same.next, struct map_node, same);
    return next == first ? NULL : next;
}

static inline void map_add(struct map *map, struct map_node *node, uint64_t key)
{
    struct map_node **slot = map_slot(map, key);
    node->key = key;
    node->chain = NULL;
    map->count++;
    if (*slot) {
        list_append(&(*slot)->same, &node->same);
        return;
    }
    list_init(&node->same);
    *slot = node;
    if (++map->keys > map->mask + 2)
        map_grow(map);
}

static inline void map_remove(struct map *map, struct map_node *node)
{
    struct map_node **slot = map_slot(map, node->key);
    map->count--;
    if (*slot == node) {
        struct map_node *heir = map_next(node, node);
        if (heir)
            heir->chain = node->chain;
        else
            map->keys--;
        *slot = heir ? heir : node->chain;
    }
    list_remove(&node->same);
}

/* Visits the nodes of one key. A body that changes the map must leave the loop. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `node` is a declarator */
#define MAP_EACH(node, map, key)                                                                             \
    for (struct map_node *node##_first = map_first(map, key), *node = node##_first; node;                    \
         node = map_next(node##_first, node))
/* Visits the oldest node of each key. The body must not change the map. */
#define MAP_EACH_KEY(node, map)                                                                              \
    for (size_t node##_bucket = 0; node##_bucket <= (map)->mask; node##_bucket++)                            \
        for (struct map_node *node = (map)->buckets[node##_bucket]; node; node = node->chain)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Hashes a name with a secret seed, so that peers cannot choose names that collide. */
uint64_t map_key_of_text(const char *text);

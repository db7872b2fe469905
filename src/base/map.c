#include "base/map.h"
#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

void map_init(struct map *map)
{
    *map = (struct map){.buckets = &map->only_bucket};
}

void map_free(struct map *map)
{
    if (map->buckets != &map->only_bucket)
        free(map->buckets);
    map_init(map);
}

/* If memory runs out, the map keeps its size and still works, with longer chains. */
void map_grow(struct map *map)
{
    size_t old_size = map->mask + 1, size = old_size < 16 ? 64 : 4 * old_size;
    struct map_node **old = map->buckets, **buckets = calloc(size, sizeof(struct map_node *));
    if (!buckets)
        return;
    map->buckets = buckets;
    map->mask = size - 1;
    for (size_t i = 0; i < old_size; i++)
        for (struct map_node *node = old[i], *next; node; node = next) {
            next = node->chain;
            node->chain = NULL;
            *map_slot(map, node->key) = node;
        }
    if (old != &map->only_bucket)
        free(old);
}

static unsigned char text_seed[crypto_shorthash_KEYBYTES];

static void seed_text(void)
{
    crypto_shorthash_keygen(text_seed);
}

uint64_t map_key_of_text(const char *text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uint64_t key;
    pthread_once(&once, seed_text);
    crypto_shorthash((unsigned char *)&key, (const unsigned char *)text, strlen(text), text_seed);
    return key;
}

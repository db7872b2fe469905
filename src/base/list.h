/* Intrusive circular lists. A node that is in no list points at itself. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define CONTAINER(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

struct list {
    struct list *next, *prev;
};

static inline void list_init(struct list *list)
{
    list->next = list->prev = list;
}

static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

static inline bool list_linked(const struct list *node)
{
    return node->next != node;
}

static inline void list_append(struct list *list, struct list *node)
{
    node->next = list;
    node->prev = list->prev;
    list->prev->next = node;
    list->prev = node;
}

static inline void list_prepend(struct list *list, struct list *node)
{
    list_append(list->next, node);
}

static inline void list_remove(struct list *node)
{
    node->prev->next = node->next;
    node->next->prev = node->prev;
    list_init(node);
}

static inline struct list *list_pop(struct list *list)
{
    struct list *node = list->next;
    list->next = node->next;
    node->next->prev = list;
    list_init(node);
    return node;
}

/* Moves all of `from` to the end of `to`. */
static inline void list_splice(struct list *to, struct list *from)
{
    if (list_empty(from))
        return;
    from->next->prev = to->prev;
    to->prev->next = from->next;
    from->prev->next = to;
    to->prev = from->prev;
    list_init(from);
}

#define LIST_FIRST(list, type, member) CONTAINER((list)->next, type, member)
#define LIST_POP(list, type, member) CONTAINER(list_pop(list), type, member)

/* Not &item->member: at the list's end `item` is no object, and may be misaligned for its type. */
#define LIST_NODE(item, type, member) ((struct list *)(void *)((char *)(item) + offsetof(type, member)))

/* The body may remove `item`, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarators */
#define LIST_EACH(item, list, type, member)                                                                  \
    for (type *item = LIST_FIRST(list, type, member), *item##_next;                                          \
         LIST_NODE(item, type, member) != (list) &&                                                          \
         (item##_next = LIST_FIRST(&item->member, type, member), true);                                      \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

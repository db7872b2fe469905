/* The folders that this process may share with the other containers of its machine. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FOLDERS_MAX 32

/* The same wherever the folder is mounted. */
struct folder_id {
    uint64_t device, inode;
};

/* Returns whether to go on. It is called at most FOLDERS_MAX times. */
typedef bool folder_visitor(const char *path, struct folder_id id, void *context);
void folders_walk(folder_visitor *visitor, void *context);
/* Returns how many it stored. */
size_t folders_list(struct folder_id ids[FOLDERS_MAX]);
/* Opens one of them with O_PATH, or returns -1. */
int folder_open(struct folder_id id);

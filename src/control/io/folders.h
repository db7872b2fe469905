/* The folders that this process may share with the other containers of its machine. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define FOLDERS_MAX 32

/* The same wherever the folder is mounted. */
struct folder_id {
    uint64_t device, inode;
};

/* Returns how many it stored. */
size_t folders_list(struct folder_id ids[FOLDERS_MAX]);
/* Opens one of them with O_PATH, or returns -1. */
int folder_open(struct folder_id id);

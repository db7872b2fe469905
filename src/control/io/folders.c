/* Looks for shared folders among the usual places for temporary files, and the mounted volumes. */
#include "control/io/folders.h"
#include "base/text.h"
#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct walk {
    folder_visitor *visitor;
    void *context;
    size_t left;
};

static void visit(struct walk *walk, const char *path)
{
    struct stat facts;
    if (!path || !walk->left || stat(path, &facts) != 0 || !S_ISDIR(facts.st_mode) ||
        access(path, W_OK | X_OK) != 0)
        return;
    bool goes_on = walk->visitor(path, (struct folder_id){facts.st_dev, facts.st_ino}, walk->context);
    walk->left = goes_on ? walk->left - 1 : 0;
}

void folders_walk(folder_visitor *visitor, void *context)
{
    /* Any other may be a network's file system, on which a call can block for long. */
    static char *const local_types[] = {"tmpfs", "ramfs", "ext4", "xfs", "btrfs", "zfs", "f2fs", NULL};
    char text[2 * PATH_MAX];
    struct mntent mount;
    struct walk *walk = &(struct walk){visitor, context, FOLDERS_MAX};
    visit(walk, "/dev/shm");
    visit(walk, "/tmp");
    visit(walk, secure_getenv("TMPDIR"));
    FILE *mounts = setmntent("/proc/thread-self/mounts", "re");
    while (mounts && walk->left && getmntent_r(mounts, &mount, text, sizeof text))
        if (text_list_allows(local_types, mount.mnt_type))
            visit(walk, mount.mnt_dir);
    if (mounts)
        endmntent(mounts);
}

static bool store(const char *path, struct folder_id id, void *next)
{
    (void)path;
    *(*(struct folder_id **)next)++ = id;
    return true;
}

size_t folders_list(struct folder_id ids[FOLDERS_MAX])
{
    struct folder_id *next = ids;
    folders_walk(store, &next);
    return (size_t)(next - ids);
}

struct search {
    struct folder_id id;
    int fd;
};

static bool open_if_sought(const char *path, struct folder_id id, void *context)
{
    struct search *search = context;
    if (memcmp(&search->id, &id, sizeof id) == 0)
        search->fd = open(path, O_PATH | O_CLOEXEC);
    return search->fd < 0;
}

int folder_open(struct folder_id id)
{
    struct search search = {id, -1};
    folders_walk(open_if_sought, &search);
    return search.fd;
}

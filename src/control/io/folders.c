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
    struct folder_id *ids;
    size_t count;
    const struct folder_id *wanted; /* or NULL */
    int fd;                         /* of that one */
};

static void visit(struct walk *walk, const char *path)
{
    struct stat facts;
    if (!path || walk->count == FOLDERS_MAX || walk->fd >= 0 || stat(path, &facts) != 0 ||
        !S_ISDIR(facts.st_mode) || access(path, W_OK | X_OK) != 0)
        return;
    struct folder_id id = walk->ids[walk->count++] = (struct folder_id){facts.st_dev, facts.st_ino};
    if (walk->wanted && memcmp(walk->wanted, &id, sizeof id) == 0)
        walk->fd = open(path, O_PATH | O_CLOEXEC);
}

static void walk_folders(struct walk *walk)
{
    /* Any other may be a network's file system, on which a call can block for long. */
    static char *const local_types[] = {"tmpfs", "ramfs", "ext4", "xfs", "btrfs", "zfs", "f2fs", NULL};
    char text[2 * PATH_MAX];
    struct mntent mount;
    visit(walk, "/dev/shm");
    visit(walk, "/tmp");
    visit(walk, secure_getenv("TMPDIR"));
    FILE *mounts = setmntent("/proc/thread-self/mounts", "re");
    while (mounts && getmntent_r(mounts, &mount, text, sizeof text))
        if (text_list_allows(local_types, mount.mnt_type))
            visit(walk, mount.mnt_dir);
    if (mounts)
        endmntent(mounts);
}

size_t folders_list(struct folder_id ids[FOLDERS_MAX])
{
    struct walk walk = {.ids = ids, .fd = -1};
    walk_folders(&walk);
    return walk.count;
}

int folder_open(struct folder_id id)
{
    struct folder_id ids[FOLDERS_MAX];
    struct walk walk = {.ids = ids, .wanted = &id, .fd = -1};
    walk_folders(&walk);
    return walk.fd;
}

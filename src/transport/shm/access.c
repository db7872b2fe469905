/* Direct access to the memory of a peer on this host, and revoking the peer's access to ours.
 *
 * The accessor marks its access and then checks for revocations. The owner revokes and then checks for an
 * access. Both are sequentially consistent, so at least one sees the other. */
#include "transport/shm/shm.h"
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

bool shm_revocation_is_unread(const struct shm_link *link)
{
    return link->in->revocations != link->transport.revocations_read;
}

static bool may_access(const struct shm_link *link)
{
    return !link->in->closed && !shm_revocation_is_unread(link) && !*link->exited;
}

bool shm_access_begin(struct shm_link *link)
{
    link->out->accessing++;
    if (may_access(link))
        return true;
    link->out->accessing++;
    return false;
}

bool shm_access_end(struct shm_link *link)
{
    link->out->accessing++;
    return may_access(link);
}

bool shm_gpu_access_begin(struct shm_link *link)
{
    link->out->gpu_accesses++;
    return may_access(link);
}

bool shm_gpu_access_end(struct shm_link *link)
{
    link->out->gpu_accesses--;
    return may_access(link);
}

uint32_t shm_revoke(struct transport *transport)
{
    struct shm_link *link = shm_link_of(transport);
    link->out->revocations++;
    return link->in->accessing;
}

bool shm_access_is_over(struct transport *transport, uint32_t mark)
{
    const struct shm_link *link = shm_link_of(transport);
    return mark % 2 == 0 || link->in->accessing != mark || *link->exited;
}

bool shm_is_accessed(struct transport *transport)
{
    const struct shm_link *link = shm_link_of(transport);
    return !shm_access_is_over(transport, link->in->accessing) ||
           ((link->offers || link->in->gpu_accesses) && !*link->exited);
}

bool shm_peer_is_polling(const struct shm_link *link)
{
    return link->in != link->out && !atomic_load_explicit(&link->out->unwatched, memory_order_relaxed);
}

bool shm_peer_will_answer(const struct shm_link *link)
{
    return shm_peer_is_polling(link) || (link->in != link->out && link->their_doorbell->has_thread);
}

bool shm_copy(struct shm_link *link, bool write, const struct iovec *local, const struct iovec *remote,
              size_t count, size_t length)
{
    if (link->cma_denied)
        return false;
    errno = 0;
    if (link->pid && (write ? process_vm_writev : process_vm_readv)(link->pid, local, count, remote, count,
                                                                    0) == (ssize_t)length)
        return true;
    if (!link->pid || errno == EPERM || errno == ENOSYS || errno == EACCES) {
        link->cma_denied = true;
        log_line(link->hub->log, XFER_LOG_WARN, "cannot use process_vm_readv (%s): copying through the ring",
                 link->pid ? strerror(errno) : "the peer is in another PID namespace");
    }
    return false;
}

void *shm_map(int fd, size_t length, bool writable)
{
    void *memory = mmap(NULL, length, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, length, MADV_DONTFORK);
    return memory;
}

void *shm_map_theirs(const struct shm_link *link, int fd, uint64_t inode, size_t length, bool writable)
{
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", link->pid, fd);
    /* Check before opening: the fd may name another file by now, and opening a device can have side
     * effects. */
    if (stat(path, &file) || !S_ISREG(file.st_mode) || file.st_ino != inode)
        return NULL;
    int ours = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (ours < 0)
        return NULL;
    bool same = !fstat(ours, &file) && file.st_ino == inode && (uint64_t)file.st_size >= length;
    void *memory = same ? shm_map(ours, length, writable) : NULL;
    close(ours);
    return memory;
}

char *shm_map_helped(struct shm_link *link, int fd, uint64_t inode, size_t length)
{
    if (link->helped.inode != inode || link->helped.length != length) {
        if (link->helped.memory)
            munmap(link->helped.memory, link->helped.length);
        link->helped.inode = inode;
        link->helped.length = length;
        link->helped.memory = shm_map_theirs(link, fd, inode, length, true);
    }
    return link->helped.memory;
}

#include "transport/shm/offer.h"
#include "base/file.h"
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WITHDRAWN (-1)

static const uint8_t yes = 1;

bool shm_can_stop_offers(struct shm_link *link)
{
    char text[16];
    if (link->threads == THREADS_UNTRIED)
        link->threads = link->pid && *file_text(text, sizeof text, "/proc/%d/syscall", link->pid)
                            ? THREADS_SEEN
                            : THREADS_HIDDEN;
    return link->threads == THREADS_SEEN;
}

struct shm_offered shm_offer_make(struct shm_link *link, struct shm_offer *offer, size_t count, bool to_write)
{
    atomic_store_explicit(&offer->taker, 0, memory_order_relaxed);
    atomic_store_explicit(&offer->finished, 0, memory_order_relaxed);
    offer->vectors[count] = (struct iovec){to_write ? (void *)&offer->finished : (void *)&yes, 1};
    link->offers++;
    return (struct shm_offered){offer, link->sent};
}

void shm_offer_end(struct shm_link *link)
{
    link->offers--;
}

static bool is_consumed(const struct shm_link *link, struct shm_offered offered)
{
    return (int32_t)(link->out->consumed - offered.frame) > 0;
}

bool shm_offer_withdraw(const struct shm_link *link, struct shm_offered offered)
{
    return !is_consumed(link, offered) &&
           atomic_compare_exchange_strong(&offered.offer->taker, &(int32_t){0}, WITHDRAWN);
}

/* A signal or a debugger stops a thread only outside the copy. So does a freezer, which leaves no sign in the
 * thread's state: the thread is then in no call, or in another, or else the kernel has set `finished`. */
static bool is_outside_the_copy(const struct shm_link *link, int thread)
{
    char text[256], *end;
    const char *state =
        strrchr(file_text(text, sizeof text, "/proc/%d/task/%d/stat", link->pid, thread), ')');
    if (state && (strncmp(state, ") T", 3) == 0 || strncmp(state, ") t", 3) == 0))
        return true;
    long call = strtol(file_text(text, sizeof text, "/proc/%d/task/%d/syscall", link->pid, thread), &end, 10);
    return end != text && call != SYS_process_vm_readv && call != SYS_process_vm_writev;
}

bool shm_offer_stop(const struct shm_link *link, struct shm_offered offered)
{
    struct shm_offer *offer = offered.offer;
    if (is_consumed(link, offered) || *link->exited || shm_offer_withdraw(link, offered))
        return true;
    /* The kernel refuses the whole call for a negative length. One byte cannot be read half changed. */
    atomic_store((_Atomic uint8_t *)&offer->vectors->iov_len + sizeof(size_t) - 1, 0x80);
    return offer->finished || is_outside_the_copy(link, offer->taker);
}

bool shm_offer_take(const struct shm_link *link, struct shm_offer *offer)
{
    return !*link->exited && atomic_compare_exchange_strong(&offer->taker, &(int32_t){0}, gettid());
}

bool shm_offer_copy(struct shm_link *link, struct shm_offer *offer, bool write, struct iovec *ours,
                    size_t count, size_t length)
{
    ours[count] = (struct iovec){write ? (void *)&yes : (void *)&offer->finished, 1};
    bool copied = shm_copy(link, write, ours, offer->vectors, count + 1, length + 1);
    offer->finished = 1;
    return copied;
}

/* What the hardware and the kernel allow with no library in the way. Option:
 *   line    only the latency of one cache line between the two cores
 *   memcpy  one core copying out of a mapping that both processes share
 *   nt      the same with prefetch and, on x86, streaming stores
 *   cma     process_vm_readv on private memory, 1024 blocks a call
 *   socket  one polled loopback TCP connection, 1024 blocks a call */
#include "workloads.h"
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/uio.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

static char *pool, *shared;
static int rank, other, tcp;
static pid_t target;
static const char *how;

static size_t fill_iov(struct iovec *iov, const size_t *offset, size_t left, size_t block)
{
    size_t n = left < 1024 ? left : 1024;
    for (size_t i = 0; i < n; i++)
        iov[i] = (struct iovec){pool + offset[i], block};
    return n;
}

static void stream(struct iovec *iov, size_t n, int sending)
{
    while (n) {
        struct msghdr msg = {.msg_iov = iov, .msg_iovlen = n};
        ssize_t moved = sending ? sendmsg(tcp, &msg, MSG_DONTWAIT) : recvmsg(tcp, &msg, MSG_DONTWAIT);
        MUST(moved > 0 || (moved < 0 && errno == EAGAIN));
        for (; n && moved >= (ssize_t)iov->iov_len; iov++, n--)
            moved -= (ssize_t)iov->iov_len;
        if (n && moved > 0)
            *iov = (struct iovec){(char *)iov->iov_base + moved, iov->iov_len - moved};
    }
}

static void copy_streaming(char *to, const char *from, size_t len, const char *later)
{
    for (size_t at = 0; at < len && at < 512; at += 64)
        __builtin_prefetch(later + at);
#ifdef __SSE2__
    for (size_t at = 0; at < len; at += 16)
        _mm_stream_si128((void *)(to + at), _mm_load_si128((const void *)(from + at)));
#else
    memcpy(to, from, len);
#endif
}

static void move_blocks(const struct shape *s, const size_t *to, const size_t *from)
{
    struct iovec here[1024], there[1024];
    for (size_t i = 0, n; i < s->count; i += n) {
        n = fill_iov(here, to + i, s->count - i, s->block);
        fill_iov(there, from + i, s->count - i, s->block);
        if (*how == 's')
            stream(rank ? there : here, n, rank);
        else if (rank == 0 && *how == 'c')
            MUST(process_vm_readv(target, here, n, there, n, 0) == (ssize_t)(n * s->block));
        else if (rank == 0 && *how == 'n')
            for (size_t k = i; k < i + n; k++)
                copy_streaming(pool + to[k], shared + from[k], s->block,
                               shared + from[k + 4 < s->count ? k + 4 : k]);
        else if (rank == 0)
            for (size_t k = i; k < i + n; k++)
                memcpy(pool + to[k], shared + from[k], s->block);
    }
}

static void time_shape(const struct shape *s)
{
    size_t *to = shuffled_slots(s->block, 1), *from = shuffled_slots(s->block, 2);
    const int rounds = 12;
    double start = 0;
    if (rank == 0)
        memset(pool, 0xff, POOL);
    for (int i = -1; i < rounds; i++) {
        if (i == 0)
            start = now();
        move_blocks(s, to, from);
    }
    if (rank == 0) {
        printf("%s %.3f GB/s\n", s->name, s->count * s->block * rounds / (now() - start) / 1e9);
        verify(pool, s, to, from);
    }
    free(to);
    free(from);
}

static void time_latency(void)
{
    _Atomic long *line = (_Atomic long *)(shared + POOL);
    long trips = *how == 's' ? 20000 : 100000, word = 0;
    double start = now();
    for (long i = 1; i <= trips; i++)
        for (int sender = 0; sender < 2; sender++)
            if (*how == 's')
                stream(&(struct iovec){&word, 8}, 1, rank == sender);
            else if (rank == sender)
                atomic_store_explicit(line + 16 * sender, i, memory_order_release);
            else
                while (atomic_load_explicit(line + 16 * sender, memory_order_acquire) != i)
                    continue;
    if (rank == 0)
        printf("lat8 %.3f us\n", (now() - start) / trips / 2 * 1e6);
}

static void connect_tcp(int listener, const struct sockaddr_in *at)
{
    tcp = rank ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, NULL, NULL);
    MUST(tcp >= 0 && (rank == 0 || connect(tcp, (const void *)at, sizeof *at) == 0));
    setsockopt(tcp, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

int main(int argc, char **argv)
{
    MUST(argc == 2);
    how = argv[1];
    pool = aligned_alloc(4096, POOL);
    shared = mmap(NULL, POOL + 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    MUST(pool && shared != MAP_FAILED && bind(listener, (void *)&at, sizeof at) == 0 &&
         listen(listener, 1) == 0);
    MUST(getsockname(listener, (void *)&at, &(socklen_t){sizeof at}) == 0);

    rank = fork_ranks(&other);
    start_rank(rank);
    connect_tcp(listener, &at);
    if (rank == 1 && *how != 'l')
        stamp(*how == 'm' || *how == 'n' ? shared : pool);
    target = getpid();
    swap_with_other(other, &target, sizeof target);
    if (*how != 'c')
        time_latency();
    for (size_t i = 0; *how != 'l' && i < SHAPES; i++)
        time_shape(&shapes[i]);
    swap_with_other(other, &target, sizeof target);
    wait(NULL);
    return 0;
}

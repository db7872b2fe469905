/* One rank of a job of real NCCL, which checks every result. nccl.sh starts the ranks.
 *
 *     nccl_rank RANK RANKS FOLDER
 */
#include <err.h>
#include <limits.h>
#include <nccl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define WATCHDOG_SECONDS 120
#define COUNT_MAX ((size_t)300007) /* elements for each rank: more than NCCL's steps hold, and odd */
#define COMMUNICATORS 2

#define CUDA(call)                                                                                           \
    do {                                                                                                     \
        cudaError_t error = (call);                                                                          \
        if (error)                                                                                           \
            errx(1, "%s: %s", #call, cudaGetErrorString(error));                                             \
    } while (0)
#define NCCL(call)                                                                                           \
    do {                                                                                                     \
        ncclResult_t result = (call);                                                                        \
        if (result)                                                                                          \
            errx(1, "%s: %s", #call, ncclGetErrorString(result));                                            \
    } while (0)

static int rank, ranks;
static ncclComm_t comm;
static cudaStream_t stream;
static uint32_t *in, *out, *on_host, salt;

static uint32_t input(int owner, size_t index)
{
    return ((uint32_t)index + salt) * 2654435761U >> owner % 16 ^ (uint32_t)owner;
}

static void allreduce(size_t count)
{
    NCCL(ncclAllReduce(in, out, count * ranks, ncclUint32, ncclSum, comm, stream));
}

static uint32_t reduced(size_t count, size_t index)
{
    uint32_t sum = 0;
    (void)count;
    for (int owner = 0; owner < ranks; owner++)
        sum += input(owner, index);
    return sum;
}

static void allgather(size_t count)
{
    NCCL(ncclAllGather(in, out, count, ncclUint32, comm, stream));
}

static uint32_t gathered(size_t count, size_t index)
{
    return input((int)(index / count), index % count);
}

static void all_to_all(size_t count)
{
    NCCL(ncclGroupStart());
    for (int other = 0; other < ranks; other++) {
        NCCL(ncclSend(in + other * count, count, ncclUint32, other, comm, stream));
        NCCL(ncclRecv(out + other * count, count, ncclUint32, other, comm, stream));
    }
    NCCL(ncclGroupEnd());
}

static uint32_t exchanged(size_t count, size_t index)
{
    return input((int)(index / count), rank * count + index % count);
}

static void send_to_next(size_t count)
{
    NCCL(ncclGroupStart());
    NCCL(ncclSend(in, count * ranks, ncclUint32, (rank + 1) % ranks, comm, stream));
    NCCL(ncclRecv(out, count * ranks, ncclUint32, (rank + ranks - 1) % ranks, comm, stream));
    NCCL(ncclGroupEnd());
}

static uint32_t from_previous(size_t count, size_t index)
{
    (void)count;
    return input((rank + ranks - 1) % ranks, index);
}

static const struct operation {
    const char *name;
    void (*start)(size_t count);
    uint32_t (*expected)(size_t count, size_t index);
} operations[] = {{"allreduce", allreduce, reduced},
                  {"allgather", allgather, gathered},
                  {"all-to-all", all_to_all, exchanged},
                  {"send and receive", send_to_next, from_previous}};

static void check(const struct operation *operation, size_t count)
{
    size_t total = count * ranks;
    salt++;
    for (size_t i = 0; i < total; i++)
        on_host[i] = input(rank, i);
    CUDA(cudaMemcpyAsync(in, on_host, total * sizeof *in, cudaMemcpyHostToDevice, stream));
    operation->start(count);
    CUDA(cudaMemcpyAsync(on_host, out, total * sizeof *out, cudaMemcpyDeviceToHost, stream));
    CUDA(cudaStreamSynchronize(stream));
    for (size_t i = 0; i < total; i++)
        if (on_host[i] != operation->expected(count, i))
            errx(1, "%s of %zu: element %zu is %u, not %u", operation->name, count, i, on_host[i],
                 operation->expected(count, i));
}

/* Rank 0 writes it, and the others read until it is whole. */
static ncclUniqueId share_id(const char *folder, int number)
{
    char path[PATH_MAX];
    ncclUniqueId id;
    snprintf(path, sizeof path, "%s/id-%d", folder, number);
    if (!rank)
        NCCL(ncclGetUniqueId(&id));
    for (;; usleep(10000)) {
        FILE *file = fopen(path, rank ? "re" : "we");
        size_t moved = !file ? 0 : rank ? fread(&id, sizeof id, 1, file) : fwrite(&id, sizeof id, 1, file);
        if (file && fclose(file) == 0 && moved)
            return id;
        if (!rank)
            err(1, "cannot write %s", path);
    }
}

int main(int argc, char **argv)
{
    if (argc != 4 || (rank = atoi(argv[1])) < 0 || (ranks = atoi(argv[2])) <= rank)
        errx(2, "usage: nccl_rank RANK RANKS FOLDER");
    alarm(WATCHDOG_SECONDS);
    size_t bytes = COUNT_MAX * ranks * sizeof *in;
    CUDA(cudaSetDevice(0));
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CUDA(cudaMalloc((void **)&in, bytes));
    CUDA(cudaMalloc((void **)&out, bytes));
    CUDA(cudaMallocHost((void **)&on_host, bytes));
    /* NCCL unloads the plugin between them. */
    for (int number = 0; number < COMMUNICATORS; number++) {
        NCCL(ncclCommInitRank(&comm, ranks, share_id(argv[3], number), rank));
        for (size_t i = 0; i < sizeof operations / sizeof *operations; i++)
            for (size_t count = COUNT_MAX; count; count /= 300)
                check(&operations[i], count);
        NCCL(ncclCommDestroy(comm));
    }
    puts("all results are right");
    return 0;
}

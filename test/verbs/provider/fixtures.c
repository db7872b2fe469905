#include "verbs/provider/fixtures.h"
#include <dlfcn.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *first_device(void)
{
    static char name[64];
    if (!testing_rdma())
        test_skip("TEST_DEVICES names no RDMA device");
    if (!*name)
        snprintf(name, sizeof name, "%.*s", (int)strcspn(tested_devices(), ","), tested_devices());
    return name;
}

void rig_open_on_device(struct rig *rig)
{
    if (rig_try_open(rig, testing_provider("ucx") ? VARIANT_UCX : VARIANT_OFI, first_device(), NULL))
        fail_at(HERE, "%s", rig_error);
    assert_true(rig->traits.hardware_rma);
}

void job_ended(struct provider_op *op, int status)
{
    ((struct job *)op)->status = status;
}

uint64_t accept_limit(struct process *parent)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {0};
    uint64_t limit = hear_number(parent);
    assert_return_code(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}), errno);
    assert_return_code(syscall(SYS_capget, &header, sets), errno);
    sets[0].effective &= ~(1U << CAP_IPC_LOCK);
    assert_return_code(syscall(SYS_capset, &header, sets), errno);
    return limit;
}

uint64_t pinned_bytes(void)
{
    char line[256];
    uint64_t kib = 0;
    FILE *status = fopen("/proc/self/status", "re");
    assert_non_null(status);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "VmPin:", 6) == 0)
            kib = strtoull(line + 6, NULL, 10);
    fclose(status);
    return kib * KIB;
}

unsigned char *pages_patterned(size_t length, uint64_t seed)
{
    unsigned char *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    pattern_fill(pages, length, seed, 0);
    return pages;
}

void note_warning(void *context, xfer_log_level level, const char *line)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct warnings *warnings = context;
    (void)level;
    pthread_mutex_lock(&lock);
    size_t used = strlen(warnings->text);
    snprintf(warnings->text + used, sizeof warnings->text - used, "%s\n", line);
    warnings->count++;
    pthread_mutex_unlock(&lock);
}

void *real_verb(const char *name)
{
    void *verb = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), name);
    assert_non_null(verb);
    return verb;
}

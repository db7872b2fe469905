#include "gpu/module/rig.h"
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

const struct memory_kind *kind;
_Thread_local char kind_error[512];
char kind_warning[512];

static int note_error(int status, const char *format, ...)
{
    char text[sizeof kind_error];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(kind_error, text, sizeof text);
    return status;
}

static const char *last_error(void)
{
    return kind_error;
}

static void note_warning(const struct log *log, xfer_log_level level, const char *format, ...)
{
    va_list arguments;
    (void)log, (void)level;
    va_start(arguments, format);
    vsnprintf(kind_warning, sizeof kind_warning, format, arguments);
    va_end(arguments);
}

void kind_load(void)
{
    static const struct module_services services = {note_error, last_error, note_warning};
    char path[PATH_MAX];
    Dl_info libxfer;
    if (kind)
        return;
    assert_true(dladdr(dlsym(RTLD_DEFAULT, "xfer_error"), &libxfer));
    snprintf(path, sizeof path, "%.*sxfer-%s.so", (int)(basename(libxfer.dli_fname) - libxfer.dli_fname),
             libxfer.dli_fname, gpu_kind() == XFER_MEMORY_ROCM ? "rocm" : "cuda");
    void *module = dlopen(path, RTLD_NOW);
    if (!module)
        fail_at(HERE, "%s", dlerror());
    kind = dlsym(module, MODULE_SYMBOL);
    assert_ok(kind->module.start(&services));
}

unsigned device_at(const void *memory)
{
    unsigned device;
    kind_load();
    assert_ok(kind->find_driver());
    assert_ok(kind->locate(memory, 1, &device));
    return device;
}

struct memory_queue *queue_open(void)
{
    struct memory_queue *queue;
    unsigned device = device_at(buffer_new(1));
    assert_ok(kind->open_queue(device, &queue));
    return queue;
}

void submit_copies(struct memory_queue *queue, unsigned slot, size_t count, struct memory_signal signal)
{
    struct memory_submission submission = {count, .signal = signal};
    for (size_t i = 0; i < count; i++) {
        submission.length += queue->slots[slot].copies[i].length;
        submission.longest = MAX(submission.longest, queue->slots[slot].copies[i].length);
    }
    kind->submit(queue, slot, &submission);
}

void submit_one(struct memory_queue *queue, unsigned slot, void *to, const void *from, uint64_t length)
{
    queue->slots[slot].copies[0] = (struct memory_copy){ADDRESS(to), ADDRESS(from), length};
    submit_copies(queue, slot, 1, (struct memory_signal){0});
}

int outcome(struct memory_queue *queue, unsigned slot)
{
    int status;
    assert_soon((status = kind->poll(queue, slot)) != -EINPROGRESS);
    return status;
}

void stall(const void *address, size_t length)
{
    ((void (*)(const void *, size_t))gpu_control("stand_in_stall"))(address, length);
}

void fail_next(const void *address, size_t length)
{
    ((void (*)(const void *, size_t))gpu_control("stand_in_fail"))(address, length);
}

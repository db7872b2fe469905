/* Loads modules with dlopen, and restores the signal handlers that their libraries replace. */
#include "module/loader.h"
#include "base/error.h"
#include "base/log.h"
#include "base/process.h"
#include "module/tcp/tcp.h"
#include <dlfcn.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MODULES_MAX 16
#define PROGRAM_OBJECTS_MAX 1024

/* A module that dlopen accepted. Other failures are not kept, since they may pass, as a lack of fds does. */
static struct loaded {
    char name[32];
    const struct module *module;
    int status;
    char reason[ERROR_MAX];
} loaded[MODULES_MAX];
static size_t loaded_count;

static pthread_mutex_t guard_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned guard_lock_generation;

/* The load addresses of the executable, and of each library that it had before the first module. */
static ElfW(Addr) program_objects[PROGRAM_OBJECTS_MAX];
static size_t program_object_count;

static int note_program_object(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    /* An MPI library may have loaded these two already, but their handlers are still not the program's. */
    if (!strstr(object->dlpi_name, "/libfabric.") && !strstr(object->dlpi_name, "/libucs."))
        program_objects[program_object_count++] = object->dlpi_addr;
    return program_object_count == PROGRAM_OBJECTS_MAX;
}

void signal_guard_enter(struct signal_guard *guard)
{
    /* A fork may have left the lock with a thread that this process lacks. */
    process_lock();
    if (guard_lock_generation != process_generation)
        pthread_mutex_init(&guard_lock, NULL);
    guard_lock_generation = process_generation;
    process_unlock();

    pthread_mutex_lock(&guard_lock);
    if (!loaded_count) {
        program_object_count = 0;
        dl_iterate_phdr(note_program_object, NULL);
    }
    memset(guard, 0, sizeof *guard);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &guard->before[number]);
}

/* A handler that lies in the program's own code was installed by one of its threads, and must stay. SIG_IGN
 * does not show who set it. It stays for SIGPIPE only, because a program that loses that setting dies. */
static bool is_programs_choice(int number, void (*handler)(int))
{
    Dl_info found;
    struct link_map *object;
    if (handler == SIG_IGN)
        return number == SIGPIPE;
    if (!dladdr1((void *)handler, &found, (void **)&object, RTLD_DL_LINKMAP))
        return false;
    for (size_t i = 0; i < program_object_count; i++)
        if (program_objects[i] == object->l_addr)
            return true;
    return false;
}

void signal_guard_leave(const struct signal_guard *guard)
{
    for (int number = 1; number < NSIG; number++) {
        const struct sigaction *before = &guard->before[number];
        struct sigaction now;
        if (sigaction(number, NULL, &now) != 0)
            continue;
        if (now.sa_handler == before->sa_handler ? now.sa_flags != before->sa_flags
                                                 : !is_programs_choice(number, now.sa_handler))
            sigaction(number, before, NULL);
    }
    pthread_mutex_unlock(&guard_lock);
}

static bool is_in(const char *folder, size_t length, const char *below, const char *name, char path[PATH_MAX])
{
    int needed = snprintf(path, PATH_MAX, "%.*s/%sxfer-%s.so", (int)length, folder, below, name);
    return length && needed < PATH_MAX && access(path, F_OK) == 0;
}

int module_locate(const char *name, char path[PATH_MAX])
{
    const char *folders = secure_getenv("XFER_MODULE_PATH");
    if (folders && *folders) {
        for (const char *folder = folders; *folder; folder += *folder == ':') {
            size_t length = strcspn(folder, ":");
            if (is_in(folder, length, "", name, path))
                return 0;
            folder += length;
        }
        return fail(-ENOENT, "xfer-%s.so is not in XFER_MODULE_PATH (%s)", name, folders);
    }
    Dl_info library;
    char file[PATH_MAX];
    if (!dladdr(loaded, &library) || !realpath(library.dli_fname, file))
        return fail(-ENOENT, "cannot tell where libxfer is, to find xfer-%s.so: set XFER_MODULE_PATH", name);
    size_t length = (size_t)(strrchr(file, '/') - file);
    if (is_in(file, length, "xfer/", name, path) || is_in(file, length, "", name, path))
        return 0;
    return fail(-ENOENT, "xfer-%s.so is not installed in %.*s/xfer", name, (int)length, file);
}

__attribute__((format(printf, 2, 3))) static int fail_for_module(int status, const char *format, ...)
{
    char text[ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return fail(status, "%s", text);
}

static int start(const struct module *module, const char *path)
{
    static const struct module_services services = {
        .fail = fail_for_module, .error = xfer_error, .log = log_line};
    if (!module)
        return fail(-ENOEXEC, "%s is not an xfer module", path);
    if (module->abi != MODULE_ABI)
        return fail(-ENOEXEC, "%s is from another release: it has ABI %u, and libxfer has %u", path,
                    module->abi, MODULE_ABI);
    return module->start ? module->start(&services) : 0;
}

static int find_or_load(const char *name, const struct loaded **found)
{
    for (*found = loaded; *found < loaded + loaded_count; ++*found)
        if (strcmp((*found)->name, name) == 0)
            return 0;
    if (loaded_count == MODULES_MAX)
        return fail(-ENOSPC, "cannot load xfer-%s.so: the limit is %d modules", name, MODULES_MAX);
    char path[PATH_MAX];
    int status = module_locate(name, path);
    if (status)
        return status;
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!handle)
        return fail(-ELIBACC, "cannot load xfer-%s.so: %s", name, dlerror());

    struct loaded *entry = &loaded[loaded_count];
    snprintf(entry->name, sizeof entry->name, "%s", name);
    entry->module = dlsym(handle, MODULE_SYMBOL);
    entry->status = start(entry->module, path);
    if (entry->status)
        snprintf(entry->reason, sizeof entry->reason, "%s", xfer_error());
    loaded_count++;
    return 0;
}

int module_load(const char *name, const struct module **module)
{
    if (strcmp(name, tcp_provider.module.name) == 0) {
        *module = &tcp_provider.module;
        return 0;
    }
    struct signal_guard guard;
    const struct loaded *entry;
    signal_guard_enter(&guard);
    int status = find_or_load(name, &entry);
    signal_guard_leave(&guard);
    if (status)
        return status;
    if (entry->status)
        return fail(entry->status, "%s", entry->reason);
    *module = entry->module;
    return 0;
}

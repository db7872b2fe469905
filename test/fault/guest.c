/* The library leaves the process as it found it, and puts up with its signals and forks. */
#include "usage.h"
#include "work.h"
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define FDS_CHECKED 256

struct state {
    struct {
        void (*handler)(int);
        int flags;
        bool blocked;
    } signals[NSIG];
    char environment[64 * KIB];
};

static void note_state(struct state *state)
{
    sigset_t mask;
    memset(state, 0, sizeof *state);
    pthread_sigmask(SIG_SETMASK, NULL, &mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        state->signals[number].handler = action.sa_handler;
        /* libc adds a flag of its own to whatever it installs. */
        state->signals[number].flags =
            action.sa_flags & (SA_SIGINFO | SA_RESTART | SA_ONSTACK | SA_RESETHAND);
        state->signals[number].blocked = sigismember(&mask, number) == 1;
    }
    size_t at = 0;
    for (char **variable = environ; *variable && at < sizeof state->environment; variable++)
        at += (size_t)snprintf(state->environment + at, sizeof state->environment - at, "%s\n", *variable);
}

static void expect_state(const struct state *before)
{
    static struct state now;
    note_state(&now);
    for (int number = 1; number < NSIG; number++)
        if (now.signals[number].handler != before->signals[number].handler ||
            now.signals[number].flags != before->signals[number].flags ||
            now.signals[number].blocked != before->signals[number].blocked)
            fail_at(HERE, "the handling of \"%s\" has changed", strsignal(number));
    assert_true(strcmp(now.environment, before->environment) == 0);
}

static uint64_t signals_blocked_by(const char *thread)
{
    char line[512];
    uint64_t blocked = UINT64_MAX;
    snprintf(line, sizeof line, "/proc/self/task/%s/status", thread);
    FILE *status = fopen(line, "re");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "SigBlk:", 7) == 0)
            blocked = strtoull(line + 7, NULL, 16);
    if (status)
        fclose(status);
    return blocked;
}

static void expect_other_threads_to_block_signals(void)
{
    const int numbers[] = {SIGHUP, SIGINT, SIGUSR1, SIGUSR2, SIGPIPE, SIGALRM, SIGTERM, SIGCHLD, SIGPROF};
    int others = 0;
    DIR *threads = opendir("/proc/self/task");
    assert_non_null(threads);
    for (const struct dirent *thread; (thread = readdir(threads));) {
        if (thread->d_name[0] == '.' || strtol(thread->d_name, NULL, 10) == gettid())
            continue;
        others++;
        for (size_t i = 0; i < COUNT_OF(numbers); i++)
            assert_true(signals_blocked_by(thread->d_name) >> (numbers[i] - 1) & 1);
    }
    closedir(threads);
    assert_true(others >= 2);
}

static int count_inheritable_fds(void)
{
    int count = 0;
    for (int fd = 0; fd < FDS_CHECKED; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

static atomic_uint signals_caught;

static void catch_signal(int number)
{
    (void)number;
    signals_caught++;
}

/* In a new process, so that the provider is loaded here. */
static void use_and_compare(struct process *parent)
{
    static struct state before;
    (void)parent;
    assert_return_code(sigaction(SIGTERM, &(struct sigaction){.sa_handler = catch_signal}, NULL), errno);
    assert_return_code(sigaction(SIGHUP, &(struct sigaction){.sa_handler = SIG_IGN}, NULL), errno);
    note_state(&before);
    int inheritable = count_inheritable_fds();
    struct duo duo = duo_open((struct setup){.length = SMALL_AREA});
    work_all(&duo.end);
    errand_run(&duo.other, errand_work_all, 0);
    expect_state(&before);
    expect_other_threads_to_block_signals();
    /* UCX and libfabric open fds of their own, not all of which can be found and marked. */
    if (testing_provider("shm"))
        assert_int_equal(count_inheritable_fds(), inheritable);
    duo_close(&duo);
    expect_state(&before);
}

TEST(signals_the_environment_and_inheritable_fds_are_as_before)
{
    child_finish(child_start(use_and_compare));
}

static void expect_mremap_to_move_a_page(void)
{
    size_t page = (size_t)getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    pages[0] = 'x';
    assert_ptr_equal(mremap(pages, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, pages + page), pages + page);
    assert_int_equal(pages[page], 'x');
    munmap(pages + page, page);
}

static atomic_uint unmappings;

static void count_unmapping(int type, void *event, void *context)
{
    (void)type, (void)event, (void)context;
    unmappings++;
}

/* As a registration cache of the program's own would. */
static void expect_ucx_to_report_unmappings(void)
{
    const int vm_unmapped = 1 << 17;
    int (*set_handler)(int events, int priority, void (*handle)(int, void *, void *), void *context);
    *(void **)&set_handler = dlsym(dlopen("libucm.so.0", RTLD_NOW | RTLD_NOLOAD), "ucm_set_event_handler");
    assert_non_null(set_handler);
    assert_int_equal((signed char)set_handler(vm_unmapped, 0, count_unmapping, NULL), 0);
    void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned before = unmappings;
    munmap(page, 1);
    assert_true(unmappings > before);
}

static void use_and_remap(struct process *parent)
{
    unsigned char code[16];
    (void)parent;
    const void *libc_munmap = dlsym(dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD), "munmap");
    memcpy(code, libc_munmap, sizeof code);
    struct duo duo = duo_open((struct setup){.length = SMALL_AREA});
    work_all(&duo.end);
    expect_mremap_to_move_a_page();
    /* libfabric patches it for the cache of its verbs provider, and keeps mremap whole. */
    if (!testing_rdma() || testing_provider("ucx"))
        assert_memory_equal(libc_munmap, code, sizeof code);
    duo_close(&duo);
    /* A sanitizer has its own munmap, which UCX cannot patch. */
    if (testing_provider("ucx") && !SANITIZED)
        expect_ucx_to_report_unmappings();
}

TEST(libc_is_not_patched_until_the_program_asks_ucx_for_that)
{
    child_finish(child_start(use_and_remap));
}

static void lose_a_peer(struct process *parent)
{
    struct side side = side_dial(parent, NULL);
    unsigned char *data = buffer_new(MIB);
    xfer_region *theirs = region_find(side.peer, "area");
    xfer_region *ours = region_register(side.agent, data, MIB, NULL);
    xfer_request *put;
    int status = 0;
    assert_done(post_rma(XFER_WRITE, (xfer_entry){ours, 0, theirs, 0, MIB}, NULL));
    barrier(parent);
    while (!status && !(status = xfer_put(ours, 0, theirs, 0, MIB, NULL, &put)))
        status = xfer_wait(put, PATIENCE_MS, NULL);
    assert_status(status, -ECONNRESET);
    agent_close(side.agent);
}

static void be_lost(struct process *parent)
{
    struct side side = side_accept(parent, NULL);
    region_register(side.agent, buffer_new(MIB), MIB, ACCESS(.name = "area"));
    barrier(parent);
    sleep_forever();
}

static void lose_a_peer_with_output_captured(struct process *parent)
{
    int output = (int)hear_number(parent);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", parent->pid, output);
    unsetenv("XFER_LOG");
    assert_non_null(freopen(path, "a", stdout));
    assert_return_code(dup2(STDOUT_FILENO, STDERR_FILENO), errno);
    lose_a_peer(parent);
}

TEST(nothing_is_printed_even_when_a_peer_dies)
{
    char address[XFER_ADDRESS_SIZE], printed[4 * KIB] = "";
    int output = memfd_create("output", MFD_CLOEXEC);
    struct process *victim = child_start(be_lost), *survivor = child_start(lose_a_peer_with_output_captured);
    tell_number(survivor, (uint64_t)output);
    hear(victim, address, sizeof address);
    tell(survivor, address, sizeof address);
    barrier(victim);
    barrier(survivor);
    child_kill(victim);
    int status = child_reap(survivor);
    assert_return_code(pread(output, printed, sizeof printed - 1, 0), errno);
    close(output);
    assert_string_equal(printed, "");
    assert_int_equal(status, 0);
}

/* With no progress thread, every send is made by a thread that SIGPIPE would end. */
TEST(sending_to_a_dead_peer_raises_no_sigpipe)
{
    struct setup setup = {.length = SMALL_AREA};
    struct other victim = other_start(setup);
    struct sigaction before;
    setup.agent_flags = XFER_MANUAL;
    struct end end = end_open(setup);
    end_dial(&end, &victim.card);
    work_all(&end);
    signals_caught = 0;
    assert_return_code(sigaction(SIGPIPE, &(struct sigaction){.sa_handler = catch_signal}, &before), errno);
    child_kill(victim.process);
    for (int i = 0; i < 8; i++) {
        assert_ok(xfer_send(end.peer, 0, end.data, 32 * KIB, NULL, NULL));
        assert_ok(work_try_post(&end, WORK_GET, NULL, NULL));
    }
    assert_soon(xfer_progress(end.agent, 0) >= 0 && peer_info(end.peer).status == -ECONNRESET);
    end_close(&end);
    sigaction(SIGPIPE, &before, NULL);
    assert_int_equal(signals_caught, 0);
}

static void work_under_a_hail_of_signals(struct process *parent)
{
    const struct timeval often = {.tv_usec = 300};
    (void)parent;
    assert_return_code(sigaction(SIGALRM, &(struct sigaction){.sa_handler = catch_signal}, NULL), errno);
    assert_return_code(setitimer(ITIMER_REAL, &(struct itimerval){often, often}, NULL), errno);
    struct other other = other_start((struct setup){0});
    struct end end = end_open((struct setup){.agent_flags = XFER_MANUAL});
    end_dial(&end, &other.card);
    for (int round = 0; round < 3; round++)
        work_all(&end);
    xfer_request *receive = post_recv((struct side){end.agent, end.peer}, 0, NULL, 0, NULL);
    int64_t start = now_ms();
    unsigned caught = signals_caught;
    assert_pending(receive);
    assert_true(now_ms() - start >= GLANCE_MS);
    assert_true(signals_caught > caught);
    agent_close(end.agent);
    area_free(&end);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    other_finish(&other);
}

TEST(interrupted_calls_lose_nothing_and_keep_their_timeouts)
{
    child_finish(child_start(work_under_a_hail_of_signals));
}

static void misuse_inherited_handles(struct end *end, xfer_request *request, xfer_listener *listener)
{
    xfer_region *region;
    xfer_peer *peer;
    void *memory;
    const int statuses[] = {xfer_send(end->peer, 0, NULL, 0, NULL, NULL),
                            xfer_recv(end->agent, NULL, 0, 0, NULL, 0, NULL, NULL),
                            work_try_post(end, WORK_PUT, NULL, NULL),
                            xfer_wait(request, 0, NULL),
                            xfer_cancel(request),
                            xfer_progress(end->agent, 0),
                            xfer_register(end->agent, end->data, 1, NULL, &region),
                            xfer_allocate(end->agent, 1, NULL, &memory, &region),
                            xfer_region_find(end->peer, "area", 0, &region),
                            xfer_connect_address(end->agent, end->card.address, XFER_ADDRESS_SIZE, 0, &peer),
                            xfer_region_close(end->region, 0),
                            xfer_listener_close(listener),
                            xfer_peer_close(end->peer, XFER_ABORT, 0),
                            xfer_agent_close(end->agent, XFER_FORCE, 0)};
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        assert_status(statuses[i], -ECHILD);
    assert_error_names("fork");
}

TEST(after_fork_handles_fail_in_the_child_and_the_parent_is_unharmed)
{
    EACH_SETUP (setup) {
        struct duo duo = duo_open(setup);
        struct end *end = &duo.end;
        struct stream stream;
        xfer_listener *listener;
        int status;
        assert_ok(xfer_listen(end->agent, "127.0.0.1:0", &listener));
        xfer_request *receive = post_recv((struct side){end->agent, end->peer}, 0, NULL, 0, NULL);
        stream_start(&stream, end, WORK_GET);
        for (int round = 0; round < 4; round++) {
            pid_t child = fork();
            if (child == 0) {
                misuse_inherited_handles(end, receive, listener);
                /* exit runs the providers' destructors. A sanitizer would miss the threads that are gone. */
                (SANITIZED ? _exit : exit)(EXIT_SUCCESS);
            }
            assert_int_equal(waitpid(child, &status, 0), child);
            assert_int_equal(status, 0);
            stream_await_round(&stream);
        }
        assert_ok(stream_stop(&stream));
        assert_pending(receive);
        errand_run(&duo.other, errand_work_all, 0);
        struct end newcomer = end_open(setup);
        assert_ok(run_trial(&newcomer, &end->card, PATIENCE_MS).status);
        end_close(&newcomer);
        duo_close(&duo);
    }
}

TEST(a_forked_child_can_open_an_agent_of_its_own_and_is_told_if_ucx_cannot_follow)
{
    struct duo duo = duo_open((struct setup){.length = SMALL_AREA});
    int status;
    work_all(&duo.end);
    pid_t child = fork();
    if (child == 0) {
        struct end end = end_open(duo.end.setup);
        struct trial made = run_trial(&end, &duo.other.card, PATIENCE_MS);
        if (testing_provider("ucx") || testing_rdma())
            assert_contains(made.why, "forked");
        else if (made.status)
            fail_at(HERE, "%s", made.why);
        end_close(&end);
        _exit(EXIT_SUCCESS);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    struct end newcomer = end_open(duo.end.setup);
    assert_ok(run_trial(&newcomer, &duo.other.card, PATIENCE_MS).status);
    end_close(&newcomer);
    work_all(&duo.end);
    duo_close(&duo);
}

static void exit_while_connecting(struct process *parent)
{
    unsigned char address[XFER_ADDRESS_SIZE];
    xfer_agent *agent = agent_open(CONFIG(.flags = XFER_MANUAL));
    xfer_peer *peer;
    assert_ok(xfer_agent_address(agent, address));
    assert_ok(xfer_connect_address(agent, address, sizeof address, 0, &peer));
    usleep((useconds_t)hear_number(parent));
    exit(EXIT_SUCCESS);
}

TEST(a_process_may_exit_while_a_provider_is_loading)
{
    for (uint64_t microseconds = 20000; microseconds <= 320000; microseconds *= 4) {
        struct process *child = child_start(exit_while_connecting);
        tell_number(child, microseconds);
        assert_int_equal(child_reap(child), 0);
    }
}

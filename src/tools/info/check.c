/* Chooses the attempts and reports them. Whatever loads a provider runs in a process of its own, so that a
 * library that crashes or hangs is one more finding. */
#include "check.h"
#include "report.h"
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xfer.h>

#define DEVICES_MAX 256
#define GRACE_MS 2000 /* for a process to close its agent and exit */

#define PROVIDER(name, ...) name,
static const char *const providers[] = {
#include "providers.def"
};

/* The memory that the processes share. */
struct findings {
    struct attempt attempt;
    bool unavailable; /* the provider, for the reason in attempt.error */
    size_t device_count;
    struct device {
        char name[64];
        bool rdma;
    } devices[DEVICES_MAX];
};

struct checker {
    const struct target *target;
    void (*show)(const char *title, const json_t *row);
    struct findings *findings;
    json_t *paths;
    bool some_fail, out_of_memory;
};

static void isolate(const struct checker *checker, void (*task)(const struct checker *checker))
{
    struct attempt *attempt = &checker->findings->attempt;
    pid_t parent = getpid(), child = -1;
    int fds[2] = {-1, -1}, status = 0;
    if (pipe2(fds, O_CLOEXEC) == 0 && (child = fork()) == 0) {
        /* A library's own log must not spoil the report. */
        if (dup2(STDERR_FILENO, STDOUT_FILENO) >= 0 && !prctl(PR_SET_PDEATHSIG, SIGKILL) &&
            getppid() == parent)
            task(checker);
        _exit(0);
    }
    if (child < 0) {
        attempt->status = -errno;
        snprintf(attempt->error, sizeof attempt->error, "cannot start a process: %s", strerror(errno));
    }
    close(fds[1]);
    bool hung =
        child > 0 && poll(&(struct pollfd){.fd = fds[0]}, 1, checker->target->timeout_ms + GRACE_MS) != 1;
    if (hung)
        kill(child, SIGKILL);
    if (child > 0 && waitpid(child, &status, 0) == child && status && !attempt->status) {
        attempt->status = -ECHILD;
        snprintf(attempt->error, sizeof attempt->error, "its process %s%s", hung ? "hung" : "ended: ",
                 hung                  ? ""
                 : WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                       : "the library exited");
    }
    close(fds[0]);
}

static void note_module(void *context, const xfer_fact *fact)
{
    struct findings *findings = context;
    if (strcmp(fact->kind, "module") != 0 || strcmp(fact->name, findings->attempt.provider) != 0)
        return;
    findings->unavailable = strcmp(fact->value, "loaded") != 0;
    snprintf(findings->attempt.error, sizeof findings->attempt.error, "%s",
             findings->unavailable ? fact->note : "it finds no device that XFER_DEVICES allows");
}

static void note_device(void *context, const xfer_device *device)
{
    struct findings *findings = context;
    if (device->near || findings->device_count == DEVICES_MAX)
        return;
    struct device *noted = &findings->devices[findings->device_count++];
    snprintf(noted->name, sizeof noted->name, "%s", device->name);
    noted->rdma = device->rdma;
}

static void list_devices(const struct checker *checker)
{
    struct findings *findings = checker->findings;
    struct attempt *attempt = &findings->attempt;
    char allowed[2 * sizeof attempt->provider];
    snprintf(allowed, sizeof allowed, "shm,%s",
             attempt->provider); /* a list with none installed is an error */
    const xfer_config config = {sizeof config, .providers = allowed, .log = "none"};
    if ((attempt->status = xfer_list_facts(&config, NULL, note_module, findings)) ||
        (attempt->status = xfer_list_devices(&config, NULL, note_device, findings)))
        snprintf(attempt->error, sizeof attempt->error, "%s", xfer_error());
}

static void run_attempt(const struct checker *checker)
{
    attempt_run(checker->target, &checker->findings->attempt);
}

static json_t *row_of(const struct attempt *attempt, struct diagnosis diagnosis)
{
    static const char *const states[] = {
        [WORKS] = "works", [SKIPPED] = "skipped", [FAILS] = "fails", [FAILS_FOR_ALL] = "fails"};
    static const char *const stages[] = {"open", "connect", "messages", "put", "get", ""};
    // clang-format off
    return json_pack("{ss so ss ss ss so ss}",
                     "provider", attempt->provider,
                     "devices", text_of(attempt->devices),
                     "state", states[diagnosis.verdict],
                     "method", diagnosis.verdict == WORKS ? attempt->method : "",
                     "stage", diagnosis.verdict == SKIPPED ? "" : stages[attempt->stage],
                     "reason", text_of(diagnosis.verdict == WORKS ? "" : attempt->error),
                     "remedy", diagnosis.remedy);
    // clang-format on
}

static void add_path(struct checker *checker, struct diagnosis diagnosis)
{
    json_t *row = row_of(&checker->findings->attempt, diagnosis);
    if (row && checker->show)
        checker->show(json_array_size(checker->paths) ? NULL : "Each provider and device", row);
    checker->out_of_memory |= json_array_append_new(checker->paths, row) != 0;
    checker->some_fail |= diagnosis.verdict >= FAILS;
}

static struct attempt *prepare(struct checker *checker, const char *provider, const struct device *device)
{
    struct attempt *attempt = &checker->findings->attempt;
    *attempt = (struct attempt){.rdma = device->rdma};
    snprintf(attempt->provider, sizeof attempt->provider, "%s", provider);
    snprintf(attempt->devices, sizeof attempt->devices, "%s", device->name);
    return attempt;
}

static struct diagnosis try_path(struct checker *checker, const char *provider, const struct device *device)
{
    const struct attempt *attempt = prepare(checker, provider, device);
    isolate(checker, run_attempt);
    return diagnose(attempt);
}

/* An attempt's own choice of provider would override the variable. */
static bool is_allowed(const char *provider)
{
    static const char gaps[] = ", \t\r\n";
    const char *word = getenv("XFER_PROVIDERS");
    bool any = false;
    for (size_t length; word && (length = strcspn(word += strspn(word, gaps), gaps));
         word += length, any = true)
        if (strncasecmp(word, provider, length) == 0 || strncasecmp(word, "all", length) == 0)
            return true;
    return !any;
}

static void try_provider(struct checker *checker, const char *provider)
{
    static const struct device none;
    struct findings *findings = checker->findings;
    struct attempt *attempt = prepare(checker, provider, &none);
    findings->device_count = 0;
    findings->unavailable = !is_allowed(provider);
    if (findings->unavailable)
        strcpy(attempt->error, "XFER_PROVIDERS excludes it");
    else
        isolate(checker, list_devices);
    if (attempt->status)
        add_path(checker, diagnose(attempt));
    else if (!findings->unavailable && strcmp(provider, "shm") == 0)
        add_path(checker, try_path(checker, provider, &none));
    else if (!findings->device_count)
        add_path(checker, (struct diagnosis){SKIPPED, ""});
    else
        for (size_t i = 0; i < findings->device_count; i++)
            add_path(checker, try_path(checker, provider, &findings->devices[i]));
}

int check(const struct target *target, void (*show)(const char *title, const json_t *row), json_t **report)
{
    struct findings *findings =
        mmap(NULL, sizeof *findings, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *report = NULL;
    if (findings == MAP_FAILED)
        return EXIT_FAILURE;
    struct checker checker = {target, show, findings, .paths = json_array()};
    signal(SIGCHLD, SIG_DFL); /* were it inherited as ignored, a crash would go unseen */

    struct diagnosis usual = try_path(&checker, "", &(struct device){0});
    bool mistyped = findings->attempt.stage == STAGE_CONNECT && findings->attempt.status == -EINVAL;
    usual.verdict = usual.verdict == SKIPPED ? FAILS : usual.verdict;
    json_t *row = row_of(&findings->attempt, usual);
    if (row && show)
        show("The path that a program gets", row);
    for (size_t i = 0; i < sizeof providers / sizeof *providers && usual.verdict != FAILS_FOR_ALL; i++)
        try_provider(&checker, providers[i]);

    *report = json_pack("{ss so so so}", "version", xfer_version(), "address", text_of(target->address),
                        "default", row, "paths", checker.paths);
    if (checker.out_of_memory) {
        json_decref(*report);
        *report = NULL;
    }
    munmap(findings, sizeof *findings);
    return mistyped                 ? EXIT_USAGE
           : usual.verdict != WORKS ? EXIT_FAILURE
           : checker.some_fail      ? EXIT_SOME_FAIL
                                    : EXIT_SUCCESS;
}

#include "ends.h"
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define NO_MORE_ERRANDS 0

static atomic_uint sunk;
static char warnings[16 * KIB];
static pthread_mutex_t warnings_lock = PTHREAD_MUTEX_INITIALIZER;

bool is_thorough(void)
{
    const char *thorough = getenv("XFER_TEST_THOROUGH");
    return thorough && strcmp(thorough, "1") == 0;
}

int ms_until(int64_t deadline)
{
    int64_t left = deadline - now_ms();
    return left > 0 ? (int)left : 0;
}

size_t setup_count(void)
{
    if (testing_provider("shm"))
        return strcmp(tested_rma(), "auto") == 0 ? 3 : 1;
    return 1;
}

struct setup setup_number(size_t number)
{
    return (struct setup){.allocated = number == 1, .request_flags = number == 2 ? XFER_UNCANCELLABLE : 0};
}

static void keep_warning(void *context, xfer_log_level level, const char *line)
{
    (void)context;
    if (getenv("XFER_LOG"))
        fprintf(stderr, "%s\n", line);
    pthread_mutex_lock(&warnings_lock);
    size_t length = strlen(warnings);
    if (level <= XFER_LOG_WARN)
        snprintf(warnings + length, sizeof warnings - length, "%s\n", line);
    pthread_mutex_unlock(&warnings_lock);
}

bool was_warned(const char *part)
{
    pthread_mutex_lock(&warnings_lock);
    bool found = strstr(warnings, part);
    pthread_mutex_unlock(&warnings_lock);
    return found;
}

static void sink(void *context, const xfer_result *result)
{
    (void)context;
    assert_ok(result->status);
    assert_pattern(result->data, result->length, AREA_SEED, 0);
    sunk++;
}

unsigned messages_sunk(void)
{
    return sunk;
}

static void close_ended_peer(void *context, const xfer_event *event)
{
    (void)context;
    if (event->type == XFER_EVENT_CLOSED)
        assert_ok(xfer_peer_close(event->peer, 0, PATIENCE_MS));
}

static int area_try_open(struct end *end)
{
    uint64_t length = end->setup.length;
    void *data = NULL;
    int status;
    if (end->setup.allocated) {
        status = xfer_allocate(end->agent, length, NULL, &data, &end->region);
    } else {
        data = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        assert_ptr_not_equal(data, MAP_FAILED);
        status = xfer_register(end->agent, data, length, NULL, &end->region);
    }
    end->data = data;
    if (status) {
        area_free(end);
        return status;
    }
    pattern_fill(data, length, AREA_SEED, 0);
    memcpy(end->card.key, region_info(end->region).key, sizeof end->card.key);
    return 0;
}

void area_open(struct end *end)
{
    assert_ok(area_try_open(end));
}

void area_free(struct end *end)
{
    if (end->data && !end->setup.allocated)
        assert_return_code(munmap(end->data, end->setup.length), errno);
    end->data = NULL;
}

void area_close(struct end *end)
{
    assert_ok(xfer_region_close(end->region, PATIENCE_MS));
    area_free(end);
}

int end_try_open(struct end *end, struct setup setup)
{
    setup.length = setup.length ? setup.length : LARGE_AREA;
    *end = (struct end){.setup = setup};
    int status = xfer_agent_open(CONFIG(.name = *setup.name ? setup.name : NULL, .flags = setup.agent_flags,
                                        .peer_timeout_ms = setup.peer_timeout_ms, .on_log = keep_warning,
                                        .on_event = setup.closes_peers ? close_ended_peer : NULL),
                                 &end->agent);
    if (!status)
        status = xfer_set_handler(end->agent, SINK_CHANNEL, sink, NULL);
    if (!status)
        status = xfer_agent_address(end->agent, end->card.address);
    return status ? status : area_try_open(end);
}

struct end end_open(struct setup setup)
{
    struct end end;
    assert_ok(end_try_open(&end, setup));
    return end;
}

struct end end_beside(const struct end *end)
{
    struct end beside = *end;
    area_open(&beside);
    return beside;
}

int end_try_dial(struct end *end, const struct card *card, int timeout_ms)
{
    end->peer = NULL;
    end->remote = NULL;
    int status = xfer_connect_address(end->agent, card->address, XFER_ADDRESS_SIZE, timeout_ms, &end->peer);
    return status ? status : xfer_region_import(end->peer, card->key, XFER_REGION_KEY_SIZE, &end->remote);
}

void end_dial(struct end *end, const struct card *card)
{
    assert_ok(end_try_dial(end, card, PATIENCE_MS));
    assert_string_equal(peer_info(end->peer).provider, tested_provider());
}

void end_synchronise(const struct end *end)
{
    agent_info(end->agent);
}

void end_close(struct end *end)
{
    if (end->agent)
        assert_ok(xfer_agent_close(end->agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    end->agent = NULL;
    area_free(end);
}

/* A function crosses to another process as its distance from this one. */
static uintptr_t anchor(void)
{
    return (uintptr_t)other_serve;
}

void other_serve(struct process *parent)
{
    struct setup setup;
    hear(parent, &setup, sizeof setup);
    struct end end = end_open(setup);
    tell(parent, &end.card, sizeof end.card);
    for (uint64_t distance; (distance = hear_number(parent)) != NO_MORE_ERRANDS;) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): see anchor
        errand *run = (errand *)(anchor() + (uintptr_t)distance);
        int64_t argument = (int64_t)hear_number(parent);
        end_synchronise(&end);
        int64_t outcome = run(&end, parent, argument);
        end_synchronise(&end);
        tell_number(parent, (uint64_t)outcome);
    }
    end_close(&end);
}

struct other other_adopt(struct process *child, struct setup setup)
{
    struct other other = {.process = child};
    tell(child, &setup, sizeof setup);
    hear(child, &other.card, sizeof other.card);
    return other;
}

struct other other_start(struct setup setup)
{
    return other_adopt(child_start(other_serve), setup);
}

void errand_start(struct other *other, errand *run, int64_t argument)
{
    tell_number(other->process, (uintptr_t)run - anchor());
    tell_number(other->process, (uint64_t)argument);
}

int64_t errand_wait(struct other *other)
{
    return (int64_t)hear_number(other->process);
}

int64_t errand_run(struct other *other, errand *run, int64_t argument)
{
    errand_start(other, run, argument);
    return errand_wait(other);
}

static int64_t dial_parent(struct end *end, struct process *parent, int64_t unused)
{
    struct card card;
    (void)unused;
    hear(parent, &card, sizeof card);
    end_dial(end, &card);
    return 0;
}

int64_t errand_dial_and_greet(struct end *end, struct process *parent, int64_t unused)
{
    struct card card;
    (void)unused;
    hear(parent, &card, sizeof card);
    end_dial(end, &card);
    assert_done(post_send(end->peer, 0, NULL, 0, NULL));
    return 0;
}

void other_dial(struct other *other, const struct end *end)
{
    errand_start(other, dial_parent, 0);
    tell(other->process, &end->card, sizeof end->card);
    errand_wait(other);
}

void other_finish(struct other *other)
{
    tell_number(other->process, NO_MORE_ERRANDS);
    child_finish(other->process);
}

int64_t other_kill(struct other *other)
{
    assert_true(other->process->pid > 0);
    assert_return_code(kill(other->process->pid, SIGKILL), errno);
    /* On a busy machine, dying itself can take longer than the bound. */
    assert_return_code(waitid(P_PID, (id_t)other->process->pid, &(siginfo_t){0}, WEXITED | WNOWAIT), errno);
    return now_ms() + DEATH_MS;
}

struct duo duo_open(struct setup setup)
{
    struct duo duo = {end_open(setup), other_start(setup)};
    end_dial(&duo.end, &duo.other.card);
    other_dial(&duo.other, &duo.end);
    return duo;
}

void duo_close(struct duo *duo)
{
    other_finish(&duo->other);
    end_close(&duo->end);
}

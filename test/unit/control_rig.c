#include "unit/control_rig.h"
#include "base/text.h"
#include <glob.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

uint64_t patience(void)
{
    return clock_deadline(PATIENCE_MS);
}

bool becomes_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) == 1;
}

static void keep_line(void *context, xfer_log_level level, const char *line)
{
    struct side *side = context;
    (void)level;
    assert_null(strstr(line, "internal error"));
    pthread_mutex_lock(&side->log_lock);
    text_append(side->log, sizeof side->log, "\n", "%s", line);
    pthread_mutex_unlock(&side->log_lock);
}

struct side *side_open(xfer_config config)
{
    struct side *side = calloc(1, sizeof *side);
    assert_non_null(side);
    pthread_mutex_init(&side->log_lock, NULL);
    config.devices = "lo";
    config.on_log = keep_line;
    config.context = side;
    assert_ok(settings_read_from(&side->settings, &config, NULL));
    side->config =
        (struct control_config){.settings = &side->settings,
                                .wake_fd = eventfd(0, EFD_NONBLOCK),
                                .has_control_events = &side->has_control_events,
                                .doorbell_fds = {eventfd(0, EFD_NONBLOCK), eventfd(0, EFD_NONBLOCK)}};
    assert_ok(control_open(&side->config, &side->control));
    return side;
}

void side_close(struct side *side)
{
    control_stop(side->control);
    control_close(side->control);
    settings_free(&side->settings);
    close(side->config.wake_fd);
    close(side->config.doorbell_fds[0]);
    close(side->config.doorbell_fds[1]);
    free(side);
}

void side_move_away(struct side *side)
{
    reactor_lock(&side->control->reactor);
    side->control->local.address.host += (uint64_t)1 << 32;
    reactor_unlock(&side->control->reactor);
}

void side_dial(struct side *side, struct side *other)
{
    unsigned char address[XFER_ADDRESS_SIZE];
    assert_ok(control_export(other->control, address));
    assert_ok(control_dial(side->control, address, NULL, patience()));
}

/* Rings the peer's second doorbell twice and its first once, notes the memfd, and closes all three. */
static void use_shared_fds(struct side *side, const struct session *session)
{
    struct stat link;
    assert_ok(fstat(session->link_fd, &link));
    side->link_inode = link.st_ino;
    assert_ok(close(session->link_fd));
    for (size_t i = 0; i < 2; i++) {
        assert_ok(eventfd_write(session->doorbell_fds[i], i + 1));
        assert_ok(close(session->doorbell_fds[i]));
    }
}

static bool take(struct side *side, int timeout_ms)
{
    uint64_t deadline = clock_deadline(timeout_ms);
    while (!side->has_control_events) {
        if (!becomes_readable(side->config.wake_fd, clock_timeout_ms(deadline)))
            return false;
        eventfd_read(side->config.wake_fd, &(eventfd_t){0});
    }
    struct control_event *event = control_take_event(side->control);
    assert_non_null(event);
    side->last = *event;
    for (size_t i = 0; i < event->link_count; i++) /* as the data side would */
        assert_true(port_try_hold(event->links[i].port));
    control_event_free(event);
    if (side->last.type == CONTROL_CONNECTED && side->last.session->shm)
        use_shared_fds(side, side->last.session);
    return true;
}

const struct control_event *side_expect(struct side *side, enum control_event_type type, int status)
{
    const struct control_event *event = &side->last;
    if (!take(side, PATIENCE_MS))
        fail_msg("no event came, where type %d was due", type);
    if (event->type != type || event->status != status)
        fail_msg("an event of type %d and status %d came, not %d and %d: %s", event->type, event->status,
                 type, status, event->text);
    return event;
}

void side_expect_nothing(struct side *side)
{
    if (take(side, GLANCE_MS))
        fail_msg("an event of type %d came: %s", side->last.type, side->last.text);
}

void side_expect_log(struct side *side, const char *part)
{
    for (uint64_t deadline = patience(); clock_now() < deadline; usleep(1000)) {
        pthread_mutex_lock(&side->log_lock);
        bool found = strstr(side->log, part);
        pthread_mutex_unlock(&side->log_lock);
        if (found)
            return;
    }
    assert_contains(side->log, part);
}

void side_connect(struct side *a, struct side *b)
{
    side_dial(a, b);
    side_expect(a, CONTROL_CONNECTED, 0);
    side_expect(b, CONTROL_CONNECTED, 0);
}

static size_t count_fds(void)
{
    glob_t found;
    assert_ok(glob("/proc/self/fd/*", 0, NULL, &found));
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static size_t fds_before;

static int note_fds(void **unused)
{
    (void)unused;
    fds_before = count_fds();
    return 0;
}

static int check_fds(void **unused)
{
    (void)unused;
    assert_int_equal(count_fds(), fds_before);
    return 0;
}

int rig_run(const struct CMUnitTest *tests, size_t count)
{
    unit_start();
    setenv("XFER_MODULE_PATH", "/nonexistent::" MOCK_FOLDER, 1);
    struct CMUnitTest checked[count];
    for (size_t i = 0; i < count; i++)
        checked[i] = (struct CMUnitTest){tests[i].name, tests[i].test_func, note_fds, check_fds, NULL};
    return _cmocka_run_group_tests("control", checked, count, NULL, NULL);
}

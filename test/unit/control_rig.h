/* A control side with no data side, on loopback. Its providers are those of mock_provider.c. */
#pragma once
#include "unit/unit.h"

#include "control/session/context.h"

#define PATIENCE_MS 20000
#define GLANCE_MS 30

struct side {
    struct settings settings;
    struct control *control;
    struct control_config config;
    atomic_bool has_control_events;
    pthread_mutex_t log_lock;
    char log[4096];
    char where[LISTENER_ADDRESS_MAX];
    struct control_event last;
    ino_t link_inode; /* of the last shm session */
};

#define SIDE(...) side_open((xfer_config){.size = sizeof(xfer_config), __VA_ARGS__})
struct side *side_open(xfer_config config);
void side_close(struct side *side);
/* Gives it another host id, so that it is dialed over TCP. Call it first. */
void side_move_away(struct side *side);

void side_dial(struct side *side, struct side *other);
/* Waits for the next event, which must be this. The result lasts until the next call. */
const struct control_event *side_expect(struct side *side, enum control_event_type type, int status);
void side_expect_nothing(struct side *side);
void side_expect_log(struct side *side, const char *part);
/* `a` dials `b`. Each then has the event as its `last`. */
void side_connect(struct side *a, struct side *b);

uint64_t patience(void);
bool becomes_readable(int fd, int timeout_ms);

/* A test that leaves an fd open fails. */
int rig_run(const struct CMUnitTest *tests, size_t count);

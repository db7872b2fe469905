/* On a long path, more is in flight than the windows start with. The path itself counts the bytes. */
#include "paths/delay_line.h"
#include "paths/hosts.h"
#include <stdio.h>
#include <unistd.h>

#define ROUND_TRIP_MS 400
#define AREA (48 * MIB)
#define BEYOND_FIRST_WINDOW (READ_WINDOW + 2 * READ_BYTES)
#define STOP_TAG 1
#define SEED 3

enum end { FROM_A, FROM_B };

static struct delay_line lines[2];

/* TCP's own window is open from the start, and no change of the delay looks like a loss. */
static void plug(const struct process *host, char letter, int cable)
{
    shell(host,
          "set -e; i=%c%d; ip link set $i up txqueuelen 10000; ip address add 10.9.%d.%d/24 dev $i "
          "noprefixroute;"
          "ip route add 10.9.%d.0/24 dev $i congctl reno initcwnd 40000 initrwnd 40000 rto_min 5s;"
          "for way in r w; do echo 4096 67108864 67108864 >/proc/sys/net/ipv4/tcp_${way}mem; done",
          letter, cable, cable, letter - 'a' + 1, cable);
}

static void lay_lines(struct process *b, int count)
{
    for (int cable = 0; cable < count; cable++) {
        const char a_end[] = {'a', (char)('0' + cable), '\0'}, b_end[] = {'b', a_end[1], '\0'};
        assert_return_code(delay_line_start(&lines[cable], a_end, b_end), errno);
        shell(NULL, "ip link set %s netns %d", b_end, b->pid);
        plug(NULL, 'a', cable);
        plug(b, 'b', cable);
    }
}

/* All of the delay is in the data's direction, so that the lines hold all that is in flight. */
static void lengthen(enum end from)
{
    for (struct delay_line *line = lines; line < lines + COUNT_OF(lines); line++) {
        line->delay_ms[from] = (uint64_t)slowed(ROUND_TRIP_MS);
        line->delay_ms[!from] = 0;
        line->most_held[from] = 0;
    }
}

static bool has_held_enough(enum end from)
{
    return lines[0].most_held[from] > BEYOND_FIRST_WINDOW || lines[1].most_held[from] > BEYOND_FIRST_WINDOW;
}

static void serve(struct side side)
{
    void *area = buffer_new(AREA);
    pattern_fill(area, AREA, SEED, 0);
    region_register(side.agent, area, AREA, ACCESS(.name = "area"));
    assert_ok(xfer_send(side.peer, 0, area, AREA, NULL, NULL));
    assert_ok(xfer_wait(post_recv(side, STOP_TAG, NULL, 0, NULL), XFER_FOREVER, NULL));
}

static const struct scene {
    struct setup setup;
    int cables;
    bool by_message; /* which shares the window of gets, so a scene can start only one of them afresh */
} scenes[] = {
    {{.providers = "ucx"}, 1, true},  {{.providers = "ofi"}, 1, false},
    {{.providers = "tcp"}, 1, false}, {{.providers = "ofi", .rma = "native"}, 1, false},
    {{.providers = "ucx"}, 2, false},
};

static void fill_path(struct process *parent)
{
    const struct scene *scene = &scenes[hear_number(parent)];
    struct process *b = hosts_start(parent);
    struct side side;
    lay_lines(b, scene->cables);
    assert_ok(hosts_connect(b, &scene->setup, serve, &side));
    void *area = buffer_new(AREA);
    xfer_entry all = {region_register(side.agent, area, AREA, NULL), 0, region_find(side.peer, "area"), 0,
                      AREA};
    lengthen(FROM_B);
    assert_done(scene->by_message ? post_recv(side, 0, area, AREA, NULL) : post_rma(XFER_READ, all, NULL));
    assert_pattern(area, AREA, SEED, 0);
    /* A busy machine may need longer to find the window. */
    assert_soon(has_held_enough(FROM_B) || (assert_done(post_rma(XFER_READ, all, NULL)), false));
    lengthen(FROM_A);
    assert_soon((assert_done(post_rma(XFER_WRITE, all, NULL)), has_held_enough(FROM_A)));
    assert_done(post_send(side.peer, STOP_TAG, NULL, 0, OPTIONS(.flags = XFER_SYNC)));
    lines[0].delay_ms[FROM_A] = lines[1].delay_ms[FROM_A] = 0;
    xfer_peer_close(side.peer, XFER_ABORT, PATIENCE_MS);
    hosts_finish(b, side);
}

/* Side by side, since they mostly wait. */
static void run_scenes(struct process *parent)
{
    struct process *children[COUNT_OF(scenes)];
    bool possible = true;
    for (size_t i = 0; i < COUNT_OF(scenes); i++)
        tell_number(children[i] = child_start(fill_path), i);
    for (size_t i = 0; i < COUNT_OF(scenes); i++) {
        printf("    waiting for scene %zu\n", i);
        possible &= hear_number(children[i]) != 0;
        child_finish(children[i]);
    }
    tell_number(parent, possible);
}

TEST_WITHIN(gets_puts_and_messages_fill_a_long_path, 120)
{
    if (access("/dev/net/tun", R_OK | W_OK) != 0)
        test_skip("it needs /dev/net/tun");
    hosts_run(run_scenes);
}

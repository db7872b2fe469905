#include "unit/provider_scene.h"

struct rig rig;
struct peer peer;
struct job jobs[OVERFLOW];
unsigned char *local;
struct provider_memory *memory;

void start(enum variant variant)
{
    rig_open(&rig, variant);
    local = buffer_new(REGION_SIZE);
    memory = rig_register(&rig, local, REGION_SIZE);
    peer_start(&rig, &peer);
}

void close_port(void)
{
    rig.provider->deregister_memory(rig.port, memory);
    rig.provider->close(rig.port);
}

void finish(void)
{
    assert_int_equal(rig.failures, 0);
    peer_finish(&rig, &peer);
    close_port();
}

void post_pieces(struct peer *target, struct job *pieces, bool write)
{
    for (size_t i = 0; i < PIECES; i++)
        rig_rma(&rig, target, &pieces[i],
                (struct provider_op){.data = local + i * PIECE,
                                     .length = PIECE,
                                     .memory = memory,
                                     .remote_address = i * PIECE,
                                     .write = write});
}

void assert_all_end(const struct job *list, size_t count, int status)
{
    rig_run_until(&rig, all_ended(list, count));
    for (size_t i = 0; i < count; i++)
        assert_int_equal(list[i].status, status);
}

void move_region(struct peer *target, bool write)
{
    struct job pieces[PIECES];
    post_pieces(target, pieces, write);
    assert_all_end(pieces, PIECES, 0);
}

void read_and_check(struct peer *target, uint64_t seed)
{
    buffer_blank(local, REGION_SIZE);
    move_region(target, false);
    assert_pattern(local, REGION_SIZE, seed, 0);
}

void jam(struct peer *target, struct job *packets, size_t count)
{
    rig_send_and_wait(&rig, target->endpoint, 8);
    child_freeze(target->process);
    for (size_t i = 0; i < count; i++)
        rig_send(&rig, target->endpoint, &packets[i], LARGE_PACKET);
    rig_run_for(&rig, GLANCE_MS);
    assert_false(all_ended(packets, count));
}

void assert_sleeps(void)
{
    rig_run_for(&rig, GLANCE_MS);
    int passes = 0;
    for (int64_t end = now_ms() + 100; now_ms() < end; passes++)
        rig_step(&rig, -1, 50);
    assert_in_range(passes, 1, 30);
}

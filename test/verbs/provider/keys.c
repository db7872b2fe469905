/* What a key lets the NIC do. These drive the module itself, since the core refuses such access before it
 * reaches the NIC. */
#include "verbs/provider/fixtures.h"
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define LENGTH (64 * KIB)
#define BOTH (XFER_READ | XFER_WRITE)
enum { OURS = 1, THEIRS };

/* Two ports in this process. */
struct ports {
    struct rig ours, theirs;
    struct provider_endpoint *endpoint;
    unsigned char *local;
    struct provider_memory *local_memory;
};

struct target {
    unsigned char *bytes;
    struct provider_memory *memory;
    struct provider_key *key;
};

static void ports_open(struct ports *ports)
{
    rig_open_on_device(&ports->ours);
    rig_open_on_device(&ports->theirs);
    ports->endpoint = rig_connect(&ports->ours, &ports->theirs.traits);
    ports->local = pages_patterned(LENGTH, OURS);
    ports->local_memory = rig_register(&ports->ours, ports->local, LENGTH);
}

static void ports_close(struct ports *ports)
{
    const struct provider *provider = ports->ours.provider;
    provider->disconnect(ports->endpoint);
    provider->deregister_memory(ports->ours.port, ports->local_memory);
    provider->close(ports->ours.port);
    provider->close(ports->theirs.port);
}

static struct target grant(struct ports *ports, unsigned char *bytes, unsigned rights)
{
    const struct provider *provider = ports->ours.provider;
    unsigned char key[PROVIDER_KEY_MAX];
    struct target target = {.bytes = bytes};
    if (provider->register_memory(ports->theirs.port, bytes, LENGTH, rights, XFER_MEMORY_HOST,
                                  &target.memory))
        fail_at(HERE, "%s", rig_error);
    int length = provider->export_key(ports->theirs.port, target.memory, key);
    assert_true(length > 0);
    assert_int_equal(provider->import_key(ports->endpoint, key, (size_t)length, &target.key), 0);
    return target;
}

static void deregister(struct ports *ports, struct target *target)
{
    ports->theirs.provider->deregister_memory(ports->theirs.port, target->memory);
    target->memory = NULL;
}

static void release(struct ports *ports, struct target *target)
{
    ports->ours.provider->release_key(ports->endpoint, target->key);
    if (target->memory)
        deregister(ports, target);
}

static void progress(struct ports *ports)
{
    ports->ours.provider->progress(ports->ours.port);
    ports->theirs.provider->progress(ports->theirs.port);
}

static int transfer(struct ports *ports, const struct target *target, unsigned direction)
{
    struct job job = {.op = {ports->local, LENGTH, ports->local_memory, target->key, (uintptr_t)target->bytes,
                             .write = direction == XFER_WRITE, .ended = job_ended}};
    pattern_fill(ports->local, LENGTH, OURS, 0);
    while ((job.status = ports->ours.provider->rma(ports->endpoint, &job.op)) == -EAGAIN)
        progress(ports);
    while (job.status == -EINPROGRESS)
        progress(ports);
    return job.status;
}

static void assert_transfer(struct ports *ports, const struct target *target, unsigned direction, bool moves)
{
    assert_int_equal(transfer(ports, target, direction) == 0, moves);
    assert_pattern(ports->local, LENGTH, moves && direction == XFER_READ ? THEIRS : OURS, 0);
    assert_pattern(target->bytes, LENGTH, moves && direction == XFER_WRITE ? OURS : THEIRS, 0);
}

/* The refusal also stops the queue pair, and the next operation needs a new one. */
TEST(a_key_dies_with_its_registration_and_other_keys_work_on)
{
    struct ports ports;
    ports_open(&ports);
    for (unsigned direction = XFER_READ; direction <= XFER_WRITE; direction <<= 1) {
        struct target stale = grant(&ports, pages_patterned(LENGTH, THEIRS), BOTH);
        struct target valid = grant(&ports, pages_patterned(LENGTH, THEIRS), BOTH);
        assert_transfer(&ports, &stale, XFER_READ, true);
        uint64_t pinned = pinned_bytes();
        deregister(&ports, &stale);
        assert_int_equal(pinned_bytes(), pinned - LENGTH);
        assert_transfer(&ports, &stale, direction, false);
        assert_transfer(&ports, &valid, direction, true);
        release(&ports, &stale);
        release(&ports, &valid);
    }
    ports_close(&ports);
}

/* Each abort closes the connection, so each round stops the next one at a later step of its setup. */
TEST(a_write_may_be_aborted_at_any_step_of_connecting)
{
    struct ports ports;
    ports_open(&ports);
    const struct provider *provider = ports.ours.provider;
    struct target target = grant(&ports, pages_patterned(LENGTH, THEIRS), BOTH);
    struct job job = {.status = -ECANCELED};
    for (int steps = 0; job.status; steps++) {
        job.op = (struct provider_op){
            ports.local,       LENGTH, ports.local_memory, target.key, (uintptr_t)target.bytes, .write = true,
            .ended = job_ended};
        while ((job.status = provider->rma(ports.endpoint, &job.op)) == -EAGAIN)
            progress(&ports);
        for (int step = 0; step < steps && job.status == -EINPROGRESS; step++) {
            sleep_ms(1);
            progress(&ports);
        }
        provider->abort_rma(ports.endpoint);
        assert_true(job.status == 0 || job.status == -ECANCELED);
    }
    assert_pattern(target.bytes, LENGTH, OURS, 0);
    release(&ports, &target);
    ports_close(&ports);
}

/* A cache would give both the same key. */
TEST(two_registrations_of_the_same_pages_have_their_own_keys)
{
    struct ports ports;
    ports_open(&ports);
    struct target first = grant(&ports, pages_patterned(LENGTH, THEIRS), BOTH);
    struct target second = grant(&ports, first.bytes, BOTH);
    deregister(&ports, &first);
    assert_transfer(&ports, &first, XFER_WRITE, false);
    assert_transfer(&ports, &second, XFER_WRITE, true);
    release(&ports, &first);
    release(&ports, &second);
    ports_close(&ports);
}

/* Not on ucx, whose library registers all memory with every right. */
TEST_ON("ofi", the_nic_enforces_each_right)
{
    struct ports ports;
    ports_open(&ports);
    for (unsigned right = XFER_READ; right <= XFER_WRITE; right <<= 1) {
        struct target target = grant(&ports, pages_patterned(LENGTH, THEIRS), right);
        assert_transfer(&ports, &target, BOTH & ~right, false);
        assert_transfer(&ports, &target, right, true);
        release(&ports, &target);
    }
    ports_close(&ports);
}

/* Pinning a large region there would hold up all of the port's peers. */
TEST(with_no_limit_an_operation_pins_nothing_for_a_region_that_lacks_a_right)
{
    struct ports ports;
    struct rlimit limit;
    assert_return_code(getrlimit(RLIMIT_MEMLOCK, &limit), errno);
    if (limit.rlim_cur != RLIM_INFINITY && geteuid())
        test_skip("ulimit -l applies");
    ports_open(&ports);
    struct target target = grant(&ports, pages_patterned(LENGTH, THEIRS), BOTH);
    assert_transfer(&ports, &target, XFER_READ, true); /* which connects */
    const struct provider *provider = ports.ours.provider;
    provider->deregister_memory(ports.ours.port, ports.local_memory);
    assert_int_equal(provider->register_memory(ports.ours.port, ports.local, LENGTH, XFER_READ,
                                               XFER_MEMORY_HOST, &ports.local_memory),
                     0);
    uint64_t pinned = pinned_bytes();
    assert_transfer(&ports, &target, XFER_READ, true);
    assert_int_equal(pinned_bytes(), pinned);
    release(&ports, &target);
    ports_close(&ports);
}

TEST_ON("ofi", the_nic_reads_read_only_pages)
{
    struct ports ports;
    ports_open(&ports);
    unsigned char *pages = pages_patterned(LENGTH, THEIRS);
    assert_return_code(mprotect(pages, LENGTH, PROT_READ), errno);
    struct target target = grant(&ports, pages, XFER_READ | PAGES_READ_ONLY);
    assert_transfer(&ports, &target, XFER_WRITE, false);
    assert_transfer(&ports, &target, XFER_READ, true);
    release(&ports, &target);
    ports_close(&ports);
}

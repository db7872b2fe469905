/* What a NIC is told of GPU memory, and which NIC that is. No NIC here reaches a GPU, so the port is a mock.
 */
#include "support/check.h"
#undef fail /* CMocka's, and the library has its own */
#include "memory/region/registration.h"
#include "topology/topology.h"
#include "transfer/affinity.h"
#include "transfer/ipc/ipc.h"
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define WATCHDOG_SECONDS 60
#define INSIDE 5000

static struct {
    int dmabuf_status, address_status, dmabufs, addresses, fd, fd_flags;
    uint64_t offset;
    xfer_memory kind;
} seen;

static xfer_agent *agent;
static char *memory;

static int by_address(struct provider_port *port, void *address, size_t length, unsigned rights,
                      xfer_memory kind, struct provider_memory **registered)
{
    (void)port, (void)length, (void)rights;
    seen.addresses++;
    seen.kind = kind;
    *registered = address;
    return seen.address_status;
}

static int by_dmabuf(struct provider_port *port, void *address, size_t length, unsigned rights,
                     xfer_memory kind, int fd, uint64_t offset, struct provider_memory **registered)
{
    (void)port, (void)length, (void)rights;
    seen.dmabufs++;
    seen.kind = kind;
    seen.fd = fd;
    seen.fd_flags = fcntl(fd, F_GETFD);
    seen.offset = offset;
    *registered = address;
    return seen.dmabuf_status;
}

static void deregister(struct provider_port *port, struct provider_memory *registered)
{
    (void)port, (void)registered;
}

static const struct provider provider = {
    .deregister_memory = deregister, .register_memory = by_address, .register_dmabuf = by_dmabuf};
static struct port port = {.provider = &provider, .traits.gpu_direct = true};

static int open_agent(void **state)
{
    xfer_region *region;
    (void)state;
    memset(&seen, 0, sizeof seen);
    assert_ok(xfer_agent_open(CONFIG(.providers = "shm"), &agent));
    assert_ok(xfer_allocate(agent, MIB, ACCESS(.memory = XFER_MEMORY_CUDA), (void **)&memory, &region));
    return 0;
}

static int close_agent(void **state)
{
    (void)state;
    return xfer_agent_close(agent, XFER_FORCE, PATIENCE_MS);
}

/* Returns the region itself, not its handle. */
static xfer_region *register_inside(const xfer_access *access)
{
    xfer_region *region;
    assert_ok(xfer_register(agent, memory + INSIDE, 100, access, &region));
    return handle_object(region);
}

static void a_dmabuf_is_exported_from_a_page_and_closed_once_it_is_registered(void **state)
{
    xfer_region *region = register_inside(NULL);
    struct provider_memory *registered;
    (void)state;
    assert_ok(region_register(region, &port, &registered));
    assert_int_equal(seen.dmabufs, 1);
    assert_int_equal(seen.addresses, 0);
    assert_int_equal(seen.offset, INSIDE % sysconf(_SC_PAGESIZE));
    assert_int_equal(seen.fd_flags, FD_CLOEXEC);
    assert_int_equal(fcntl(seen.fd, F_GETFD), -1);
}

static void a_message_outside_any_region_gets_a_dmabuf_while_it_lasts(void **state)
{
    struct piece buffer = {memory + INSIDE, 100, .device = register_inside(NULL)->device};
    xfer_region *region = region_open_transient(agent, &buffer, XFER_READ);
    struct provider_memory *registered;
    (void)state;
    assert_ok(region_register(region, &port, &registered));
    assert_int_equal(seen.dmabufs, 1);
    assert_int_equal(seen.offset, INSIDE % sysconf(_SC_PAGESIZE));
    region_close_if_transient(region);
    assert_int_equal(fcntl(seen.fd, F_GETFD), -1);
    assert_int_equal(agent->regions.registered.bytes, 0);
}

static void the_callers_dmabuf_outlives_its_fd(void **state)
{
    struct provider_memory *registered;
    struct stat given, used;
    int fd = memfd_create("dma-buf", MFD_CLOEXEC);
    (void)state;
    assert_return_code(fstat(fd, &given), errno);
    xfer_region *region = register_inside(ACCESS(.flags = XFER_DMABUF, .dmabuf_fd = fd, .dmabuf_offset = 77));
    close(fd);
    assert_ok(region_register(region, &port, &registered));
    assert_return_code(fstat(seen.fd, &used), errno);
    assert_int_equal(used.st_ino, given.st_ino);
    assert_int_equal(seen.offset, 77);
}

static void a_refused_dmabuf_is_followed_by_the_address(void **state)
{
    struct provider_memory *registered;
    (void)state;
    seen.dmabuf_status = -ENOTSUP;
    assert_ok(region_register(register_inside(NULL), &port, &registered));
    assert_int_equal(seen.addresses, 1);
    assert_int_equal(seen.kind, XFER_MEMORY_CUDA);
}

static void a_port_without_gpudirect_is_never_given_gpu_memory(void **state)
{
    struct provider_memory *registered;
    (void)state;
    assert_status(region_register(register_inside(NULL), &(struct port){.provider = &provider}, &registered),
                  -ENOTSUP);
    assert_int_equal(seen.dmabufs + seen.addresses, 0);
}

static void a_region_takes_the_links_of_its_own_gpu(void **state)
{
    struct topo_gpu gpus[] = {{.pci = "0000:17:00.0"}, {.pci = "0000:a0:00.0"}};
    struct topo topo = {.gpus = gpus, .gpu_count = COUNT_OF(gpus)};
    struct port near = {.topo = &topo};
    uint32_t nearest[] = {1, 2};
    struct net *net = calloc(1, sizeof *net + sizeof *net->links);
    xfer_region *region = register_inside(NULL);
    (void)state;
    assert_non_null(net);
    net->links->port = &near;
    net->nearest = nearest;
    assert_int_equal(
        links_near_region(net, region, &(struct piece){memory + INSIDE, 1, .device = region->device}), 2);
    free(net);
}

static void ipc_is_not_tried_again_from_a_gpu_that_could_not_map_the_region(void **state)
{
    struct view failed = {.device = 1, .state = VIEW_FAILED};
    xfer_region remote = {.peer = &(xfer_peer){.agent = agent},
                          .id = 1,
                          .memory = XFER_MEMORY_CUDA,
                          .grant = {.state = GRANT_HELD, .views = &(struct views){.first = &failed}}};
    xfer_request request = {.flags = ON_GPU,
                            .pieces = &(struct piece){.device = 1},
                            .piece_count = 1,
                            .transfer = {.regions = (xfer_region *[]){&remote}, .region_count = 1}};
    (void)state;
    assert_false(ipc_method.suits(&request));
    request.pieces->device = 2;
    assert_true(ipc_method.suits(&request));
}

static void read_counter(void *context, const xfer_counter *counter)
{
    xfer_counter *wanted = context;
    if (strcmp(counter->name, wanted->name) == 0)
        wanted->value = counter->value;
}

static uint64_t counted(const char *name)
{
    xfer_counter wanted = {.name = name, .value = UINT64_MAX};
    assert_ok(xfer_list_counters(agent, NULL, read_counter, &wanted));
    return wanted.value;
}

static void only_an_rdma_nic_pins_and_each_counts_once(void **state)
{
    static struct port rdma = {
        .index = 1, .provider = &provider, .traits = {.gpu_direct = true, .hardware_rma = true}};
    static char host[30];
    struct provider_memory *registered;
    xfer_region *on_gpu = register_inside(NULL), *on_host;
    (void)state;
    assert_ok(xfer_register(agent, host, sizeof host, NULL, &on_host));
    for (int twice = 0; twice < 2; twice++) {
        assert_ok(region_register(on_gpu, &port, &registered));
        assert_ok(region_register(on_gpu, &rdma, &registered));
        assert_ok(region_register(handle_object(on_host), &rdma, &registered));
    }
    assert_int_equal(counted("registered_bytes"), 2 * on_gpu->length + sizeof host);
    assert_int_equal(counted("pinned_gpu_bytes"), on_gpu->length);
    assert_int_equal(counted("pinned_bytes"), sizeof host);
    assert_ok(xfer_region_close(handle_of(on_gpu->slot), 0));
    assert_ok(xfer_region_close(on_host, 0));
    assert_int_equal(counted("registered_bytes") | counted("pinned_gpu_bytes") | counted("pinned_bytes"), 0);

    seen.address_status = -ENOMEM;
    assert_ok(xfer_register(agent, host, sizeof host, NULL, &on_host));
    assert_status(region_register(handle_object(on_host), &rdma, &registered), -ENOMEM);
    assert_int_equal(counted("registration_failures"), 1);
    assert_int_equal(counted("pinned_bytes"), 0);
}

#define WITH_AGENT(test) cmocka_unit_test_setup_teardown(test, open_agent, close_agent)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_AGENT(a_dmabuf_is_exported_from_a_page_and_closed_once_it_is_registered),
        WITH_AGENT(a_message_outside_any_region_gets_a_dmabuf_while_it_lasts),
        WITH_AGENT(the_callers_dmabuf_outlives_its_fd),
        WITH_AGENT(a_refused_dmabuf_is_followed_by_the_address),
        WITH_AGENT(a_port_without_gpudirect_is_never_given_gpu_memory),
        WITH_AGENT(a_region_takes_the_links_of_its_own_gpu),
        cmocka_unit_test(ipc_is_not_tried_again_from_a_gpu_that_could_not_map_the_region),
        WITH_AGENT(only_an_rdma_nic_pins_and_each_counts_once),
    };
    alarm(WATCHDOG_SECONDS);
    return cmocka_run_group_tests(tests, NULL, NULL);
}

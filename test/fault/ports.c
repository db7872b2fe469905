/* The sockets on which UCX and libfabric listen, under XFER_PORTS. Each process has a range of its own. */
#include "namespaces.h"
#include "work.h"
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define FDS_CHECKED 256
#define LOW 20000
#define PORTS 8
#define OUR_RANGE "20000-20007"
#define THEIR_RANGE "21000-21007"

/* How many sockets of this process listen on a TCP port from `low` to `high`. */
static int count_listeners(int low, int high)
{
    int count = 0;
    for (int fd = 0; fd < FDS_CHECKED; fd++) {
        struct sockaddr_in6 address = {0};
        int listens = 0;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
        count += listens && (address.sin6_family == AF_INET || address.sin6_family == AF_INET6) &&
                 ntohs(address.sin6_port) >= low && ntohs(address.sin6_port) <= high;
    }
    return count;
}

static struct duo open_with_ranges(void)
{
    const struct setup setup = {.length = SMALL_AREA};
    enter_namespaces(CLONE_NEWNET);
    shell("ip link set lo up");
    setenv("XFER_PORTS", THEIR_RANGE, 1);
    struct other other = other_start(setup);
    setenv("XFER_PORTS", OUR_RANGE, 1);
    return (struct duo){end_open(setup), other};
}

static const char *method_of_a_get(const struct end *end)
{
    return assert_done(work_post(end, WORK_GET, NULL)).method;
}

static void listen_within_the_range(struct process *parent)
{
    if (hear_number(parent))
        setenv("XFER_PROVIDER_OPTIONS", "ofi.provider=rxm", 1);
    setenv("UCX_TCP_PORT_RANGE", "30000-30099", 1);
    setenv("FI_TCP_PORT_LOW_RANGE", "30000", 1);
    setenv("FI_TCP_PORT_HIGH_RANGE", "30099", 1);
    struct duo duo = open_with_ranges();
    int all = count_listeners(0, UINT16_MAX), within = count_listeners(LOW, LOW + PORTS - 1);
    int needed = 1 + testing_native_network();
    end_dial(&duo.end, &duo.other.card);
    work_all(&duo.end);
    /* An abort replaces the socket for native RMA. */
    for (int round = 0; round < 2; round++) {
        assert_method(method_of_a_get(&duo.end));
        assert_int_equal(count_listeners(LOW, LOW + PORTS - 1), within + needed);
        assert_int_equal(count_listeners(0, UINT16_MAX), all + needed);
        child_freeze(duo.other.process);
        assert_status(work_try(&duo.end, WORK_GET, GLANCE_MS), -ETIMEDOUT);
        child_thaw(duo.other.process);
    }
    duo_close(&duo);
    assert_int_equal(count_listeners(0, UINT16_MAX), 0);
}

TEST(of_a_provider_are_in_the_range_whatever_the_library_was_told)
{
    require_namespaces(CLONE_NEWNET);
    for (int rxm = 0; rxm <= (testing_provider("ofi") && is_thorough()); rxm++) {
        struct process *child = child_start(listen_within_the_range);
        tell_number(child, (uint64_t)rxm);
        child_finish(child);
    }
}

static void use_the_range_up(struct process *parent)
{
    int fds[PORTS], taken = 0;
    (void)parent;
    struct duo duo = open_with_ranges();
    for (int port = LOW; port < LOW + PORTS; port++) {
        struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
        int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 1) == 0)
            fds[taken++] = fd;
        else
            close(fd);
    }
    assert_true(taken >= 2);
    assert_contains(run_trial(&duo.end, &duo.other.card, PATIENCE_MS).why, "XFER_PORTS (" OUR_RANGE ")");

    close(fds[0]);
    end_dial(&duo.end, &duo.other.card);
    assert_string_equal(method_of_a_get(&duo.end), "served");
    assert_int_equal(was_warned("native RMA gives way"), testing_native_network());
    work_all(&duo.end);

    close(fds[1]);
    assert_method(method_of_a_get(&duo.end));
    duo_close(&duo);
}

TEST(that_are_used_up_are_named_and_each_one_that_comes_free_is_found)
{
    require_namespaces(CLONE_NEWNET);
    child_finish(child_start(use_the_range_up));
}

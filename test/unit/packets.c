/* What the network transport asks of a provider. The provider here only takes notes, and has the smallest
 * packets that one may have. */
#include "unit/unit.h"

#include "transport/net/net.h"

#define TOKEN 1
#define BUDGET 2 /* packets */

static struct loop loop;
static struct net_hub hub;
static struct net *net;
static int refusal, registration_status;
static bool has_completion;
static struct provider_op offered;
static struct port port;
static struct {
    unsigned ups, failures, closes, registrations;
    size_t longest;
} seen;

static int connect_endpoint(struct provider_port *port, const void *address, size_t length, void *owner,
                            struct provider_endpoint **endpoint)
{
    (void)port, (void)address, (void)length, (void)owner;
    *endpoint = NULL;
    return 0;
}

static int note_packet(struct provider_endpoint *endpoint, struct provider_op *op)
{
    (void)endpoint;
    offered = *op;
    if (op->length > seen.longest)
        seen.longest = op->length;
    return refusal;
}

static int register_memory(struct provider_port *handle, void *address, size_t length, unsigned rights,
                           xfer_memory kind, struct provider_memory **memory)
{
    (void)handle, (void)rights, (void)kind;
    assert_int_equal(length, SMALLEST_PACKET);
    if (registration_status)
        return registration_status;
    seen.registrations++;
    *memory = address;
    return 0;
}

static void deregister_memory(struct provider_port *handle, struct provider_memory *memory)
{
    (void)handle, (void)memory;
    seen.registrations--;
}

static bool find_completion(struct provider_port *handle)
{
    bool found = has_completion;
    (void)handle;
    has_completion = false;
    return found;
}

static int arm_without_looking(struct provider_port *handle)
{
    (void)handle;
    return 0;
}

static void note_close(struct provider_port *handle)
{
    (void)handle;
    assert_int_equal(seen.registrations, 0);
    seen.closes++;
}

static void note_up(void *owner)
{
    (void)owner;
    seen.ups++;
}

static void note_failure(void *owner, const char *reason)
{
    (void)owner, (void)reason;
    seen.failures++;
}

static void ignore(void *owner)
{
    (void)owner;
}

static void hear(uint32_t signals, uint32_t awaited)
{
    struct packet_header header = {.token = TOKEN, .number = signals, .awaited = awaited};
    net_packet_received(&hub, &header, sizeof header);
    net_flush(net);
}

/* The port has the hold of a link plan. */
static void start_links(size_t count)
{
    static const struct provider provider = {.connect = connect_endpoint,
                                             .send = note_packet,
                                             .register_memory = register_memory,
                                             .deregister_memory = deregister_memory,
                                             .progress = find_completion,
                                             .arm = arm_without_looking,
                                             .close = note_close};
    static const struct transport_user user = {.up = note_up, .failed = note_failure, .writable = ignore};
    port = (struct port){
        .provider = &provider,
        .device.fabric = FABRIC_ROCE,
        .traits = {.fd = -1, .packet_max = SMALLEST_PACKET, .packet_budget = BUDGET * SMALLEST_PACKET},
        .holds = 1};
    memset(&seen, 0, sizeof seen);
    refusal = registration_status = 0;
    assert_ok(loop_init(&loop, false));
    net_hub_open(&hub, &loop, NULL);
    struct link_plan plans[] = {{&port, TOKEN, TOKEN, 1, .address = (unsigned char *)""},
                                {&port, TOKEN + 1, TOKEN + 1, 1, .address = (unsigned char *)""}};
    assert_ok(net_open(&hub, plans, count, &user, NULL, &net));
}

static int start_net(void **unused)
{
    (void)unused;
    start_links(1);
    return 0;
}

static int open_links(size_t count)
{
    start_links(count);
    hear(SIGNAL_PONG, 0);
    return 0;
}

static int open_net(void **unused)
{
    (void)unused;
    return open_links(1);
}

static int open_striped_net(void **unused)
{
    (void)unused;
    return open_links(2);
}

static void close_links(void)
{
    if (net)
        net->transport.kind->close(&net->transport);
    net = NULL;
}

static int close_net(void **unused)
{
    (void)unused;
    close_links();
    net_hub_close(&hub);
    loop_destroy(&loop);
    return 0;
}

/* Returns whether the provider was told that the packet before it had arrived. */
static bool send_frame(void)
{
    size_t length = 8;
    memset(net_reserve(&net->transport, length, &length), 0, length);
    net_commit(&net->transport, length, NULL);
    net_flush(net);
    assert_true(offered.length > sizeof(struct packet_header));
    return offered.previous_arrived;
}

UNIT(only_the_latest_packets_arrival_is_told)
{
    assert_false(send_frame());
    hear(SIGNAL_ACK, 1);
    assert_true(send_frame());
    assert_false(send_frame());
    hear(SIGNAL_ACK, 2);
    assert_false(send_frame());
    hear(SIGNAL_ACK, 4);
    assert_true(send_frame());
}

/* A pong's signals stand where the number of the next packet would, and here they are equal. */
UNIT(a_signal_is_never_known_to_have_arrived)
{
    for (unsigned i = 0; i < SIGNAL_PONG; i++)
        send_frame();
    hear(SIGNAL_PING, SIGNAL_PONG);
    assert_int_equal(offered.length, sizeof(struct packet_header));
    assert_false(offered.previous_arrived);
    assert_false(send_frame());
}

UNIT(a_refused_packet_is_not_the_previous_one)
{
    send_frame();
    hear(SIGNAL_PING, 1);
    refusal = -EAGAIN;
    send_frame();
    refusal = 0;
    net_flush(net);
    assert_int_equal(net->sealed_count, 0);
    assert_false(offered.previous_arrived);
}

/* There a packet may have arrived as a copy, by another link. */
UNIT(no_arrival_is_told_with_several_links)
{
    send_frame();
    net->confirmed = net->next_number; /* as it is whenever the numbers wrap */
    assert_false(send_frame());
}

UNIT(frames_fit_the_providers_packets)
{
    const struct transport *transport = &net->transport;
    assert_true(transport->eager_max < SMALLEST_PACKET && transport->chunk < SMALLEST_PACKET);
    assert_true(transport->always_fits >= LINKS_MAX * (sizeof(uint16_t) + PROVIDER_KEY_MAX) + 256);
    /* Each of these leaves too little room for the next. */
    const size_t least[] = {8, transport->always_fits, transport->eager_max + 128, 1000, 1};
    for (size_t i = 0; i < COUNT_OF(least); i++) {
        size_t length = i ? LARGE_PACKET : least[i];
        void *room = net_reserve(&net->transport, least[i], &length);
        assert_non_null(room);
        assert_true(length >= least[i]);
        memset(room, 0, length);
        net_commit(&net->transport, length, NULL);
    }
    net_flush(net);
    assert_int_equal(seen.longest, SMALLEST_PACKET);
}

/* A program may stop calling the library once it is up, so its own packets must be getting through by then.
 */
UNIT(a_ping_alone_does_not_bring_a_link_up)
{
    net_flush(net);
    hear(SIGNAL_PING, 0);
    assert_int_equal(seen.ups, 0);
    assert_int_equal(((const struct packet_header *)offered.data)->number, SIGNAL_PING | SIGNAL_PONG);
    hear(SIGNAL_PONG, 0);
    assert_int_equal(seen.ups, 1);
}

UNIT(a_packet_that_cannot_be_registered_is_still_sent)
{
    registration_status = -ENOMEM;
    refusal = -EINPROGRESS;
    send_frame(); /* in the packet that the first ping registered */
    assert_ptr_equal(offered.memory, offered.data);
    send_frame();
    assert_null(offered.memory);
    assert_int_equal(((const struct packet_header *)offered.data)->number, 1);
    assert_int_equal(seen.failures, 0);
}

UNIT(packets_are_registered_within_the_budget_and_stay_so)
{
    struct provider_op *ops[BUDGET + 1];
    refusal = -EINPROGRESS;
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        send_frame();
        assert_int_equal(offered.memory != NULL, i < BUDGET);
        ops[i] = &CONTAINER(offered.data, struct packet, bytes)->op;
    }
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        ops[i]->ended(ops[i], 0);
    net_flush(net);
    refusal = 0;
    send_frame();
    assert_non_null(offered.memory);

    for (int review = 0; review < 2; review++) {
        void (*fire)(struct timer *) = hub.spare_review.fire;
        assert_non_null(fire);
        timer_clear(&loop.timers, &hub.spare_review);
        fire(&hub.spare_review);
    }
    assert_false(timer_is_set(&hub.spare_review));
    assert_int_equal(seen.registrations, BUDGET);
}

UNIT(a_nic_that_cannot_wake_the_agent_is_polled_often)
{
    loop_pass(&loop);
    for (int idle = 0; idle < 20; idle++)
        assert_int_equal(loop_arm(&loop), -EBUSY);
    assert_in_range(loop.backoff, 1, MILLISECOND / 4);
}

static void run_timers(void)
{
    timers_fire(&loop.timers, timer_is_set(&hub.port_review) ? hub.port_review.due : clock_now());
}

UNIT(a_port_that_reached_no_peer_closes_with_its_last_hold)
{
    refusal = -EINPROGRESS;
    net_flush(net);
    close_links();
    run_timers();
    assert_int_equal(seen.closes, 0);
    port_release(&port);
    run_timers();
    assert_int_equal(seen.closes, 1);
    assert_false(port_try_hold(&port));
    assert_int_equal(hub.port_count, 0);
    assert_false(list_empty(&hub.spare_packets)); /* the ping that the provider never ended */
}

UNIT(a_port_that_reached_a_peer_stays_open)
{
    port_release(&port);
    close_links();
    run_timers();
    assert_int_equal(seen.closes, 0);
}

UNIT(a_completion_that_came_just_before_the_nic_was_armed_is_not_slept_through)
{
    port.traits.fd = loop.wake_fd;
    loop_pass(&loop);
    has_completion = true;
    assert_int_equal(loop_arm(&loop), -EAGAIN);
    assert_false(has_completion);
    assert_int_equal(loop_arm(&loop), 0);
}

#define STARTING_TEST(name) cmocka_unit_test_setup_teardown(name, start_net, close_net)
#define NET_TEST(name) cmocka_unit_test_setup_teardown(name, open_net, close_net)

int main(void)
{
    const struct CMUnitTest tests[] = {
        NET_TEST(only_the_latest_packets_arrival_is_told),
        NET_TEST(a_signal_is_never_known_to_have_arrived),
        NET_TEST(a_refused_packet_is_not_the_previous_one),
        NET_TEST(frames_fit_the_providers_packets),
        STARTING_TEST(a_ping_alone_does_not_bring_a_link_up),
        NET_TEST(a_packet_that_cannot_be_registered_is_still_sent),
        NET_TEST(packets_are_registered_within_the_budget_and_stay_so),
        NET_TEST(a_nic_that_cannot_wake_the_agent_is_polled_often),
        NET_TEST(a_completion_that_came_just_before_the_nic_was_armed_is_not_slept_through),
        STARTING_TEST(a_port_that_reached_no_peer_closes_with_its_last_hold),
        NET_TEST(a_port_that_reached_a_peer_stays_open),
        cmocka_unit_test_setup_teardown(no_arrival_is_told_with_several_links, open_striped_net, close_net)};
    unit_start();
    return cmocka_run_group_tests(tests, NULL, NULL);
}

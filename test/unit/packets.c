/* What the core tells a provider about its packets. The provider here only takes notes. */
#include "unit/unit.h"

#include "transport/net/net.h"

#define TOKEN 1

static struct loop loop;
static struct net_hub hub;
static struct net *net;
static int refusal;
static struct provider_op offered;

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
    return refusal;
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

static int open_links(size_t count)
{
    static const struct provider provider = {.connect = connect_endpoint, .send = note_packet};
    static const struct transport_user user = {.up = ignore};
    static struct port port = {
        .provider = &provider, .traits = {.fd = -1, .packet_max = SMALLEST_PACKET}, .holds = 1};
    assert_ok(loop_init(&loop, false));
    net_hub_open(&hub, &loop, NULL);
    struct link_plan plans[] = {{&port, TOKEN, TOKEN, 1, (unsigned char *)"", false},
                                {&port, TOKEN + 1, TOKEN + 1, 1, (unsigned char *)"", false}};
    assert_ok(net_open(&hub, plans, count, &user, NULL, &net));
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

static int close_net(void **unused)
{
    (void)unused;
    net->transport.kind->close(&net->transport);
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

#define NET_TEST(name) cmocka_unit_test_setup_teardown(name, open_net, close_net)

int main(void)
{
    const struct CMUnitTest tests[] = {
        NET_TEST(only_the_latest_packets_arrival_is_told), NET_TEST(a_signal_is_never_known_to_have_arrived),
        NET_TEST(a_refused_packet_is_not_the_previous_one),
        cmocka_unit_test_setup_teardown(no_arrival_is_told_with_several_links, open_striped_net, close_net)};
    unit_start();
    return cmocka_run_group_tests(tests, NULL, NULL);
}

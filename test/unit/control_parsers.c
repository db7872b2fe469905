/* The pure functions of the control side. Nothing here opens a socket. */
#include "unit/unit.h"

#include "base/blob.h"
#include "base/text.h"
#include "control/handshake/address.h"
#include "control/handshake/message.h"
#include "control/io/targets.h"
#include "topology/policy.h"
#include <arpa/inet.h>
#include <stdio.h>

static struct ip ip(const char *text)
{
    struct ip parsed = {.length = strchr(text, ':') ? 16 : 4};
    assert_int_equal(inet_pton(parsed.length == 4 ? AF_INET : AF_INET6, text, parsed.bytes), 1);
    return parsed;
}

UNIT(host_and_port_as_people_type_them)
{
    static const struct {
        const char *text, *host;
        int port;
    } cases[] = {{"prefill:5555", "prefill", 5555},
                 {" LocalHost : 0 \r\n", "LocalHost", 0},
                 {"[::1]:5", "::1", 5},
                 {"[fe80::1%eth0]:65535", "fe80::1%eth0", 65535},
                 {":080", "0.0.0.0", 80},
                 {"*:7", "0.0.0.0", 7}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host_port parsed;
        assert_ok(host_port_parse(cases[i].text, &parsed));
        assert_string_equal(parsed.host, cases[i].host);
        assert_int_equal(parsed.port, cases[i].port);
    }
}

UNIT(a_bad_host_or_port_is_explained)
{
    char long_host[HOST_MAX + 4] = "";
    memset(long_host, 'h', HOST_MAX + 1);
    memcpy(long_host + HOST_MAX + 1, ":1", 3);
    const char *const cases[][2] = {
        {"", "no port"},         {"prefill", "no port"}, {"[::1]", "no port"},  {"::1:5555", "brackets"},
        {"[::1:5", "brackets"},  {"[]:5", "empty"},      {"a:", "number"},      {"a:65536", "65535"},
        {"a:-1", "number"},      {"a:http", "number"},   {"a:5 5", "number"},   {"a b:5", "character"},
        {"tcp://a:5", "scheme"}, {NULL, "NULL"},         {long_host, "longer"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct host_port parsed;
        assert_status(host_port_parse(cases[i][0], &parsed), -EINVAL);
        assert_contains(xfer_error(), cases[i][1]);
    }
}

/* What an address keeps of these IP addresses, which are equally preferred, and after " without " the rest.
 */
static const char *address_of_ips(const char *text)
{
    static char kept[2 * ERROR_MAX];
    struct agent_address address = {.host = 1, .incarnation = 2, .secret = {3, [15] = 4}, .port = 5}, back;
    struct interfaces interfaces = {0};
    char **items = text_split(text, " "), omitted[ERROR_MAX], digits[INET6_ADDRSTRLEN];
    for (char **item = items; *item; item++)
        interfaces.at[interfaces.count++].ip = ip(*item);
    free(items);
    ip_list_choose(&interfaces, &address.ips, omitted);
    unsigned char bytes[XFER_ADDRESS_SIZE];
    address_encode(&address, bytes);
    assert_ok(address_decode(bytes, sizeof bytes, &back));
    assert_true(back.host == 1 && back.incarnation == 2 && back.port == 5);
    assert_memory_equal(back.secret, address.secret, sizeof back.secret);
    kept[0] = '\0';
    for (size_t i = 0; i < back.ips.count; i++)
        text_append(kept, sizeof kept, " ", "%s", ip_text(&back.ips.at[i], digits));
    if (back.ips.left_out)
        text_append(kept, sizeof kept, " ", "without %zu: %s", back.ips.left_out, omitted);
    return kept;
}

UNIT(an_address_holds_a_whole_host_or_its_most_different_ips)
{
    static const char *const whole[] = {
        "",
        "1.2.3.4 5.6.7.8 9.10.11.12 13.14.15.16 17.18.19.20",
        "1.2.3.4 1111:2222:3333:4444:5555:6666:7777:8888",
        "10.1.0.7 10.1.1.7 10.1.2.7 10.1.3.7 10.1.4.7 10.1.5.7 10.1.6.7 10.1.7.7 192.168.3.9",
        "fd00:1::7 fd00:2::7 fd00:3::7 fd00:4::7 fd00:5::7",
    };
    for (size_t i = 0; i < COUNT_OF(whole); i++)
        assert_string_equal(address_of_ips(whole[i]), whole[i]);
    assert_string_equal(address_of_ips("10.0.0.1 10.0.0.1 fd00::1"), "10.0.0.1 fd00::1");
    assert_string_equal(
        address_of_ips("10.1.1.1 10.2.2.2 10.3.3.3 10.4.4.4 10.5.5.5 10.6.6.6 10.7.7.7 192.168.3.9"),
        "10.1.1.1 10.2.2.2 10.3.3.3 10.4.4.4 10.6.6.6 192.168.3.9 without 2: 10.5.5.5, 10.7.7.7");
}

UNIT(a_damaged_address_is_refused)
{
    struct agent_address address = {.incarnation = 1};
    unsigned char bytes[XFER_ADDRESS_SIZE + 1] = {0};
    address_encode(&address, bytes);
    for (size_t length = 0; length <= sizeof bytes; length++)
        assert_status(address_decode(bytes, length, &address), length == XFER_ADDRESS_SIZE ? 0 : -EINVAL);
    for (size_t bit = 0; bit < 8 * XFER_ADDRESS_SIZE; bit++) {
        bytes[bit / 8] ^= 1 << bit % 8;
        assert_status(address_decode(bytes, XFER_ADDRESS_SIZE, &address), -EINVAL);
        bytes[bit / 8] ^= 1 << bit % 8;
    }
    memset(bytes, 0xff, sizeof bytes);
    blob_seal(bytes, XFER_ADDRESS_SIZE, BLOB_ADDRESS, 2);
    assert_status(address_decode(bytes, XFER_ADDRESS_SIZE, &address), -EINVAL);
    assert_contains(xfer_error(), "more IP addresses than fit");
}

UNIT(a_message_must_have_its_exact_length)
{
    static const struct control_message messages[] = {
        {.type = CTL_COLLISION},
        {.type = CTL_HELLO, .hello = {.unexpected_limit = UNEXPECTED_LIMIT_MIN, .name = "a"}},
        {.type = CTL_PROPOSAL, .candidates.count = CANDIDATES_MAX},
        {.type = CTL_LINK, .link.address_length = 9},
        {.type = CTL_ABORT, .reason.status = -EIO},
    };
    struct control_message parsed;
    for (size_t i = 0; i < COUNT_OF(messages); i++)
        for (size_t length = 1; length <= sizeof parsed; length++)
            assert_status(control_message_parse(&messages[i], length, &parsed),
                          length == control_message_length(&messages[i]) ? 0 : -EPROTO);
}

UNIT(a_message_with_an_impossible_field_is_refused)
{
    static struct control_message messages[] = {
        {.type = CTL_HELLO, .hello.unexpected_limit = UNEXPECTED_LIMIT_MIN},
        {.type = CTL_HELLO, .hello.unexpected_limit = UNEXPECTED_LIMIT_MIN},
        {.type = CTL_HELLO, .hello = {.unexpected_limit = UNEXPECTED_LIMIT_MIN, .rma = 3}},
        {.type = CTL_PROPOSAL, .candidates = {1, {{.ip.length = 17}}}},
        {.type = CTL_PROPOSAL, .candidates = {1, {{.ip.length = 4, .prefix = 33}}}},
        {.type = CTL_LINK, .link.address_length = PROVIDER_ADDRESS_MAX + 1},
        {.type = CTL_ABORT},
        {.type = CTL_ABORT + 1},
    };
    memset(messages[0].hello.name, 'n', sizeof messages[0].hello.name);
    memset(messages[1].hello.providers.at[PROVIDERS_MAX - 1].name, 'n', PROVIDER_NAME_SIZE);
    struct control_message parsed;
    for (size_t i = 0; i < COUNT_OF(messages); i++)
        assert_status(control_message_parse(&messages[i], control_message_length(&messages[i]), &parsed),
                      -EPROTO);
}

static const char *order_of(const struct provider_set *ours, const struct provider_set *theirs,
                            unsigned fabrics)
{
    static char text[ERROR_MAX];
    struct choices choices;
    policy_agree(ours, theirs, fabrics, &choices);
    text[0] = '\0';
    for (const struct choice *choice = choices.at; choice < choices.at + choices.count; choice++)
        text_append(text, sizeof text, " ", "%s/%s", provider_name(choice->provider),
                    fabric_name(choice->fabric));
    return text;
}

UNIT(the_fabric_decides_the_provider)
{
    assert_string_equal(
        order_of(&known_providers, &known_providers, ~0U),
        "ofi/EFA ofi/Slingshot ucx/InfiniBand ucx/RoCE ofi/InfiniBand ofi/RoCE ucx/TCP ofi/TCP tcp/TCP");
    assert_string_equal(order_of(&known_providers, &known_providers, 1U << FABRIC_ROCE | 1U << FABRIC_TCP),
                        "ucx/RoCE ofi/RoCE ucx/TCP ofi/TCP tcp/TCP");
    const struct provider_set only_shm = {{*policy_find(&known_providers, "shm")}};
    assert_string_equal(order_of(&known_providers, &only_shm, ~0U), "");
}

UNIT(equal_ranks_are_ordered_by_name)
{
    struct provider_set equal = known_providers;
    for (size_t i = 0; i < PROVIDERS_MAX; i++)
        equal.at[i].ranks[FABRIC_TCP] = !!equal.at[i].ranks[FABRIC_TCP];
    assert_string_equal(order_of(&equal, &equal, 1U << FABRIC_TCP), "ofi/TCP tcp/TCP ucx/TCP");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(host_and_port_as_people_type_them),
        cmocka_unit_test(a_bad_host_or_port_is_explained),
        cmocka_unit_test(an_address_holds_a_whole_host_or_its_most_different_ips),
        cmocka_unit_test(a_damaged_address_is_refused),
        cmocka_unit_test(a_message_must_have_its_exact_length),
        cmocka_unit_test(a_message_with_an_impossible_field_is_refused),
        cmocka_unit_test(the_fabric_decides_the_provider),
        cmocka_unit_test(equal_ranks_are_ordered_by_name),
    };
    unit_start();
    return cmocka_run_group_tests(tests, NULL, NULL);
}

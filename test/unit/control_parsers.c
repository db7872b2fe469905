/* The pure functions of the control side. Nothing here opens a socket. */
#include "unit/unit.h"

#include "base/blob.h"
#include "control/address.h"
#include "control/handshake.h"
#include "control/host_port.h"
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

UNIT(an_address_keeps_the_first_ips_that_fit)
{
    struct agent_address address = {.host = 1, .incarnation = 2, .secret = {3, [15] = 4}, .port = 5}, back;
    const struct ip ips[] = {ip("10.0.0.1"), ip("10.0.0.1"), ip("fd00::1"), ip("10.0.0.2")};
    for (size_t i = 0; i < COUNT_OF(ips); i++)
        address_add_ip(&address, &ips[i]);
    unsigned char bytes[XFER_ADDRESS_SIZE];
    address_encode(&address, bytes);
    assert_ok(address_decode(bytes, sizeof bytes, &back));
    assert_true(back.host == 1 && back.incarnation == 2 && back.port == 5 && back.ip_count == 2);
    assert_memory_equal(back.secret, address.secret, sizeof back.secret);
    assert_true(ip_equal(&back.ips[0], &ips[0]) && ip_equal(&back.ips[1], &ips[2]));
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
    blob_seal(bytes, XFER_ADDRESS_SIZE, BLOB_ADDRESS, 1);
    assert_status(address_decode(bytes, XFER_ADDRESS_SIZE, &address), -EINVAL);
    assert_contains(xfer_error(), "more IP addresses than fit");
}

UNIT(a_step_must_have_its_exact_length)
{
    static const struct step steps[] = {
        {.type = STEP_CROSSED},
        {.type = STEP_HELLO, .hello = {.unexpected_limit = UNEXPECTED_LIMIT_MIN, .name = "a"}},
        {.type = STEP_OFFER, .offer.count = OFFER_MAX},
        {.type = STEP_LINK, .link.address_length = 9},
        {.type = STEP_ABORT, .reason.status = -EIO},
    };
    struct step parsed;
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        for (size_t length = 1; length <= sizeof parsed; length++)
            assert_status(step_parse(&steps[i], length, &parsed),
                          length == step_length(&steps[i]) ? 0 : -EPROTO);
}

UNIT(a_step_with_an_impossible_field_is_refused)
{
    static struct step steps[] = {
        {.type = STEP_HELLO, .hello.unexpected_limit = UNEXPECTED_LIMIT_MIN},
        {.type = STEP_HELLO, .hello = {.unexpected_limit = UNEXPECTED_LIMIT_MIN, .rma = 3}},
        {.type = STEP_OFFER, .offer = {1, {{.ip.length = 17}}}},
        {.type = STEP_OFFER, .offer = {1, {{.ip.length = 4, .prefix = 33}}}},
        {.type = STEP_LINK, .link.address_length = PROVIDER_ADDRESS_MAX + 1},
        {.type = STEP_ABORT},
        {.type = STEP_ABORT + 1},
    };
    memset(steps[0].hello.name, 'n', sizeof steps[0].hello.name);
    struct step parsed;
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        assert_status(step_parse(&steps[i], step_length(&steps[i]), &parsed), -EPROTO);
}

UNIT(the_fabric_decides_the_provider)
{
    static const enum provider_id expected[] = {[FABRIC_TCP] = PROVIDER_UCX,
                                                [FABRIC_INFINIBAND] = PROVIDER_UCX,
                                                [FABRIC_ROCE] = PROVIDER_UCX,
                                                [FABRIC_EFA] = PROVIDER_OFI,
                                                [FABRIC_SLINGSHOT] = PROVIDER_OFI};
    for (enum fabric fabric = 0; fabric < COUNT_OF(expected); fabric++) {
        const struct choice *first = &policy_choices[policy_next(0, ~0U, 1U << fabric | 1U << FABRIC_TCP)];
        assert_int_equal(first->fabric, fabric);
        assert_int_equal(first->provider, expected[fabric]);
    }
    assert_int_equal(policy_next(0, 1U << PROVIDER_SHM, ~0U), CHOICE_COUNT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(host_and_port_as_people_type_them),
        cmocka_unit_test(a_bad_host_or_port_is_explained),
        cmocka_unit_test(an_address_keeps_the_first_ips_that_fit),
        cmocka_unit_test(a_damaged_address_is_refused),
        cmocka_unit_test(a_step_must_have_its_exact_length),
        cmocka_unit_test(a_step_with_an_impossible_field_is_refused),
        cmocka_unit_test(the_fabric_decides_the_provider),
    };
    unit_start();
    return cmocka_run_group_tests(tests, NULL, NULL);
}

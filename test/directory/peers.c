/* Meeting through etcd, and living without it. These run on every provider. */
#include "directory/lookup.h"
#include <stdio.h>
#include <stdlib.h>

static void answer_as_prefill(struct process *parent)
{
    struct side side = {named_agent("prefill"), NULL};
    unsigned char *data = buffer_patterned(MIB, 1);
    barrier(parent);
    assert_ok(xfer_peer_find(side.agent, "decode", PATIENCE_MS, &side.peer));
    assert_done(post_send(side.peer, 7, data, MIB, NULL));
    sleep_forever();
}

TEST(an_entry_lasts_as_long_as_its_process)
{
    etcd_start("?ttl=1");
    struct process *child = child_start(answer_as_prefill);
    struct side side = {named_agent("decode"), NULL};
    unsigned char *data = buffer_new(MIB);
    barrier(child);
    sleep_ms(2 * SHORT_TTL_MS);
    assert_ok(xfer_connect(side.agent, "prefill", PATIENCE_MS, &side.peer));
    assert_string_equal(peer_info(side.peer).provider, tested_provider());
    assert_done(post_recv(side, 7, data, MIB, NULL));
    assert_pattern(data, MIB, 1, 0);

    int64_t killed = now_ms();
    child_kill(child);
    assert_soon(!etcd_has("/xfer/prefill"));
    assert_in_range(now_ms() - killed, 0, SHORT_TTL_MS + SLACK_MS);
    assert_lookup_fails(side.agent, "prefill", -ENOENT);
    assert_error_names(etcd_endpoint());
    agent_close(side.agent);
    etcd_finish();
}

TEST(a_lookup_waits_for_the_name)
{
    xfer_request *request;
    etcd_start("");
    xfer_agent *seeker = agent_open(NULL);
    assert_ok(xfer_connect_start(seeker, "late", NULL, &request));
    assert_status(xfer_wait(request, 300, NULL), -EINPROGRESS);
    xfer_agent *late = named_agent("late");
    assert_string_equal(peer_info(assert_done(request).peer).name, "late");
    agent_close(seeker);
    agent_close(late);
    etcd_finish();
}

static void carry_on_after(void (*outage)(void))
{
    etcd_start("?ttl=1");
    xfer_agent *other = named_agent("other");
    struct pair pair = connect_by_name(named_agent("a"), "b", named_agent("b"));
    outage();
    assert_lookup_fails(pair.a.agent, "other", -EHOSTUNREACH);
    assert_error_names(etcd_endpoint());
    sleep_ms(SHORT_TTL_MS);
    pair_exchange(&pair);

    int64_t start = now_ms();
    agent_close(other);
    assert_in_range(now_ms() - start, 0, 1000 + SLACK_MS);
    if (outage == etcd_freeze)
        etcd_thaw();
    pair_close(&pair);
    etcd_finish();
}

TEST(peers_carry_on_when_etcd_dies)
{
    carry_on_after(etcd_kill);
}

TEST(peers_carry_on_when_etcd_falls_silent)
{
    carry_on_after(etcd_freeze);
}

TEST(the_example_meets_through_etcd)
{
    char output[1024] = "";
    etcd_start("");
    FILE *example = popen("'" EXAMPLES "/write_read_back'", "re");
    assert_non_null(example);
    assert_true(fread(output, 1, sizeof output - 1, example) > 0);
    assert_int_equal(pclose(example), 0);
    assert_contains(output, etcd_endpoint());
    assert_int_equal(etcd_revision(), 3); /* from 1: the target's entry came and went */
    etcd_finish();
}

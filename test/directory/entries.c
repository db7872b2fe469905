/* Who holds a name, and how an entry comes back. */
#include "directory/lookup.h"
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

TEST(closing_withdraws_the_entry)
{
    etcd_start("?ttl=600");
    xfer_agent *agent = named_agent("a");
    assert_true(etcd_has("/xfer/a"));
    agent_close(agent);
    assert_false(etcd_has("/xfer/a"));
    etcd_finish();
}

TEST(an_agent_without_a_name_is_not_published)
{
    etcd_start("");
    long revision = etcd_revision();
    agent_close(agent_open(NULL));
    assert_int_equal(etcd_revision(), revision);
    etcd_finish();
}

TEST(renewal_keeps_the_entry_without_rewriting_it)
{
    etcd_start("?ttl=2");
    xfer_agent *agent = named_agent("a");
    long revision = etcd_revision();
    sleep_ms(3000);
    assert_true(etcd_has("/xfer/a"));
    assert_int_equal(etcd_revision(), revision);
    agent_close(agent);
    etcd_finish();
}

TEST(the_newest_agent_has_the_name)
{
    etcd_start("?ttl=2");
    xfer_agent *old = named_agent("a"), *new = named_agent("a");
    sleep_ms(1000); /* the old one has renewed by now */
    assert_leads_to("a", new);
    long revision = etcd_revision();
    agent_close(old);
    assert_int_equal(etcd_revision(), revision);
    assert_leads_to("a", new);
    agent_close(new);
    etcd_finish();
}

TEST(an_older_agent_gets_the_name_once_it_is_free)
{
    etcd_start("?ttl=1");
    xfer_agent *old = named_agent("a"), *new = named_agent("a");
    sleep_ms(SHORT_TTL_MS / 2);
    agent_close(new);
    assert_leads_to("a", old);
    agent_close(old);
    etcd_finish();
}

static void hold_the_name(struct process *parent)
{
    xfer_agent *agent = named_agent("a");
    barrier(parent);
    barrier(parent);
    agent_close(agent);
}

TEST(an_agent_that_lost_its_lease_returns_but_does_not_displace)
{
    etcd_start("?ttl=1");
    struct process *child = child_start(hold_the_name);
    barrier(child);
    child_freeze(child);
    assert_soon(!etcd_has("/xfer/a"));
    child_thaw(child);
    assert_soon(etcd_has("/xfer/a"));

    child_freeze(child);
    assert_soon(!etcd_has("/xfer/a"));
    use_directory("etcd://%s?ttl=600", etcd_endpoint());
    xfer_agent *successor = named_agent("a");
    child_thaw(child);
    sleep_ms(SHORT_TTL_MS);
    barrier(child);
    child_finish(child);
    assert_leads_to("a", successor);
    agent_close(successor);
    etcd_finish();
}

TEST(an_entry_outlives_restarts_and_deletion)
{
    etcd_start("?ttl=1");
    xfer_agent *agent = named_agent("a");
    for (int keep_data = 0; keep_data <= 1; keep_data++) {
        etcd_kill();
        etcd_restart(keep_data);
        assert_leads_to("a", agent);
    }
    etcd_delete("/xfer/a");
    assert_leads_to("a", agent);
    agent_close(agent);
    assert_false(etcd_has("/xfer/a"));
    etcd_finish();
}

TEST(the_newest_agent_is_the_one_that_restores_a_lost_entry)
{
    etcd_start("?ttl=3");
    xfer_agent *old = named_agent("a");
    sleep_ms(300); /* so the old one is the first to renew */
    xfer_agent *new = named_agent("a");
    sleep_ms(1300);
    etcd_delete("/xfer/a");
    assert_leads_to("a", new);
    agent_close(old);
    agent_close(new);
    etcd_finish();
}

TEST(a_forked_child_leaves_the_entry_alone)
{
    int status;
    etcd_start("?ttl=600");
    xfer_agent *agent = named_agent("a");
    pid_t child = fork();
    if (child == 0) {
        xfer_agent_close(agent, XFER_FORCE, 1000);
        _exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_true(etcd_has("/xfer/a"));
    agent_close(agent);
    etcd_finish();
}

TEST(names_stay_text)
{
    char longest[XFER_MAX_NAME + 1] = "", key[XFER_MAX_NAME + 16];
    memset(longest, 'n', XFER_MAX_NAME);
    const char *names[] = {"rank 0",       "Rank 0",   "a\",\"b\\", "../x/y?z=1&w#%2F%s",
                           "na\xc3\xafve", "\xff\xfe", longest};
    xfer_agent *agents[COUNT_OF(names)];
    etcd_start("");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        agents[i] = named_agent(names[i]);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        snprintf(key, sizeof key, "/xfer/%s", names[i]);
        assert_true(etcd_has(key));
        assert_leads_to(names[i], agents[i]);
        agent_close(agents[i]);
    }
    etcd_finish();
}

TEST(a_foreign_value_is_refused)
{
    char text[XFER_ADDRESS_SIZE + 1] = "";
    xfer_peer *peer;
    etcd_start("");
    xfer_agent *seeker = agent_open(NULL);
    etcd_put("/xfer/short", "hello");
    assert_lookup_fails(seeker, "short", -EPROTO);
    assert_error_names("not an xfer address");
    etcd_put("/xfer/sized", memset(text, 'x', XFER_ADDRESS_SIZE));
    assert_true(xfer_connect(seeker, "sized", PATIENCE_MS, &peer) < 0);
    assert_error_names("address");
    agent_close(seeker);
    etcd_finish();
}

TEST(cancelling_and_closing_interrupt_lookups)
{
    xfer_request *cancelled, *abandoned;
    etcd_start("");
    xfer_agent *seeker = agent_open(NULL);
    etcd_freeze();
    assert_ok(xfer_connect_start(seeker, "a", NULL, &cancelled));
    assert_ok(xfer_connect_start(seeker, "b", NULL, &abandoned));
    assert_pending(abandoned);
    int64_t start = now_ms();
    assert_ok(xfer_cancel(cancelled));
    assert_ends(cancelled, -ECANCELED);
    assert_ok(xfer_agent_close(seeker, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    assert_in_range(now_ms() - start, 0, SLACK_MS);
    etcd_finish();
}

/* Steps that the directory's tests share. */
#pragma once
#include "directory/server.h"

/* For lookups that should fail: long enough for one request on a busy machine. */
#define LOOKUP_MS 700
/* What a call may overrun its limit by. */
#define SLACK_MS 3000

static inline xfer_agent *named_agent(const char *name)
{
    return agent_open(CONFIG(.name = name));
}

/* Asserts that the name leads to this very agent, on the path under test. */
static inline struct pair connect_by_name(xfer_agent *seeker, const char *name, xfer_agent *expected)
{
    struct pair pair = {{seeker, NULL}, {expected, NULL}};
    assert_ok(xfer_connect(seeker, name, PATIENCE_MS, &pair.a.peer));
    assert_ok(xfer_peer_find(expected, agent_info(seeker).name, PATIENCE_MS, &pair.b.peer));
    assert_string_equal(peer_info(pair.a.peer).name, name);
    assert_string_equal(peer_info(pair.a.peer).provider, tested_provider());
    pair_exchange(&pair);
    return pair;
}

static inline void assert_leads_to(const char *name, xfer_agent *expected)
{
    xfer_agent *seeker = agent_open(NULL);
    connect_by_name(seeker, name, expected);
    agent_close(seeker);
}

static inline void assert_lookup_fails(xfer_agent *seeker, const char *name, int status)
{
    xfer_peer *peer;
    int64_t start = now_ms();
    assert_status(xfer_connect(seeker, name, LOOKUP_MS, &peer), status);
    assert_in_range(now_ms() - start, 0, LOOKUP_MS + SLACK_MS);
    assert_error_names(name);
}

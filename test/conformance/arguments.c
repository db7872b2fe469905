/* Bad arguments, flags of other calls, and structs of other releases. */
#include "conformance/fixtures.h"

#define assert_invalid(call) assert_status(call, -EINVAL)

TEST(null_handles_are_refused)
{
    char bytes[XFER_ADDRESS_SIZE] = "";
    xfer_listener *listener;
    xfer_request *request;
    xfer_region *region;
    xfer_table *table;
    xfer_peer *peer;
    void *memory;
    size_t size;
    assert_invalid(xfer_agent_close(NULL, 0, 0));
    assert_invalid(xfer_agent_query(NULL, SIZED(xfer_agent_info)));
    assert_invalid(xfer_agent_address(NULL, bytes));
    assert_invalid(xfer_progress(NULL, 0));
    assert_invalid(xfer_arm(NULL));
    assert_invalid(xfer_wait(NULL, 0, NULL));
    assert_invalid(xfer_wait_any(NULL, 1, 0, &size, NULL));
    assert_invalid(xfer_cancel(NULL));
    assert_invalid(xfer_release(NULL));
    assert_invalid(xfer_listen(NULL, "127.0.0.1:0", &listener));
    assert_null(xfer_listener_address(NULL));
    assert_invalid(xfer_listener_close(NULL));
    assert_invalid(xfer_connect(NULL, "name", 0, &peer));
    assert_invalid(xfer_connect_start(NULL, "name", NULL, &request));
    assert_invalid(xfer_connect_address(NULL, bytes, sizeof bytes, 0, &peer));
    assert_invalid(xfer_peer_find(NULL, NULL, 0, &peer));
    assert_invalid(xfer_peer_query(NULL, SIZED(xfer_peer_info)));
    assert_invalid(xfer_peer_set_context(NULL, NULL));
    assert_invalid(xfer_peer_close_after(NULL, 1, 0));
    assert_invalid(xfer_peer_close(NULL, 0, 0));
    assert_invalid(xfer_send(NULL, 0, NULL, 0, NULL, &request));
    assert_invalid(xfer_sendv(NULL, 0, NULL, 0, NULL, &request));
    assert_invalid(xfer_try_send(NULL, 0, "", 1, NULL));
    assert_invalid(xfer_recv(NULL, NULL, 0, 0, NULL, 0, NULL, &request));
    assert_invalid(xfer_recvv(NULL, NULL, 0, 0, NULL, 0, NULL, &request));
    assert_invalid(xfer_probe(NULL, NULL, 0, 0, NULL, 0, SIZED(xfer_result)));
    assert_invalid(xfer_set_handler(NULL, 0, NULL, NULL));
    assert_invalid(xfer_set_allocator(NULL, XFER_MEMORY_HOST, NULL, NULL));
    assert_invalid(xfer_register(NULL, bytes, 1, NULL, &region));
    assert_invalid(xfer_register_many(NULL, &(xfer_part){bytes, 1}, 1, NULL, &region));
    assert_invalid(xfer_allocate(NULL, 1, NULL, &memory, &region));
    assert_invalid(xfer_region_find(NULL, "name", 0, &region));
    assert_invalid(xfer_region_import(NULL, bytes, XFER_REGION_KEY_SIZE, &region));
    assert_invalid(xfer_region_query(NULL, SIZED(xfer_region_info)));
    assert_invalid(xfer_region_close(NULL, 0));
    assert_invalid(xfer_put(NULL, 0, NULL, 0, 0, NULL, &request));
    assert_invalid(xfer_get(NULL, 0, NULL, 0, 0, NULL, &request));
    assert_invalid(xfer_batch(XFER_READ, NULL, 1, NULL, &request));
    assert_invalid(xfer_table_create(NULL, 1, &table));
    assert_invalid(xfer_table_export(NULL, &memory, &size));
    assert_invalid(xfer_table_import(NULL, bytes, sizeof bytes, &table));
    assert_invalid(xfer_table_batch(XFER_READ, NULL, NULL, NULL, NULL, 1, NULL, &request));
    assert_invalid(xfer_table_close(NULL));
}

TEST(missing_and_impossible_arguments_are_refused)
{
    char address[XFER_ADDRESS_SIZE];
    struct arena arena = arena_open(64, ACCESS(.name = "name"));
    xfer_agent *agent = arena.pair.a.agent;
    xfer_peer *peer = arena.pair.a.peer, *other;
    xfer_entry entry = arena_entry(&arena, 0, 0, 1);
    xfer_part wrapping[] = {{arena.near, UINT64_MAX / 2 + 1}, {arena.near, UINT64_MAX / 2 + 1}};
    xfer_region_info info = region_info(arena.target);
    xfer_listener *listener;
    xfer_region *region;
    xfer_table *table;
    void *memory;
    assert_ok(xfer_agent_address(arena.pair.b.agent, address));

    assert_invalid(xfer_agent_open(NULL, NULL));
    assert_invalid(xfer_agent_query(agent, NULL));
    assert_invalid(xfer_agent_address(agent, NULL));
    assert_invalid(xfer_listen(agent, NULL, &listener));
    assert_invalid(xfer_listen(agent, "127.0.0.1:0", NULL));
    assert_invalid(xfer_connect(agent, NULL, 0, &other));
    assert_invalid(xfer_connect_start(agent, NULL, NULL, NULL));
    assert_invalid(xfer_connect_address(agent, NULL, sizeof address, 0, &other));
    assert_invalid(xfer_connect_address(agent, address, sizeof address, 0, NULL));
    assert_invalid(xfer_peer_find(agent, NULL, 0, NULL));
    assert_invalid(xfer_peer_query(peer, NULL));
    assert_invalid(xfer_send(peer, 0, NULL, 1, NULL, NULL));
    assert_invalid(xfer_sendv(peer, 0, NULL, 1, NULL, NULL));
    assert_invalid(xfer_sendv(peer, 0, &(xfer_part){NULL, 1}, 1, NULL, NULL));
    assert_invalid(xfer_sendv(peer, 0, wrapping, 2, NULL, NULL));
    assert_invalid(xfer_recv(agent, NULL, 0, 0, NULL, 1, NULL, NULL));
    assert_invalid(xfer_recvv(agent, NULL, 0, 0, NULL, 1, NULL, NULL));
    assert_invalid(xfer_recv(agent, arena.pair.b.peer, 0, 0, NULL, 0, NULL, NULL));
    assert_invalid(xfer_probe(agent, arena.pair.b.peer, 0, 0, NULL, 0, SIZED(xfer_result)));
    assert_invalid(xfer_probe(agent, NULL, 0, 0, OPTIONS(.flags = XFER_CLAIM), 0, NULL));
    assert_invalid(xfer_set_allocator(agent, (xfer_memory)99, NULL, NULL));
    assert_invalid(xfer_register(agent, NULL, 1, NULL, &region));
    assert_invalid(xfer_register(agent, arena.near, UINT64_MAX, NULL, &region));
    assert_invalid(xfer_register(agent, arena.near, 1, NULL, NULL));
    assert_invalid(xfer_register(agent, arena.near, 1, ACCESS(.flags = XFER_LOCAL | XFER_READ), &region));
    assert_invalid(xfer_register_many(agent, NULL, 1, NULL, &region));
    assert_invalid(xfer_allocate(agent, 1, NULL, NULL, &region));
    assert_invalid(xfer_allocate(agent, 1, NULL, &memory, NULL));
    assert_invalid(xfer_allocate(agent, 1, ACCESS(.memory = (xfer_memory)99), &memory, &region));
    assert_status(xfer_allocate(agent, UINT64_MAX, NULL, &memory, &region), -ENOMEM);
    assert_invalid(xfer_region_find(peer, "name", 0, NULL));
    assert_invalid(xfer_region_import(peer, NULL, XFER_REGION_KEY_SIZE, &region));
    assert_invalid(xfer_region_import(peer, info.key, XFER_REGION_KEY_SIZE, NULL));
    assert_invalid(xfer_region_query(arena.local, NULL));
    assert_invalid(xfer_put(arena.local, 0, arena.remote, 0, 1, OPTIONS(.notice_length = 1), NULL));
    assert_invalid(xfer_batch(0, &entry, 1, NULL, NULL));
    assert_invalid(xfer_batch(XFER_READ | XFER_WRITE, &entry, 1, NULL, NULL));
    assert_invalid(xfer_batch(XFER_READ, &entry, 0, NULL, NULL));
    assert_invalid(xfer_table_create(&(xfer_span){arena.local, .length = 1}, 1, NULL));
    assert_invalid(xfer_table_import(peer, NULL, 64, &table));

    pair_exchange(&arena.pair);
    assert_no_message(arena.pair.b, 0);
    assert_int_equal(agent_info(agent).requests, 0);
    pair_close(&arena.pair);
}

#define assert_refuses_all_but(own, call)                                                                    \
    do {                                                                                                     \
        for (unsigned flag = 1; flag; flag <<= 1)                                                            \
            if (!(flag & (own)))                                                                             \
                assert_invalid(call);                                                                        \
    } while (0)

TEST(a_call_refuses_flags_that_are_not_its_own)
{
    const unsigned access_flags = XFER_READ | XFER_WRITE | XFER_LOCAL | XFER_BY_ADDRESS | XFER_RMA_ONLY;
    struct arena arena = arena_open(64, NULL);
    xfer_agent *agent = arena.pair.a.agent, *opened;
    xfer_peer *peer = arena.pair.a.peer;
    xfer_listener *listener;
    xfer_region *region;
    void *memory;
    assert_ok(xfer_listen(arena.pair.b.agent, "127.0.0.1:0", &listener));

    assert_refuses_all_but(XFER_MANUAL | XFER_SINGLE_THREAD | XFER_KEEP_PEERS | XFER_NIC_ONLY |
                               XFER_HOST_MEMORY,
                           xfer_agent_open(CONFIG(.flags = flag), &opened));
    assert_refuses_all_but(XFER_FORCE | XFER_ABORT, xfer_agent_close(agent, flag, 0));
    assert_refuses_all_but(XFER_ABORT, xfer_peer_close(peer, flag, 0));
    assert_refuses_all_but(XFER_FROM_START, xfer_peer_close_after(peer, 1, flag));
    assert_refuses_all_but(
        0, xfer_connect_start(agent, xfer_listener_address(listener), OPTIONS(.flags = flag), NULL));
    assert_refuses_all_but(XFER_SYNC | XFER_MORE | XFER_UNCANCELLABLE | XFER_HOST_MEMORY,
                           xfer_send(peer, 0, NULL, 0, OPTIONS(.flags = flag), NULL));
    assert_refuses_all_but(XFER_EXACT_LENGTH | XFER_ANY_LENGTH | XFER_UNCANCELLABLE | XFER_KEEP_MATCH |
                               XFER_HOST_MEMORY,
                           xfer_recv(agent, NULL, 0, 0, NULL, 0, OPTIONS(.flags = flag), NULL));
    assert_refuses_all_but(XFER_CLAIM,
                           xfer_probe(agent, NULL, 0, 0, OPTIONS(.flags = flag), 0, SIZED(xfer_result)));
    assert_refuses_all_but(access_flags | XFER_DMABUF,
                           xfer_register(agent, arena.near, 1, ACCESS(.flags = flag), &region));
    assert_refuses_all_but(access_flags, xfer_allocate(agent, 1, ACCESS(.flags = flag), &memory, &region));
    assert_refuses_all_but(XFER_UNCANCELLABLE | XFER_SIGNAL_ADD,
                           xfer_put(arena.local, 0, arena.remote, 0, 1, OPTIONS(.flags = flag), NULL));
    assert_refuses_all_but(XFER_UNCANCELLABLE | XFER_SIGNAL_ADD,
                           xfer_get(arena.local, 0, arena.remote, 0, 1, OPTIONS(.flags = flag), NULL));
    pair_exchange(&arena.pair);
    pair_close(&arena.pair);
}

TEST(a_struct_without_its_size_is_refused)
{
    struct arena arena = arena_open(64, NULL);
    xfer_agent *agent = arena.pair.a.agent, *opened;
    xfer_request *request = post_send(arena.pair.a.peer, 0, NULL, 0, NULL);
    xfer_region *region;
    assert_invalid(xfer_agent_open(&(xfer_config){0}, &opened));
    assert_error_names("xfer_config.size");
    assert_invalid(xfer_send(arena.pair.a.peer, 0, NULL, 0, &(xfer_options){0}, NULL));
    assert_error_names("xfer_options.size");
    assert_invalid(xfer_register(agent, arena.near, 1, &(xfer_access){.size = SIZE_MAX}, &region));
    assert_error_names("xfer_access.size");
    assert_invalid(xfer_agent_query(agent, &(xfer_agent_info){0}));
    assert_invalid(xfer_peer_query(arena.pair.a.peer, &(xfer_peer_info){0}));
    assert_invalid(xfer_region_query(arena.local, &(xfer_region_info){0}));
    assert_invalid(xfer_probe(agent, NULL, 0, 0, NULL, 0, &(xfer_result){0}));
    assert_invalid(xfer_wait(request, PATIENCE_MS, &(xfer_result){0}));
    assert_done(request);
    pair_close(&arena.pair);
}

TEST(structs_of_an_older_release_are_not_overrun)
{
    xfer_config config = {offsetof(xfer_config, flags), .name = "old", .flags = ~0U, .rma = "nonsense"};
    xfer_options options = {offsetof(xfer_options, immediate), .channel = 2, .immediate = 77};
    struct pair pair = pair_open(&config, NULL);
    xfer_result result;
    xfer_peer_info info;
    memset(&result, BLANK_BYTE, sizeof result);
    memset(&info, BLANK_BYTE, sizeof info);
    result.size = offsetof(xfer_result, length);
    info.size = offsetof(xfer_peer_info, provider);

    assert_done(post_send(pair.a.peer, 5, NULL, 0, &options));
    assert_ok(xfer_wait(post_recv(pair.b, 5, NULL, 0, &options), PATIENCE_MS, &result));
    assert_true(result.channel == 2 && result.tag == 5 && result.immediate == 0);
    assert_int_equal(result.size, offsetof(xfer_result, length));
    assert_blank((char *)&result + result.size, sizeof result - result.size);
    assert_ok(xfer_peer_query(pair.b.peer, &info));
    assert_string_equal(info.name, "old");
    assert_blank((char *)&info + info.size, sizeof info - info.size);
    pair_close(&pair);
}

TEST(structs_of_a_newer_release_work_until_they_use_a_new_field)
{
    struct {
        xfer_config known;
        uint64_t added;
    } config = {.known.size = sizeof config};
    struct {
        xfer_options known;
        uint64_t added;
    } options = {.known.size = sizeof options};
    struct {
        xfer_result known;
        uint64_t added;
    } result = {.known.size = sizeof result, .added = 1};
    struct pair pair = pair_open(&config.known, NULL);
    xfer_agent *refused;
    assert_ok(xfer_wait(post_send(pair.a.peer, 1, NULL, 0, &options.known), PATIENCE_MS, &result.known));
    assert_true(result.known.size == sizeof result && result.added == 0);

    config.added = options.added = 1;
    assert_status(xfer_agent_open(&config.known, &refused), -ENOTSUP);
    assert_status(xfer_send(pair.a.peer, 1, NULL, 0, &options.known, NULL), -ENOTSUP);
    pair_close(&pair);
}

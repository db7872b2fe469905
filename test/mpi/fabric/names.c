/* Addresses that name a node and a service, with which a client finds its server. */
#include "rig.h"
#include <arpa/inet.h>
#include <stdio.h>
#include <unistd.h>

static int look_up(const char *node, const char *service, uint64_t flags, struct fi_info **info)
{
    struct fi_info *hints = hints_new();
    int status = fi_getinfo(FI_VERSION(1, 17), node, service, flags, hints, info);
    fi_freeinfo(hints);
    return status;
}

static struct node *node_for(const char *service, uint64_t flags)
{
    struct fi_info *info;
    assert_posts(look_up("127.0.0.1", service, flags, &info));
    return node_open_as(info, 0);
}

static const char *free_port(void)
{
    static char text[8];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}), 0);
    close(fd);
    snprintf(text, sizeof text, "%u", ntohs(address.sin_port));
    return text;
}

/* A post is refused with -FI_EAGAIN until the listener has answered. */
static ssize_t send_name(struct node *client)
{
    ssize_t status;
    assert_soon((status = fi_send(client->endpoint, client->name, sizeof client->name, NULL, client->peer,
                                  NULL)) != -FI_EAGAIN);
    return status;
}

TEST(a_client_reaches_a_server_by_its_service_and_gets_an_answer)
{
    const char *service = free_port();
    struct node *client = node_for(service, 0);
    char name[sizeof client->name], answer = 0;
    client->peer = node_learn(client, client->info->dest_addr);
    assert_returns(send_name(client), -FI_ECONNREFUSED);

    struct node *server = node_for(service, FI_SOURCE);
    assert_posts(fi_recv(server->endpoint, name, sizeof name, NULL, FI_ADDR_UNSPEC, NULL));
    assert_posts(send_name(client));
    expect(client, NULL, 0);
    expect(server, NULL, 0);
    assert_posts(fi_send(server->endpoint, "y", 1, NULL, node_learn(server, name), NULL));
    assert_posts(fi_recv(client->endpoint, &answer, 1, NULL, client->peer, &answer));
    expect(client, &answer, 0);
    expect(server, NULL, 0);
    assert_int_equal(answer, 'y');

    assert_returns(fi_av_insertsvc(client->addresses, "localhost", service, &client->peer, 0, NULL), 1);
    assert_posts(send_name(client));
    expect(client, NULL, 0);
    node_close(client);
    node_close(server);
}

TEST(an_address_prints_as_its_ip_and_its_port)
{
    struct node *node = node_open(FI_PROGRESS_MANUAL, 0);
    const char *cases[][2] = {{"localhost", "xfer://127.0.0.1:5"}, {"::1", "xfer://[::1]:5"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct fi_info *info;
        char text[100];
        assert_posts(look_up(cases[i][0], "5", 0, &info));
        assert_string_equal(fi_av_straddr(node->addresses, info->dest_addr, text, &(size_t){sizeof text}),
                            cases[i][1]);
        fi_freeinfo(info);
    }
    node_close(node);
}

TEST(a_bad_node_or_service_gets_no_offer)
{
    struct fi_info *info;
    assert_returns(look_up("localhost", "5", FI_NUMERICHOST, &info), -FI_ENODATA);
    assert_returns(look_up("127.0.0.1", "65536", 0, &info), -FI_ENODATA);
    assert_returns(look_up("127.0.0.1", "no such service", 0, &info), -FI_ENODATA);
}

TEST(a_service_that_is_taken_fails_its_second_endpoint)
{
    struct node *server = node_for(free_port(), FI_SOURCE), *other = node_open(FI_PROGRESS_MANUAL, 0);
    struct fid_ep *second;
    server->info->caps &= ~(FI_RMA | FI_ATOMIC);
    assert_returns(fi_endpoint(other->domain, server->info, &second, NULL), -FI_EADDRINUSE);
    node_close(other);
    node_close(server);
}

/* Plays the other end of a control socket, as a client or as a server. It knows the secrets, so that its
 * messages are opened and acted on. The control side's reactor runs on this thread, and its providers are
 * mocks.
 */
#include "base/process.h"
#include "control/session/session.h"
#include "fuzz/fuzz.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#define TICKET 1
#define PATIENCE_MS 10000

/* The input's first byte. */
enum role { DIAL_LOCALLY, DIAL_OVER_TCP, RESOLVE, ACCEPT_DIAL, ACCEPT_RESOLVE, ROLES };
enum kind {
    GREET,  /* its bytes are XORed onto the right greeting */
    SEALED, /* a message, with `argument` fds */
    RAW,
    RELINK,
    HANG_UP,
    KINDS
};

static struct settings settings;
static struct control *control;
static struct control_config config;
static atomic_bool has_control_events;
static struct agent_address our_address;
static int agent_listener, tcp_listener;
static char where[SOCKET_TEXT_MAX];

static struct {
    enum role role;
    int fd;
    struct connection keys;
    struct session *session;
} end;

static bool is_client(void)
{
    return end.role < ACCEPT_DIAL;
}

static bool is_resolve(void)
{
    return end.role == RESOLVE || end.role == ACCEPT_RESOLVE;
}

static void take_events(void)
{
    for (struct control_event *event; (event = control_take_event(control)); control_event_free(event)) {
        struct session *session = event->session;
        require(event->status <= 0 && (!event->status || *event->text) && event->link_count <= LINKS_MAX);
        for (size_t i = 0; i < event->link_count; i++)
            require(event->links[i].port && event->links[i].address_length - 1 < PROVIDER_ADDRESS_MAX);
        if (event->type != CONTROL_CONNECTED)
            continue;
        require(!end.session && strlen(session->name) <= XFER_MAX_NAME && session->shm == !event->link_count);
        end.session = session;
        if (session->shm)
            require(!close(session->link_fd) && !close(session->doorbell_fds[0]) &&
                    !close(session->doorbell_fds[1]));
    }
}

static void run_control(void)
{
    struct epoll_event event;
    eventfd_t kicks;
    for (int turns = 0;; turns++) {
        int count =
            epoll_wait(control->reactor.epoll_fd, &event, 1, control->ports.running ? PATIENCE_MS : 0);
        if (!count)
            break;
        require(turns < 10000); /* an fd that stays ready would keep the control thread spinning */
        struct map_node *node = count > 0 ? map_first(&control->reactor.watches, event.data.u64) : NULL;
        if (node)
            CONTAINER(node, struct watch, node)->ready(CONTAINER(node, struct watch, node));
        else
            eventfd_read(control->reactor.kick_fd, &kicks);
    }
    take_events();
}

static void ignore_line(void *context, xfer_log_level level, const char *line)
{
    (void)context;
    (void)level;
    require(!strpbrk(line, "\r\n\033") && !strstr(line, "internal error: a "));
}

/* An input can name a port for the tcp provider to dial, and that port may be another program's. */
int __real_connect(int fd, const struct sockaddr *address, socklen_t length);

int __wrap_connect(int fd, const struct sockaddr *address, socklen_t length)
{
    struct socket_address ours = socket_own_address(tcp_listener);
    if (address->sa_family == AF_UNIX || (length == ours.length && !memcmp(address, &ours.any, length)))
        return __real_connect(fd, address, length);
    errno = ECONNREFUSED;
    return -1;
}

static void open_listeners(void)
{
    randombytes_buf(&our_address.incarnation, sizeof our_address.incarnation);
    our_address.host = control->local.address.host;
    struct socket_address address = socket_address_of_agent(our_address.incarnation);
    require((agent_listener = socket_listen(&address)) >= 0);
    struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    address.length = sizeof loopback;
    memcpy(&address.any, &loopback, sizeof loopback);
    require((tcp_listener = socket_listen(&address)) >= 0);
    address = socket_own_address(tcp_listener);
    socket_text(&address, where);
}

void fuzz_start(void)
{
    unsigned char exported[XFER_ADDRESS_SIZE];
    xfer_config given = {
        .size = sizeof given, .devices = "lo", .key = "key", .log = "debug", .on_log = ignore_line};
    setenv("XFER_MODULE_PATH", MOCK_FOLDER, 1);
    process_init();
    require(sodium_init() >= 0 && !settings_read_from(&settings, &given, NULL));
    int bell = eventfd(0, EFD_NONBLOCK);
    config = (struct control_config){.settings = &settings,
                                     .wake_fd = bell,
                                     .has_control_events = &has_control_events,
                                     .doorbell_fds = {eventfd(0, 0), eventfd(0, 0)}};
    require(!control_open(&config, &control) && !control_export(control, exported));
    reactor_stop(&control->reactor);
    control->reactor.running = true;
    open_listeners();
}

static void start_as_client(void)
{
    static struct service service;
    struct socket_address from = {.any.sa_family = end.role == DIAL_LOCALLY ? AF_UNIX : AF_INET};
    int ends[2];
    service.purpose = is_resolve() ? PURPOSE_RESOLVE : PURPOSE_DIAL;
    require(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
    end.fd = ends[0];
    pending_add(&control->listeners.pending, &service, ends[1], &from);
}

static void start_as_server(void)
{
    unsigned char address[XFER_ADDRESS_SIZE];
    address_encode(&our_address, address);
    require(is_resolve() ? !control_resolve(control, where, TICKET, NEVER)
                         : !control_dial(control, address, NULL, NEVER));
    for (uint64_t give_up = clock_deadline(PATIENCE_MS); end.fd < 0;) {
        require(clock_now() < give_up);
        timers_fire(&control->reactor.timers, clock_now());
        run_control();
        end.fd = accept4(is_resolve() ? tcp_listener : agent_listener, NULL, NULL, SOCK_NONBLOCK);
    }
    /* Closing with a reset leaves no port waiting. */
    require(!setsockopt(end.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
}

static void greet(const struct record *record)
{
    const struct agent_address *agent = is_resolve()  ? NULL
                                        : is_client() ? &control->local.address
                                                      : &our_address;
    struct greeting theirs = {0}, ours = greeting_make(&settings, agent);
    for (size_t i = 0; i < MIN(record->length, sizeof ours); i++)
        ((uint8_t *)&ours)[i] ^= record->bytes[i];
    socket_send(end.fd, &ours, sizeof ours, NULL);
    run_control();
    socket_receive(end.fd, &theirs, sizeof theirs, NULL);
    end.keys = (struct connection){.reactor = &control->reactor};
    connection_derive_keys(&end.keys, &settings, agent, &ours, &theirs, is_client());
}

static void send_sealed(const struct record *record)
{
    static uint8_t sealed[sizeof(uint32_t) + crypto_secretbox_MACBYTES + UINT16_MAX];
    struct connection_direction *sending = &end.keys.sending;
    struct passed_fds fds = {.count = is_resolve() ? 0 : record->argument % (PASSED_FDS_MAX + 1)};
    uint8_t *message = sealed + sizeof(uint32_t) + crypto_secretbox_MACBYTES;
    const size_t incarnation_at = offsetof(struct control_message, hello.incarnation);
    for (size_t i = 0; i < fds.count; i++)
        fds.at[i] = config.doorbell_fds[0];
    memcpy(sealed, &(uint32_t){record->length}, sizeof(uint32_t));
    memcpy(message, record->bytes, record->length);
    /* Our incarnation differs in each run, so a hello has it XORed in. */
    for (size_t i = 0; i < sizeof our_address.incarnation && *message == CTL_HELLO; i++)
        message[incarnation_at + i] ^= (uint8_t)(our_address.incarnation >> 8 * i);
    crypto_secretbox_easy(sealed + sizeof(uint32_t), message, record->length, sending->nonce, sending->key);
    sodium_increment(sending->nonce, sizeof sending->nonce);
    socket_send(end.fd, sealed, (size_t)(message - sealed) + record->length, &fds);
}

static void play(const struct record *record)
{
    if (record->kind == GREET)
        greet(record);
    else if (record->kind == SEALED)
        send_sealed(record);
    else if (record->kind == RAW)
        socket_send(end.fd, record->bytes, record->length, NULL);
    else if (end.session && record->kind == RELINK)
        control_relink(control, end.session, "no link came up");
    else if (end.session)
        control_hang_up(control, end.session);
    run_control();
}

static void clean_up(void)
{
    close(end.fd);
    run_control();
    control_forget(control, TICKET);
    control_stop_dialing(control, our_address.incarnation);
    if (end.session)
        control_release(control, end.session);
    run_control();
    for (int fd;
         (fd = accept(agent_listener, NULL, NULL)) >= 0 || (fd = accept(tcp_listener, NULL, NULL)) >= 0;)
        close(fd);
    require(list_empty(&control->sessions) && !control->listeners.pending.count &&
            list_empty(&control->dials) && list_empty(&control->resolves));
}

/* A bit for each of the first fds. */
/* Without epoll sets: each port of the tcp provider has one, and stays until its agent closes. */
static uint32_t open_fds(void)
{
    uint32_t bits = 0;
    for (int fd = 0; fd < 32; fd++)
        bits |= (uint32_t)(epoll_wait(fd, &(struct epoll_event){0}, 1, 0) < 0 && errno != EBADF) << fd;
    return bits;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    if (!length)
        return 0;
    struct input input = {data + 1, length - 1};
    uint32_t fds = open_fds();
    end.role = data[0] % ROLES;
    end.fd = -1;
    end.session = NULL;
    end.keys = (struct connection){0};
    (is_client() ? start_as_client : start_as_server)();
    for (struct record record; input_take(&input, KINDS, &record);)
        play(&record);
    clean_up();
    require(open_fds() == fds);
    return 0;
}

static void seed_begin(enum role role)
{
    seed_bytes(&(uint8_t){role}, 1);
    seed_record(GREET, 0, (uint8_t[16]){0}, 16);
}

static void seed_message(unsigned fds, const struct control_message *message)
{
    seed_record(SEALED, fds, message, control_message_length(message));
}

static void seed_hello(enum role role, bool shm)
{
    struct control_message hello = {
        CTL_HELLO, .hello = {0, 0, UNEXPECTED_LIMIT_MIN, ~0U, RMA_AUTO, 0, 1, "fuzz", known_providers}};
    if (!shm)
        hello.hello.providers.at[policy_find(&known_providers, "shm") - known_providers.at].name[0] = '\0';
    seed_begin(role);
    seed_message(0, &hello);
    if (role != DIAL_OVER_TCP)
        seed_message(!shm ? 1 : role == DIAL_LOCALLY ? 4 : 3, &(struct control_message){.type = CTL_FDS});
    else
        seed_message(0, &(struct control_message){CTL_CHECKED, .checked.working = 1});
}

static void seed_round(void)
{
    struct candidate loopback = {"lo", 0, {.length = 4, .bytes = {127, 0, 0, 1}}, 8, 1, ""};
    seed_message(0, &(struct control_message){
                        CTL_PROPOSAL, .candidates = {2, {loopback, {.name = "eth0", .ip.length = 16}}}});
    seed_message(0, &(struct control_message){CTL_LINK, .link = {9, "1", 0, 0, 2, "p"}});
    seed_message(0, &(struct control_message){CTL_LATE_LINK, .link = {9, "", 0, 1, 2, "p"}});
}

void fuzz_seeds(void)
{
    static const enum role dials[] = {DIAL_LOCALLY, DIAL_OVER_TCP, ACCEPT_DIAL};
    static const enum control_message_type refusals[] = {CTL_REJECT, CTL_RELINK, CTL_ABORT, CTL_COLLISION};
    for (const enum role *role = dials; role < dials + sizeof dials / sizeof *dials; role++) {
        seed_hello(*role, true);
        seed_record(HANG_UP, 0, NULL, 0);
        seed_end();
        seed_hello(*role, false);
        seed_round();
        seed_record(RELINK, 0, NULL, 0);
        seed_round();
        seed_end();
        seed_begin(*role);
        seed_message(0, &(struct control_message){CTL_FOLDERS, .folders = {1, 2, {{3, 4}}}});
        seed_end();
        seed_begin(*role);
        seed_message(0, &(struct control_message){CTL_STREAM, .join = {1, 9, 1, {.length = 0}}});
        seed_end();
        for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
            seed_hello(*role, false);
            if (refusals[i] == CTL_RELINK)
                seed_round();
            seed_message(0, &(struct control_message){refusals[i], .reason = {-EIO, UINT8_MAX, "no"}});
            seed_round();
            seed_end();
        }
    }
    seed_begin(RESOLVE);
    seed_message(0, &(struct control_message){CTL_RESOLVE, .host = 1});
    seed_end();
    struct control_message response = {CTL_ADDRESS, .address.listener = 1};
    address_encode(&our_address, response.address.bytes);
    seed_begin(ACCEPT_RESOLVE);
    seed_message(0, &response);
    seed_end();
    seed_bytes(&(uint8_t){RESOLVE}, 1);
    seed_record(RAW, 0, "GET / HTTP/1.1\r\n\r\n", 18);
    seed_end();
}

/* The etcd directory: when to publish, renew, retry and give up. See xfer-etcd(7). */
#include "base/clock.h"
#include "credentials.h"
#include "entry.h"
#include "module/directory.h"
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>

#define RENEWALS_PER_TTL 3
#define FIRST_RETRY (5 * MILLISECOND)
#define SLOWEST_RETRY (250 * MILLISECOND)
#define WITHDRAW_TIME SECOND
/* A request that the deadline cuts off sooner than this says nothing about etcd's health. */
#define FAIR_CHANCE (500 * MILLISECOND)

struct directory {
    struct cluster cluster;
    const struct log *log;

    atomic_bool stopped;
    pthread_mutex_t sleep_lock;
    pthread_cond_t wake;

    pthread_mutex_t publish_lock; /* `stop` waits on it for an interrupted `publish` */
    bool may_have_lease, has_renewer;
    pthread_t renewer;
    struct entry entry;
    unsigned char address[XFER_ADDRESS_SIZE];
    int yields; /* renewals for which the name is still left to a newer agent */
};

static const struct module_services *services;

static uint64_t earlier(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* Returns false once stopped. */
static bool sleep_until(struct directory *directory, uint64_t time)
{
    struct timespec until = clock_timespec(time);
    pthread_mutex_lock(&directory->sleep_lock);
    while (!directory->stopped &&
           pthread_cond_clockwait(&directory->wake, &directory->sleep_lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
    pthread_mutex_unlock(&directory->sleep_lock);
    return !directory->stopped;
}

/* Sleeps with exponential backoff. Returns false at the deadline. A stop ends the sleep, and fails the next
 * call. */
static bool pause_to_retry(struct directory *directory, uint64_t *pause, uint64_t deadline)
{
    *pause = *pause ? earlier(2 * *pause, SLOWEST_RETRY) : FIRST_RETRY;
    sleep_until(directory, earlier(clock_now() + *pause, deadline));
    return clock_now() < deadline;
}

static struct gateway interruptible_gateway(struct directory *directory, const atomic_bool *abandoned)
{
    return (struct gateway){.cluster = &directory->cluster,
                            .client = {.stopped = &directory->stopped, .abandoned = abandoned}};
}

/* Publishes the entry again if it has vanished. It never overwrites one, since an agent that was cut off must
 * not take the name back from its successor. An agent that has lost the name also waits until it has been
 * free for a whole TTL, so that the successor gets it first if etcd loses its data. */
static int restore_entry(struct directory *directory, struct gateway *gateway, uint64_t deadline)
{
    unsigned char address[XFER_ADDRESS_SIZE];
    int status = entry_read(gateway, &directory->entry, deadline, address);
    if (status == -EPROTO || (!status && memcmp(address, directory->address, sizeof address) != 0)) {
        if (!directory->yields)
            services->log(directory->log, XFER_LOG_WARN, "etcd at %s: another agent has taken this name",
                          gateway->endpoint);
        directory->yields = RENEWALS_PER_TTL;
        return 0;
    }
    if (status != -ENOENT)
        return status;
    if (directory->yields) {
        directory->yields--;
        return 0;
    }
    services->log(directory->log, XFER_LOG_INFO, "etcd at %s: the entry is gone; publishing it again",
                  gateway->endpoint);
    return entry_write_if_absent(gateway, &directory->entry, deadline);
}

static void *keep_entry(void *argument)
{
    struct directory *directory = argument;
    uint64_t ttl = (uint64_t)directory->cluster.url.ttl_seconds * SECOND, period = ttl / RENEWALS_PER_TTL;
    /* The connection is kept, since a TLS handshake costs far more than a renewal. */
    struct gateway gateway = interruptible_gateway(directory, NULL);
    int status = 0;
    while (sleep_until(directory, clock_now() + (status ? earlier(period, SECOND) : period))) {
        bool was_failing = status;
        status = entry_renew_lease(&gateway, &directory->entry, clock_now() + ttl / 2);
        if (!status)
            status = restore_entry(directory, &gateway, clock_now() + period);
        if (status && status != -ECANCELED && !was_failing)
            services->log(directory->log, XFER_LOG_WARN, "cannot renew the entry: %s", gateway.problem);
        if (!status && was_failing)
            services->log(directory->log, XFER_LOG_INFO, "etcd at %s answers again", gateway.endpoint);
        if (status)
            gateway_close(&gateway);
    }
    gateway_close(&gateway);
    return NULL;
}

static int start_renewer(struct directory *directory)
{
    pthread_attr_t attributes;
    sigset_t all;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    int cause = pthread_attr_setsigmask_np(&attributes, &all);
    if (!cause)
        cause = pthread_create(&directory->renewer, &attributes, keep_entry, directory);
    pthread_attr_destroy(&attributes);
    if (cause)
        return services->fail(-cause, "cannot start the thread xfer-etcd: %s", strerror(cause));
    pthread_setname_np(directory->renewer, "xfer-etcd");
    directory->has_renewer = true;
    return 0;
}

static int check_name(const char *name)
{
    if (!*name || strlen(name) > XFER_MAX_NAME)
        return services->fail(-EINVAL, "a name in the directory has 1 to %d bytes", XFER_MAX_NAME);
    return 0;
}

static int take_name(struct directory *directory, const char *name, uint64_t deadline)
{
    struct gateway gateway = interruptible_gateway(directory, NULL);
    uint64_t pause = 0;
    int status;
    do {
        status = entry_renew_lease(&gateway, &directory->entry, deadline);
        if (!status) {
            directory->may_have_lease = true;
            status = entry_write(&gateway, &directory->entry, deadline);
        }
    } while ((status == -EHOSTUNREACH || status == -ESTALE) && pause_to_retry(directory, &pause, deadline));
    gateway_close(&gateway);
    return status ? services->fail(status, "cannot publish \"%s\": %s", name, gateway.problem) : 0;
}

static int etcd_publish(struct directory *directory, const char *name, const void *address, uint64_t deadline)
{
    int status = check_name(name);
    if (status)
        return status;
    pthread_mutex_lock(&directory->publish_lock);
    memcpy(directory->address, address, XFER_ADDRESS_SIZE);
    entry_init(&directory->entry, &directory->cluster.url, name, address);
    status = take_name(directory, name, deadline);
    if (!status)
        status = start_renewer(directory);
    pthread_mutex_unlock(&directory->publish_lock);
    return status;
}

static int etcd_lookup(struct directory *directory, const char *name, void *address, uint64_t deadline,
                       const atomic_bool *abandoned)
{
    int status = check_name(name);
    if (status)
        return status;
    struct gateway gateway = interruptible_gateway(directory, abandoned);
    struct entry entry;
    char problem[PROBLEM_MAX];
    uint64_t pause = 0;
    entry_init(&entry, &directory->cluster.url, name, NULL);
    do {
        uint64_t start = clock_now();
        int outcome = entry_read(&gateway, &entry, deadline, address);
        if (status && outcome == -EHOSTUNREACH && clock_now() >= deadline && start + FAIR_CHANCE > deadline)
            break;
        status = outcome;
        memcpy(problem, gateway.problem, sizeof problem);
    } while ((status == -ENOENT || status == -EHOSTUNREACH) && pause_to_retry(directory, &pause, deadline));
    gateway_close(&gateway);
    return status ? services->fail(status, "cannot find \"%s\": %s", name, problem) : 0;
}

static void withdraw(struct directory *directory)
{
    struct gateway gateway = {.cluster = &directory->cluster};
    if (entry_revoke_lease(&gateway, &directory->entry, clock_now() + WITHDRAW_TIME))
        services->log(directory->log, XFER_LOG_WARN, "the entry is left to expire: %s", gateway.problem);
    gateway_close(&gateway);
}

static void etcd_stop(struct directory *directory)
{
    pthread_mutex_lock(&directory->sleep_lock);
    directory->stopped = true;
    pthread_cond_broadcast(&directory->wake);
    pthread_mutex_unlock(&directory->sleep_lock);

    pthread_mutex_lock(&directory->publish_lock);
    if (directory->has_renewer)
        pthread_join(directory->renewer, NULL);
    if (directory->may_have_lease)
        withdraw(directory);
    directory->has_renewer = directory->may_have_lease = false;
    pthread_mutex_unlock(&directory->publish_lock);
}

static void etcd_close(struct directory *directory)
{
    pthread_mutex_destroy(&directory->publish_lock);
    pthread_mutex_destroy(&directory->sleep_lock);
    pthread_mutex_destroy(&directory->cluster.token_lock);
    pthread_cond_destroy(&directory->wake);
    sodium_memzero(directory, sizeof *directory);
    free(directory);
}

static int etcd_open(const char *url, const struct log *log, struct directory **opened)
{
    struct directory *directory = calloc(1, sizeof *directory);
    if (!directory)
        return services->fail(-ENOMEM, "out of memory");
    directory->log = log;
    pthread_mutex_init(&directory->publish_lock, NULL);
    pthread_mutex_init(&directory->sleep_lock, NULL);
    pthread_mutex_init(&directory->cluster.token_lock, NULL);
    pthread_cond_init(&directory->wake, NULL);
    int status = etcd_url_parse(services, url, &directory->cluster.url);
    if (!status)
        status = credentials_check(services, &directory->cluster.url);
    if (status) {
        etcd_close(directory);
        return status;
    }
    *opened = directory;
    return 0;
}

static int etcd_start(const struct module_services *given)
{
    services = given;
    if (sodium_init() < 0)
        return services->fail(-EIO, "cannot start libsodium");
    CURLcode code = curl_global_init(CURL_GLOBAL_DEFAULT);
    return code ? services->fail(-EIO, "cannot start libcurl: %s", curl_easy_strerror(code)) : 0;
}

const struct directory_module xfer_module = {
    .module = {MODULE_ABI, "etcd", etcd_start},
    .open = etcd_open,
    .publish = etcd_publish,
    .lookup = etcd_lookup,
    .stop = etcd_stop,
    .close = etcd_close,
};

#include "device_agent.h"
#include "report.h"
#include "site.h"
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* How long closing waits for sent data to reach a slow peer. */
#define CLOSE_MS 5000
/* How long to wait for the peers that have written to a region to release its key. */
#define DEREGISTER_MS 250
#define PROBE_SIZE (2 << 20)
#define PROBE_MS 60000
/* For FAIL_FAST_MS after a failure, timeouts are cut to FAIL_FAST_WAIT_MS. */
#define FAIL_FAST_MS 1000
#define FAIL_FAST_WAIT_MS 1

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct device_agent *device_agents[DEVICES_MAX];

int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Keeps this library loaded. NCCL may unload it with a comm still open, while the agent's threads call it. */
static void *pin_library(void)
{
    Dl_info self;
    return dladdr(device_agents, &self) ? dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD) : NULL;
}

/* With `for_gpu`, even a peer on this host is reached through the NIC. Shared memory would need CUDA copies,
 * which can wait for the very kernel that waits for them. */
static int open_agent(const struct device *device, bool for_gpu, xfer_agent **agent)
{
    char names[2 * NAMES_SIZE] = "";
    list_add(names, sizeof names, ',', device->nics);
    list_add(names, sizeof names, ',', device->interfaces);
    const xfer_config config = {.size = sizeof config,
                                .flags = XFER_NIC_ONLY,
                                .providers = for_gpu ? device->provider : NULL,
                                .devices = names,
                                .provider_options = device->options,
                                .require = device->require,
                                .on_log = report_line};
    return xfer_agent_open(&config, agent);
}

int connect_to_self(xfer_agent *agent, xfer_peer **self)
{
    unsigned char address[XFER_ADDRESS_SIZE];
    int status = xfer_agent_address(agent, address);
    return status ? status : xfer_connect_address(agent, address, sizeof address, XFER_FOREVER, self);
}

int import_own(xfer_region *region, xfer_peer *self, xfer_region **view)
{
    xfer_region_info info = {.size = sizeof info};
    int status = xfer_region_query(region, &info);
    return status ? status : xfer_region_import(self, info.key, sizeof info.key, view);
}

/* Some EFA NICs register GPU memory and read it, but cannot write. Only a put shows that. */
static int try_writing(xfer_agent *agent, xfer_peer *self, bool *nic_writes)
{
    const xfer_options options = {.size = sizeof options, .deadline_ms = PROBE_MS};
    const size_t word = sizeof(uint64_t);
    xfer_result result = {.size = sizeof result};
    xfer_region *region, *view;
    xfer_request *put;
    void *memory;
    int status = xfer_allocate(agent, 2 * word, NULL, &memory, &region);
    if (!status && !(status = import_own(region, self, &view)) &&
        !(status = xfer_put(region, 0, view, word, word, &options, &put)) &&
        !(status = xfer_wait(put, XFER_FOREVER, &result)))
        *nic_writes = strcmp(result.method, "native") == 0;
    return status;
}

/* It moves no data, since a NIC that is far from this GPU may not be able to, and yet serve its own. */
static int try_gpu_memory(xfer_agent *agent, xfer_peer *self)
{
    const xfer_access access = {.size = sizeof access, .memory = site_gpu_memory()};
    xfer_region *region;
    void *memory;
    int status = xfer_allocate(agent, PROBE_SIZE, &access, &memory, &region);
    return status ? status : xfer_region_prepare(region, self, PREPARE_TIMEOUT_MS);
}

bool device_probe(struct device *device)
{
    xfer_agent *agent = NULL;
    xfer_peer *self;
    int status = open_agent(device, true, &agent);
    if (!status && !(status = connect_to_self(agent, &self)) &&
        !(status = try_writing(agent, self, &device->one_sided)) && device->one_sided)
        status = try_gpu_memory(agent, self);
    if (status || !device->one_sided)
        report_info("%s takes no GPU memory: %s", device->name,
                    status ? xfer_error() : "it does not write remote memory by itself");
    if (agent)
        xfer_agent_close(agent, XFER_FORCE | XFER_ABORT, CLOSE_MS);
    return !status && device->one_sided;
}

static nccl_result device_agent_open(const struct device *device, int index)
{
    const xfer_access local = {.size = sizeof local, .flags = XFER_LOCAL};
    bool for_gpu = device->pointer_kinds & NCCL_POINTER_CUDA;
    void *sink;
    struct device_agent *owner = malloc(sizeof *owner);
    if (!owner)
        return report_no_memory();
    *owner = (struct device_agent){.device = device, .index = index, .lock = PTHREAD_MUTEX_INITIALIZER};
    int status = open_agent(device, for_gpu, &owner->agent);
    if (status ||
        (for_gpu && (status = xfer_allocate(owner->agent, FLUSH_SIZE, &local, &sink, &owner->sink)))) {
        nccl_result result = report_failure(status, "cannot open %s", device->name);
        if (owner->agent)
            xfer_agent_close(owner->agent, XFER_FORCE, 0);
        free(owner);
        return result;
    }
    owner->library = pin_library();
    device_agents[index] = owner;
    return NCCL_SUCCESS;
}

nccl_result device_agent_get(int index, struct device_agent **owner)
{
    const struct device *device = device_at(index);
    if (!device)
        return NCCL_INVALID_ARGUMENT;
    pthread_mutex_lock(&lock);
    nccl_result result = device_agents[index] ? NCCL_SUCCESS : device_agent_open(device, index);
    if (!result) {
        *owner = device_agents[index];
        device_agents[index]->users++;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

static void device_agent_close(struct device_agent *owner)
{
    int status = xfer_agent_close(owner->agent, XFER_FORCE, device_agent_timeout(owner, CLOSE_MS));
    if (status)
        report_info("closing %s: %s", owner->device->name, xfer_error());
    for (struct remote *remote = LIST_FIRST(&owner->remotes), *next; remote; remote = next) {
        next = LIST_NEXT(remote, node);
        free(remote);
    }
    while (!SLIST_EMPTY(&owner->busy_bounces) && status != -EBUSY) {
        struct bounce_buffer *bounce = SLIST_FIRST(&owner->busy_bounces);
        SLIST_REMOVE_HEAD(&owner->busy_bounces, node);
        free(bounce->data);
        free(bounce);
    }
    if (owner->library && status != -EBUSY)
        dlclose(owner->library);
    free(owner);
}

void device_agent_put(struct device_agent *owner)
{
    pthread_mutex_lock(&lock);
    bool last = !--owner->users;
    if (last)
        device_agents[owner->index] = NULL;
    pthread_mutex_unlock(&lock);
    if (last)
        device_agent_close(owner);
}

int device_agent_timeout(struct device_agent *owner, int timeout_ms)
{
    return now_ms() < owner->fail_fast_until ? FAIL_FAST_WAIT_MS : timeout_ms;
}

void device_agent_fail_fast(struct device_agent *owner)
{
    owner->fail_fast_until = now_ms() + FAIL_FAST_MS;
}

/* A write that the NIC refuses disturbs the writer's other comms. So this hurries only after a peer has
 * failed to answer, and not after every abort. */
bool device_agent_take_back(struct device_agent *owner, xfer_region *region)
{
    if (!region || !xfer_region_close(region, now_ms() < owner->peer_is_silent_until ? FAIL_FAST_WAIT_MS
                                                                                     : DEREGISTER_MS))
        return true;
    owner->peer_is_silent_until = now_ms() + FAIL_FAST_MS;
    device_agent_fail_fast(owner);
    if (!xfer_region_abort(region))
        return true;
    report_info("a buffer stays registered: %s", xfer_error());
    return false;
}

/* Closes only unused connections that have ended. A live one stays, since its peer may be starting a comm. */
static void close_ended_remotes(struct device_agent *owner)
{
    for (struct remote *remote = LIST_FIRST(&owner->remotes), *next; remote; remote = next) {
        xfer_peer_info info = {.size = sizeof info};
        next = LIST_NEXT(remote, node);
        if (remote->users || xfer_peer_query(remote->peer, &info) || !info.status ||
            info.status == -EINPROGRESS || xfer_peer_close(remote->peer, XFER_ABORT, 0) == -EBUSY)
            continue;
        LIST_REMOVE(remote, node);
        free(remote);
    }
}

/* Finds or adds the peer's entry, and takes a reference. If memory runs out, the peer closes with the
 * agent. */
static nccl_result remote_get(struct device_agent *owner, xfer_peer *peer, bool dialled,
                              struct remote **adopted)
{
    xfer_peer_info info = {.size = sizeof info};
    xfer_peer_query(peer, &info);
    struct remote *remote = info.context;
    if (!remote) {
        close_ended_remotes(owner);
        if (!(remote = calloc(1, sizeof *remote)))
            return report_no_memory();
        remote->peer = peer;
        xfer_peer_set_context(peer, remote);
        LIST_INSERT_HEAD(&owner->remotes, remote, node);
    }
    /* xfer counts connects, and closes a peer at the last matching close. Keep that count at one. */
    if (dialled && remote->dialled)
        xfer_peer_close(peer, 0, 0);
    remote->dialled |= dialled;
    remote->users++;
    *adopted = remote;
    return NCCL_SUCCESS;
}

nccl_result remote_dial(struct device_agent *owner, const void *address, struct remote **remote)
{
    xfer_peer *peer;
    pthread_mutex_lock(&owner->lock);
    int status = xfer_connect_address(owner->agent, address, XFER_ADDRESS_SIZE, 0, &peer);
    nccl_result result = status ? report_failure(status, "cannot connect from %s", owner->device->name)
                                : remote_get(owner, peer, true, remote);
    pthread_mutex_unlock(&owner->lock);
    return result;
}

nccl_result remote_accept(struct device_agent *owner, xfer_request **hello, struct remote **remote)
{
    xfer_result message = {.size = sizeof message};
    nccl_result result = NCCL_SUCCESS;
    *remote = NULL;
    pthread_mutex_lock(&owner->lock);
    int status = xfer_wait(*hello, 0, &message);
    if (status != -EINPROGRESS)
        *hello = NULL;
    if (status && status != -EINPROGRESS)
        result = report_failure(status, "cannot accept on %s", owner->device->name);
    else if (!status && !message.peer)
        result = report_error(NCCL_REMOTE_ERROR, "the peer ended before it was accepted");
    else if (!status)
        result = remote_get(owner, message.peer, false, remote);
    pthread_mutex_unlock(&owner->lock);
    return result;
}

void remote_put(struct device_agent *owner, struct remote *remote)
{
    pthread_mutex_lock(&owner->lock);
    if (!--remote->users)
        close_ended_remotes(owner);
    pthread_mutex_unlock(&owner->lock);
}

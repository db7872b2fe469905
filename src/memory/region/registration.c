#include "memory/region/registration.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define WARNING_INTERVAL (60 * SECOND)

/* A transient region does not wait for it to end: its key has gone to nobody. */
struct pending_registration {
    struct offload offload;
    struct registration_queues queues;
    xfer_region *_Atomic region; /* NULL once that has been deregistered */
    xfer_region copy;            /* for the thread */
    struct port *port;
    unsigned rights;
    struct provider_memory *memory;
    int status;
    char reason[ERROR_MAX];
};

static void count_registered(const xfer_region *region, const struct port *port, int sign)
{
    struct registered *registered = &region->agent->regions.registered;
    uint64_t bytes = region->length * (uint64_t)sign;
    registered->bytes += bytes;
    if (port->traits.hardware_rma)
        *(region->device ? &registered->pinned_on_gpus : &registered->pinned) += bytes;
}

void region_deregister(xfer_region *region)
{
    for (unsigned i = 0; i < region->registration_count; i++) {
        const struct registration *slot = &region->registrations[i];
        if (slot->pending)
            slot->pending->region = NULL;
        free(slot->reason);
        if (!slot->memory)
            continue;
        port_recall(slot->port)->deregister_memory(slot->port->handle, slot->memory);
        count_registered(region, slot->port, -1);
    }
    free(region->registrations);
    region->registrations = NULL;
    region->registration_count = 0;
}

/* A NIC refuses writes to read-only pages, but a provider that emulates RMA would crash on them. */
static int find_host_rights(xfer_region *region, const struct port *port, unsigned *rights)
{
    *rights = region->flags & RIGHTS;
    if ((port->traits.hardware_rma || *rights & XFER_WRITE) && !region_is_writable(region)) {
        if (!port->traits.hardware_rma)
            return fail(-ENOTSUP, "it has read-only pages");
        *rights = (*rights & XFER_READ) | PAGES_READ_ONLY;
    }
    if (region->transient && port->traits.hardware_rma)
        *rights |= PAGES_OF_A_MESSAGE;
    return 0;
}

static int call_provider(xfer_region *region, const struct port *port, unsigned host_rights,
                         struct provider_memory **memory)
{
    if (region->device)
        return gpu_region_register(region, port, memory);
    return port->provider->register_memory(port->handle, (void *)(uintptr_t)region->address, region->length,
                                           host_rights, region->memory, memory);
}

/* Transfers go on without the NIC's help, more slowly. Many regions may fail at once, so few are logged. */
static void warn_unregistered(xfer_region *region, const struct port *port)
{
    xfer_agent *agent = region->agent;
    agent->regions.failed_registrations++;
    if (coarse_now() < agent->regions.next_warning)
        return;
    agent->regions.next_warning = coarse_now() + WARNING_INTERVAL;
    log_line(&agent->settings.log, XFER_LOG_WARN, "a %s of %llu bytes cannot be registered with %s: %s",
             region->transient ? "message" : "region", (unsigned long long)region->length, port->device.name,
             xfer_error());
}

static int record(xfer_region *region, struct port *port, int status, struct provider_memory *memory)
{
    struct registration *slot = &region->registrations[port->index];
    free(slot->reason);
    if (!status) {
        *slot = (struct registration){.port = port, .memory = memory};
        count_registered(region, port, 1);
        return 0;
    }
    *slot = (struct registration){
        .status = status, .reason = strdup(xfer_error()), .retry_at = coarse_now() + REGISTRATION_PAUSE};
    if (!region->device || port->traits.gpu_direct)
        warn_unregistered(region, port);
    return status;
}

static void run_pending(struct offload *offload)
{
    struct pending_registration *pending = CONTAINER(offload, struct pending_registration, offload);
    pending->status = pending->region
                          ? call_provider(&pending->copy, pending->port, pending->rights, &pending->memory)
                          : -ECANCELED;
    if (pending->status)
        snprintf(pending->reason, sizeof pending->reason, "%s", xfer_error());
}

static void wake(struct registration_queues *queues)
{
    while (!list_empty(&queues->parked)) {
        struct list one;
        list_init(&one);
        struct list *last = queues->parked.prev; /* each goes to the front of its outbox */
        list_remove(last);
        list_append(&one, last);
        outbox_wake_all(request_of(LIST_FIRST(&one, struct outgoing, node))->result.peer, &one);
    }
    while (!list_empty(&queues->waiters)) {
        struct registration_waiter *waiter = LIST_POP(&queues->waiters, struct registration_waiter, node);
        waiter->ended(waiter);
    }
}

static void free_pending(struct pending_registration *pending)
{
    if (pending->copy.dmabuf_fd >= 0)
        close(pending->copy.dmabuf_fd);
    free(pending);
}

static void end_pending(struct offload *offload)
{
    struct pending_registration *pending = CONTAINER(offload, struct pending_registration, offload);
    struct port *port = pending->port;
    if (pending->region)
        record(pending->region, port, pending->status ? fail(pending->status, "%s", pending->reason) : 0,
               pending->memory);
    else if (!pending->status)
        port_recall(port)->deregister_memory(port->handle, pending->memory);
    wake(&pending->queues);
    free_pending(pending);
}

/* A GPU's driver can block for a second, however short the range. */
static bool may_take_long(const xfer_region *region, const struct port *port)
{
    return port->traits.registers_concurrently &&
           (region->device ? port->traits.gpu_direct : region->length > REGISTERED_AT_ONCE);
}

/* Returns false if there are not the means. */
static bool start_pending(xfer_region *region, struct port *port, unsigned rights)
{
    struct pending_registration *pending = malloc(sizeof *pending);
    if (!pending)
        return false;
    *pending = (struct pending_registration){
        .offload = {.run = run_pending, .ended = end_pending, .urgent = region->transient},
        .region = region,
        .copy = *region,
        .port = port,
        .rights = rights};
    list_init(&pending->queues.parked);
    list_init(&pending->queues.waiters);
    if ((region->dmabuf_fd >= 0 &&
         (pending->copy.dmabuf_fd = fcntl(region->dmabuf_fd, F_DUPFD_CLOEXEC, 0)) < 0) ||
        offload_start(&region->agent->regions.offloads, &pending->offload)) {
        free_pending(pending);
        return false;
    }
    region->registrations[port->index].pending = pending;
    return true;
}

int region_register(xfer_region *region, struct port *port, struct provider_memory **memory)
{
    if (port->index >= region->registration_count) {
        struct registration *more = reallocarray(region->registrations, port->index + 1, sizeof *more);
        if (!more)
            return fail_memory();
        while (region->registration_count <= port->index)
            more[region->registration_count++] = (struct registration){0};
        region->registrations = more;
    }
    const struct registration *slot = &region->registrations[port->index];
    if ((*memory = slot->memory) || slot->pending)
        return *memory ? 0 : -EINPROGRESS;
    unsigned rights = 0;
    int status = region->device ? 0 : find_host_rights(region, port, &rights);
    if (!status && may_take_long(region, port) && start_pending(region, port, rights))
        return -EINPROGRESS;
    port_recall(port);
    if (!status)
        status = call_provider(region, port, rights, memory);
    return record(region, port, status, *memory);
}

int region_register_unless_failed(xfer_region *region, struct port *port, struct provider_memory **memory)
{
    const struct registration *slot =
        port->index < region->registration_count ? &region->registrations[port->index] : NULL;
    if (slot && slot->status && !slot->pending && coarse_now() < slot->retry_at)
        return fail(slot->status, "%s", slot->reason ? slot->reason : strerror(-slot->status));
    return region_register(region, port, memory);
}

void region_cancel_registrations(xfer_region *region)
{
    for (unsigned i = 0; i < region->registration_count; i++) {
        struct pending_registration *pending = region->registrations[i].pending;
        if (pending && offload_cancel(&region->agent->regions.offloads, &pending->offload)) {
            pending->region = NULL;
            pending->status = -ECANCELED;
            region->registrations[i].pending = NULL;
        }
    }
}

bool region_is_being_registered(const xfer_region *region)
{
    for (unsigned i = 0; i < region->registration_count; i++)
        if (region->registrations[i].pending)
            return true;
    return false;
}

struct registration_queues *region_registration_queues(const xfer_region *region, const struct port *port)
{
    return &region->registrations[port->index].pending->queues;
}

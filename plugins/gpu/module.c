/* The memory module of a GPU vendor whose driver has streams and events as CUDA's has. */
#include "queue.h"
#include "vendor.h"
#include <fcntl.h>
#include <stdlib.h>

/* The status of a call that is made with the device current. */
#define WITHIN(device, call)                                                                                 \
    __extension__({                                                                                          \
        struct visit visit;                                                                                  \
        int entered = device_enter(device, &visit);                                                          \
        entered ? entered : device_leave(visit, call);                                                       \
    })

struct driver driver;
const struct module_services *services;

int driver_check(int result, const char *attempt)
{
    if (!result)
        return 0;
    int status = result == RESULT_OUT_OF_MEMORY ? -ENOMEM : result == RESULT_NO_DEVICE ? -ENODEV : -EIO;
    return services->fail(status, "%s cannot %s: %s (error %d)", vendor_title, attempt,
                          vendor_explain(result), result);
}

static int start(const struct module_services *given)
{
    services = given;
    return 0;
}

static const char *pci_of(unsigned device)
{
    return device_of(device)->pci;
}

/* On a stream of its own, since the default stream would wait for the program's work. */
static int clear(uint64_t address, uint64_t length)
{
    int least, greatest;
    void *stream;
    int result = driver.priority_range(&least, &greatest);
    if (result || (result = driver.create_stream(&stream, STREAM_NON_BLOCKING, greatest)))
        return result;
    if (!(result = driver.fill(address, 0, length, stream)))
        result = driver.finish_stream(stream);
    driver.destroy_stream(stream);
    return result;
}

static int allocate_cleared(uint64_t length, void **allocated)
{
    uint64_t address;
    int status = driver_check(driver.allocate(&address, length), "allocate memory");
    if (status)
        return status;
    if ((status = driver_check(clear(address, length), "clear memory")))
        driver.free(address);
    else
        *allocated = (void *)(uintptr_t)address;
    return status;
}

static int allocate(unsigned device, uint64_t length, void **address)
{
    return WITHIN(device_of(device), allocate_cleared(length, address));
}

static void free_memory(unsigned device, void *address)
{
    WITHIN(device_of(device), driver.free((uintptr_t)address));
}

static int flush(unsigned device)
{
    return WITHIN(device_of(device), vendor_flush(device_of(device)));
}

static int query_event(void *event)
{
    int status = vendor_expect_event();
    if (status)
        return status;
    int result = driver_query(driver.query_event, event);
    return result == RESULT_NOT_READY ? -EINPROGRESS : driver_check(result, "query the caller's event");
}

static int reach(const struct device *device, const struct device *owner)
{
    int result = vendor_enable_peer_access(device, owner);
    int status = driver_check(result, "let one GPU reach another");
    return result == RESULT_PEER_ACCESS_IS_ON ? 0 : status;
}

static int enable_peer_access(unsigned number, unsigned owner)
{
    const struct device *device = device_of(number);
    return device->ordinal == device_of(owner)->ordinal ? 0 : WITHIN(device, reach(device, device_of(owner)));
}

static int share(unsigned device, uint64_t address, uint64_t length, bool across_hosts,
                 struct memory_share **shared)
{
    return WITHIN(device_of(device), vendor_share(device_of(device), address, length, across_hosts, shared));
}

static int open_view(unsigned device, struct memory_share shared, uint64_t length, int owner,
                     struct memory_view **opened)
{
    struct view *view = NULL;
    int status = WITHIN(device_of(device), vendor_open_view(device_of(device), shared, length, owner, &view));
    *opened = (struct memory_view *)view;
    return status;
}

static void close_view(struct memory_view *closed)
{
    struct view *view = (struct view *)closed;
    WITHIN(view->device, vendor_close_view(view));
    free(view);
}

static int export_dmabuf(unsigned device, uint64_t address, uint64_t length, uint64_t *offset)
{
    int fd = WITHIN(device_of(device), vendor_export_dmabuf(device_of(device), address, length, offset));
    if (fd >= 0)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

const struct memory_kind xfer_module = {
    .module = {MODULE_ABI, vendor_module, start},
    .find_driver = vendor_find_driver,
    .locate = vendor_locate,
    .pci = pci_of,
    .current_device = vendor_current_device,
    .allocate = allocate,
    .free = free_memory,
    .flush = flush,
    .query_event = query_event,
    .open_queue = queue_open,
    .close_queue = queue_close,
    .submit = queue_submit,
    .poll = queue_poll,
    .watch = queue_watch,
    .enable_peer_access = enable_peer_access,
    .share = share,
    .unshare = vendor_unshare,
    .open_view = open_view,
    .close_view = close_view,
    .export_dmabuf = export_dmabuf,
};

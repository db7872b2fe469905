#include "vendor.h"
#include <ctype.h>

static struct device devices[MEMORY_DEVICES_MAX];
static _Atomic unsigned device_count;
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;

struct device *device_of(unsigned number)
{
    return &devices[number - 1];
}

unsigned device_find(uint64_t id)
{
    unsigned number = device_count;
    while (number && device_of(number)->id != id)
        number--;
    return number;
}

static int append(uint64_t id, int ordinal, void *context, unsigned *number)
{
    if (device_count == MEMORY_DEVICES_MAX)
        return services->fail(-ENOSPC, "xfer can use %d %s contexts in a process", MEMORY_DEVICES_MAX,
                              vendor_title);
    struct device *device = &devices[device_count];
    *device = (struct device){id, ordinal, context, .opening = PTHREAD_MUTEX_INITIALIZER,
                              .spare_lock = PTHREAD_MUTEX_INITIALIZER};
    int status = driver_check(driver.pci_address(device->pci, sizeof device->pci, ordinal), "identify a GPU");
    if (status)
        return status;
    for (char *letter = device->pci; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    *number = ++device_count;
    return 0;
}

int device_add(uint64_t id, int ordinal, void *context, unsigned *number)
{
    if ((*number = device_find(id)))
        return 0;
    pthread_mutex_lock(&adding);
    int status = (*number = device_find(id)) ? 0 : append(id, ordinal, context, number);
    pthread_mutex_unlock(&adding);
    return status;
}

int device_enter(const struct device *device, struct visit *visit)
{
    *visit = (struct visit){.capture_mode = CAPTURE_RELAXED};
    int status = driver_check(vendor_enter(device, &visit->previous), "use the memory's GPU");
    if (!status)
        driver.exchange_capture_mode(&visit->capture_mode);
    return status;
}

int device_leave(struct visit visit, int status)
{
    driver.exchange_capture_mode(&visit.capture_mode);
    vendor_leave(visit.previous);
    return status;
}

int driver_query(int (*query)(void *object), void *object)
{
    int mode = CAPTURE_RELAXED;
    driver.exchange_capture_mode(&mode);
    int result = query(object);
    driver.exchange_capture_mode(&mode);
    return result;
}

/* What a vendor's folder supplies. With the rest of this folder, it links into one memory module.
 *
 * A `result` is the driver's own code, and a `status` is 0 or a negative errno. */
#pragma once
#include "device.h"

/* The numbers that CUDA and HIP agree on. */
enum {
    RESULT_OUT_OF_MEMORY = 2,
    RESULT_NO_DEVICE = 100,
    RESULT_NOT_READY = 600,
    RESULT_PEER_ACCESS_IS_ON = 704,
    RESULT_NOT_SUPPORTED = 801,
    STREAM_NON_BLOCKING = 1,
    EVENT_WITHOUT_TIMING = 2,
    PINNED_PORTABLE = 1,
    PINNED_MAPPED = 2,
    CAPTURE_RELAXED = 2,
};

/* The calls that CUDA and HIP have under different names. Each returns a result. */
extern struct driver {
    int (*pci_address)(char *text, int size, int ordinal);
    int (*exchange_capture_mode)(int *mode);
    int (*allocate)(uint64_t *address, size_t length);
    int (*free)(uint64_t address);
    int (*allocate_pinned)(void **address, size_t length, unsigned flags);
    int (*free_pinned)(void *address);
    int (*priority_range)(int *least, int *greatest);
    int (*create_stream)(void **stream, unsigned flags, int priority);
    int (*destroy_stream)(void *stream);
    int (*query_stream)(void *stream);
    int (*finish_stream)(void *stream);
    int (*create_event)(void **event, unsigned flags);
    int (*destroy_event)(void *event);
    int (*record_event)(void *event, void *stream);
    int (*query_event)(void *event);
    int (*copy)(uint64_t to, uint64_t from, size_t length, void *stream);
    int (*fill)(uint64_t address, unsigned char byte, size_t length, void *stream);
    int (*write_word)(void *stream, uint64_t address, uint64_t value, unsigned flags);
    int (*call_host)(void *stream, void (*function)(void *argument), void *argument);
    int (*load_module)(void **module, const void *image);
    int (*find_kernel)(void **kernel, void *module, const char *name);
    int (*launch)(void *kernel, unsigned columns, unsigned rows, unsigned layers, unsigned width,
                  unsigned height, unsigned depth, unsigned shared_bytes, void *stream, void **parameters,
                  void **extra);
    /* Optional: any number of copies, for the price of one call. */
    int (*copy_list)(const struct memory_copy *copies, size_t count, void *stream);
} driver;

extern const struct module_services *services;
/* Such as "cuda" and "CUDA". */
extern const char vendor_module[], vendor_title[];

/* Returns the status for a result, with the message "CUDA cannot <attempt>". */
int driver_check(int result, const char *attempt);

/* Called once for each result that is an error. */
const char *vendor_explain(int result);
/* These return results. Between them, the device is the thread's current one. */
int vendor_enter(const struct device *device, int *previous);
void vendor_leave(int previous);
/* Fails with -ENODEV unless the program has initialised the driver, and so can have an event of it. */
int vendor_expect_event(void);
/* Gives kernel.cu in the form that driver.load_module takes. */
int vendor_kernels(const struct device *device, const void **image);

/* The rest are the calls of struct memory_kind. One that takes a device is called within it. */
int vendor_find_driver(void);
int vendor_locate(const void *address, uint64_t length, unsigned *device);
int vendor_current_device(unsigned *device);
int vendor_flush(const struct device *device);
/* Returns a result. */
int vendor_enable_peer_access(const struct device *device, const struct device *owner);
int vendor_share(const struct device *device, uint64_t address, uint64_t length, bool across_hosts,
                 struct memory_share **share);
void vendor_unshare(struct memory_share *share);
int vendor_open_view(const struct device *device, struct memory_share share, uint64_t length, int owner,
                     struct view **view);
/* Unmaps it, and returns a result. The caller frees it. */
int vendor_close_view(const struct view *view);
int vendor_export_dmabuf(const struct device *device, uint64_t address, uint64_t length, uint64_t *offset);

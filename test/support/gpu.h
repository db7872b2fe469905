/* The driver of the GPUs under test, real or a stand-in: HIP with TEST_MEMORY=rocm, and otherwise CUDA. These
 * calls need no vendor's header, and leave the thread's current GPU as it was. */
#pragma once
#include "support/harness.h"

/* A test that exists only for one kind of GPU. */
#define TEST_ON(kind, name)                                                                                  \
    static void name(void);                                                                                  \
    __attribute__((constructor)) static void register_##name(void)                                           \
    {                                                                                                        \
        if (gpu_kind() == (kind))                                                                            \
            test_register(&(struct test){__FILE__, #name, name, 60});                                        \
    }                                                                                                        \
    static void name(void)

/* XFER_MEMORY_CUDA or XFER_MEMORY_ROCM. */
xfer_memory gpu_kind(void);
/* Whether there is a driver. */
bool gpu_load(void);
/* NULL if the driver has no such symbol, as a real one has none of a stand-in's controls. */
void *gpu_symbol(const char *name);

/* The same for a control of a stand-in. On a real driver it skips the test. */
static inline void *gpu_control(const char *name)
{
    void *control = gpu_symbol(name);
    if (!control)
        test_skip("it needs a stand-in driver");
    return control;
}

int gpu_count(void);
/* Makes a GPU the thread's current one, and returns what gpu_leave takes to undo that. */
int gpu_enter(int gpu);
void gpu_leave(int previous);
/* The memory is not cleared. */
unsigned char *gpu_allocate(int gpu, uint64_t length);
void gpu_free(void *memory);
/* Host memory that the GPU can reach. It lasts as long as the process. */
void *gpu_allocate_pinned(uint64_t length);
/* Between any two addresses. It returns once the bytes have arrived. */
void gpu_copy(void *to, const void *from, uint64_t length);

/* A stream of the program's, on the first GPU. Closing it waits for its work. */
void *gpu_stream_open(void);
void gpu_stream_close(void *stream);
/* Holds up the stream until the 64-bit word, in GPU or pinned memory, is at least that. */
void gpu_stream_wait_word(void *stream, void *word, uint64_t least);
/* Both addresses are in GPU memory. */
void gpu_stream_copy(void *stream, void *to, const void *from, uint64_t length);
/* Returns an event, which lasts until gpu_event_free. */
void *gpu_stream_record(void *stream);
bool gpu_event_done(void *event);
void gpu_event_free(void *event);

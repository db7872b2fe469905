/* What the tests of a provider on an RDMA device share. */
#pragma once
#include "unit/provider_rig.h"
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A test that exists only when this provider is under test. */
#define TEST_ON(provider, name)                                                                              \
    static void name(void);                                                                                  \
    __attribute__((constructor)) static void register_##name(void)                                           \
    {                                                                                                        \
        if (testing_provider(provider))                                                                      \
            test_register(&(struct test){__FILE__, #name, name, 60});                                        \
    }                                                                                                        \
    static void name(void)

/* The first of TEST_DEVICES. */
const char *first_device(void);
/* Opens it with the module under test. */
void rig_open_on_device(struct rig *rig);
/* For the operation of a struct job. */
void job_ended(struct provider_op *op, int status);
/* Hears a limit on locked memory, and submits to it. Call it before the process has threads, since each has
 * its own capabilities. */
uint64_t accept_limit(struct process *parent);
uint64_t pinned_bytes(void);
/* Whole pages, which no other test's registration touches. */
unsigned char *pages_patterned(size_t length, uint64_t seed);

/* The context of note_warning. */
struct warnings {
    atomic_int count;
    char text[4096]; /* the first few, a line each */
};
void note_warning(void *context, xfer_log_level level, const char *line);
#define WATCHED(warnings, ...)                                                                               \
    CONFIG(.devices = first_device(), .log = "warn", .on_log = note_warning, .context = (warnings),          \
           __VA_ARGS__)

/* libibverbs' own, for a function that a test replaces. */
void *real_verb(const char *name);
#define REPLACES_A_VERB __attribute__((visibility("default")))

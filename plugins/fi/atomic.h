/* Atomics on one integer of 32 or 64 bits. */
#pragma once
#include "provider.h"

enum atomic_form { ATOMIC_PLAIN, ATOMIC_FETCHING, ATOMIC_COMPARING };

struct atomic_call {
    enum atomic_form form;
    const void *operand, *expected;
    void *result;
    size_t count;
    fi_addr_t peer;
    uint64_t address;
    enum fi_datatype type;
    enum fi_op op;
    void *context;
};

/* Returns 0 if there is no such atomic. */
size_t atomic_width(enum atomic_form form, enum fi_datatype type, enum fi_op op);
ssize_t atomic_post(struct fid_ep *endpoint, const struct atomic_call *call, uint64_t flags);

/* The program's HIP library. A framework may bring its own, and a second one would know nothing of its
 * memory, so the module takes the one that is loaded, and loads one only to allocate. */
#pragma once
#include "../gpu/vendor.h"
#include "abi.h"

extern struct hip {
    HIP_CALLS(HIP_FIELD)
    HSA_CALLS(HIP_FIELD) /* these may be NULL */
    int version;
} hip;

/* Whether the program has initialised HIP, which any call into it would do. If so, `hip` has the version and
 * the calls on pointers and errors. */
bool hip_is_running(void);
/* Fails if the running HIP is too old for the other calls. */
int hip_check_version(void);
/* Loads and initialises HIP if the program has not, and checks its version. */
int hip_start(void);

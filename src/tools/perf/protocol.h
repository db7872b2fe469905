/* What the two sides tell each other, which xfer_info --check speaks too. The driving side sends a plan and
 * receives a reply, and then sends commands. */
#pragma once
#include "failure.h"
#include "plan.h"
#include <xfer.h>

enum tag { TAG_CONTROL, TAG_DATA };

/* What the driving side tells the serving side to do next. */
struct command {
    enum { COMMAND_SIZE, COMMAND_ROUNDS, COMMAND_VERIFY, COMMAND_END } what;
    uint32_t unused;
    uint64_t number;
};

/* The serving side's answer to the plan, COMMAND_SIZE and COMMAND_VERIFY. */
struct reply {
    unsigned char pool_key[XFER_REGION_KEY_SIZE];
    char failure[CAUSE_SIZE], mismatch[CAUSE_SIZE];
};

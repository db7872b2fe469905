/* Tagged and untagged messages. These are called inside the guard. */
#pragma once
#include "operation.h"

struct envelope {
    uint64_t kind; /* FI_TAGGED or FI_MSG */
    fi_addr_t address;
    uint64_t tag, ignore, data;
    void *context;
};

static inline uint32_t channel_of(uint64_t kind)
{
    return kind & FI_TAGGED ? CHANNEL_TAGGED : CHANNEL_UNTAGGED;
}

int send_post(struct endpoint *endpoint, void *data, size_t length, const struct envelope *envelope,
              uint64_t flags);
int receive_post(struct endpoint *endpoint, void *data, size_t length, const struct envelope *envelope,
                 uint64_t flags);
/* Gives it to xfer. `claimed` may be NULL. */
int receive_start(struct operation *operation, xfer_peer *from, uint64_t tag, uint64_t ignore, void *data,
                  size_t length, xfer_message *claimed, xfer_callback *on_end);
void receive_ended(void *operation, const xfer_result *result);
/* Fills in the completion. */
void receive_describe(struct operation *operation, const xfer_result *result);

/* Takes a multi-receive buffer, or an untagged receive that has to wait behind one. */
void multi_receive_add(struct operation *operation, xfer_peer *from, void *data, size_t length,
                       bool is_multi);
/* Ends a receive that xfer does not have, whether or not it is among those that wait. */
void multi_receive_cancel_waiting(struct operation *operation);

/* Listening sockets: an agent's own, which its address names, and those from xfer_listen. */
#pragma once
#include "control/handshake.h"
#include "control/state.h"

struct listening {
    struct list node;
    struct control *control;
    enum purpose purpose;
    uint64_t id; /* PURPOSE_INTRODUCE */
    struct watch watch;
    struct timer pause;
};

int listening_open_local(struct control *control);
/* The agent's address, with TCP listeners open behind it. `first` leads if it is among them; it may be NULL.
 */
int listening_export(struct control *control, const struct ip *first, void *bytes);
void listening_close_all(struct control *control);

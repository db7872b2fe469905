/* Late links: those whose ports open only when either side first needs the link. */
#pragma once
#include "control/session/round.h"

/* Notes the late links of an event that is about to be posted. Without memory for that, they never open. */
void late_links_begin(struct negotiation *negotiation, const struct control_event *event);
void late_link_open(struct negotiation *negotiation, size_t index);
/* Returns false if all had been asked for already. */
bool late_links_open_all(struct negotiation *negotiation);
/* The peer has sent CTL_LATE_LINK. */
void late_link_receive(struct negotiation *negotiation, const struct ctl_link *theirs);
void late_links_end(struct negotiation *negotiation);

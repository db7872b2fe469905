/* Sets up a session over the network, by agreeing with the peer on a provider and on links.
 *
 * Both sides derive the same list of choices from the two hellos, and try them in order, one round for each.
 * Each side tells the other why a round failed, so both know the outcome and neither has to lead. */
#pragma once
#include "control/session/session.h"

/* Makes session->setup_data. Returns -ENOTSUP, and sets no error, if the hellos leave nothing to try. */
int negotiation_open(struct control_session *session, const struct ctl_hello *theirs);

/* Sets up a session over shared memory. The peers exchange their doorbells, and the dialer adds a memfd. */
#pragma once
#include "control/session/session.h"

extern const struct transport_setup shm_setup;

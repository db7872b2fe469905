/* Caches this host's interfaces, so that a burst of connects lists them only once. */
#include "control/handshake/local.h"

#define INTERFACES_LIFETIME (100 * MILLISECOND)

int local_interfaces(struct local_agent *local, const struct interfaces **interfaces)
{
    *interfaces = &local->interfaces;
    if (clock_now() < local->interfaces_expire)
        return 0;
    int status = devices_interfaces(local->settings, &local->interfaces);
    if (!status)
        local->interfaces_expire = clock_now() + INTERFACES_LIFETIME;
    return status;
}

/* The providers that this build knows by name. configure joins their provider.def files into one. */
#include "topology/policy.h"

#define PROVIDER(provider, ...) {.name = provider, __VA_ARGS__},

const struct provider_set known_providers = {{
#include "providers.def"
}};

/* A provider that carries nothing, for the ways of failing that a real one cannot be asked for. Options steer
 * it: version=TEXT, fail=TEXT and block=FD, which it reads a byte from. Like the real libraries, it takes
 * over signals. */
#include "module/provider.h"
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef MOCK_ABI
#define MOCK_ABI MODULE_ABI
#endif

static const struct module_services *services;

static void swallow(int number)
{
    (void)number;
}

__attribute__((constructor)) static void take_a_signal(void)
{
    signal(SIGHUP, swallow);
}

static int start(const struct module_services *given)
{
    if (services)
        return given->fail(-EALREADY, "started twice");
    services = given;
    return 0;
}

static int list_devices(struct provider_device *devices, size_t room)
{
    signal(SIGUSR1, SIG_IGN);
    if (room)
        devices[0] = (struct provider_device){"lo", FABRIC_TCP};
    return room > 0;
}

static const char *option(const struct provider_config *config, const char *prefix)
{
    for (const char *const *each = config->options; *each; each++)
        if (strncmp(*each, prefix, strlen(prefix)) == 0)
            return *each + strlen(prefix);
    return NULL;
}

static int open_port(const struct provider_config *config, struct provider_traits *traits,
                     struct provider_port **port)
{
    signal(SIGUSR2, swallow);
    const char *version = option(config, "version="), *failure = option(config, "fail="),
               *block = option(config, "block=");
    if (block && read((int)strtol(block, NULL, 10), &(char){0}, 1) != 1)
        return services->fail(-EIO, "cannot read the fd to block on");
    if (failure)
        return services->fail(-EIO, "%s", failure);
    *port = malloc(1);
    if (!*port)
        return services->fail(-ENOMEM, "out of memory");
    *traits = (struct provider_traits){.fd = -1, .address_length = PROVIDER_ADDRESS_MAX};
    snprintf(traits->version, sizeof traits->version, "%s", version ? version : "1");
    snprintf((char *)traits->address, sizeof traits->address, "%s %p", config->ip, (void *)*port);
    return 0;
}

static void close_port(struct provider_port *port)
{
    free(port);
}

const struct provider xfer_module = {
    .module = {MOCK_ABI, MOCK_NAME, start}, .devices = list_devices, .open = open_port, .close = close_port};

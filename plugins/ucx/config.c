/* A context's settings. The agent's options win over UCX_* variables, and those over the tuning here. */
#include "../common/option.h"
#include "ucx.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The largest payload, with room for UCX's headers. */
#define SEGMENT_SIZE ((LARGE_PACKET > TCP_RMA_MAX ? LARGE_PACKET : TCP_RMA_MAX) + 1024)

/* ucp_config_modify takes any name for a transport's setting, and drops it later if it is misspelt or its
 * value is bad. Whether the name must have the transport's prefix, or must not, depends on the version.
 * So each setting is first tried on the transports themselves. */
struct trial {
    const char *name, *value;
    ucs_status_t status;
};

static bool try_table(void *table, const char *prefix, struct trial *trial)
{
    size_t length = strlen(prefix);
    trial->status = uct_config_modify(table, trial->name, trial->value);
    if (trial->status == UCS_ERR_NO_ELEM && strncasecmp(trial->name, prefix, length) == 0 &&
        trial->name[length] == '_') {
        trial->status = uct_config_modify(table, trial->name + length + 1, trial->value);
        if (trial->status == UCS_OK)
            trial->name += length + 1;
    }
    uct_config_release(table);
    return trial->status != UCS_ERR_NO_ELEM;
}

static bool try_transport(const struct transport *transport, void *trial)
{
    const char *name = transport->resource->tl_name;
    uct_iface_config_t *interface;
    uct_md_config_t *domain;
    return (uct_md_iface_config_read(transport->domain, name, NULL, NULL, &interface) == UCS_OK &&
            try_table(interface, name, trial)) ||
           (uct_md_config_read(transport->component, NULL, NULL, &domain) == UCS_OK &&
            try_table(domain, transport->component_name, trial));
}

struct editor {
    ucp_config_t *settings;
    char *listing; /* the context's own settings, as UCX_NAME=value lines */
};

static int set(const struct editor *editor, const char *name, const char *value)
{
    char line[160];
    snprintf(line, sizeof line, "\nUCX_%s=", name);
    struct trial trial = {name, value, UCS_OK};
    if (strpbrk(name, "*?[") ||
        (!strstr(editor->listing, line) && !ucx_find_transport(try_transport, &trial)))
        return ucx_services->fail(-EINVAL, "UCX has no setting %s for the devices of this host", name);
    if (trial.status != UCS_OK || ucp_config_modify(editor->settings, trial.name, value) != UCS_OK)
        return ucx_services->fail(-EINVAL, "\"%s\" is not a value of UCX's %s", value, name);
    return 0;
}

static const char *without_prefix(const char *name)
{
    return strncmp(name, "UCX_", 4) == 0 ? name + 4 : name;
}

static int tune(const struct editor *editor, const char *name, const char *value)
{
    char variable[64];
    snprintf(variable, sizeof variable, "UCX_%s", name);
    if (!getenv(variable) && strncmp(name, "TCP_", 4) == 0) /* UCX_CONN_NB also sets UCX_TCP_CONN_NB */
        snprintf(variable, sizeof variable, "UCX_%s", name + 4);
    return getenv(variable) ? 0 : set(editor, name, value);
}

static int tune_tcp(const struct editor *editor, const char *ip)
{
    char segment[32];
    snprintf(segment, sizeof segment, "%zu", SEGMENT_SIZE);
    const char *tuning[][2] = {
        {"TLS", "tcp"},
        {"TCP_TX_SEG_SIZE", segment},
        {"TCP_RX_SEG_SIZE", segment},
        {"TCP_CONN_NB", "y"},
        {"TCP_AF_PRIO", ip && strchr(ip, ':') ? "inet6,inet" : "inet,inet6"},
        /* UCX completes a half-sent zero-copy message twice if its peer dies, which can be fatal. Its short
         * protocol copies no more: only what the socket has no room for. */
        {"ZCOPY_THRESH", "inf"},
        /* Packets are always eager, but newer versions end the short protocol where they would not be. */
        {"RNDV_THRESH", "inf"},
        {"TCP_PUT_ENABLE", "n"},         /* without a rendezvous, they would make puts zero-copy */
        {"RESOLVE_REMOTE_EP_ID", "off"}, /* no handshake until RMA needs one; send.c says why */
    };
    int status = 0;
    for (size_t i = 0; i < sizeof tuning / sizeof *tuning && !status; i++)
        status = tune(editor, tuning[i][0], tuning[i][1]);
    return status;
}

static int apply_option(const struct editor *editor, const char *text)
{
    struct provider_option option;
    if (!option_parse(text, &option))
        return ucx_services->fail(-EINVAL, "the UCX option \"%s\" is not NAME=value", text);
    const char *name = without_prefix(option.name);
    if (strcmp(name, "NET_DEVICES") == 0)
        return ucx_services->fail(-EINVAL,
                                  "NET_DEVICES cannot be an option: name the agent's devices instead");
    /* UCX takes a transport's name in lower case only, and otherwise blames the device. */
    for (char *letter = option.value; strcmp(name, "TLS") == 0 && *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    return set(editor, name, option.value);
}

static int edit(const struct editor *editor, const struct provider_config *config)
{
    char device[UCT_DEVICE_NAME_MAX];
    int status = ucx_device_name(&config->device, device);
    if (!status)
        status = set(editor, "NET_DEVICES", device);

    if (!status && config->device.fabric == FABRIC_TCP)
        status = tune_tcp(editor, config->ip);
    else if (!status) /* by exclusion, so that the transports that reach GPU memory stay */
        status = tune(editor, "TLS", "^sm,self,tcp,cuda_ipc");

    for (const char *const *option = config->options; option && *option && !status; option++)
        status = apply_option(editor, *option);
    return status;
}

int ucx_configure(const struct provider_config *config, ucp_config_t *settings)
{
    struct editor editor = {.settings = settings};
    size_t length;
    FILE *stream = open_memstream(&editor.listing, &length);
    if (!stream)
        return ucx_fail(UCS_ERR_NO_MEMORY, "list its settings");
    fputc('\n', stream);
    ucp_config_print(settings, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    int status = fclose(stream) || !editor.listing ? ucx_fail(UCS_ERR_NO_MEMORY, "list its settings")
                                                   : edit(&editor, config);
    free(editor.listing);
    return status;
}

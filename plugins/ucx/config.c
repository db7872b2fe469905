/* A context's settings. The agent's options win over UCX_* variables, and those over the tuning here. */
#include "../common/option.h"
#include "ucx.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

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
    char device[UCT_DEVICE_NAME_MAX];
    uint16_t tcp_port;
};

static bool is_of_context(const struct editor *editor, const char *name)
{
    char line[160];
    snprintf(line, sizeof line, "\nUCX_%.150s=", name);
    return strstr(editor->listing, line);
}

static int apply(const struct editor *editor, const char *name, const struct trial *trial)
{
    if (trial->status != UCS_OK || ucp_config_modify(editor->settings, trial->name, trial->value) != UCS_OK)
        return ucx_services->fail(-EINVAL, "\"%s\" is not a value of UCX's %s", trial->value, name);
    return 0;
}

static int set(const struct editor *editor, const char *name, const char *value)
{
    struct trial trial = {name, value, UCS_OK};
    if (strpbrk(name, "*?[") ||
        (!is_of_context(editor, name) && !ucx_find_transport(NULL, try_transport, &trial)))
        return ucx_services->fail(-EINVAL, "UCX has no setting %s for the devices of this host", name);
    return apply(editor, name, &trial);
}

static const char *without_prefix(const char *name)
{
    return strncmp(name, "UCX_", 4) == 0 ? name + 4 : name;
}

/* A transport's setting goes by several names: UCX_IB_RX_QUEUE_LEN is also UCX_RX_QUEUE_LEN, and
 * UCX_RC_VERBS_RX_QUEUE_LEN for one transport. Any of them counts. */
bool ucx_user_sets(const char *name)
{
    static const char *const families[] = {"TCP_", "IB_", "RC_"};
    char variable[64], bare[64] = "";
    snprintf(variable, sizeof variable, "UCX_%s", name);
    for (size_t i = 0; i < sizeof families / sizeof *families; i++)
        if (strncmp(name, families[i], strlen(families[i])) == 0)
            snprintf(bare, sizeof bare, "_%s=", name + strlen(families[i]));
    bool is_tcp = strncmp(name, "TCP_", 4) == 0;
    for (char **each = environ; *bare && *each; each++)
        if (strncmp(*each, "UCX_", 4) == 0 &&
            (is_tcp ? strstr(*each, bare) == *each + 3 : !!strstr(*each, bare)))
            return true;
    return getenv(variable);
}

struct trials {
    const char *device;
    struct trial *at;
    size_t count;
};

/* Opening a device is slow, so all the settings are tried in one visit. */
static bool try_all(const struct transport *transport, void *context)
{
    struct trials *trials = context;
    bool done = true;
    for (struct trial *trial = trials->at; trial < trials->at + trials->count; trial++) {
        if (trial->status == UCS_ERR_NO_ELEM && strcmp(transport->resource->dev_name, trials->device) == 0)
            try_transport(transport, trial);
        done &= trial->status != UCS_ERR_NO_ELEM;
    }
    return done;
}

int ucx_tune(const struct editor *editor, const struct tuning *tuning, size_t count)
{
    struct trial trials[count];
    for (size_t i = 0; i < count; i++)
        trials[i] = (struct trial){tuning[i].name, tuning[i].value,
                                   is_of_context(editor, tuning[i].name) ? UCS_OK : UCS_ERR_NO_ELEM};
    ucx_find_transport(editor->device, try_all, &(struct trials){editor->device, trials, count});
    int status = 0;
    for (size_t i = 0; i < count && !status; i++)
        if (trials[i].status != UCS_ERR_NO_ELEM && !ucx_user_sets(tuning[i].name))
            status = apply(editor, tuning[i].name, &trials[i]);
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
    /* A version from before this setting never splits an operation. */
    if (strcmp(name, "MAX_RMA_RAILS") == 0 && strcmp(option.value, "1") == 0 &&
        !is_of_context(editor, "MAX_RMA_RAILS"))
        return 0;
    /* UCX takes a transport's name in lower case only, and otherwise blames the device. */
    for (char *letter = option.value; strcmp(name, "TLS") == 0 && *letter; letter++)
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    return set(editor, name, option.value);
}

static int edit(struct editor *editor, const struct network *network, const struct provider_config *config)
{
    int status = ucx_device_name(&config->device, editor->device);
    if (!status)
        status = set(editor, "NET_DEVICES", editor->device);
    if (!status)
        status = network->tune(editor, config);
    for (const char *const *option = config->options; option && *option && !status; option++)
        status = apply_option(editor, *option);
    char number[8];
    snprintf(number, sizeof number, "%u", editor->tcp_port);
    return status || !editor->tcp_port ? status : set(editor, "TCP_PORT_RANGE", number);
}

int ucx_configure(const struct network *network, const struct provider_config *config, uint16_t tcp_port,
                  ucp_config_t *settings)
{
    struct editor editor = {.settings = settings, .tcp_port = tcp_port};
    size_t length;
    FILE *stream = open_memstream(&editor.listing, &length);
    if (!stream)
        return ucx_fail(UCS_ERR_NO_MEMORY, "list its settings");
    fputc('\n', stream);
    ucp_config_print(settings, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    int status = fclose(stream) || !editor.listing ? ucx_fail(UCS_ERR_NO_MEMORY, "list its settings")
                                                   : edit(&editor, network, config);
    free(editor.listing);
    return status;
}

/* Builds the report from the library's lists of facts and devices. */
#include "report.h"
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xfer.h>

struct gathering {
    json_t *report;
    json_t *rankings; /* the report's arrays of NICs, by xfer_device.near */
    bool failed;
};

/* The report's array for each kind of fact, and the keys for its three texts. */
static const struct section {
    const char *kind, *array, *name, *value, *note;
} sections[] = {
    {"unused", "unused", "name", "fabric", "reason"},
    {"gpu", "gpus", "pci", NULL, NULL},
    {"node", "nodes", "name", NULL, NULL},
    {"module", "modules", "name", "state", "detail"},
    {"setting", "settings", "name", "value", "origin"},
    {"limit", "limits", "name", "value", "remedy"},
};
#define SECTIONS_END (sections + sizeof sections / sizeof *sections)

json_t *text_of(const char *text)
{
    json_t *string = json_string(text);
    char *ascii = string ? NULL : strdup(text);
    if (!ascii)
        return string;
    for (char *at = ascii; *at; at++)
        if (*at & 0x80)
            *at = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

static void put(struct gathering *gathering, json_t *object, const char *key, json_t *value)
{
    gathering->failed |= json_object_set_new(object, key, value) != 0;
}

static void add_fact(void *context, const xfer_fact *fact)
{
    struct gathering *gathering = context;
    const struct section *section = sections;
    while (strcmp(section->kind, fact->kind) != 0)
        if (++section == SECTIONS_END)
            return;
    json_t *row = json_object();
    put(gathering, row, section->name, text_of(fact->name));
    if (section->value) {
        put(gathering, row, section->value, text_of(fact->value));
        put(gathering, row, section->note, text_of(fact->note));
    } else {
        put(gathering, row, "nics", json_array());
        put(gathering, gathering->rankings, fact->name, json_incref(json_object_get(row, "nics")));
    }
    gathering->failed |= json_array_append_new(json_object_get(gathering->report, section->array), row) != 0;
}

static json_t *properties_of(const xfer_device *device)
{
    char guid[20] = "";
    if (device->guid)
        snprintf(guid, sizeof guid, "%016" PRIx64, device->guid);
    // clang-format off
    return json_pack("{so ss ss ss so sI ss sb sb}",
                     "name", text_of(device->name),
                     "fabric", device->fabric,
                     "provider", device->provider,
                     "pci", device->pci,
                     "sysfs_path", text_of(device->sysfs_path),
                     "speed_mbps", (json_int_t)device->speed_mbps,
                     "guid", guid,
                     "rdma", device->rdma,
                     "gpu_direct", device->gpu_direct);
    // clang-format on
}

static void add_device(void *context, const xfer_device *device)
{
    struct gathering *gathering = context;
    json_t *array = device->near ? json_object_get(gathering->rankings, device->near)
                                 : json_object_get(gathering->report, "devices");
    json_t *row = device->near ? json_pack("{so ss si}", "name", text_of(device->name), "distance",
                                           device->distance, "tier", (int)device->tier)
                               : properties_of(device);
    gathering->failed |= json_array_append_new(array, row) != 0;
}

const char *report_gather(const char *topology, json_t **report)
{
    struct gathering gathering = {json_pack("{ss s[]}", "version", xfer_version(), "devices"), json_object(),
                                  false};
    for (const struct section *section = sections; section < SECTIONS_END; section++)
        put(&gathering, gathering.report, section->array, json_array());
    int status = xfer_list_facts(NULL, topology, add_fact, &gathering);
    /* The call above has already logged what XFER_LOG asks for, so do not repeat it. If XFER_LOG is unset,
     * log warnings, so that a misspelt device name is reported. */
    const char *asked = getenv("XFER_LOG"), *log = asked && *asked ? "none" : "warn";
    if (!status)
        status = xfer_list_devices(&(xfer_config){.size = sizeof(xfer_config), .log = log}, topology,
                                   add_device, &gathering);
    json_decref(gathering.rankings);
    if (status || gathering.failed) {
        json_decref(gathering.report);
        return status ? xfer_error() : "out of memory";
    }
    *report = gathering.report;
    return NULL;
}

/* NCCL's topology files. A <system> has a <cpu> for each NUMA node, and those have <pci> elements. One that
 * has further <pci> elements is a switch, and any other is a device. */
#include "module/layout.h"
#include <errno.h>
#include <expat.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static const struct module_services *services;

struct reader {
    XML_Parser parser;
    void (*visit)(void *context, const struct pci_place *place);
    void *context;
    struct pci_place place; /* of the innermost <pci> */
    uint64_t bridge_count;
    bool in_system, is_device;
    const char *problem;
};

static void refuse(struct reader *reader, const char *problem)
{
    reader->problem = problem;
    XML_StopParser(reader->parser, XML_FALSE);
}

static const char *attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (strcmp(*attributes, name) == 0)
            return attributes[1];
    return "";
}

/* As in "0000:17:00.0". */
static bool parse_address(const char *text, struct pci_place *place)
{
    unsigned *fields[] = {&place->domain, &place->bus, &place->device, &place->function};
    for (size_t i = 0; i < 4; i++) {
        char *end;
        unsigned long value = strtoul(text, &end, 16);
        if (end == text || value > UINT_MAX || *end != "::."[i])
            return false;
        *fields[i] = (unsigned)value;
        text = end + 1;
    }
    return true;
}

static void add_bridge(struct reader *reader)
{
    reader->place.bridges[reader->place.depth++] = ++reader->bridge_count;
}

static void start_cpu(struct reader *reader, const char *id)
{
    char *end;
    long node = strtol(id, &end, 10);
    if (reader->place.depth) {
        refuse(reader, "a <cpu> is inside another");
    } else if (end == id || *end || node < -1 || node > INT_MAX) {
        refuse(reader, "a <cpu> has no valid numaid");
    } else {
        reader->place.node = (int)node;
        add_bridge(reader);
    }
}

static void start_pci(struct reader *reader, const char *address)
{
    if (!reader->place.depth) {
        refuse(reader, "a <pci> is outside every <cpu>");
    } else if (reader->place.depth + 2 > BRIDGES_MAX) {
        refuse(reader, "its switches are nested too deeply");
    } else if (!parse_address(address, &reader->place)) {
        refuse(reader, "a <pci> has no busid such as 0000:17:00.0");
    } else {
        add_bridge(reader); /* the port above it */
        add_bridge(reader); /* itself, if it turns out to be a switch */
        reader->is_device = true;
    }
}

static void start_element(void *argument, const char *name, const char **attributes)
{
    struct reader *reader = argument;
    if (!reader->in_system && strcmp(name, "system") != 0)
        refuse(reader, "it does not start with <system>");
    else if (strcmp(name, "cpu") == 0)
        start_cpu(reader, attribute(attributes, "numaid"));
    else if (strcmp(name, "pci") == 0)
        start_pci(reader, attribute(attributes, "busid"));
    reader->in_system = true;
}

static void end_element(void *argument, const char *name)
{
    struct reader *reader = argument;
    bool is_pci = strcmp(name, "pci") == 0;
    if (reader->problem || !(is_pci || strcmp(name, "cpu") == 0))
        return;
    reader->place.depth--;
    if (reader->is_device)
        reader->visit(reader->context, &reader->place);
    reader->is_device = false;
    reader->place.depth -= is_pci;
}

static int read_places(const char *text, int length, void (*visit)(void *, const struct pci_place *),
                       void *context)
{
    struct reader reader = {.parser = XML_ParserCreate(NULL), .visit = visit, .context = context};
    if (!reader.parser)
        return services->fail(-ENOMEM, "out of memory");
    XML_SetUserData(reader.parser, &reader);
    XML_SetElementHandler(reader.parser, start_element, end_element);
    int status = 0;
    if (XML_Parse(reader.parser, text, length, XML_TRUE) != XML_STATUS_OK)
        status = services->fail(
            -EINVAL, "line %lu: %s", (unsigned long)XML_GetCurrentLineNumber(reader.parser),
            reader.problem ? reader.problem : XML_ErrorString(XML_GetErrorCode(reader.parser)));
    XML_ParserFree(reader.parser);
    return status;
}

static int start(const struct module_services *given)
{
    services = given;
    return 0;
}

__attribute__((visibility("default"))) const struct layout_module xfer_module = {
    .module = {.abi = MODULE_ABI, .name = "xml", .start = start}, .read = read_places};

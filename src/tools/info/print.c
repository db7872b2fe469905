/* The report as tables. */
#include "report.h"
#include <ctype.h>
#include <stdio.h>
#include <string.h>

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* Replaces control characters, since names come from files and variables and could hold terminal escapes. */
static void print_cell(const char *text, int width)
{
    for (fputs("  ", stdout); *text; text++, width--)
        putchar(iscntrl((unsigned char)*text) ? '?' : *text);
    printf("%*s", width > 0 ? width : 0, "");
}

static int widest(const json_t *rows, const char *key, const char *heading)
{
    size_t width = strlen(heading), index;
    json_t *row;
    json_array_foreach(rows, index, row) if (strlen(text_at(row, key)) > width) width =
        strlen(text_at(row, key));
    return (int)width;
}

static void print_devices(const json_t *devices)
{
    int width = widest(devices, "name", "name");
    size_t index;
    json_t *device;
    printf("\nDevices\n  %-*s  fabric      provider  PCI            Gbit/s  GPU memory\n", width, "name");
    json_array_foreach(devices, index, device)
    {
        char speed[32] = "-";
        double mbps = json_number_value(json_object_get(device, "speed_mbps"));
        if (mbps > 0)
            snprintf(speed, sizeof speed, "%.4g", mbps / 1000);
        print_cell(text_at(device, "name"), width);
        printf("  %-10s  %-8s  %-13s  %6s  %s\n", text_at(device, "fabric"), text_at(device, "provider"),
               *text_at(device, "pci") ? text_at(device, "pci") : "-", speed,
               json_is_true(json_object_get(device, "gpu_direct")) ? "direct" : "staged");
    }
}

/* A place in the ranking, a star for the best tier, and the distance. */
static void print_rank(const json_t *origin, const char *nic, int width)
{
    char cell[64] = "";
    size_t index;
    json_t *rank;
    json_array_foreach(json_object_get(origin, "nics"), index,
                       rank) if (strcmp(text_at(rank, "name"), nic) == 0)
        snprintf(cell, sizeof cell, "%2zu%c%s", index + 1,
                 json_integer_value(json_object_get(rank, "tier")) ? ' ' : '*', text_at(rank, "distance"));
    print_cell(cell, width);
}

/* NICs go down the page, since there can be four for each GPU. */
static void print_matrix(const char *title, const json_t *origins, const char *key, const json_t *devices)
{
    int name_width = widest(devices, "name", ""), width = (int)strlen("99 cross-socket");
    size_t row, column, count = json_array_size(origins);
    json_t *device, *origin;
    if (!count) {
        printf("\n%s: none\n", title);
        return;
    }
    json_array_foreach(origins, column, origin)
    {
        int needed = widest(json_object_get(origin, "nics"), "distance", "") + 3;
        width = needed > width ? needed : width;
    }
    printf("\n%s: each NIC's rank and distance, with * for those that share the data\n", title);
    print_cell("", name_width);
    json_array_foreach(origins, column, origin)
        print_cell(text_at(origin, key), column + 1 < count ? width : 0);
    putchar('\n');
    json_array_foreach(devices, row, device)
    {
        print_cell(text_at(device, "name"), name_width);
        json_array_foreach(origins, column, origin)
            print_rank(origin, text_at(device, "name"), column + 1 < count ? width : 0);
        putchar('\n');
    }
}

static void print_rows(const char *title, const json_t *rows, const char *value, const char *note)
{
    int name_width = widest(rows, "name", ""), value_width = widest(rows, value, "");
    size_t index;
    json_t *row;
    if (json_array_size(rows))
        printf("\n%s\n", title);
    json_array_foreach(rows, index, row)
    {
        print_cell(text_at(row, "name"), name_width);
        print_cell(text_at(row, value), *text_at(row, note) ? value_width : 0);
        if (*text_at(row, note))
            print_cell(text_at(row, note), 0);
        putchar('\n');
    }
}

void report_print(const json_t *report)
{
    const json_t *devices = json_object_get(report, "devices");
    printf("xfer %s\n", text_at(report, "version"));
    print_devices(devices);
    print_rows("Unused devices", json_object_get(report, "unused"), "fabric", "reason");
    print_matrix("GPUs", json_object_get(report, "gpus"), "pci", devices);
    print_matrix("NUMA nodes", json_object_get(report, "nodes"), "name", devices);
    print_rows("Modules", json_object_get(report, "modules"), "state", "detail");
    print_rows("Settings", json_object_get(report, "settings"), "value", "origin");
    print_rows("Limits", json_object_get(report, "limits"), "value", "remedy");
}

static void print_note(const char *label, const char *text)
{
    if (!*text)
        return;
    printf("      %s:", label);
    print_cell(text, 0);
    putchar('\n');
}

void report_print_attempt(const char *title, const json_t *row)
{
    const char *stage = text_at(row, "stage"), *method = text_at(row, "method");
    if (title)
        printf("%s\n", title);
    print_cell(*text_at(row, "provider") ? text_at(row, "provider") : "-", (int)strlen("shm"));
    print_cell(*text_at(row, "devices") ? text_at(row, "devices") : "-", (int)strlen("enp100s0f0"));
    printf("  %s%s%s%s%s\n", text_at(row, "state"), *stage ? " at: " : "", stage, *method ? ", method " : "",
           method);
    print_note("reason", text_at(row, "reason"));
    print_note("remedy", text_at(row, "remedy"));
    fflush(stdout);
}

/* xfer_info: which path xfer would take, and why. */
#include "report.h"
#include <errno.h>
#include <getopt.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <xfer.h>

enum { EXIT_USAGE = 2 };

static const char usage[] =
    "Usage: xfer_info [--topology FILE.xml] [--json]\n"
    "Shows the devices, the best NICs for each GPU and NUMA node, the modules, the settings,\n"
    "and the limits that cost speed.\n"
    "  --topology FILE.xml  rank the devices in this file, from lstopo, in place of this machine's\n"
    "  --json               print one JSON object\n"
    "  --help, --version\n";

static int complain(const char *cause)
{
    fprintf(stderr, "xfer_info: %s\n", cause);
    return EXIT_FAILURE;
}

static int show(const char *topology, bool json)
{
    json_t *report;
    const char *failure = report_gather(topology, &report);
    if (failure)
        return complain(failure);
    if (json) {
        json_dumpf(report, stdout, 0);
        putchar('\n');
    } else {
        report_print(report);
    }
    json_decref(report);
    return fflush(stdout) || ferror(stdout) ? complain(strerror(errno)) : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"topology", required_argument, NULL, 't'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};
    const char *topology = NULL;
    bool json = false;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 't':
            topology = optarg;
            break;
        case 'j':
            json = true;
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        case 'v':
            printf("xfer_info %s\n", xfer_version());
            return EXIT_SUCCESS;
        default:
            fputs(usage, stderr);
            return EXIT_USAGE;
        }
    }
    if (optind == argc)
        return show(topology, json);
    fprintf(stderr, "xfer_info: unexpected argument \"%s\"\n%s", argv[optind], usage);
    return EXIT_USAGE;
}

/* xfer_info: which path xfer would take, and why. */
#include "check.h"
#include "report.h"
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xfer.h>

enum { PIPED_MAX = 64 << 20, TIMEOUT_SECONDS = 10, TIMEOUT_SECONDS_MAX = 86400 };

static const char usage[] =
    "Usage: xfer_info [--topology FILE.xml] [--json]\n"
    "       xfer_info --check HOST:PORT [--timeout SECONDS] [--json]\n"
    "Shows the devices, the best NICs for each GPU and NUMA node, the modules, the settings,\n"
    "and the limits that cost speed.\n"
    "  --topology FILE.xml  rank the devices in this file, from lstopo, in place of this machine's\n"
    "  --check HOST:PORT    instead, try each provider and device against the xfer_perf that listens there\n"
    "  --timeout SECONDS    the limit for each of those attempts (10)\n"
    "  --json               print one JSON object\n"
    "  --help, --version\n"
    "Exit status: 0, 1 for a failure, 2 for a usage error, 3 if a check connects but some paths fail.\n";

static int complain(const char *cause)
{
    fprintf(stderr, "xfer_info: %s\n", cause);
    return EXIT_FAILURE;
}

/* The topology is read twice, which a pipe does not allow. Returns the path to read, or NULL with errno. */
static const char *rereadable(const char *path)
{
    static char copy_path[32];
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISFIFO(status.st_mode))
        return path;
    int from = open(path, O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return path;
    int copy = memfd_create("topology", MFD_CLOEXEC);
    ssize_t moved = copy < 0 ? -1 : 1;
    for (size_t room = PIPED_MAX; moved > 0 && room; room -= (size_t)moved)
        moved = splice(from, NULL, copy, NULL, room, 0);
    int cause = moved > 0 ? EFBIG : errno;
    close(from);
    snprintf(copy_path, sizeof copy_path, "/dev/fd/%d", copy);
    errno = cause;
    return moved ? NULL : copy_path;
}

/* Frees the report. Returns `status`, unless the output is lost. */
static int finish_output(json_t *report, bool json, int status)
{
    if (json) {
        json_dumpf(report, stdout, 0);
        putchar('\n');
    }
    json_decref(report);
    return fflush(stdout) || ferror(stdout) ? complain(strerror(errno)) : status;
}

static int show(const char *topology, bool json)
{
    json_t *report;
    if (topology && !(topology = rereadable(topology))) {
        perror("xfer_info: cannot read the topology from its pipe");
        return EXIT_FAILURE;
    }
    const char *failure = report_gather(topology, &report);
    if (failure)
        return complain(failure);
    if (!json)
        report_print(report);
    return finish_output(report, json, EXIT_SUCCESS);
}

static int misused(const char *mistake)
{
    fprintf(stderr, "xfer_info: %s\n%s", mistake, usage);
    return EXIT_USAGE;
}

static int run_check(const char *address, const char *timeout, bool json)
{
    char *end = NULL;
    json_t *report;
    double seconds = timeout ? strtod(timeout, &end) : TIMEOUT_SECONDS;
    if ((end && *end) || !(seconds > 0 && seconds <= TIMEOUT_SECONDS_MAX))
        return misused("--timeout takes a number of seconds, above 0 and up to a day");
    int status = check(&(struct target){address, (int)(seconds * 1000) + 1},
                       json ? NULL : report_print_attempt, &report);
    return report ? finish_output(report, json, status) : complain("out of memory");
}

int main(int argc, char **argv)
{
    static const struct option options[] = {{"topology", required_argument, NULL, 't'},
                                            {"check", required_argument, NULL, 'c'},
                                            {"timeout", required_argument, NULL, 's'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};
    const char *topology = NULL, *address = NULL, *timeout = NULL;
    bool json = false;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 't':
            topology = optarg;
            break;
        case 'c':
            address = optarg;
            break;
        case 's':
            timeout = optarg;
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
    if (address ? topology : timeout)
        return misused(address ? "give --check or --topology, not both" : "--timeout is for --check");
    if (optind == argc)
        return address ? run_check(address, timeout, json) : show(topology, json);
    fprintf(stderr, "xfer_info: unexpected argument \"%s\"\n%s", argv[optind], usage);
    return EXIT_USAGE;
}

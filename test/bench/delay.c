/* Joins two new tun devices by a path with this round trip, for far.sh. */
#include "paths/delay_line.h"
#include <err.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    static struct delay_line line;
    if (argc != 4)
        errx(2, "usage: delay MILLISECONDS DEVICE DEVICE");
    line.delay_ms[0] = line.delay_ms[1] = strtoul(argv[1], NULL, 10) / 2;
    if (delay_line_start(&line, argv[2], argv[3]))
        err(1, "cannot create the tun devices");
    return pause();
}

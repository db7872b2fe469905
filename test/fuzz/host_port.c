/* "host:port": what is accepted means the same with spaces around it, and when it is written out again. */
#include "control/io/targets.h"
#include "fuzz/fuzz.h"
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fuzz_start(void)
{
}

void fuzz_seeds(void)
{
    static const char *const texts[] = {"127.0.0.1:5555",
                                        " [ ::1 ] : 5\r\n",
                                        "[fe80::1%lo]:65535",
                                        "*:0",
                                        ":1",
                                        "Node-7.example:80",
                                        "tcp://a:1",
                                        "::1:5",
                                        "a:65536"};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        seed_bytes(texts[i], strlen(texts[i]));
        seed_end();
    }
}

static void require_same(char *text, const struct host_port *expected)
{
    struct host_port again;
    require(succeeded(host_port_parse(text, &again)));
    require(again.port == expected->port && strcmp(again.host, expected->host) == 0);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    char *text = strndup((const char *)data, length), *other;
    struct host_port parsed;
    struct targets targets;
    int status = host_port_parse(text, &parsed);
    if (succeeded(status)) {
        require(*parsed.host && strlen(parsed.host) <= HOST_MAX);
        require(asprintf(&other, " \t%s\r\n", text) > 0);
        require_same(other, &parsed);
        require(asprintf(&other, "[%s]:%u", parsed.host, parsed.port) > 0);
        require_same(other, &parsed);
        /* Numeric only, so that no name server is asked. */
        if (succeeded(host_port_look_up(&parsed, true, &targets)))
            require(targets.count > 0 && targets.count <= TARGETS_MAX);
    } else {
        require(status == -EINVAL);
    }
    free(text);
    return 0;
}

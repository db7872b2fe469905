#include "fuzz/fuzz.h"
#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <xfer.h>

#define RECORD_HEAD 4

static const char *seed_directory;
static FILE *seed;

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s is false (the last error: %s)\n", file, line, condition, xfer_error());
    abort();
}

bool succeeded(int status)
{
    require(status <= 0);
    if (!status)
        return true;
    require(*xfer_error());
    for (const char *at = xfer_error(); *at; at++)
        require(!iscntrl((unsigned char)*at));
    return false;
}

bool input_take(struct input *input, unsigned kinds, struct record *record)
{
    const uint8_t *head = input->next;
    if (input->left < RECORD_HEAD)
        return false;
    size_t length = MIN((size_t)(head[2] | head[3] << 8), input->left - RECORD_HEAD);
    *record = (struct record){(uint8_t)(head[0] % kinds), head[1], length, head + RECORD_HEAD};
    input->next += RECORD_HEAD + length;
    input->left -= RECORD_HEAD + length;
    return true;
}

void *exact_copy(const void *bytes, size_t length)
{
    void *copy = calloc(1, length);
    require(copy);
    return memcpy(copy, bytes, length);
}

void seed_bytes(const void *bytes, size_t length)
{
    static unsigned count;
    char path[PATH_MAX];
    if (!seed) {
        snprintf(path, sizeof path, "%s/seed-%u", seed_directory, count++);
        seed = fopen(path, "we");
    }
    require(seed && (!length || fwrite(bytes, length, 1, seed) == 1));
}

void seed_record(unsigned kind, unsigned argument, const void *bytes, size_t length)
{
    seed_bytes((uint8_t[]){kind, argument, length & 0xff, length >> 8}, RECORD_HEAD);
    seed_bytes(bytes, length);
}

void seed_end(void)
{
    require(fclose(seed) == 0);
    seed = NULL;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    fuzz_start();
    if (*argc != 3 || strcmp((*argv)[1], "--seeds") != 0)
        return 0;
    seed_directory = (*argv)[2];
    fuzz_seeds();
    _exit(0);
}

/* What the libFuzzer targets share. `TARGET --seeds DIRECTORY` writes a first corpus there, and exits. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each target defines these three. */
void fuzz_start(void);
void fuzz_seeds(void);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length);

_Noreturn void fuzz_fail(const char *file, int line, const char *condition);
#define require(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
/* A failure has to come with one printable sentence. Returns whether it was a success. */
bool succeeded(int status);

/* An input is a list of records: a kind, an argument, a 16-bit length and that many bytes. */
struct record {
    uint8_t kind, argument;
    size_t length;
    const uint8_t *bytes;
};

struct input {
    const uint8_t *next;
    size_t left;
};

bool input_take(struct input *input, unsigned kinds, struct record *record);
/* A copy to free(), with nothing behind it that a parser could read unnoticed. */
void *exact_copy(const void *bytes, size_t length);

/* These build one seed. */
void seed_bytes(const void *bytes, size_t length);
void seed_record(unsigned kind, unsigned argument, const void *bytes, size_t length);
void seed_end(void);

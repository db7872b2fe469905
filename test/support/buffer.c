#include "support/buffer.h"
#include "support/gpu.h"
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define GUARD_LENGTH 256
#define CHUNK_LENGTH 16384

struct buffer {
    struct buffer *next;
    unsigned char *data;
    uint64_t length;
};

static struct buffer *buffers;
static pthread_mutex_t buffers_lock = PTHREAD_MUTEX_INITIALIZER;

/* ---- All that depends on the kind of memory */

xfer_memory buffer_memory(void)
{
    const char *kind = getenv("TEST_MEMORY");
    if (!kind || strcmp(kind, "host") == 0)
        return XFER_MEMORY_HOST;
    if (strcmp(kind, "cuda") != 0 && strcmp(kind, "rocm") != 0)
        fail_at(HERE, "TEST_MEMORY is %s, and must be host, cuda or rocm", kind);
    return gpu_kind();
}

static unsigned char *memory_allocate(uint64_t length)
{
    return buffer_memory() == XFER_MEMORY_HOST ? malloc(length) : gpu_allocate(0, length);
}

static void memory_free(void *memory)
{
    if (buffer_memory() == XFER_MEMORY_HOST)
        free(memory);
    else
        gpu_free(memory);
}

void buffer_write(void *data, const void *from, uint64_t length)
{
    if (buffer_memory() == XFER_MEMORY_HOST)
        memcpy(data, from, length);
    else
        gpu_copy(data, from, length);
}

void buffer_read(const void *data, void *into, uint64_t length)
{
    buffer_write(into, data, length);
}

/* ---- Contents */

static uint64_t chunk_at(uint64_t done, uint64_t length)
{
    return length - done < CHUNK_LENGTH ? length - done : CHUNK_LENGTH;
}

static void pattern_generate(unsigned char *chunk, uint64_t length, uint64_t seed, uint64_t position)
{
    /* Clearing a bit that the blank byte has keeps that byte out of the stream. */
    const uint64_t never_blank = 0x7f7f7f7f7f7f7f7f;
    uint64_t words[CHUNK_LENGTH / 8 + 1], stream = random_next(&seed);
    for (uint64_t i = 0; i * 8 < position % 8 + length; i++) {
        uint64_t state = stream + position / 8 + i;
        words[i] = random_next(&state) & never_blank;
    }
    memcpy(chunk, (unsigned char *)words + position % 8, length);
}

void pattern_fill(void *data, uint64_t length, uint64_t seed, uint64_t position)
{
    unsigned char chunk[CHUNK_LENGTH];
    for (uint64_t done = 0; done < length; done += CHUNK_LENGTH) {
        pattern_generate(chunk, chunk_at(done, length), seed, position + done);
        buffer_write((unsigned char *)data + done, chunk, chunk_at(done, length));
    }
}

void buffer_blank(void *data, uint64_t length)
{
    unsigned char chunk[CHUNK_LENGTH];
    memset(chunk, BLANK_BYTE, chunk_at(0, length));
    for (uint64_t done = 0; done < length; done += CHUNK_LENGTH)
        buffer_write((unsigned char *)data + done, chunk, chunk_at(done, length));
}

static void check_chunk(struct place place, const void *data, uint64_t done, uint64_t length,
                        const unsigned char *expected)
{
    unsigned char found[CHUNK_LENGTH];
    uint64_t count = chunk_at(done, length), i = 0;
    buffer_read((const unsigned char *)data + done, found, count);
    if (memcmp(found, expected, count) == 0)
        return;
    while (found[i] == expected[i])
        i++;
    fail_at(place, "byte %" PRIu64 " of %" PRIu64 " is %#x%s, not %#x", done + i, length, found[i],
            found[i] == BLANK_BYTE ? " (blank)" : "", expected[i]);
}

void check_pattern(struct place place, const void *data, uint64_t length, uint64_t seed, uint64_t position)
{
    unsigned char expected[CHUNK_LENGTH];
    for (uint64_t done = 0; done < length; done += CHUNK_LENGTH) {
        pattern_generate(expected, chunk_at(done, length), seed, position + done);
        check_chunk(place, data, done, length, expected);
    }
}

void check_filled(struct place place, const void *data, uint64_t length, unsigned char byte)
{
    unsigned char expected[CHUNK_LENGTH];
    memset(expected, byte, chunk_at(0, length));
    for (uint64_t done = 0; done < length; done += CHUNK_LENGTH)
        check_chunk(place, data, done, length, expected);
}

void check_bytes(struct place place, const void *data, const void *expected, uint64_t length)
{
    for (uint64_t done = 0; done < length; done += CHUNK_LENGTH)
        check_chunk(place, data, done, length, (const unsigned char *)expected + done);
}

/* ---- Lifetime */

unsigned char *buffer_new(uint64_t length)
{
    uint64_t guarded_length = GUARD_LENGTH + length + GUARD_LENGTH;
    struct buffer *buffer = malloc(sizeof *buffer);
    unsigned char *memory = memory_allocate(guarded_length);
    if (!buffer || !memory)
        fail_at(HERE, "no memory for a buffer of %" PRIu64 " bytes", length);
    buffer_blank(memory, guarded_length);
    pthread_mutex_lock(&buffers_lock);
    *buffer = (struct buffer){buffers, memory + GUARD_LENGTH, length};
    buffers = buffer;
    pthread_mutex_unlock(&buffers_lock);
    return memory + GUARD_LENGTH;
}

unsigned char *buffer_patterned(uint64_t length, uint64_t seed)
{
    unsigned char *data = buffer_new(length);
    pattern_fill(data, length, seed, 0);
    return data;
}

void buffer_free(void *data)
{
    pthread_mutex_lock(&buffers_lock);
    struct buffer **link = &buffers;
    while (*link && (*link)->data != data)
        link = &(*link)->next;
    struct buffer *buffer = *link;
    if (!buffer)
        fail_at(HERE, "%p is not a buffer", data);
    *link = buffer->next;
    pthread_mutex_unlock(&buffers_lock);

    assert_blank(buffer->data - GUARD_LENGTH, GUARD_LENGTH);
    assert_blank(buffer->data + buffer->length, GUARD_LENGTH);
    memory_free(buffer->data - GUARD_LENGTH);
    free(buffer);
}

void buffers_free_all(void)
{
    while (buffers)
        buffer_free(buffers->data);
}

/* A checked header for the bytes that users carry between processes: addresses, keys and tables. */
#pragma once
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "blobs and frames are little-endian structs");

enum blob_kind { BLOB_ADDRESS = 'A', BLOB_KEY = 'K', BLOB_TABLE = 'T' };

struct blob_header {
    uint8_t kind, version;
    uint8_t check[6]; /* over the kind, the version, the length and all that follows */
};

/* Writes the header at the start of `blob`, where the caller has left room. `length` includes it. */
void blob_seal(void *blob, size_t length, enum blob_kind kind, uint8_t version);
int blob_verify(const void *blob, size_t length, enum blob_kind kind, uint8_t version);

/* What the kernel lets this process do with its own memory. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Whether any page of the range can be read but not written. It faults in the first and the last as a write
 * would. */
bool has_read_only_pages(uint64_t address, uint64_t length);
/* Gives a writable page a frame of its own, and leaves its bytes as they are. */
void fault_in_page(uint64_t address);

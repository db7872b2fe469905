/* All that xfer_info shows, as the object that --json prints. */
#pragma once
#include <jansson.h>

/* Returns NULL, or why it failed. */
const char *report_gather(const char *topology, json_t **report);
void report_print(const json_t *report);

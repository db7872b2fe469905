/* All that xfer_info shows, as the object that --json prints. */
#pragma once
#include <jansson.h>

/* Returns NULL, or why it failed. */
const char *report_gather(const char *topology, json_t **report);
void report_print(const json_t *report);
/* One row of a check, under a new title unless that is NULL. */
void report_print_attempt(const char *title, const json_t *row);
/* A setting or a path can hold any bytes, and JSON only UTF-8. */
json_t *text_of(const char *text);

/* Everything that the plugin and xfer have to say goes to NCCL's logger. */
#pragma once
#include "abi.h"
#include <xfer.h>

nccl_result result_of(int status);
void report_to(nccl_logger *logger);
void report_info(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Warns, and returns the result. */
nccl_result report_error(nccl_result result, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* The same for the status of an xfer call that has just failed, whose cause it adds. */
nccl_result report_failure(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
nccl_result report_no_memory(void);
/* For xfer_config.on_log. */
void report_line(void *context, xfer_log_level level, const char *line);

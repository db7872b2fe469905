/* What the tests of asynchronous copies share: the stand-in's controls, and host memory beside an arena. */
#pragma once
#include "conformance/fixtures.h"
#include "support/gpu.h"

/* Work that touches the range does not run until gpu_resume. */
void gpu_stall(const void *address, size_t length);
void gpu_resume(void);
/* The next work that touches the range fails. */
void gpu_fail_once(const void *address, size_t length);
/* One of the stand-in's flags or counts. */
void gpu_set(const char *flag, bool value);
long gpu_counted(const char *count);

/* Host memory at both ends of a pair, in the form of an arena. */
struct arena host_arena_open(struct pair pair, uint64_t length);
/* Closes its regions, and frees it. */
void host_arena_close(struct arena *arena);
/* A put, a get and an atomic, both short and long, and with `with_messages` a message of each protocol. */
void assert_host_traffic_flows(struct pair pair, bool with_messages);
/* Posts a put or get of the whole arena. */
xfer_request *post_whole(struct arena *arena, unsigned direction, const xfer_options *options);
void assert_whole_moved(struct arena *arena, unsigned direction);

/* Two hosts, which are network namespaces on one cable. The calling process becomes the near one. */
#pragma once
#include "namespaces.h"
#include "work.h"

/* The near end has dialled the far one, and each that has a partner with a thread has done every work. */
struct duo two_hosts_open(struct setup near, struct setup far);
/* Runs each in a child of its own, side by side, and tells it the number. */
void two_hosts_run(child_main *const *runs, size_t count, int number);
#define TWO_HOSTS_RUN(number, ...)                                                                           \
    two_hosts_run((child_main *[]){__VA_ARGS__}, COUNT_OF(((child_main *[]){__VA_ARGS__})), number)

/* Data packets are all but the control socket's. */
enum packets { NO_PACKETS, DATA_PACKETS, EVERY_PACKET };
/* From now on both hosts drop these as they arrive. A kernel that dropped its own packets
 * would know it, and not back off. */
void packets_drop(struct duo *duo, enum packets which);
/* The kernel ends these, so that a busy machine does not make them longer. Both hosts, or only this one, drop
 * every packet from now on. */
void outage_start(struct duo *duo, int milliseconds);
void outage_start_here(int milliseconds);
/* This host drops data packets, from the next one that has a payload. */
void outage_await_data(int milliseconds);

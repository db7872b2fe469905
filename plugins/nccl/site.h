/* NCCL's own variables, read as NCCL reads them. It has put its configuration files into the environment
 * before it calls a plugin. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <xfer.h>

/* NULL if it is unset or empty. */
const char *site_text(const char *variable);
/* -1 if it is unset. */
long long site_number(const char *variable);
/* `list` has the form of NCCL_IB_HCA and NCCL_SOCKET_IFNAME. An interface has the port -1. */
bool site_list_allows(const char *list, const char *name, int port);

/* Whether NCCL_PROTO turns LL128 on for any collective, and whether it turns it off for all. With neither,
 * NCCL chooses by the topology. */
bool site_enables_ll128(void);
bool site_disables_ll128(void);
/* Takes LL128 out of NCCL_PROTO, or sets that to `otherwise` if it is unset. False if memory ran out. */
bool site_disable_ll128(const char *otherwise);

/* Adds an item to a list, unless there is no room for it. */
bool list_add(char *list, size_t room, char separator, const char *item);
/* What NCCL_POINTER_CUDA stands for: RCCL uses the same word for AMD's memory. */
xfer_memory site_gpu_memory(void);
